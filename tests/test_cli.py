import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch

from mcl.learners.l2ae import ChannelAttention
from mcl.storage.runs import Run
from mcl_tasks import Images, Sinusoid, load
from mcl_tasks.classification.analyses import _with_outliers
from mcl_tasks.domain import Domain, methods_for
from mcl_tasks.experiments.experiment import Experiment
from mcl_tasks.experiments.registry import DOMAINS

BRIEF = "--steps 2 --set validations=1 --set validation_episodes=3 --set episodes=8"


@pytest.mark.renders
@pytest.mark.parametrize(
    ("command", "metric", "plot"),
    [
        ("regress --shots 5", "mse", "fits"),
        ("regress --preset paper", "mse", "components"),
        ("navigate --rollouts 3", "return", "trajectories"),
        ("navigate --preset paper --method mcl", "return", "trajectories"),
        ("classify", "accuracy", "episode"),
    ],
)
def test_a_command_trains_tests_plots_and_evaluates_again(command, metric, plot, cli):
    results = cli(command, BRIEF, "--json").json
    assert results.keys() >= {"metric", "mean", "ci95", "episodes", "method", "run"}
    assert (results["metric"], results["episodes"], "optimal" in results) == (metric, 8, metric == "return")
    run = Path(results["run"])
    names = {"config.json", "model.safetensors", "metrics.jsonl", "results.json", "plots"}
    assert {path.name for path in run.glob("[!.]*")} == names
    assert {path.stem for path in (run / "plots").iterdir()} >= {"learning", plot}
    assert np.mean(json.loads((run / "results.json").read_text())["values"]) == pytest.approx(results["mean"])
    assert cli("evaluate --json", run).json == cli("resume --json", run).json == results
    assert cli("evaluate --json --seed 1", run).json["mean"] != results["mean"]


def test_flags_beat_the_config_file_which_beats_the_preset(cli):
    Path("c.toml").write_bytes('\ufeffshots = 7\r\npreset = "paper"\r\ndeep-summary = true\r\nbeta = 1\r\n'.encode())
    cli("regress --config c.toml --shots 3 --out run", BRIEF)
    tasks, learner = (Run("run").config[part] for part in ("tasks", "learner"))
    assert (tasks["shots"], tasks["activation"], learner["deep_summary"], learner["beta"]) == (3, "relu", True, 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("regress --shots 0", "'shots' is 0, but it should be greater than or equal to 1"),
        ("regress --steps -1", "'steps' is -1"),
        ("regress --method l2ae", "Choose one of: amcl, mcl, amcl-ridge, amcl-process, maml"),
        ("navigate --method amcl-ridge", "Choose one of: amcl, mcl, maml"),
        ("navigate --rollouts 0", "'rollouts' is 0"),
        ("regress --preset slow", "Choose one of: quick, paper"),
        ("regress --set bata=1", "Did you mean 'beta'?"),
        ("regress --set rate=nan", "finite"),
        ("regress --set beta", "NAME=VALUE"),
        ("regress --device tpu", "--device auto"),
        ("regress --config absent.toml", "absent.toml"),
        ("regress --config taken/notes.txt", "not TOML"),
        ("regress --out taken", "not an empty folder"),
        ("regress --table absent.csv --task a --x b --y c", "There is no file"),
        ("regress --x b", "A table needs"),
        ("classify --ways 9", "Lower --ways"),
        ("classify --shots 50", "lower --shots or --queries"),
        ("classify --set training_queries=5000", "lower --shots or training_queries"),
        ("classify --dataset birds --backbone conv4", "neither a folder nor a data set"),
        ("classify --backbone no/such-model", "Cannot use the backbone"),
        ("evaluate taken", "is not a run"),
        ("resume absent", "There is no file or folder absent"),
        ("resume .", "is not a run"),
        ("report taken", "is not a run"),
        ("adapt taken --out model --backbone conv4", "needs a trained backbone"),
        ("adapt taken/notes.txt --out model", "--from RUN"),
    ],
)
def test_mistakes_are_refused_with_the_remedy_and_leave_nothing(command, message, cli):
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("keep me")
    outcome = cli(command, ok=False)
    assert message in outcome.err
    assert (outcome.out, sorted(map(str, Path().rglob("*")))) == ("", ["taken", "taken/notes.txt"])


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mcl_cli", "--help"], capture_output=True, text=True, check=True
    )
    assert "navigate" in done.stdout
    assert " torch" not in done.stderr


