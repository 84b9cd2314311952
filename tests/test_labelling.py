"""The loop from an unlabelled pile to a corrected classifier, and the cache that keeps it quick."""

import csv
import io
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from mcl import UserError
from mcl_tasks import Classifier, adapt, open_model
from mcl_tasks.classification.classifier.suggestion import cover
from mcl_tasks.inputs.images.photos import Photos


@pytest.fixture
def model(photos, tiny_vit):
    return adapt(photos({"ant": 6, "bee": 6, "cow": 2}, "examples"), "model", backbone=tiny_vit)


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The photos that reach the backbone, from an empty cache."""
    seen, embed = [], Photos.embed
    monkeypatch.setenv("MCL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(Photos, "embed", lambda self, items: seen.extend(items) or embed(self, items))
    return seen


def labels():
    return Counter(example.label for example in open_model("model").examples_)


def test_suggestions_cover_every_class_and_come_back_as_labels(photos, tiny_vit, cli):
    photos({"ant": 7, "bee": 4, "cow": 3}, "pile")
    Path("pile/broken.jpg").write_text("<html>")
    outcome = cli("suggest pile --count 3 --json --backbone", tiny_vit)
    assert sorted(Path(each["path"]).parent.name for each in outcome.json) == ["ant", "bee", "cow"]
    assert "broken.jpg" in outcome.err
    header, *rows = csv.reader(io.StringIO(cli("suggest pile --count 4 --csv --backbone", tiny_vit).out))
    filled = [f"{path},{Path(path).parent.name}" for path, _ in rows[:3]]
    Path("labels.csv").write_text("\n".join([",".join(header), *filled, f"{rows[3][0]},", "pile/broken.jpg,ant"]))
    outcome = cli("adapt labels.csv --out model --backbone", tiny_vit)
    assert labels() == {"ant": 1, "bee": 1, "cow": 1}
    assert "line 6: pile/broken.jpg" in outcome.err


def test_suggestions_take_account_of_the_model(model, photos, cli):
    photos({"ant": 10, "bee": 10, "dog": 3}, "pile", seed=1)
    assert Path(cli("suggest pile --count 1 --from model").out).parent.name == "dog"
    assert cli("suggest examples --from model --json").json == []


@pytest.mark.parametrize("inputs", ["absent.csv examples", "examples absent.csv", "examples absent.xlsm"])
def test_a_table_that_fails_costs_no_photo_its_answer(inputs, model, cli):
    outcome = cli("predict model", inputs, ok=False)
    assert outcome.out == cli("predict model examples").out
    assert "absent." in outcome.err


@pytest.mark.parametrize("odd", ["empty", "é" * 130 + ".png"], ids=["empty", "long"])
def test_an_empty_folder_or_a_name_too_long_costs_no_photo_its_answer(odd, model, cli):
    Path("empty").mkdir()
    Path("sorted/ant").mkdir(parents=True)
    Path("sorted/ant/0-0.png").symlink_to("gone")
    Path("list.csv").write_text(f"path\n{odd}\n", encoding="utf-8")
    for given in (odd, "list.csv"):
        records = cli("predict model --json --sort-into sorted examples", given, ok=False).json
        assert ["error" in each for each in records] == [False] * 14 + [True]


def test_a_photo_that_cannot_be_copied_is_not_called_unreadable(model, cli):
    Path("sorted").write_text("a file")
    assert cli("predict model examples/ant/0-0.png --sort-into sorted", ok=False).out.startswith("not copied")


def test_a_name_with_a_line_break_stays_on_its_line(model, cli):
    model.rename({"ant": "a\nModel: other"}).save("model", overwrite=True)
    assert [line for line in cli("edit model").out.splitlines() if line.startswith("Model")] == []
    assert "a\\nModel: other" in cli("edit model").out


def test_cover_is_the_plain_greedy_rule():
    units = torch.nn.functional.normalize(torch.randn(40, 5, generator=torch.Generator().manual_seed(0)))
    likeness, chosen = units @ units.T, []
    for _ in range(6):
        chosen.append(max(range(40), key=lambda n: likeness[[*chosen, n]].amax(0).sum()))
    assert cover(likeness, torch.full((40,), -1.0), 6) == chosen


def test_sorting_copies_and_a_moved_copy_corrects_the_model(model, photos, cli):
    cli("edit model --rename bee=../b:e")
    photos({"ant": 2, "bee": 2}, "pile", seed=1)
    before = {path: path.read_bytes() for path in Path("pile").rglob("*.png")}
    Path("pile/sorted/ant").mkdir(parents=True)
    Path("pile/sorted/ant/1-0.png").write_text("mine")
    cli("predict model pile --threshold 0 --sort-into pile/sorted")
    copies = sorted(path.as_posix() for path in Path("pile/sorted").glob("*/*"))
    assert [each.removeprefix("pile/sorted/") for each in copies] == [
        *("%2E.%2Fb%3Ae/1-0.png", "%2E.%2Fb%3Ae/1-1.png", "ant/1-0.png", "ant/1-0~2.png", "ant/1-1.png")
    ]
    assert {path: path.read_bytes() for path in before} == before
    assert Path("pile/sorted/ant/1-0.png").read_text() == "mine"
    cli("adapt pile/sorted --from model --out model")
    assert labels() == {"ant": 8, "../b:e": 8, "cow": 2}
    Path("pile/sorted/cow").mkdir()
    Path("pile/sorted/ant/1-1.png").rename("pile/sorted/cow/1-1.png")
    assert "had 4 of these" in cli("predict model pile --sort-into pile/sorted").err
    cli("adapt pile/sorted --from model --out model")
    assert labels() == {"ant": 7, "../b:e": 8, "cow": 3}


def test_corrections_equal_having_labelled_so(model, tiny_vit, cli):
    cli("edit model --relabel ant/0-0.png=bee --remove examples/bee/0-1.png --remove 1 --rename ant=fly --drop cow")
    paths = [Path("examples", name) for name in ("ant/0-0.png", "bee/0-0.png")]
    paths += [Path("examples", label, f"0-{index}.png") for label in ("ant", "bee") for index in range(2, 6)]
    whole = Classifier(tiny_vit).fit(paths, ["bee"] * 2 + ["fly"] * 4 + ["bee"] * 4)
    np.testing.assert_allclose(open_model("model").predict_proba(paths), whole.predict_proba(paths), atol=1e-4)
    saved = Path("model").read_bytes()
    for flags, message in {
        "--remove 0-2.png": "2 examples are called",
        "--remove 0 --drop cow": "no class 'cow'",
        "--rename fly=bee": "at least 2 classes",
    }.items():
        assert message in cli("edit model", flags, ok=False).err
    assert Path("model").read_bytes() == saved
    assert cli("edit model --json").json["examples"][0]["name"] == "ant/0-0.png"


def test_labels_from_a_table_beside_a_folder_keep_their_type(photos, tiny_vit):
    paths = sorted(photos({"a": 2, "b": 2}).rglob("*.png"))
    Classifier(tiny_vit).fit(paths[::2], [1, 10]).save("model")
    Path("labels.csv").write_text("Filename;Kind\na/0-1.png;1\nb/0-1.png;2\n")
    adapt("photos", "model", start="model", labels="labels.csv", label="kind")
    assert labels() == {1: 2, 2: 1, 10: 1}


def test_the_contact_sheet_shows_doubts_first_and_text_as_text(model, photos, cli):
    cli("edit model --relabel ant/0-0.png=bee --rename cow=<script>$x")
    photos({"ant": 1, "cow": 1}, "pile", seed=1)
    records = cli("predict model pile --threshold 0 --json --html sheet.html").json
    page = Path("sheet.html").read_text("utf-8")
    places = [page.index(f">{each['path']}<") for each in sorted(records, key=lambda each: each["probability"])]
    assert places == sorted(places)
    assert (page.count("<script>"), page.count('src="data:image/jpeg'), page.count("http:")) == (1, 3, 0)
    assert "Labelled bee, but looks like ant" in page


def test_content_is_embedded_once_and_an_interrupted_pass_is_kept(model, photos, embedded):
    paths = sorted(photos({"ant": 20}, "pile", seed=2).rglob("*.png"))
    stream = model.stream(paths)
    next(stream)
    stream.close()
    first = model.predict_proba(paths)
    assert embedded == paths
    moved = sorted(shutil.copytree("pile", Path("moved")).rglob("*.png"))
    shutil.copy("examples/bee/0-0.png", moved[0])
    second = model.predict_proba(moved)
    assert embedded[20:] == moved[:1]
    assert (second[0].argmax(), second[1:].tolist()) == (1, first[1:].tolist())


def test_cached_features_do_not_outlive_their_reader(model, embedded, monkeypatch):
    paths = [Path("examples/ant/0-0.png")]
    for version in (-1, -1, -2):
        monkeypatch.setattr("mcl_tasks.inputs.images.photos.READER_VERSION", version)
        model.predict(paths)
    assert embedded == 2 * paths


def test_a_damaged_cache_costs_only_time(model, embedded, caplog):
    paths = [Path("examples/ant/0-0.png")]
    before = model.predict_proba(paths)
    next(Path("cache").rglob("*.sqlite")).write_bytes(b"not a database" * 100)
    np.testing.assert_array_equal(model.predict_proba(paths), before)
    assert "without the cache" in caplog.text


def test_two_writers_lose_nothing(model, photos):
    folders = [photos({name: 2}, name) for name in ("dog", "eel")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda folder: adapt(folder, "model", start="model"), folders))
    assert set(labels()) == {"ant", "bee", "cow", "dog", "eel"}


def test_arrays_and_tensors_singly_or_in_batches(model):
    from PIL import Image

    batch = np.stack([np.asarray(Image.open(f"examples/{label}/0-0.png")) for label in ("ant", "bee")])
    tensors = torch.tensor(batch).movedim(-1, 1) / 255
    assert [model.predict(each).tolist() for each in (batch, tensors)] == [["ant", "bee"]] * 2
    assert [model.predict(each).tolist() for each in (batch[1], tensors[1])] == [["bee"]] * 2
    assert [len(model.predict(each)) for each in (batch[0, ..., 0], batch[..., 0])] == [1, 2]
    with pytest.raises(UserError, match="shape"):
        model.predict(batch[None])
