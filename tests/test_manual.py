"""The manual's Python snippets and the examples, run as they stand but with less training."""

import re
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import mcl
from mcl.settings import setting_names
from mcl_tasks.experiments.experiment import DOMAINS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def briefly(monkeypatch):
    """Cuts training short, and collects the scores."""
    train, evaluate, scores = mcl.train, mcl.evaluate, []

    def short_train(learner, tasks, recipe=None, **options):
        recipe = replace(recipe or tasks.recipe, steps=2, batch=2, validations=1, validation_episodes=2)
        return train(learner, tasks, recipe, **options)

    def short_evaluate(learner, tasks, episodes=None):
        scores.append(evaluate(learner, tasks, 2))
        return scores[-1]

    monkeypatch.setattr(mcl, "train", short_train)
    monkeypatch.setattr(mcl, "evaluate", short_evaluate)
    return scores


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_snippets(page, briefly, photos, request, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    if "Classifier" in code:
        request.getfixturevalue("dinov2")
        shutil.copy(photos({"heron": 2, "wren": 2}, "my_birds") / "wren" / "0-0.png", "new.jpg")
        photos({"robin": 1}, "more_birds")
    rows = [f"{chick},{time},{40 + chick * time}" for chick in range(12) for time in range(6)]
    Path("growth.csv").write_text("\n".join(["Chick,Time,weight", *rows]))
    Path("snippets.py").write_text(code, encoding="utf-8")
    runpy.run_path("snippets.py", run_name="__main__")
    assert capsys.readouterr().out
    assert all(np.isfinite(score.mean) for score in briefly)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_setting_and_method():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    classes = [mcl.Recipe, *mcl.METHODS.values(), *(domain.tasks for domain in DOMAINS.values())]
    names = {*mcl.METHODS, *(name for cls in classes for name in setting_names(cls))}
    assert sorted(name for name in names if f"`{name}`" not in text) == []


@pytest.fixture
def examples():
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)


def test_cartpole_needs_adaptation_and_gets_it(examples, cli):
    settings = "--config cartpole.toml --steps 35 --set validations=1 --set episodes=20"
    assert cli("navigate --env cartpole:make_env --method mcl --json", settings).json["mean"] > 80
    env, seen = runpy.run_path("cartpole.py")["make_told_env"](), []
    for force in (10, -10):
        env.unwrapped.set_task({"force": force, "length": 0.5})
        env.reset(seed=0)
        seen.append(env.step(1)[0])
    assert seen[0][1] > 0 > seen[1][1]
    assert (seen[0][4], seen[1][4]) == (10, -10)


def test_the_hand_written_loop_learns(examples, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", "201"])
    runpy.run_path("own_loop.py")
    distances = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert distances[-1] < distances[0] / 2


def test_half_cheetah(examples, cli):
    pytest.importorskip("mujoco")
    settings = "--config half_cheetah.toml --steps 1 --set horizon=20 --set validation_episodes=2 --set episodes=2"
    assert -100 < cli("navigate --env half_cheetah:make_env --json", settings).json["mean"] < 0


@pytest.mark.filterwarnings("ignore")  # Meta-World warns about its own observation space.
def test_metaworld_reach(examples, briefly, monkeypatch):
    pytest.importorskip("metaworld")
    monkeypatch.setattr(sys, "argv", ["metaworld_reach.py", "run"])
    Path("short.py").write_text(Path("metaworld_reach.py").read_text().replace("horizon=500", "horizon=5"))
    tasks = runpy.run_path("short.py")["tasks"]
    assert briefly[0].beside["success"].episodes == 2
    copies, observations = tasks.family.start(tasks.family.draw(mcl.TaskRandom(range(2), split="test")), [0, 0])
    assert isinstance(copies, gymnasium.vector.SyncVectorEnv)
    assert not observations[:, -3:].any()  # The goal's place in the observation stays blank.
