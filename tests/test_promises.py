"""What release 1 stored opens and answers as it did. tests/test_formats.py holds the later formats."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import PPO

from mcl.training.results import same_tasks
from mcl_tasks import Classifier, Regressor
from mcl_tasks.experiments.planning import divide
from mcl_tasks.experiments.registry import DOMAINS

FIXTURES = Path(__file__).parent / "fixtures"
STORED = FIXTURES / "format-1"
RELEASED = FIXTURES / "release-1"
# Settings that presets branch on.
CHOICES = {
    "reinforcement": [{"online": True, "preset": "quick"}, {"env": "other"}],
    "images": [{"dataset": "omniglot"}, {"dataset": "cub"}, {"backbone": "resnet12"}],
    "pretraining": [{"dataset": "omniglot"}],
}


@pytest.mark.skipif(np.__version__.startswith("1."), reason="Stable-Baselines3 pickled NumPy 2's arrays in these files")
@pytest.mark.parametrize("name", ["plain", "extractor"])
def test_stored_ppo_files_act_as_they_did(name):
    stored = json.loads((RELEASED / "ppo-actions.json").read_text())[name]
    model = PPO.load(RELEASED / f"ppo-{name}.zip", device="cpu")
    actions, _ = model.predict(np.array(stored["observations"], np.float32), deterministic=True)
    np.testing.assert_allclose(actions, stored["actions"], atol=1e-7)


@pytest.mark.parametrize("name", ["sinusoid", "navigation", "shapes", "table"])
def test_stored_runs_give_their_results_again(name, cli):
    stored = json.loads((STORED / name / "results.json").read_text())
    table = ["--table", STORED / "lines.csv"] if name == "table" else []
    again = cli("evaluate --json", STORED / name, *table).json
    assert again["mean"] == pytest.approx(stored["mean"], rel=0.01)
    assert same_tasks(stored | again, stored)
    assert again.keys() >= stored.keys() - {"values", "distinct"}
    assert again["beside"].keys() >= stored["beside"].keys()
    cli("report --out report.html", STORED / name)


def test_stored_models_predict_as_they_did():
    expected = json.loads((STORED / "predictions.json").read_text())
    pictures = np.array(expected["colours"], np.uint8)[:, None, None].repeat(32, 1).repeat(32, 2)
    classifier = Classifier.load(STORED / "classifier")
    assert classifier.classes_.tolist() == ["blue", "red"]
    np.testing.assert_allclose(classifier.predict_proba(pictures), expected["probabilities"], atol=1e-4)
    rows = Regressor.load(STORED / "regressor").predict({"t": [1, 5]})
    np.testing.assert_allclose([rows.prediction, rows.low, rows.high], expected["rows"], rtol=1e-4)


def test_a_run_that_release_1_left_unfinished_goes_on_to_its_result(cli):
    shutil.copytree(FIXTURES / "unfinished-1", "run")
    assert cli("resume run --json").json["mean"] == pytest.approx(4.433904658, rel=1e-5)


@pytest.mark.parametrize("name", DOMAINS)
def test_every_preset_fits_every_method(name):
    domain = DOMAINS[name]
    choices = [{}, *CHOICES.get(name, [])]
    for method, preset, chosen in product(domain.methods, domain.presets, choices):
        assert divide(domain, {"method": method, "preset": preset, **chosen})[0] is domain.methods[method]
