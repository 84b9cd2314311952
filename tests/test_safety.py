"""Nothing is lost, leaked or passed over: what commands do with users' files and flags."""

import csv
import errno
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mcl
import mcl_cli
from mcl import files
from mcl.storage.runs import Run
from mcl_tasks import Classifier, Regressor, Sinusoid, plan
from mcl_tasks.inputs import paths

SHORT = mcl.Recipe(steps=2, batch=2, validations=1, validation_episodes=2, episodes=2)
BRIEF = "--steps 1 --set validations=1 --set validation_episodes=2 --set episodes=2"
STORED = Path(__file__).parent / "fixtures"


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def model(photos, tiny_vit):
    """A classifier of photos, whose backbone is a folder."""
    classifier = Classifier(tiny_vit).add_folder(photos({"ant": 3, "bee": 3}))
    classifier.save("model")
    return classifier


@pytest.fixture
def run():
    """A run on a table of patients, one of whom has too few rows to be tested."""
    rows = [f"patient{name},{day:02}/01/2024,{name + day * day}" for name in range(10) for day in range(1, 7)]
    Path("rows.csv").write_text("\n".join(["id,day,y", *rows, "patient-short,01/01/2024,3"]))
    settings = {"table": "rows.csv", "task": "id", "x": "day", "y": "y", "dates": "dmy", "fold": 0}
    plan("regress", **settings, steps=1, validation_episodes=2, episodes=2).run("run", quiet=True)


# What the user says is used or refused


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("regress --table t.csv --task site --x t --y y --y z", "--y takes one value"),
        ("regress --out a --out b", "--out takes one value"),
        ("regress --set rate=0.1 --set rate=0.2", "'rate' is given both as '0.1' and as '0.2'"),
        ("regress --set recipe.rate=0.1 --set rate=0.2", "is given both as '0.1' and as '0.2'"),
        ("sweep regress --over recipe.rate=0.1 --set rate=0.2 --out sweep", "both fixed and swept"),
        ("regress --method amcl-ridge --set all_layers=false", "no use for 'all_layers'"),
        ("classify --method amcl-ridge --set learner.ridge=5", "no use for 'ridge'"),
        ("edit model --relabel 0=bee --relabel ant/0-0.png=cow", "is changed twice"),
        ("sweep classify --set shots=5000 --over seed=0 --out sweep", "5000"),
        ("sweep regress --over seed=0 --over seed=1 --out sweep", "'seed' is given both"),
        ("sweep regress --over shots=1,2 --set shots=3 --out sweep", "both fixed and swept"),
        ("edit model --rename ant=a --rename ant=b", "'ant' is given both"),
        ("predict model photos --json --csv", "--json or --csv"),
        ("predict model photos --text a --path b", "--text or --path"),
        ("predict model photos --sheet one", "these are no tables"),
        ("predict model photos --method cosine", "no code of your own"),
        ("adapt photos --from model --decimal , --out new", "--decimal is not for a classifier"),
        ("adapt photos --method cosine --out new", "--method is not for a new classifier"),
    ],
)
def test_a_flag_that_would_be_passed_over_is_refused(command, message, model, cli):
    before = everything()
    assert message in cli(command, ok=False).err
    assert everything() == before


def test_a_finished_run_refuses_what_it_cannot_use(run, cli):
    for flags, message in {
        "--set steps=200": "'steps' is fixed",
        "--set shots=2": "started with shots = 3, not 2",
        "--data-dir .": "'data_dir' is not a setting",
        "--method mcl": "Leave that out",
    }.items():
        assert message in cli("resume run", flags, ok=False).err
    assert "finished already" in cli("resume run --table rows.csv").err
    assert "not a workbook" in cli("predict run rows.csv --sheet one", ok=False).err
    assert "Leave out --device" in cli("predict run rows.csv --device cuda", ok=False).err
    assert "None of these runs needs" in cli("evaluate run run --method mcl", ok=False).err


