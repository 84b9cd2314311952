"""From a few photos to a saved predictor."""

import csv
import io
import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from mcl import UserError, files
from mcl_tasks import Classifier
from mcl_tasks.classification.classifier.review import best_temperature
from mcl_tasks.inputs.images.preprocessing import Preprocessing
from mcl_tasks.inputs.images.reading import read_image

NAMES = {"007": 5, "=café $x$ <b>": 6, "two words": 1}


@pytest.fixture
def model(photos, tiny_vit):
    return Classifier(tiny_vit).add_folder(photos(NAMES, "examples"))


def test_adapt_then_predict_without_the_examples(photos, tiny_vit, cli):
    folder = photos({unicodedata.normalize("NFD", name): count for name, count in NAMES.items()}, "examples")
    shutil.copytree(folder / unicodedata.normalize("NFD", "=café $x$ <b>"), "new/café")
    about = cli("adapt examples --out model --json --backbone", tiny_vit).json
    assert (about["classes"], about["tested"], about["accuracy"], about["calibrated"]) == (list(NAMES), 11, 1, True)
    shutil.rmtree(folder)
    Path("new/a broken.jpg").write_text("<html>")
    outcome = cli("predict model new --json", ok=False)
    broken, *rest = outcome.json
    assert "a broken.jpg" in outcome.err
    assert (broken["label"], [each["label"] for each in rest]) == (None, ["=café $x$ <b>"] * 6)
    assert sum(rest[0]["probabilities"].values()) == pytest.approx(1)
    row = next(csv.DictReader(io.StringIO(cli("predict model new/café --csv --threshold 1").out)))
    assert (row["label"], row["best"]) == ("", "'=café $x$ <b>")
    assert "unknown (nearest: =café $x$ <b>)" in cli("predict model new/café --threshold 1").out


def test_adding_later_equals_having_had_it_all(model, photos, tiny_vit, cli):
    model.save("model")
    more = photos({"007": 2, "heron": 3}, "more", seed=1)
    assert "already exists" in cli("adapt more --out model", ok=False).err
    for _ in range(2):  # The second time adds nothing.
        cli("adapt more --from model --out model")
    shutil.copytree(more, "examples", dirs_exist_ok=True)
    whole, asked = Classifier(tiny_vit).add_folder("examples"), sorted(more.rglob("*.png"))
    np.testing.assert_allclose(Classifier.load("model").predict_proba(asked), whole.predict_proba(asked), atol=1e-4)


def test_scikit_learns_habits_with_any_kind_of_picture(photos, tiny_vit):
    paths = sorted(photos({"a": 2, "b": 2}).rglob("*.png"))
    model = Classifier(tiny_vit).fit(paths, np.array([10, 10, 2, 2]))
    assert model.classes_.tolist() == [2, 10]
    assert not model.review_.calibrated
    array = np.asarray(read_image(paths[0]))
    kinds = [paths[0], str(paths[0]), Image.fromarray(array), array, array / 255]
    assert model.predict(kinds).tolist() == [10] * 5
    np.testing.assert_allclose(model.predict_proba(kinds), model.predict_proba(kinds[:1]).repeat(5, 0), atol=1e-5)
    for call, message in [
        (lambda: model.fit([*paths, "absent.png"], "xxyyz"), "absent.png"),
        (lambda: model.fit(paths, "xxxx"), "at least 2 classes"),
        (lambda: model.fit(paths, ["x", "x", "y", ""]), "A label is empty"),
        (lambda: model.fit(paths, [["x"], ["x"], ["y"], [" "]]), "A label is empty"),
        (lambda: Classifier(tiny_vit).fit(paths, "xxyy").rename({"x": ""}), "A label is empty"),
        (lambda: model.partial_fit(paths, "xxyy"), "all text or all integers"),
        (lambda: model.add_folder(photos({"train/a": 1, "test/a": 1}, "split")), "Give the train folder"),
        (lambda: model.predict("a.png"), "Put it in a list"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
    assert model.classes_.tolist() == [2, 10]


def test_leave_one_out_equals_refitting():
    rng = np.random.default_rng(0)
    y = np.arange(30) % 3
    X = np.eye(3, 8)[y] + 0.45 * rng.normal(size=(30, 8))
    refits = [Classifier("features").fit(np.delete(X, n, 0), np.delete(y, n)).predict(X[[n]])[0] for n in range(30)]
    assert Classifier("features").fit(X, y).review_.accuracy == pytest.approx(np.mean(refits == y), abs=0.04)
    assert np.mean(refits == y) < 0.95


def test_a_wrong_label_is_pointed_out():
    truth = np.arange(24) % 3
    X = np.eye(3, 8)[truth] + 0.05 * np.random.default_rng(0).normal(size=(24, 8))
    found = Classifier("features").fit(X, ["b", *np.array([*"abc"])[truth[1:]]]).review_
    assert (found.confused, found.suspects) == ((("b", "a", 1),), (("X[0]", "b", "a"),))


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    assert best_temperature(3 * logits, logits.softmax(1).multinomial(1)[:, 0])[0] == pytest.approx(3, rel=0.08)


def test_prediction_streams(model):
    def endless():
        while True:
            yield next(Path("examples/007").iterdir())

    assert next(model.stream(endless()))[1].label == "007"


@pytest.mark.parametrize("source", ["hub", "run"])
def test_onnx_gives_the_same_scores(source, model, cli):
    if source == "run":
        cli("classify --steps 2 --set validations=1 --set validation_episodes=2 --set episodes=2 --out run")
        cli("adapt examples --from run --out model")
        shutil.rmtree("run")
    else:
        model.save("model")
    cli("export model --out model.onnx")
    session, paths = onnxruntime.InferenceSession("model.onnx"), sorted(Path("examples").rglob("*.png"))
    about = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    pixels = np.stack([Preprocessing(**about["preprocessing"])(read_image(path)) for path in paths])
    verdicts = [verdict for _, verdict in Classifier.load("model").stream(paths)]
    assert about["classes"] == list(NAMES)
    for count in (1, len(paths)):
        probabilities, familiarity = session.run(None, {"pixels": pixels[:count]})
        np.testing.assert_allclose(probabilities, [list(v.probabilities.values()) for v in verdicts[:count]], atol=1e-3)
        np.testing.assert_allclose(familiarity, [v.familiarity for v in verdicts[:count]], atol=1e-4)


def test_damaged_and_newer_models_are_named(model, cli):
    model.save("model")
    tensors, notes = files.read_tensors(Path("model"))
    files.write_tensors(Path("newer"), tensors, notes | {"format": notes["format"] + 1})
    whole = Path("model").read_bytes()
    Path("cut").write_bytes(whole[:-9])
    Path("edited").write_bytes(whole.replace(b"two words", b"two birds"))
    for name, message in {"newer": "Upgrade", "cut": "damaged", "edited": "damaged", "examples": "not a model"}.items():
        assert message in cli("predict", name, "examples", ok=False).err


def test_real_photos_with_the_default_backbone(real, dinov2):
    folder, labels = real("clothing"), ["hat", "pants", "shoes"]
    examples = [path for label in labels for path in sorted((folder / "examples" / label).iterdir())[:4]]
    model = Classifier().fit(examples, [path.parent.name for path in examples])
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    assert model.predict([*(min((folder / "unseen" / label).iterdir()) for label in labels), noise]).tolist() == [
        *labels,
        None,
    ]
