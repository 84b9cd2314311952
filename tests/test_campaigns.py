"""Tables with no time, and the experiments that they suggest."""

import csv
import io
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

import mcl
from mcl.storage.runs import Run
from mcl_tasks import Regressor, Table, plan
from mcl_tasks.inputs.tables.columns import Column
from mcl_tasks.regression.campaigns import fixed_list, regret
from mcl_tasks.regression.gaps import stand_ins
from mcl_tasks.regression.plots import table_plots
from mcl_tasks.regression.suggestion import expected_gain

GRID = pd.DataFrame(product("ABCDEF", "pqrs"), columns=["ligand", "solvent"])
KINDS = np.random.default_rng(0).uniform(0, 60, (3, len(GRID)))
BEST, WORST = [3, 10, 21], 7
KINDS[range(3), BEST], KINDS[:, WORST] = 95, -20
COLUMNS = {"task": "task", "x": ["ligand", "solvent"], "y": "y"}


def reactions(count, seed=0):
    """Three kinds of task, each with a best row of its own."""
    rng = np.random.default_rng(seed)
    return pd.concat([GRID.assign(task=at, y=rng.normal(KINDS[at % 3], 2)) for at in range(count)], ignore_index=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    experiment, folder = (
        plan("regress", table=reactions(30), **COLUMNS, shots=4, fold=0),
        tmp_path_factory.mktemp("run"),
    )
    mcl.train(experiment.learner, experiment.tasks, experiment.recipe, out=folder, quiet=True)
    return folder


def test_past_tasks_beat_the_rivals_and_validation_does_not_see_its_own(run):
    stored = Run(run)
    results, beside = stored.results, {name: each["mean"] for name, each in stored.results["beside"].items()}
    assert results["mean"] < beside["trees"] / 10
    assert results["mean"] < beside["process"] / 10
    assert 0.85 < beside["coverage"] < 0.97
    assert beside["regret"] < beside["no_transfer"] / 2
    assert results["regret_differences"]["fixed_list"]["mean"] == pytest.approx(beside["regret"] - beside["fixed_list"])

    rng = np.random.default_rng(0)
    noise = Table(reactions(30).assign(y=rng.normal(size=720)), **COLUMNS, shots=8)
    history = mcl.train(mcl.AMCLProcess(noise.spec), noise, quiet=True)
    assert history[0]["mse"] > 0.75


def test_suggestions_aim_where_the_run_did():
    plan("regress", table=reactions(9), **COLUMNS, goal="min", fold=0, episodes=2).run("run", quiet=True)
    assert Regressor.from_run("run").suggest(GRID) == [WORST]


def test_a_campaign_starts_with_a_varied_batch_and_then_follows_its_results(run):
    model = Regressor.from_run(run)
    assert sorted(model.suggest(GRID, 3)) == BEST
    assert model.suggest(GRID, goal="min") == [WORST]
    tried = [0, 1, 2, 3]
    for kind in (1, 2):
        model.fit(GRID.assign(y=KINDS[kind]).iloc[tried])
        assert model.suggest(GRID) == [BEST[kind]]
    everything = model.suggest(pd.concat([GRID, GRID]), 100)
    assert sorted(everything) == [place for place in range(len(GRID)) if place not in tried]


def test_with_no_goal_it_names_a_row_that_tells_the_kinds_apart(run):
    (place,) = Regressor.from_run(run).suggest(GRID, goal=None)
    assert np.diff(np.sort(KINDS[:, place])).min() > 5


def test_each_of_several_series_gets_its_own_suggestions(run):
    known = reactions(3, seed=1).groupby("task").head(3)
    places = Regressor.from_run(run).fit(known).suggest(reactions(3).drop(columns="y"))
    assert places == [best + len(GRID) * kind for kind, best in enumerate(BEST)]


def test_the_command_reads_results_from_a_working_sheet(run, cli):
    GRID.assign(y=np.where(GRID.index < 4, KINDS[1], np.nan), note="=x").to_csv("sheet.csv", index=False)
    done = cli("suggest sheet.csv --maximise --count 2 --csv --from", run)
    first, second = csv.DictReader(io.StringIO(done.out))
    assert "count as tried" in done.err
    assert (first["ligand"], first["solvent"], first["note"]) == (*GRID.iloc[BEST[1]], "'=x")
    assert float(first["prediction"]) == pytest.approx(95, abs=5)
    assert float(second["spread"]) > 0
    assert cli("suggest sheet.csv --minimise --json --from", run).json[0]["line"] == WORST + 2
    assert "not both" in cli("suggest sheet.csv --maximise --minimise --from", run, ok=False).err
    assert "--maximise is not for a classifier" in cli("suggest sheet.csv --maximise --backbone features", ok=False).err


@pytest.mark.parametrize("arguments", [{"count": 0}, {"count": 1.5}, {"goal": "maximum"}, {"count": 10**6}], ids=str)
def test_a_wrong_count_or_goal_is_refused(arguments, run):
    with pytest.raises(mcl.UserError, match=r"Expected a count|Ask for fewer"):
        Regressor.from_run(run).suggest(GRID, **arguments)


def test_onnx_predicts_from_past_tasks_and_saving_says_that_it_holds_them(run, caplog):
    model = Regressor.from_run(run).fit(GRID.assign(y=KINDS[0])[:3])
    model.export("model.onnx")
    answer = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": pd.get_dummies(GRID).to_numpy(float)})
    expected = model.predict(GRID)
    np.testing.assert_allclose(answer, [expected.prediction, expected.spread], atol=1e-3)
    model.save("model")
    assert "curves of series that it was trained on" in caplog.text
    model.plot(expected).savefig("plot.png")
    assert Path("plot.png").stat().st_size


def test_the_expected_gain_is_the_integral():
    gain = expected_gain(torch.tensor([[1.0, np.log(2)]]), torch.tensor([3.0, 0.5]), -1)
    assert float(gain) == pytest.approx(integrate.quad(lambda y: (0.5 - y) * stats.norm.pdf(y, 1, 2), -30, 0.5)[0])


def test_the_fixed_list_covers_the_past_tasks_and_regret_is_the_mean_shortfall():
    x = torch.eye(12).expand(3, -1, -1)
    past = torch.zeros(3, 12, 1)
    past[:2, 4], past[:2, 5], past[2, 9] = 1, 0.9, 1
    task = mcl.Examples.unpadded(x[:1], torch.tensor([0, 0, 0, 0, 2, 0, 0, 0, 0, 6, 0, 10.0]).view(1, 12, 1))
    picks = fixed_list(mcl.Examples.unpadded(x, past), task, 1)
    assert picks[0, :3].tolist() == [4, 9, 5]
    assert float(regret(picks[:, :4], task, 1)) == pytest.approx((80 + 40 + 40 + 40) / 4)


def test_new_categories_stay_apart_and_a_gap_is_any_of_many(run):
    new = pd.DataFrame({"ligand": [*"WXYZ"], "solvent": "p"})
    Regressor.from_run(run).fit(new[:1].assign(y=30)).save("model")
    assert sorted(Regressor.load("model").suggest(new, 4)) == [1, 2, 3]
    ways = stand_ins([Column("x", categories=[*map(str, range(30))]), Column("y", categories=[*"abc"])], [])
    np.testing.assert_allclose(ways.mean(0), [1 / 30] * 30 + [1 / 3] * 3)


def test_replicates_count_however_they_are_added(run):
    rows = GRID.iloc[[0] * 4].assign(y=[20, 20, 20, 5])
    assert Regressor.from_run(run).fit(rows[:1]).partial_fit(rows).partial_fit(rows).counts_ == {"": 4}


def test_a_plot_of_a_series_that_was_trained_on_leaves_its_own_curve_out():
    noise = Table(reactions(12).assign(y=np.random.default_rng(0).normal(size=288)), **COLUMNS, shots=8, fold="all")
    noise.initialise(learner := mcl.AMCLProcess(noise.spec).eval())
    episode = noise.sample(mcl.TaskRandom(range(1), split="test"))
    before = table_plots(noise, learner)["fits"].axes[0].lines[0].get_ydata()
    learner.precedents.weights[:, 1 + int(episode.known.place)] *= 100
    np.testing.assert_allclose(table_plots(noise, learner)["fits"].axes[0].lines[0].get_ydata(), before, atol=1e-4)
