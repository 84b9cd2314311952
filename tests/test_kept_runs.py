"""The runs behind the image tables of docs/results/images.md."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import mcl
from mcl.storage.runs import Run
from mcl_tasks import Classifier, load

ROOT = Path(__file__).parents[1]
HEADLINES = sorted((ROOT / "benchmarks" / "runs").glob("*shot"))


@pytest.mark.parametrize("folder", HEADLINES, ids=lambda folder: folder.name)
def test_the_manual_quotes_the_stored_result(folder):
    results = json.loads(Run(folder).results_file.read_bytes())
    assert results["mean"] == pytest.approx(sum(results["values"]) / results["episodes"])
    quoted = f"{100 * results['mean']:.2f} ± {100 * results['ci95']:.2f}"
    assert quoted in (ROOT / "docs" / "results" / "images.md").read_text(encoding="utf-8")
    assert sum(file.stat().st_size for file in folder.iterdir() if file.is_file()) < 3e6
    assert not Path(Run(folder).config["tasks"]["weights_from"]).is_absolute()


@pytest.mark.parametrize("folder", HEADLINES, ids=lambda folder: folder.name)
def test_a_kept_run_was_trained_to_its_end_and_validates_near_its_test(folder):
    run = Run(folder)
    assert run.trained
    assert run.history[-1]["accuracy"] == pytest.approx(run.results["mean"], abs=0.03)


def drawing(sides, rng):
    image = Image.new("L", (105, 105), 255)
    points = [(*rng.uniform(48, 57, 2), rng.uniform(32, 40)), sides, rng.uniform(-8, 8)]
    ImageDraw.Draw(image).regular_polygon(*points, outline=0, width=3)
    return image


@pytest.mark.parametrize("folder", [each for each in HEADLINES if "l2ae" in each.name], ids=lambda folder: folder.name)
def test_a_kept_run_takes_any_examples_and_answers_each_picture_alone(folder):
    rng, labels = np.random.default_rng(0), [3] + [4] * 3 + [32] * 7
    classifier = Classifier.from_run(folder).fit([drawing(sides, rng) for sides in labels], labels)
    asked = [drawing(sides, rng) for sides in (3, 4, 32)]
    together = classifier.predict_proba(asked)
    assert together.argmax(1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(classifier.predict_proba(asked[:1]), together[:1], atol=1e-4)


def test_stored_weights_give_their_first_episodes_again(real):
    run = Run(ROOT / "benchmarks" / "runs" / "omniglot-l2ae-d-20way-1shot")
    learner, tasks = load(run.folder, data_dir=real("omniglot").parent)
    stored = json.loads(run.results_file.read_bytes())["values"][:20]
    # Other hardware may round one close query of the hundred the other way.
    assert mcl.evaluate(learner, tasks, 20).values == pytest.approx(stored, abs=0.011)
