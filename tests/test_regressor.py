"""The saved regressor, as an analyst uses it."""

import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import stats

import mcl
from mcl_tasks import Regressor, Table, plan
from mcl_tasks.inputs.tables.columns import Column
from mcl_tasks.regression.outputs import interval

DAYS = pd.date_range("2024-01-01", periods=8, freq="7D")


def decays(series, seed=0):
    rng, t = np.random.default_rng(seed), np.arange(8)
    values = [rng.lognormal(3, 0.4) * np.exp(-0.5 * t + rng.normal(0, 0.05, 8)) for _ in range(series)]
    return pd.DataFrame({"id": np.repeat(range(series), 8), "day": np.tile(DAYS, series), "y": np.concatenate(values)})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tasks, folder = Table(decays(30), task="id", x="day", y="y"), tmp_path_factory.mktemp("run")
    recipe = mcl.Recipe(steps=0, validation_episodes=4, episodes=6)
    mcl.train(mcl.METHODS["amcl-process"](tasks.spec), tasks, recipe, out=folder, quiet=True)
    return folder


@pytest.fixture
def model(run):
    return Regressor.from_run(run).fit({"id": [99] * 2, "day": DAYS[:2], "y": [30, 18.2]})


def test_intervals_hold_their_share_of_new_rows_and_stay_positive(run):
    new = decays(150, seed=1)
    known = new.day.isin(DAYS[[1, 4]])
    model, asked = Regressor.from_run(run).fit(new[known]), new[~known]
    for level, margin in ((0.5, 0.12), (0.9, 0.07)):
        frame = model.predict(asked, level=level).to_frame()
        assert frame.y.between(frame.low, frame.high).mean() == pytest.approx(level, abs=margin)
    assert list(frame) == ["id", "day", "y", "prediction", "low", "high", "spread"]
    assert frame.index.equals(asked.index)
    assert model.predict({"id": [0, 0], "day": ["2024-02-19", "2025-01-01"]}, level=0.9999).low.min() > 0
    with pytest.raises(mcl.UserError, match=r"give 0\.95"):
        model.predict(asked, level=95)


def test_intervals_are_normal_or_gamma_ones():
    outputs, target = torch.tensor([[1.0, 0.0]]), Column("y", mean=1, spread=2)
    assert np.ravel(interval(outputs, target, None, 0.95)[1:3]) == pytest.approx(stats.norm(3, 2).interval(0.95))
    assert np.ravel(interval(outputs, target, 0.0, 0.95)[1:3]) == pytest.approx([0, stats.norm(3, 2).ppf(0.975)])
    gamma = stats.gamma(9 / 4, scale=4 / 3)
    assert np.ravel(interval(outputs, target, 0.1, 0.95)[1:3]) == pytest.approx(gamma.interval(0.95))


def test_a_series_answer_does_not_depend_on_the_others_asked_with_it(run):
    rows = decays(12, seed=2).sample(60, random_state=0)
    together = Regressor.from_run(run).fit(rows[:25]).predict(rows[25:]).to_frame()
    for name, part in together.groupby("id"):
        alone, known = Regressor.from_run(run), rows[:25].query(f"id == {name}")
        alone = alone.fit(known) if len(known) else alone
        np.testing.assert_allclose(alone.predict(part).high, part.high, rtol=1e-4)


def test_a_series_with_no_rows_gets_the_populations_band_and_a_remark(model, caplog):
    both = model.predict({"id": [99, 7], "day": [DAYS[2]] * 2})
    assert "no rows of id 7" in caplog.text
    assert both.prediction == pytest.approx([30 / np.e, np.exp(2.08)], rel=0.2)
    assert np.diff(both.high - both.low) > 3


def test_remarks_name_a_missing_task_column_and_a_row_out_of_range(model, caplog):
    model.predict({"id": [99, 99], "day": DAYS[[0, -1]]})
    assert not caplog.text
    model.predict({"Subject": [99, 7], "day": ["2024-01-08", "2024-02-20"]})
    assert "no column 'id', so all its rows are taken as id 99" in caplog.text
    assert "column 'day' lies outside the training range (within 2024-01-01 to 2024-02-19)" in caplog.text


def test_a_sentinel_among_known_rows_is_refused_and_loses_nothing(model):
    with pytest.raises(mcl.UserError, match=r"line 2: '9\.9e37' in column 'y'"):
        model.partial_fit({"day": DAYS[2:4], "y": ["11", "9.9e37"]})
    assert model.counts_ == {"99": 2}


def test_records_keep_other_columns_go_on_after_faults_and_draw(model):
    Path("new.csv").write_text("note,id,day\nfine,99,2024-01-15\nno day,99,\nno series,,2024-01-15\n")
    absent, good, vague, bad = model.records([Path("absent.csv"), Path("new.csv")], plot=Path("band.png"))
    assert "absent.csv" in absent["error"]
    assert (good["others"], good["low"] < 11 < good["high"]) == ({"note": "fine"}, True)
    assert vague["spread"] > 3 * good["spread"]
    assert bad["error"] == "new.csv, line 4: column 'id' is empty, NA or merged. Name the series on every row."
    assert Path("band.png").read_bytes().startswith(b"\x89PNG")
    curve, known = model.plot(model.predict({"day": ["2024-01-15"]})).axes[0].lines
    assert known.get_ydata() == pytest.approx([30, 18.2])
    assert curve.get_ydata()[-1] == pytest.approx(good["prediction"], rel=1e-4)


def test_it_survives_pickle_copy_and_a_file(model):
    model.save("model")
    expected = model.predict({"day": DAYS}).high
    for other in (pickle.loads(pickle.dumps(model)), deepcopy(model), Regressor.load("model")):
        np.testing.assert_array_equal(other.predict({"day": DAYS}).high, expected)


@pytest.mark.parametrize("method", ["amcl-process", "amcl-ridge"])
def test_onnx_predicts_as_the_regressor_does(method, cli):
    rng = np.random.default_rng(0)
    rows = {"id": np.repeat(range(12), 6), "t": [*range(6)] * 12, "diet": np.repeat(["a", "b"] * 6, 6)}
    rows["y"] = rng.normal(rows["t"], 0.3) - rows["id"]
    settings = {"task": "id", "x": ["t", "diet"], "y": "y", "fold": 0, "steps": 2, "validation_episodes": 2}
    plan("regress", table=rows, method=method, episodes=2, **settings).run("run", quiet=True)
    model = Regressor.from_run("run").fit({"id": [1, 1, 2], "t": [0, 2, 1], "diet": [*"bba"], "y": [-1, 1.5, 4]})
    model.save("model")
    assert "--series: 1, 2" in cli("export model --out model.onnx", ok=False).err
    cli("export model --series 1 --out model.onnx")
    expected = model.predict({"id": [1] * 3, "t": [1, 3.5, 5], "diet": ["b"] * 3}, level=0.6826894921)
    inputs = np.array([[1, 0, 1], [3.5, 0, 1], [5, 0, 1]], float)
    prediction, spread = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": inputs})
    np.testing.assert_allclose([prediction, prediction + spread], [expected.prediction, expected.high], atol=1e-4)