def test_several_runs_are_compared_task_by_task(cli):
    for method, folder in (("mcl", "a_<b>"), ("amcl", "$b$")):
        cli("regress --method", method, "--out", folder, BRIEF)
    cli("regress --shots 2 --out c", BRIEF)
    first, second = (json.loads(Path(name, "results.json").read_text())["values"] for name in ("a_<b>", "$b$"))
    differences, compared = np.subtract(second, first), cli("evaluate a_<b> $b$ c --json").json
    expected = {"mean": differences.mean(), "ci95": 2.3646 * differences.std(ddof=1) / 8**0.5}
    assert (compared[1]["difference"], compared[2]["difference"]) == (pytest.approx(expected, rel=1e-4), None)
    assert r"a\_\textless{}b\textgreater{} & mcl &" in cli("evaluate a_<b> $b$ --format latex").out
    assert r"| a\_\<b> | mcl |" in cli("evaluate a_<b> $b$ --format markdown").out

    cli("report a_<b> $b$ c --out page.html --tensorboard board")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := Path("page.html").read_text())
    assert "b" not in dict(tags)
    assert [attributes["src"][:5] for tag, attributes in tags if tag == "img"] == ["data:"] * 10
    assert page.count("the paper, on this test protocol") == 2
    cli("report --out far.html", *(Path(name).resolve() for name in ("a_<b>", "$b$", "c")))
    assert Path("far.html").read_text() == page
    assert len(list(Path("board").glob("*/events.*"))) == 3
    cli("navigate --rollouts 2 --out d", BRIEF)
    assert "different things" in cli("report c d", ok=False).err
    assert "not a report" in cli("report c --out c/config.json", ok=False).err


def test_a_sweep_pools_seeds_and_goes_on_where_it_stopped(cli, monkeypatch):
    fixed = "sweep regress --out sweep --json --set " + BRIEF.replace("--steps ", "steps=")
    cli(fixed, "--over beta=0 --over seed=0,1")
    done, run = [], Experiment.run
    monkeypatch.setattr(Experiment, "run", lambda self, out, *a, **k: done.append(out.name) or run(self, out, *a, **k))
    rows = cli(fixed, "--over beta=0,0.5 --over seed=0,1").json
    assert done == ["beta=0.5,seed=0", "beta=0.5,seed=1"]
    assert [row["run"] for row in rows] == ["beta=0", "beta=0.5"]
    assert rows[1]["mean"] == pytest.approx(np.mean(rows[1]["seeds"]))
    assert [row["run"] for row in cli(fixed, "--over rate=1e30,0.01").json] == ["rate=0.01"]
    assert "other fixed settings" in cli(fixed, "--set shots=9 --over beta=0", ok=False).err


@pytest.mark.renders
def test_the_analyses(cli, monkeypatch):
    cli("classify --set pooling=l2ae --set components=11 --ways 3 --shots 3 --queries 2 --out run", BRIEF)
    assert len(set(cli("analyse components run --json").json["components"])) == 8
    figures = cli("analyse attributes run --json").json
    # The best of 11 correlations between 128 random numbers is about 1.9 standard errors.
    assert figures["the same for random components"] == pytest.approx(1.92 / 127**0.5, abs=0.01)
    weigh, shares = (
        ChannelAttention.weigh,
        torch.tensor([[0.5, 0.4, 0.1], [0.2, 0.05, 0.75], [0.0, 0.3, 0.7]])[:, None, None],
    )
    clean, swapped = _with_outliers(load("run")[1], range(300))
    given = np.reshape([shares[way, 0, 0, place] for _, way, place in (clean != swapped).nonzero()], (300, 3))

    def uneven(*arguments):
        stacks, weights = weigh(*arguments)
        return stacks, shares.expand_as(weights)

    with monkeypatch.context() as patch:
        patch.setattr(ChannelAttention, "weigh", uneven)
        assert cli("analyse embeddings run --json").json["outliers' mean weight"] == pytest.approx(given[0].mean())
        assert cli("analyse outliers run --json").json["an outlier's weight"]["mean"] == pytest.approx(given.mean())
    figures = cli("analyse outliers run --json").json
    assert figures["amcl, clean"]["mean"] == pytest.approx(cli("evaluate run --episodes 300 --json").json["mean"])
    assert figures["mean pooling, swapped"]["mean"] < figures["mean pooling, clean"]["mean"]
    assert len(list(Path("run/plots").iterdir())) == 6


def test_what_a_run_lacks_is_named(cli):
    cli("regress --out sine", BRIEF)
    assert "'ways' is not a setting" in cli("evaluate sine --set ways=3", ok=False).err
    cli("classify --method amcl-ridge --out ridge", BRIEF)
    assert "amcl-ridge has none" in cli("analyse components ridge", ok=False).err


def test_the_best_draw_has_the_least_error(cli):
    draws = cli("regress --set draws=3 --json", BRIEF).json["draws"]
    assert draws["best"] < draws["mean"] < draws["worst"]


def test_one_line_gives_a_new_domain_every_command(cli, monkeypatch):
    class Waves(Sinusoid):
        name = "waves"

    monkeypatch.setitem(DOMAINS, "waves", Domain(Waves, methods_for("values", "mcl")))
    trained = cli("train waves --set shots=3 --out run --json", BRIEF).json
    assert trained["protocol"]["tasks"] == "waves"
    assert cli("evaluate run --json").json["mean"] == trained["mean"]
    swept = cli("sweep waves --over shots=3 --out sweep --json", BRIEF.replace("--steps ", "--set steps=")).json
    assert swept[0]["mean"] == pytest.approx(trained["mean"])
    assert "waves" in cli("train wave", ok=False).err


def test_an_outlier_takes_any_place_in_the_support():
    clean, swapped = _with_outliers(Images(shots=3, queries=2), range(40))
    changed = clean != swapped
    assert (changed.sum(2) == 1).all()
    assert changed.any((0, 1)).tolist() == [True, True, True, False, False]
    assert torch.equal(swapped[changed].view(40, 5), clean[changed].view(40, 5).roll(1, 1))
