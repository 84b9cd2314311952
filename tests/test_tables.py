"""Tables as tasks: episodes, folds, reports and what is refused."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mcl
from mcl_tasks import Regressor, Sinusoid, Table, load, plan


def write(text, name="table.csv"):
    Path(name).write_bytes(text.encode())
    return name


def lines(scale=1.0):
    """Straight lines with a slope of their own, a shift by kind, and unequal lengths."""
    rng, rows = np.random.default_rng(0), ["id,t,kind,y"]
    for series in range(60):
        slope, kind = rng.normal(2, 1), ["$plain", "raised"][series % 2]
        for t in range(rng.integers(5, 12)):
            rows.append(f"s{series},{t},{kind},{scale * (slope * t + 10 * (series % 2) + rng.normal(0, 0.3)):.8g}")
    return "\n".join(rows) + "\n"


def table(text, **settings):
    return Table(write(text), **{"task": "id", "x": ["t", "kind"], "y": "y", **settings})


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("forecast", [False, True])
def test_support_and_query_divide_a_series_between_them(split, forecast):
    tasks = table(lines(), forecast=forecast)
    episode = tasks.sample(mcl.TaskRandom(range(40), split=split))
    for task in range(40):
        known, asked = (
            (part.x[task, part.mask[task], 0] * tasks.columns[0].spread + tasks.columns[0].mean).round().tolist()
            for part in (episode.known, episode.asked)
        )
        assert known
        assert len(known + asked) >= 5
        assert sorted(known + asked) == list(range(len(known + asked)))
        assert known == [0, 1, 2] or not forecast


def test_folds_test_each_series_once_and_never_train_on_it():
    folds = [table(lines(), fold=fold).series for fold in range(5)]
    everyone = sorted(f"s{index}" for index in range(60))
    assert sorted(name for fold in folds for name in fold["test"]) == everyone
    assert all(sorted(fold["train"] + fold["val"] + fold["test"]) == everyone for fold in folds)


def test_none_is_a_category_and_a_constant_input_is_not_scaled():
    text = lines().replace("$plain", "none").replace("raised", "-").replace("\n", ",36.6\n")
    tasks = table(text.replace("\ns1,", "\nnone,"), x=["t", "kind", "36.6"])
    assert (tasks.columns[1].categories, tasks.columns[2].spread) == (["-", "none"], 1)
    assert not any("Left out" in note for note in tasks.notes())


def test_units_and_row_order_do_not_matter():
    header, *rows = lines(1e6).splitlines()
    episodes = [
        table(text).sample(mcl.TaskRandom(range(5), split="test"))
        for text in (lines(), "\n".join([header, *rows[::-1]]))
    ]
    torch.testing.assert_close(*(vars(episode.asked) for episode in episodes))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (("", ""), {"shots": 11}, "series .* with over 11 complete rows"),
        (("s3,2,", ",2,"), {}, "column 'id' is empty"),
        (("s3,2,", "s3,two,"), {}, "'two' in column 't' is not a number"),
        ((",$plain,", ",7,", ",raised,", ",7,"), {"x": ["t"], "y": "kind"}, "same value on every row"),
        (("", ""), {"x": ["kind", "t"], "forecast": True}, "categories, which have no order"),
        (("", ""), {"x": ["y"]}, "different columns"),
    ],
)
def test_unusable_tables_are_refused(change, settings, message):
    text = lines()
    for old, new in zip(change[::2], change[1::2], strict=True):
        text = text.replace(old, new)
    with pytest.raises(mcl.UserError, match=message):
        table(text, **settings).distinct("test")


def test_a_forecast_does_not_break_ties_by_the_target():
    rows = {"id": np.repeat(range(100), 8), "t": np.tile([0] * 6 + [1] * 2, 100), "y": np.tile(range(8), 100)}
    tasks = Table(rows, task="id", x="t", y="y", forecast=True)
    known = tasks.columns[-1].restore(tasks.sample(mcl.TaskRandom(range(200), split="train")).known.y.numpy())
    assert known.max() == pytest.approx(5)
    assert known.mean() == pytest.approx(2.5, abs=0.3)


def test_a_stray_value_is_named_and_a_long_tail_is_not(caplog):
    with pytest.raises(mcl.UserError, match=r"'9\.9e37' in column 'y'"):
        table(lines() + "s1,3,raised,9.9e37\n")
    skewed = np.random.default_rng(0).lognormal(0, 1.5, 300)
    Table({"id": np.arange(300) // 5, "t": np.arange(300) % 5, "y": skewed}, task="id", x="t", y="y")
    assert not caplog.text
    table(lines() + "s1,3,raised,-999\n")
    assert "'-999' in column 'y' lies far from the other values" in caplog.text


def test_a_learner_reads_another_table_by_its_own_columns():
    tasks = table(lines())
    learner = mcl.AMCLRidge(tasks.spec)
    expected = mcl.evaluate(learner, tasks, 12).values
    # Other training series change the scaling that this table would choose, and not its test series.
    wider = lines() + "".join(f"far,{100 * t},raised,{50 * t}\n" for t in range(8))
    series = tasks.series | {"train": [*tasks.series["train"], "far"]}
    other = Table(write(wider, "other.csv"), task="id", x=["kind", "t"], y="y", series=series)
    np.testing.assert_allclose(mcl.evaluate(learner, other, 12).values, expected, rtol=1e-5)
    with pytest.raises(mcl.UserError, match="built for the columns t, kind, y"):
        mcl.evaluate(learner, table(lines(), x=["t"]))


def test_what_would_mislead_on_another_table_is_named(caplog):
    text = lines().replace("$plain", "0").replace("raised", "1")
    learner = mcl.AMCLRidge(table(text, fold=0).spec)
    mcl.evaluate(learner, table(text, fold=0), 2)
    assert not caplog.text
    mcl.evaluate(learner, table(text, fold=1), 2)
    assert "of these test series, so this score is too good" in caplog.text
    mcl.evaluate(learner, table(text.replace(",t,", ",u,"), x=["u", "kind"]), 2)
    assert "reads u as t" in caplog.text
    with pytest.raises(mcl.UserError, match="for this learner is 't'"):
        mcl.evaluate(learner, table(text, x=["kind", "t"], forecast=True))
    for one, other in ((learner, Sinusoid()), (mcl.MCL(Sinusoid().spec), table(text, x=["t"]))):
        with pytest.raises(mcl.UserError, match="other inputs or outputs"):
            mcl.evaluate(one, other)


@pytest.mark.usefixtures("without_gpu")
def test_few_series_are_cross_validated_and_then_all_fitted(caplog):
    rows = pd.read_csv(write(lines())).query("id < 's2'")
    run = plan("regress", table=rows, task="id", x="t", y="y", method="amcl-ridge", steps=1, validation_episodes=2)
    everyone = run.tasks.series["test"]
    assert sorted(everyone) == sorted(run.tasks.series["train"] + run.tasks.series["val"]) == sorted(set(rows.id))
    score, fold = run.test(2 * len(everyone)), Table(rows, task="id", x="t", y="y", fold=1)
    learner = mcl.AMCLRidge(fold.spec)
    mcl.train(learner, fold, run.recipe)
    alone = mcl.evaluate(learner, fold, 2 * fold.distinct("test"))
    for whole, part in ((score, alone), (score.beside["mixed"], alone.beside["mixed"])):
        np.testing.assert_allclose(whole.values.reshape(2, -1)[:, 1::5].ravel(), part.values)
    mcl.evaluate(run.learner, run.tasks, 2)
    assert "all trained on" in caplog.text


@pytest.mark.renders
def test_from_a_table_to_predictions(cli):
    write(lines() + "s1,3,raised,NA\n")
    results = cli(
        "regress --table table.csv --task id --x t --x kind --y y --steps 4 --out run --json",
        "--set fold=0 --set validations=1 --set episodes=240",
    ).json
    assert results["method"] == "amcl-process"
    assert results["mean"] < 1 < 10 < results["beside"]["pooled"]["mean"]
    assert all("difference" in results["beside"][name] for name in ("process", "mixed", "trees"))
    assert 0.8 < results["beside"]["coverage"]["mean"] < 0.97
    assert results["notes"][:2] == [
        "Read kind as categories: $plain, raised.",
        f"Left out rows with an empty cell: 1, the first on line {len(lines().splitlines()) + 1}.",
    ]
    Path("table.csv").rename("moved.csv")
    assert "--table" in cli("evaluate run", ok=False).err
    assert "differs from the table" in cli("evaluate run --table", write(lines(2)), ok=False).err
    assert "'fold' is fixed" in cli("evaluate run --table moved.csv --set fold=1", ok=False).err
    assert load("run", table="moved.csv")[1].distinct("test") == 12

    cli("adapt", write("t;kind;y\n2;Raised;16,0\n5;raised;25,0\n", "few.csv"), "--from run --out model")
    for _ in range(2):  # The second time adds nothing.
        cli("adapt", write("id,t,kind,y\nnew,6,raised,28\n", "more.csv"), "--from model --out model")
    assert Regressor.load("model").counts_ == {"new": 3}
    Path("run").rename("gone")
    absent, good, vague = cli(
        "predict model --json absent.csv", write("t,kind\n8,raised\n,raised\n", "new.csv"), ok=False
    ).json
    assert "absent.csv" in absent["error"]
    assert good["low"] < 34 < good["high"] < good["low"] + 4
    assert vague["low"] < 16 < 30 < vague["high"]
    assert "which of these it is: $plain, raised" in cli("predict model", write("t,kind\n8,other\n", "new.csv")).err

    rows = {"id": ["=a", "=a", "b", "b"], "t": [2, 6] * 2, "kind": ["$plain"] * 4, "y": [2, 6, 6, 18]}
    several = Regressor.from_run("gone").fit(rows)
    assert several.predict(rows | {"t": [4] * 4}).prediction == pytest.approx([4, 4, 12, 12], abs=1)
    several.save("several")
    printed = cli("predict several --csv", write("id,t,kind\n=a,-1,$plain\n", "new.csv")).out
    assert next(csv.DictReader(io.StringIO(printed))).items() >= {"id": "'=a", "t": "-1"}.items()