def test_a_setting_that_a_run_lacks_is_compared_with_its_default():
    tasks = Sinusoid()
    mcl.train(mcl.MCL(tasks.spec), tasks, SHORT, out="run", callbacks=[lambda row: False])
    config = json.loads(Run("run").config_file.read_text())
    del config["recipe"]["momentum"], config["learner"]["pooling"]
    Run("run").config_file.write_text(json.dumps(config))
    with pytest.raises(mcl.UserError, match=r"started with momentum = None, not 0\.5"):
        mcl.train(mcl.MCL(tasks.spec), tasks, replace(SHORT, momentum=0.5), out="run", resume=True)
    with pytest.raises(mcl.UserError, match="started with pooling = 'mean', not 'max'"):
        mcl.train(mcl.MCL(tasks.spec, pooling="max"), tasks, SHORT, out="run", resume=True)
    assert mcl.train(mcl.MCL(tasks.spec), tasks, SHORT, out="run", resume=True)[-1]["step"] == 2


def test_labels_are_taken_from_whichever_column_was_filled_in(photos, tiny_vit):
    paths = [str(path) for path in sorted(photos({"ant": 2, "bee": 2}).rglob("*.png"))]
    model = Classifier(tiny_vit).add_table({"path": paths[::2], "topic": ["ant", "bee"]}, label="topic")
    with pytest.raises(mcl.UserError, match="--label label or --label topic"):
        model.add_table({"path": paths[1::2], "topic": ["other", "other"], "label": ["ant", "bee"]})
    model.add_table({"path": paths[1::2], "topic": ["", "bee"], "label": ["ant", ""]})
    assert {each.path: each.label for each in model.examples_} == {path: Path(path).parent.name for path in paths}


@pytest.mark.parametrize("labels", [[0, 0, 10, 10], [0.0, 0.0, 10.0, 10.0]])
def test_a_frames_whole_numbers_stay_numbers_and_a_files_answer_to_them(labels, photos, tiny_vit):
    frame = pd.DataFrame({"path": sorted(map(str, photos({"ant": 2, "bee": 2}).rglob("*.png"))), "label": labels})
    frame.to_csv("labels.csv")
    assert Classifier(tiny_vit, threshold=0).add_table(frame).predict(frame.path).tolist() == [0, 0, 10, 10]
    for table in (frame, "labels.csv"):
        model = Classifier(tiny_vit).add_table(table)
        assert model.score(frame.path, frame.label) == 1
        assert [*map(int, model.partial_fit(frame.path[:1], [7]).classes_)] in ([0, 7, 10], [0, 10, 7])
        assert model.drop(7).rename({0: "ant", 10: "bee"}).classes_.tolist() == ["ant", "bee"]


def test_a_frame_of_features_must_keep_its_columns():
    X, y = pd.DataFrame(np.eye(4), columns=list("abcd")), [0, 0, 1, 1]
    Classifier("features").fit(X, y).save("model")
    model, turned = Classifier.load("model"), X[list("dcba")]
    for use in (model.predict, model.transform, model.suggest, lambda X: model.partial_fit(X, y)):
        with pytest.raises(mcl.UserError, match="same order"):
            use(turned)
    assert model.predict(X).tolist() == model.predict(X.to_numpy()).tolist() == y
    assert model.fit(turned, y).predict(turned).tolist() == y


def test_a_regressor_remembers_the_order_of_dates(run):
    Regressor.from_run("run").fit({"day": ["02/01/2024", "03/01/2024"], "y": [9, 14]}).save("model")
    model = Regressor.load("model")
    spellings = [({"day": ["05/01/2024"]}, None), ({"day": ["2024-01-05"]}, None), ({"day": ["01/05/2024"]}, "mdy")]
    assert len({model.predict(rows, dates=order).prediction[0] for rows, order in spellings}) == 1
    with pytest.raises(mcl.UserError, match="one number between 0 and 1"):
        model.predict({"day": ["2024-01-05"]}, level=[0.5, 0.9])


# A command that fails changes nothing


