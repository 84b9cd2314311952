"""Targets and inputs as they come: yes and no, counts, skew, seasons, gaps and nested tasks."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import mcl
from mcl.storage.runs import Run
from mcl_tasks import Regressor, Table
from mcl_tasks.inputs.tables.columns import Column
from mcl_tasks.regression.outputs import interval


def started(rows, folder="run", **columns):
    tasks = Table(rows, **{"task": "id", "y": "y"} | columns)
    recipe = mcl.Recipe(steps=0, validation_episodes=2, episodes=4)
    mcl.train(mcl.AMCLProcess(tasks.spec), tasks, recipe, out=folder, quiet=True)
    return Regressor.from_run(folder)


def frame(series, **columns):
    length = len(next(iter(columns.values())))
    return pd.DataFrame({"id": np.repeat(range(series), length)} | {k: np.tile(v, series) for k, v in columns.items()})


@pytest.mark.parametrize("words", [("No", "yes"), (False, True), (0, 1)], ids=str)
def test_yes_and_no_give_a_probability(words):
    rng, rows = np.random.default_rng(0), frame(40, dose=np.linspace(-3, 3, 12))
    rows["y"] = [words[int(each)] for each in rng.random(len(rows)) < expit(2 * rows.dose)]
    model = started(rows, x="dose").fit({"dose": [-1, 1], "y": ["n", "TRUE"]})
    answer = model.predict({"dose": [-30, -3, -0.5, 0.5, 3, 30]})
    assert answer.prediction[1:-1] == pytest.approx(expit([-6, -1, 1, 6]), abs=0.1)
    assert ((answer.low >= 0) & (answer.prediction > 0) & (answer.prediction < 1) & (answer.high <= 1)).all()
    with pytest.raises(mcl.UserError, match="'2' in column 'y' is neither yes nor no"):
        model.partial_fit({"dose": [0], "y": [2]})


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(-5, 5), st.floats(-8, 4), st.sampled_from([0.0, 0.01, 3.0]), st.floats(1e-4, 1 - 1e-9))
def test_intervals_are_ordered_and_in_range_at_every_level(mean, log_spread, least, level):
    figures = interval(torch.tensor([[mean, log_spread]]), Column("y", 4, 2), least, level)
    assert 0 <= figures.low <= figures.prediction <= figures.high < np.inf


def test_a_skewed_input_does_about_as_well_as_its_logarithm():
    rng, rows = np.random.default_rng(0), frame(40, t=range(8))
    rows["size"] = np.exp(np.repeat(rng.normal(0, 2, 40), 8) + rng.normal(0, 0.7, 320))
    rows["y"] = np.log(rows["size"]) + 0.2 * rows.t + rng.normal(0, 0.1, 320)
    errors = []
    for table in (rows, rows.assign(size=np.log(rows["size"]))):
        tasks = Table(table, task="id", x=["t", "size"], y="y")
        mcl.train(learner := mcl.AMCLProcess(tasks.spec), tasks, steps=0, quiet=True)
        errors.append(mcl.evaluate(learner, tasks, 40, quiet=True).mean)
    assert errors[0] < 2 * errors[1]


def test_far_outside_the_range_a_prediction_stays_plausible_and_unsure():
    rng, rows = np.random.default_rng(0), frame(15, month=range(12))
    rows["y"] = np.repeat(rng.uniform(60, 140, 15), 12) * np.exp(-0.35 * rows.month + rng.normal(0, 0.05, 180))
    model = started(rows, x="month").fit({"month": [0, 1, 2], "y": [100, 70, 50]})
    answer = model.predict({"month": [-24, 1]})
    assert 0 < answer.prediction[0] < 4 * rows.y.max()
    assert answer.spread[0] > 10 * answer.spread[1]


def test_a_line_goes_on_past_the_range():
    rng, rows = np.random.default_rng(0), frame(15, t=range(8))
    rows["y"] = np.repeat(rng.normal(2, 0.5, 15), 8) * rows.t + rng.normal(0, 0.05, 120)
    assert started(rows, x="t").fit({"t": [1, 6], "y": [2, 12]}).predict({"t": [14]}).prediction == pytest.approx(
        28, abs=1
    )


SEASONS = {
    "yearly": (pd.date_range("2020-01", periods=48, freq="MS"), lambda at: np.sin(at.dt.month * np.pi / 6)),
    "weekly": (pd.date_range("2024-01-01", periods=48), lambda at: 2.0 * (at.dt.day_of_week > 4)),
    "daily": (pd.date_range("2024-01-01", periods=48, freq="3h"), lambda at: np.cos(at.dt.hour * np.pi / 12)),
}


@pytest.mark.parametrize("name", SEASONS)
def test_a_season_is_carried_on_also_in_onnx(name):
    (moments, wave), rng = SEASONS[name], np.random.default_rng(0)
    rows = frame(11, at=moments)
    rows["y"] = np.repeat(rng.normal(50, 5, 11), 48) + 10 * wave(rows["at"]) + rng.normal(0, 1, len(rows))
    past, new = rows["at"] < moments[36], rows.id == 10
    model = started(rows[past & ~new], x="at").fit(rows[past & new].tail(4))
    assert f"Read at as dates or times, with a {name} season." in Run("run").results["notes"]
    answer = model.predict(rows[~past & new]).to_frame()
    assert np.square(answer.prediction - answer.y).mean() < 5
    if name == "weekly":
        model.export("model.onnx")
        days = (answer[["at"]] - pd.Timestamp(0)) / pd.Timedelta(days=1)
        exported = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": days.to_numpy()})
        np.testing.assert_allclose(exported, [answer.prediction, answer.spread], rtol=1e-3)


def test_a_trend_is_no_season():
    rng, rows = np.random.default_rng(0), frame(10, at=pd.date_range("2020-01-01", periods=200, freq="5D"))
    rows["y"] = np.sqrt(rows.index % 200) + rng.normal(0, 1, 2000)
    assert not Table(rows, task="id", x="at", y="y").columns[0].seasons


def diets(series=24):
    rng, rows = np.random.default_rng(0), frame(series, t=np.arange(8.0))
    rows["diet"] = np.where(rows.id % 2, "rich", "lean")
    return rows.assign(y=rows.t * np.where(rows.id % 2, 3, 1) + rng.normal(0, 0.2, len(rows)))


def test_gaps_cost_accuracy_but_no_row(caplog):
    rows = diets()
    rows.loc[rows.id == 5, "diet"], rows.loc[::29, "t"] = None, np.nan
    model = started(rows, x=["t", "diet"])
    assert any("are learned from, but not tested: 15" in note for note in Run("run").results["notes"])

    lean, rich, *unsure = model.predict({"t": [6] * 4, "diet": ["lean", "rich", None, "vegan"]}).to_frame().itertuples()
    assert (lean.prediction, rich.prediction) == pytest.approx((6, 18), abs=1)
    for row in unsure:
        assert (row.prediction, row.spread) == pytest.approx((12, 6), abs=1)
    assert "line 3 lacks 'diet'" in caplog.text
    assert "'vegan' in column 'diet' was not in the training table" in caplog.text

    model.fit({"t": [1, 2, None], "diet": ["rich"] * 3, "y": [3, 6, 21]}).partial_fit(
        {"t": [None], "diet": ["rich"], "y": [21]}
    )
    assert model.counts_ == {"": 3}
    assert model.predict({"t": [4], "diet": ["rich"]}).prediction == pytest.approx(12, abs=1)
    model.fit({"t": [2, 4, 6], "diet": ["vegan"] * 3, "y": [4, 8, 12]}).save("model")
    assert Regressor.load("model").predict({"t": [5], "diet": ["vegan"]}).prediction == pytest.approx(10, abs=2)


def test_nested_tasks_are_named_by_all_their_columns(cli):
    rows = diets().assign(site=lambda rows: rows.diet, plot=lambda rows: rows.id // 2)
    rows.to_csv("plots.csv", index=False)
    cli("regress --table plots.csv --task site --task plot --x t --y y --set fold=0 --steps 0 --out run")
    assert sum(map(len, Run("run").config["tasks"]["series"].values())) == 24
    model = Regressor.from_run("run").fit(rows[(rows.id < 2) & (rows.t < 4)])
    assert model.counts_ == {"lean / 0": 4, "rich / 0": 4}
    asked = {"site": ["rich", "lean"], "plot": ["0.0", "0"], "t": [7, 7]}
    assert model.predict(asked).prediction == pytest.approx([21, 7], abs=1)
    with pytest.raises(mcl.UserError, match="needs a column 'site'"):
        model.predict({"plot": [0], "t": [7]})
