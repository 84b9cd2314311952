"""The CPU time of what users call, on a small input and on one a hundred times larger, beside what they would else run.

OMP_NUM_THREADS=1 python benchmarks/interfaces.py [commands] [verbs]

A command is timed as a whole process. The inputs are generated, and photos and texts need the default backbones.
"""

import logging
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import gymnasium
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.svm import SVC
from stable_baselines3 import PPO

from mcl_tasks import Agent, Classifier, Policy, Regressor, plan
from mcl_tasks.experiments.prose import as_lines

rng = np.random.default_rng(0)
BRIEF = "--steps 2 --set episodes=20 --set validation_episodes=4 --set validations=1"
BARE_PHOTOS = """import sys, glob, torch, transformers as t, PIL.Image as I
name = 'facebook/dinov2-small'
photos = [I.open(each) for each in glob.glob(sys.argv[1] + '/*')]
pixels = t.AutoImageProcessor.from_pretrained(name)(photos, return_tensors='pt')
with torch.no_grad(): t.AutoModel.from_pretrained(name)(**pixels)"""
BARE_TEXTS = """import sys, pandas, sentence_transformers as s
s.SentenceTransformer('sentence-transformers/all-MiniLM-L6-v2').encode([*pandas.read_csv(sys.argv[1]).text])"""


def process(*words):
    child = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    said = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert not status or "absent" in said, said
    return usage.ru_utime + usage.ru_stime


def mcl(line):
    return process("-m", "mcl_cli", *line.split())


def conditions(count):
    return pd.DataFrame({"heat": rng.uniform(20, 90, count).round(2), "base": rng.choice([*"abcde"], count)})


def screens(tasks):
    rows = conditions(20 * tasks).assign(task=np.repeat(range(tasks), 20))
    best = np.repeat(rng.normal(55, 10, tasks), 20)
    return rows.assign(
        y=80 * np.exp(-np.square((rows.heat - best) / 25)) + 9 * (rows.base == "c") + rng.normal(0, 3, len(rows))
    )


def write_inputs():
    for folder, count in {"classes/a": 5, "classes/b": 5, "photos-1": 1, "photos-100": 100}.items():
        Path(folder).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((640, 480)).save(
                f"{folder}/{number}.jpg"
            )
    words = ["my", "card", "refund", "late", "lost", "please", "help", "where", "is", "the", "money", "account"]
    for name, count in {"labelled": 10, "texts-1": 1, "texts-100": 100}.items():
        texts = [" ".join(rng.choice(words, 12)) for _ in range(count)]
        pd.DataFrame({"text": texts, "label": np.resize([*"ab"], count)}).to_csv(f"{name}.csv", index=False)
    screens(20).to_csv("tasks-1.csv", index=False)
    screens(2000).to_csv("tasks-100.csv", index=False)
    screens(1).drop(columns="task")[:5].to_csv("known.csv", index=False)
    for name, count in {"row": 1, "rows-1": 1000, "rows-100": 100_000}.items():
        conditions(count).to_csv(f"{name}.csv", index=False)


def commands():
    write_inputs()
    imports = []
    rows = [["Command", "Small input, s", "Over importing torch", "100 times larger, s", "Beside"]]

    def add(title, line, rival=None):
        """The machine's speed drifts, so the import is timed just before and just after the command."""
        before, small, after = process("-c", "import torch"), mcl(line.format(1)), process("-c", "import torch")
        imports.append((before + after) / 2)
        large = f"{mcl(line.format(100)):.1f}" if "{" in line else ""
        beside = (
            f"{rival[0]}: {' and '.join(f'{process(*rival[1:3], rival[3].format(size)):.1f}' for size in (1, 100))} s"
            if rival
            else ""
        )
        rows.append([title, f"{small:.2f}", f"{small / imports[-1]:.2f}", large, beside])
        print(*rows[-1], file=sys.stderr)

    add("--help", "--help")
    add(
        "regress on 20 tasks of 20 rows",
        "regress --table tasks-{0}.csv --task task --x heat --x base --y y --maximise --out run-{0}",
    )
    add("adapt to 5 rows", "adapt known.csv --from run-1 --out regressor")
    add("predict a missing file", "predict regressor absent.csv")
    add("predict one row", "predict regressor row.csv")
    add("predict 1,000 rows", "predict regressor rows-{}.csv --csv")
    add("suggest 4 of 1,000 rows", "suggest rows-{}.csv --from regressor --count 4 --maximise")
    add("export a regressor", "export regressor --out regressor.onnx")
    add("adapt to 10 new photos", "adapt classes --out photos")
    add("predict a new photo", "predict photos photos-{}", ("transformers", "-c", BARE_PHOTOS, "photos-{}"))
    add("predict a cached photo", "predict photos photos-{}")
    add("suggest from a cached photo", "suggest photos-{} --from photos")
    add("edit", "edit photos --rename a=c")
    add("adapt to 10 new texts", "adapt labelled.csv --text text --out texts")
    add("predict a new text", "predict texts texts-{}.csv", ("sentence-transformers", "-c", BARE_TEXTS, "texts-{}.csv"))
    for name in ("regress", "navigate", "classify"):
        add(f"{name}, for 2 steps", f"{name} {BRIEF} --out {name}")
    add("evaluate 10 episodes", "evaluate regress --episodes {}0")
    add("resume a finished run", "resume regress")
    add("report", "report regress --out report.html")
    add("data", "data")
    print(f"Importing torch takes {min(imports):.2f} to {max(imports):.2f} s.\n", *as_lines(rows, "markdown"), sep="\n")