@pytest.mark.parametrize(
    "command",
    [
        "edit model --remove 0 --html notes.html",
        "edit model --remove 0 --html notes.html/sheet.html",
        "edit model --remove 0 --html model",
        "edit model --out notes.html --html sheet.html",
        "adapt photos --from model --out new/model --html notes.html",
        "adapt photos --from model --out new --html new",
        "predict model photos --sort-into sorted --html notes.html",
        "suggest photos --from model --html notes.html",
    ],
)
def test_a_classifiers_failed_command_changes_nothing(command, model, cli):
    Path("notes.html").write_text("<!doctype html><h1>My notes</h1>")
    before = everything()
    cli(command, ok=False)
    assert everything() == before


@pytest.mark.renders
@pytest.mark.parametrize("ending", ["png", "svg", "pdf"])
def test_a_plot_replaces_only_a_plot_of_ours(ending, run, cli):
    mine = Path(f"mine.{ending}")
    Image.new("RGB", (9, 9)).save(mine, "PNG")
    before = everything()
    assert "not a plot that mcl wrote" in cli("predict run rows.csv --plot", mine, ok=False).err
    assert everything() == before
    for _ in range(2):
        cli(f"predict run rows.csv --plot band.{ending}")


def test_a_sheet_replaces_a_sheet(model, cli):
    cli("edit model --html sheet")
    cli("predict model photos --html sheet")
    assert "Predictions, least certain first" in Path("sheet").read_text()


def test_a_run_that_fails_before_its_first_checkpoint_leaves_nothing():
    class Broken(Sinusoid):
        def measure(self, episode, support, predictor):
            return {}

    with pytest.raises(mcl.UserError, match="must return 'mse'"):
        mcl.train(mcl.MCL(Broken().spec), Broken(), SHORT, out="runs/broken")
    assert everything() == {}


def test_a_copy_that_is_cut_off_never_gets_its_name(model, cli, monkeypatch):
    def cut_off(source, target):
        Path(target).write_bytes(b"a part")
        assert list(Path("sorted").glob("*/*")) == []  # What a kill at this moment would leave.
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", cut_off)
        cli("predict model photos --sort-into sorted", ok=False)
    cli("predict model photos --sort-into sorted")
    copies = sorted(path.read_bytes() for path in Path("sorted").rglob("*") if path.is_file())
    assert copies == sorted(path.read_bytes() for path in Path("photos").rglob("*.png"))


def test_the_next_write_removes_what_a_kill_left_but_no_file_in_use():
    killed = "from mcl.files import *\nwith replacing(Path('a')) as part:\n    part.write_text('a')\n    os._exit(1)"
    subprocess.run([sys.executable, "-c", killed], check=False)
    assert list(Path().glob(".partial-*"))
    with files.replacing(Path("slow")) as in_use:
        in_use.write_text("slow")
        files.write_text(Path("quick"), "quick")
    assert everything() == {Path("slow"): b"slow", Path("quick"): b"quick"}


