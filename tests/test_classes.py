"""Unequal classes, several labels on an item, classes' names, and answers that come at once."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from mcl import UserError, kernels
from mcl_tasks import Classifier
from mcl_tasks.inputs.images import captions
from mcl_tasks.inputs.images.photos import Photos

FIXTURES = Path(__file__).resolve().parent / "fixtures"


def blobs(sizes, noise, seed=0, width=64):
    y = np.repeat(range(len(sizes)), sizes)
    centres = np.random.default_rng(0).normal(size=(len(sizes), width))
    return centres[y] + np.random.default_rng(seed + 1).normal(0, noise, (len(y), width)), y


def test_a_class_of_two_holds_its_own_against_one_of_fifty():
    (x, y), rng, ours, plain = load_digits(return_X_y=True), np.random.default_rng(0), [], []
    for _ in range(10):
        large, small = (rng.permutation(x[y == digit]) for digit in rng.permutation([3, 5, 8, 9])[:2])
        asked, truth = np.r_[large[-50:], small[-50:]], np.repeat([0, 1], 50)
        ours.append(Classifier("features").fit(np.r_[large[:50], small[:2]], [0] * 50 + [1] * 2).score(asked, truth))
        plain.append(
            np.mean(np.square(asked[:, None] - [large[:50].mean(0), small[:2].mean(0)]).sum(-1).argmin(1) == truth)
        )
    assert np.mean(ours) > np.mean(plain) - 0.01


@pytest.mark.parametrize("anchors", [3000, 300])
def test_the_review_agrees_with_held_out_accuracy_and_doubts_few_right_labels(anchors, monkeypatch):
    monkeypatch.setattr(kernels, "MOST_ANCHORS", anchors)
    sizes = [200, 200, 200] + [8] * 12
    model, (x, y) = Classifier("features").fit(*blobs(sizes, 2.2)), blobs([60] * 15, 2.2, seed=1)
    held_out = balanced_accuracy_score(y, model.predict(x))
    assert 0.6 < held_out < 0.97
    assert model.review_.accuracy == pytest.approx(held_out, abs=0.08)
    assert np.mean(model.predict(x)[y > 2] == y[y > 2]) > held_out - 0.1
    assert len(model.review_.suspects) < 7


def test_classes_too_small_to_judge_are_named_and_give_no_accuracy_alone():
    review = Classifier("features").fit(*blobs([40, 1], 2)).review_
    assert (review.accuracy, review.too_small) == (None, (1,))


def test_the_counts_can_be_the_prior_and_are_saved():
    x, y = blobs([30, 3], 4)
    equal, counted = (Classifier("features", prior=prior).fit(x, y) for prior in ("equal", "counts"))
    counted.save("model")
    odds = [np.divide(*each.predict_proba(x[:4]).T) for each in (equal, Classifier.load("model"))]
    np.testing.assert_allclose(odds[1], 10 * odds[0], rtol=1e-3)
    with pytest.raises(UserError, match="'equal' or 'counts'"):
        equal.set_params(prior="uniform").predict(x)


def test_a_saved_model_solves_nothing_again_and_an_old_one_is_balanced_once_it_learns(monkeypatch):
    x, y = blobs([6, 6, 2], 1)
    (model := Classifier("features").fit(x, y)).save("model")
    old, rows = Classifier.load(FIXTURES / "format-2" / "vectors"), np.random.RandomState(0).randn(8, 5)
    fresh = Classifier("features").fit(rows[:7], [*"aabbcca"])
    np.testing.assert_allclose(old.partial_fit(rows[6:7], ["a"]).predict_proba(rows), fresh.predict_proba(rows))
    monkeypatch.setattr(kernels, "solve", None)
    np.testing.assert_allclose(Classifier.load("model").predict_proba(x), model.predict_proba(x), atol=1e-6)


def test_a_mark_at_a_photos_border_is_seen(tiny_vit):
    folder = shutil.copytree(tiny_vit, Path("backbone"))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": "BitImageProcessor"}))
    plain = np.full((240, 400, 3), 128, np.uint8)
    marked = plain.copy()
    marked[:, :24] = 255, 0, 0
    whole, cropped = (Classifier(folder, crop=crop).transform([plain, marked]) for crop in (False, True))
    assert np.ptp(whole, axis=0).max() > 0.1
    np.testing.assert_allclose(*cropped, atol=1e-5)


EXPECTED_FAILURES = {
    "check_dtype_object": "Bad input raises our own ValueError, and not a TypeError.",
    "check_estimators_empty_data_messages": "Vectors with no numbers are refused in other words.",
    "check_supervised_y_2d": "A column of labels is taken without a warning.",
    "check_transformers_unfitted": "transform gives the backbone's features, which need no examples.",
    "check_methods_subset_invariance": "Probabilities are float32, so a batch's size moves their seventh digit.",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_estimator_checks():
    results = check_estimator(Classifier("features"), expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert [each["check_name"] for each in results if each["status"] == "failed"] == []
    x, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), Classifier("features")).set_output(transform="pandas")
    assert pipeline.fit(x, y.to_frame()).score(x, y.to_frame()) > 0.95
    assert pipeline.transform(x).shape == (150, pipeline[-1].n_features_in_)


def tagged(count, seed=0):
    """Each label adds its own direction."""
    rng = np.random.default_rng(seed)
    marks = (rng.random((count, 4)) < 0.35).astype(int)
    return marks @ np.eye(4, 12) * 3 + rng.normal(0, 0.6, (count, 12)), marks


def test_a_matrix_and_lists_give_the_same_labels_each_in_its_own_form():
    (x, marks), (asked, truth), names = tagged(80), tagged(200, seed=1), np.array([*"dbca"])
    frame = pd.DataFrame(marks, columns=names).assign(never=0)
    by_matrix = Classifier("features").fit(x, frame)
    assert by_matrix.classes_.tolist() == [*frame]
    said = by_matrix.predict(asked)
    assert not said[:, 4].any()
    assert f1_score(truth, said[:, :4], average="micro") == pytest.approx(by_matrix.review_.accuracy, abs=0.05)
    assert by_matrix.review_.accuracy > 0.9

    by_lists = Classifier("features").fit(x, [names[row > 0].tolist() for row in marks])
    same = [set(a) == set(names[b > 0]) for a, b in zip(by_lists.predict(asked), said[:, :4], strict=True)]
    assert np.mean(same) > 0.95
    by_matrix.save("model")
    np.testing.assert_array_equal(Classifier.load("model").predict(asked), said)
    assert by_matrix.drop("b").rename({"d": "e"}).classes_.tolist() == ["e", "c", "a", "never"]
    assert len(by_matrix.examples_) == 80
    with pytest.raises(UserError, match="only 0 and 1"):
        Classifier("features").fit(x, 2 * marks)


def test_onnx_gives_each_labels_probability():
    x, marks = tagged(40)
    (model := Classifier("features").fit(x, marks)).export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    probabilities, _ = session.run(None, {"features": x.astype(np.float32)})
    threshold = json.loads(session.get_modelmeta().custom_metadata_map["label_threshold"])
    np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=1e-4)
    np.testing.assert_array_equal(probabilities >= threshold, model.predict(x))


def test_several_labels_on_the_command_line(tiny_bert, cli):
    words = {"card": "card", "rain": "rain", "storm": "storm", "card rain": "card | rain", "rain storm": "storm|rain"}
    rows = [(f"{start} {text}", labels) for start in ("my", "wet", "lost") for text, labels in words.items()]
    pd.DataFrame([*rows, ("pin", "")], columns=["text", "labels"]).to_csv("rows.csv", index=False)
    about = cli("adapt rows.csv --text text --separator | --out model --json --backbone", tiny_bert).json
    assert (about["classes"], about["tested"]) == (["card", "rain", "storm"], 15)
    record = cli("predict model rows.csv --json --html sheet.html").json[3]
    assert sorted(record["labels"]) == ["card", "rain"]
    assert record["probabilities"]["storm"] < min(record["probabilities"][label] for label in record["labels"])
    assert 'data-separator="|"' in Path("sheet.html").read_text()
    assert set([*csv.DictReader(io.StringIO(cli("predict model rows.csv --csv").out))][3]["labels"].split("|")) == {
        "card",
        "rain",
    }
    assert cli("suggest rows.csv --from model --json").json[0]["inputs"] == {"text": "pin"}

    cli("edit model --relabel 0=card|storm --rename rain=wet")
    assert [each.label for each in Classifier.load("model").examples_[:4:3]] == [("card", "storm"), ("card", "wet")]
    Path("more.csv").write_text("text,label\nmy card,wet|card\n")
    cli("adapt more.csv --from model --out model")
    assert "card|wet                 my card\n" in cli("edit model").out


COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


def coloured(name, count, seed=0):
    noise = np.random.default_rng(seed).integers(-25, 25, (count, 32, 32, 3))
    return [*(noise + COLOURS[name]).astype(np.uint8)]


@pytest.fixture
def reads_colours(tiny_vit, monkeypatch):
    """A backbone whose text tower knows the colours."""
    units = {name: Classifier(tiny_vit).transform(coloured(name, 4, seed=9)).mean(0) for name in COLOURS}

    def directions(self, names):
        return 20 * torch.nn.functional.normalize(torch.tensor(np.array([units[name] for name in names])), dim=-1)

    monkeypatch.setattr(Photos, "directions", directions)
    return tiny_vit


def test_a_class_with_only_its_name_is_predicted_and_suggested_first(reads_colours):
    pile, truth = [photo for name in COLOURS for photo in coloured(name, 5, seed=1)], np.repeat([*COLOURS], 5)
    bare = Classifier(reads_colours).add_classes(*COLOURS)
    assert bare.predict(pile).tolist() == truth.tolist()
    assert sorted(truth[bare.suggest(pile, 3)]) == sorted(COLOURS)
    bare.partial_fit(coloured("red", 6) + coloured("green", 6), ["red"] * 6 + ["green"] * 6).save("model")
    model = Classifier.load("model")
    assert model.predict(pile).tolist() == truth.tolist()
    assert (truth[model.suggest(pile, 1)].tolist(), model.review_.too_small) == (["blue"], ("blue",))


def test_a_name_alone_needs_a_backbone_that_reads(tiny_vit, tiny_bert):
    with pytest.raises(UserError, match="'blue' has no example"):
        Classifier(tiny_vit).fit(coloured("red", 2), ["red", "green"]).add_classes("blue")
    assert Classifier(tiny_bert).add_classes("card", "storm").predict(["storm"]).tolist() == ["storm"]


def test_a_names_direction_gives_the_backbones_own_logit(tiny_bert):
    import transformers as t

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = t.SiglipConfig(vision_config=sizes | {"image_size": 32}, text_config=sizes | {"vocab_size": 14})
    (network := t.SiglipModel(config).eval()).save_pretrained("backbone")
    (tokenizer := t.AutoTokenizer.from_pretrained(tiny_bert)).save_pretrained("backbone")
    settings = {"image_processor_type": "SiglipImageProcessor", "size": {"height": 32, "width": 32}}
    Path("backbone/preprocessor_config.json").write_text(json.dumps(settings))
    photos, names = [*map(Image.fromarray, coloured("red", 1) + coloured("blue", 1))], ["card", "storm"]
    ids = tokenizer([*map(captions.CAPTION.format, names)], padding="max_length", max_length=64, return_tensors="pt")
    pixels = t.AutoImageProcessor.from_pretrained("backbone", backend="pil")(images=photos, return_tensors="pt")
    theirs = network(input_ids=ids["input_ids"], **pixels).logits_per_image.softmax(-1).detach()
    np.testing.assert_allclose(Classifier("backbone").add_classes(*names).predict_proba(photos), theirs, atol=1e-4)


def test_standard_input_is_answered_line_by_line():
    Classifier("features").fit([[0, 0], [0, 1], [5, 5], [5, 6]], [*"aabb"]).save("model")
    command = [sys.executable, "-m", "mcl_cli", "predict", "model", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        answers = []
        for line in ("0, 0.5", "", "[5, 5]", "1 x"):
            print(line, file=process.stdin, flush=True)
            answers.append(json.loads(process.stdout.readline()))
    assert [(each["line"], each["label"]) for each in answers] == [(1, "a"), (2, None), (3, "b"), (4, None)]
    assert process.returncode == 1


def test_standard_input_takes_rows_and_paths(cli, monkeypatch, photos, tiny_vit):
    def piping(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-8-sig"))))

    piping("note;t\r\na;1\r\nb;soon\r\nc;5")
    rows = [*csv.DictReader(io.StringIO(cli("predict", FIXTURES / "format-2" / "regressor", "- --csv", ok=False).out))]
    expected = json.loads((FIXTURES / "format-2" / "answers.json").read_text())["regressor"][0]
    assert [float(row["prediction"] or "nan") for row in rows] == pytest.approx(
        [expected[0], np.nan, expected[1]], 1e-3, nan_ok=True
    )

    Classifier(tiny_vit).add_folder(photos({"a": 2, "b": 2})).save("model")
    piping("photos/b/0-0.png\nabsent.png\n")
    found, absent = cli("predict model -", ok=False).out.splitlines()
    assert (found.split()[1:], absent.split()) == (["b", "photos/b/0-0.png"], ["unreadable", "absent.png"])


def test_repeated_vectors_all_count_and_noise_gives_no_confidence():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(300, 2))
    model = Classifier("features").fit(x, np.where(rng.random(300) < 0.9, x[:, 0], 1 - x[:, 0]))
    assert model.predict_proba([[0, 0], [1, 1]])[:, 1] == pytest.approx([0.1, 0.9], abs=0.07)
    noise = (Classifier("features").fit(rng.normal(size=(20, 20)), [0, 1] * 10) for _ in range(10))
    assert np.mean([each.predict_proba(rng.normal(size=(50, 20))).max(1) for each in noise]) < 0.65


def test_what_a_model_has_learned_settles_what_labels_mean(tiny_bert):
    x, marks = tagged(12)
    lists = Classifier("features").fit(x, [[0], [1], [0, 1]] * 4).partial_fit(x[:1] + 1, [[0, 1]])
    assert lists.examples_[-1].label == (0, 1)
    named = Classifier("features").fit(x, pd.DataFrame(marks, columns=[*"zyxw"]))
    assert named.score(x, named.predict(x)) == 1

    framed = Classifier(tiny_bert).add_table(pd.DataFrame({"text": ["card", "rain"], "label": [["a", "b"], ["c"]]}))
    numbers = Classifier(tiny_bert).add_table({"text": ["card", "rain"], "label": ["3,0", "3"]}, separator=",")
    assert [model.examples_[0].label for model in (framed, numbers)] == [("a", "b"), ("0", "3")]