def seconds(call):
    """The least of up to five calls, which stop after a second in all."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        started = process_time()
        call()
        times.append(process_time() - started)
    return min(times)


def classifier_verbs(size):
    y = np.arange(50 * size) % 5
    x = rng.normal(size=(5, 384))[y] + rng.normal(0, 3, (len(y), 384))
    ours, theirs = Classifier("features"), SVC()
    yield "Classifier.fit, 50 vectors", lambda: ours.fit(x, y), "SVC", lambda: theirs.fit(x, y)
    yield "Classifier.predict, the same", lambda: ours.predict(x), "SVC", lambda: theirs.predict(x)
    yield "Classifier.suggest, from 50", lambda: ours.suggest(x + 1, 10), "", None
    yield "Classifier.save and load", lambda: (ours.save("model", overwrite=True), Classifier.load("model")), "", None


def regressor_verbs(size):
    past, known, asked = screens(20), screens(1)[:5].drop(columns="task"), conditions(1000 * size)
    if not Path("table").exists():
        plan("regress", table=past, task="task", x=["heat", "base"], y="y", fold=0, episodes=4).run("table", quiet=True)

    def coded(rows):
        return np.c_[rows.heat / 20, rows.base.to_numpy()[:, None] == np.array([*"abcde"], object)]

    ours, trees = Regressor.from_run("table").fit(known), HistGradientBoostingRegressor().fit(coded(past), past.y)
    process = GaussianProcessRegressor(Matern() + WhiteKernel(), optimizer=None).fit(coded(known), known.y)
    yield (
        "Regressor.predict, 1,000 rows",
        lambda: ours.predict(asked),
        "boosted trees",
        lambda: trees.predict(coded(asked)),
    )
    yield (
        "Regressor.suggest, from 1,000",
        lambda: ours.suggest(asked),
        "a process on its own",
        lambda: process.predict(coded(asked), True),
    )


def acting_verbs(size):
    settings = {"steps": 1, "episodes": 2, "validation_episodes": 2}
    if not Path("agent").exists():
        plan("navigate", online=True, **settings).run("agent", quiet=True)
        plan("navigate", **settings).run("policy", quiet=True)
    env, seen = gymnasium.make("mcl/Navigation-v0"), rng.normal(size=(size, 2)).astype(np.float32)
    agent, policy, ppo = (
        Agent.from_run("agent"),
        Policy.from_run("policy").explore(env),
        PPO("MlpPolicy", env, device="cpu"),
    )
    yield "Agent.predict, 1 observation", lambda: agent.predict(seen), "PPO, with no memory", lambda: ppo.predict(seen)
    yield "Policy.predict, 1 observation", lambda: policy.predict(seen), "PPO", lambda: ppo.predict(seen)


def verbs():
    rows = {}
    for size in (1, 100):
        for each in (classifier_verbs, regressor_verbs, acting_verbs):
            for title, ours, rival, theirs in each(size):
                times = [f"{float(f'{1000 * seconds(call):.2g}'):,g}" if call else "" for call in (ours, theirs)]
                rows.setdefault(title, [title, rival]).extend(times)
    headings = ["Call", "Beside", "Ours, ms", "Theirs, ms", "Ours, 100 times larger", "Theirs, 100 times larger"]
    print(*as_lines([headings, *rows.values()], "markdown"), sep="\n")


logging.disable(logging.WARNING)
with TemporaryDirectory() as folder, chdir(folder):
    os.environ["MCL_CACHE_DIR"] = str(Path("cache").absolute())
    for part in sys.argv[1:] or ("commands", "verbs"):
        {"commands": commands, "verbs": verbs}[part]()