def test_files_are_written_where_the_system_has_no_locks(monkeypatch):
    def not_implemented(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", not_implemented)
    with pytest.warns(UserWarning, match="(?i)soft"), files.locked(Path("file")):
        files.write_text(Path("file"), "written")
    assert everything() == {Path("file"): b"written"}


def test_a_model_holds_more_than_a_header_could():
    model = Classifier("features").fit(np.eye(2), ["a", "b"])
    name = "語" * 18_000_000  # 108 MB as JSON.
    model.examples_[0].__dict__["name"] = name
    model.save("model")
    assert Classifier.load("model").examples_[0].name == name


def test_redirected_output_keeps_every_letter(model, monkeypatch):
    shutil.copy("photos/ant/0-0.png", "где 卡.png")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    monkeypatch.setattr(sys, "argv", ["mcl", "predict", "model", "где 卡.png", "--csv"])
    with pytest.raises(SystemExit):
        mcl_cli.main()
    (row,) = csv.DictReader(sys.stdout.buffer.getvalue().decode("utf-8-sig").splitlines())
    assert (row["path"], row["label"]) == ("где 卡.png", "ant")


# A file made to be shared tells no more than it must


def assert_no_absolute_path(*names):
    for name in names:
        content = Path(name).read_bytes()
        for folder in (Path.cwd().parent, Path(mcl.__file__).parents[1], Path(sys.prefix)):
            assert os.fsencode(folder) not in content, name


def test_a_classifiers_files_name_no_folder_above_them(model, tiny_vit, cli):
    Path("photos/broken.png").write_text("no picture")
    cli("predict model --html sheet.html", Path("photos").resolve(), ok=False)
    cli("export model --out model.onnx")
    assert "photos/broken.png" in Path("sheet.html").read_text()
    assert_no_absolute_path("model", "sheet.html", "model.onnx")


def test_a_run_on_a_folder_gives_a_report_and_a_model_that_name_no_folder_above(photos, tiny_vit, cli):
    folder = photos({f"class{number}": 2 for number in range(6)})
    cli("classify --ways 2 --shots 1 --queries 1 --out run", BRIEF, "--dataset", folder, "--backbone", tiny_vit)
    cli("report run --out report.html")
    cli("adapt photos --from run --out model")
    assert_no_absolute_path("report.html", "model")
    assert len(cli("predict model photos --json").json) == 12


def test_a_model_finds_its_photos_and_backbone_after_a_move(photos, tiny_vit, monkeypatch):
    shutil.copytree(tiny_vit, "project/backbone")
    model = Classifier(Path("project/backbone")).add_folder(photos({"ant": 2, "bee": 2}, "project/photos"))
    model.save("project/model")
    expected = model.predict_proba(["project/photos/ant/0-0.png"])
    shutil.copy("project/model", "alone")
    np.testing.assert_array_equal(Classifier.load("alone").predict_proba(["project/photos/ant/0-0.png"]), expected)

    Path("project").rename("moved")
    monkeypatch.setenv("MCL_CACHE_DIR", "another machine's")
    moved = Classifier.load("moved/model")
    assert [each.path for each in moved.examples_] == sorted(map(str, Path("moved").resolve().glob("photos/*/*")))
    np.testing.assert_allclose(moved.predict_proba(["moved/photos/ant/0-0.png"]), expected, atol=1e-6)


def test_a_model_of_release_2_keeps_its_photos_places_but_stops_telling_them(photos):
    tensors, notes = files.read_tensors(STORED / "format-2" / "photos")
    place = photos({"ant": 1}) / "ant" / "0-0.png"
    notes["examples"][0]["path"] = str(place)
    files.write_tensors(Path("old"), tensors, notes)
    Classifier.load("old").save("new")
    assert Classifier.load("old").examples_[0].path == Classifier.load("new").examples_[0].path == str(place)
    assert_no_absolute_path("new")


def test_a_report_names_no_series_and_no_folder(run, cli):
    cli("report run --out report.html")
    assert "Not tested on series with 3 rows or fewer: 1" in Path("report.html").read_text()
    assert "patient" not in Path("report.html").read_text()
    assert_no_absolute_path("report.html")


def test_nor_does_the_report_of_an_earlier_run(cli):
    run = Run(shutil.copytree(STORED / "format-2" / "table", "run"))
    files.write_json(
        run.results_file, run.results | {"notes": ["Not tested on series with 3 rows or fewer: 1, the first 'Ann'."]}
    )
    run.plots.mkdir()
    Image.new("L", (1, 1)).save(run.plots / "fits.png")  # Its titles were names.
    cli("report run --out report.html")
    page = Path("report.html").read_text()
    assert ("or fewer: 1." in page, "Ann'" in page, "Ann&" in page, "Fits" in page) == (True, False, False, False)


def test_saving_says_what_a_model_holds_of_the_users_data(run, tiny_bert, caplog):
    Regressor.from_run("run").save("empty")
    assert "empty holds the smoothed curves of series that it was trained on, so" in caplog.text
    Regressor.from_run("run").fit({"day": ["2024-01-02"], "y": [9]}).save("regressor")
    Classifier("features").fit(np.eye(2), [0, 1]).save("classifier")
    assert "regressor holds the rows that it adapted to" in caplog.text
    assert "classifier holds the rows of its examples" in caplog.text
    Classifier(tiny_bert).fit(["my card", "my rain"], [0, 1]).save("messages")
    assert "messages holds the texts of its examples" in caplog.text


def test_an_edit_names_examples_as_they_were_listed_before_it(photos, tiny_vit, cli):
    folder = photos({"ant": 3, "bee": 3})
    shutil.copy(folder / "ant" / "0-0.png", folder / "bee" / "0-.png")
    listed = Classifier(tiny_vit).add_folder(folder)
    listed.save("model")
    names = [Path(each.path).parts[-2:] for each in listed.examples_]
    cli(f"edit model --relabel {names.index(('bee', '0-.png'))}=ant --remove {names.index(('bee', '0-1.png'))}")
    kept = [Path(each.path).name for each in Classifier.load("model").examples_ if each.label == "bee"]
    assert kept == ["0-0.png", "0-2.png"]


def test_a_sweep_never_prints_another_tables_results(cli):
    for name, scale in (("a", 1), ("b", 1000)):
        rows = [f"{series},{t},{scale * (series + t * t)}" for series in range(10) for t in range(6)]
        Path(f"{name}.csv").write_text("\n".join(["id,t,y", *rows]))
    sweep = f"sweep regress --set task=id --set x=t --set y=y --set fold=0 {BRIEF} --over seed=0 --out sweep --set"
    assert cli(sweep, "table=a.csv").out == cli(sweep, "table=a.csv").out
    assert "choose another" in cli(sweep, "table=b.csv", ok=False).err.lower()


@pytest.mark.parametrize("flat", ["test1", "unlabeled"])
def test_a_training_folder_beside_a_flat_one_is_no_class(flat, photos, tiny_vit):
    photos({"ant": 3, "bee": 3}, "data/train")
    with pytest.raises(mcl.UserError, match="Give the train folder"):
        Classifier(tiny_vit).add_folder(photos({flat: 3}, "data"))


def test_a_users_file_with_a_name_like_a_partial_ones_stays():
    Path(".partial-results.csv").write_text("mine")
    files.write_text(Path("other"), "")
    assert Path(".partial-results.csv").read_text() == "mine"


def test_a_frame_of_features_keeps_its_columns_in_order_whatever_their_names():
    rows = np.random.default_rng(0).normal(size=(8, 3))
    for names in ([0, 1, 2], [0, 1, "age"]):
        frame = pd.DataFrame(rows, columns=names)
        classifier = Classifier("features").fit(frame, [0, 1] * 4)
        assert classifier.predict(frame).tolist() == classifier.predict(rows).tolist()
        with pytest.raises(mcl.UserError, match="same order"):
            classifier.predict(frame[names[::-1]])


def test_photos_beyond_the_root_are_found_again_and_their_folders_stay_unnamed(model, tmp_path, monkeypatch):
    elsewhere, photo = Path(tmp_path.anchor, "mcl-elsewhere"), model.examples_[0].path
    way = paths.shareable(photo, elsewhere)
    assert tmp_path.name not in way
    assert paths.followed(way, elsewhere) == photo
    model.add_table(pd.DataFrame({"path": [way], "label": ["bee"]}))
    assert [each.label for each in model.examples_ if each.path == photo] == ["bee"]
    monkeypatch.setenv("MCL_CACHE_DIR", str(tmp_path / "another machine"))
    assert paths.followed(way, elsewhere) is None


def test_a_contact_sheet_names_no_folder_of_a_faulty_table(model, tmp_path, cli):
    Path("listed.csv").write_text("path\nphotos/ant/0-0.png\nmissing.png\n")
    cli("predict model", tmp_path / "listed.csv", tmp_path / "absent.csv", "--html sheet.html", ok=False)
    page = Path("sheet.html").read_text("utf-8")
    assert "listed.csv, line 3" in page
    assert tmp_path.name not in page


def test_a_report_names_runs_by_as_few_folders_as_tell_them_apart(run, cli):
    shutil.copytree("run", "private/deep/one/run")
    shutil.copytree("run", "two/run")
    cli("report private/deep/one/run two/run")
    page = Path("report.html").read_text("utf-8")
    assert "<h2>one/run</h2>" in page
    assert "private/" not in page
