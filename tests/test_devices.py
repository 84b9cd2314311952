"""Every domain's default on CUDA: training, resuming, and each kind of saved model.

Without a GPU these run under a stand-in for one, if a module `pretend_gpu` is on the path. It computes on the CPU, and
notes each place where devices are mixed.
"""

import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from mcl.storage.runs import Run
from mcl_tasks import Agent, Classifier, Policy, Regressor, load, open_model, plan

ROWS = {"id": np.repeat(range(12), 5), "t": [*range(5)] * 12, "y": np.sin(range(60))}
BRIEF = {"steps": 2, "batch": 2, "validations": 2, "validation_episodes": 2, "episodes": 2}
TABLE = {"table": ROWS, "task": "id", "x": "t", "y": "y"}
ONCE = {"horizon": 5, "rollouts": 2, "query_rollouts": 2}
ONLINE = {"env": "mcl/Grid-v0", "online": True, "horizon": 3, "rollouts": 2, "epochs": 1}
STEPS = {"task": np.repeat(range(25), 8), "x": np.sin(range(200)), "action": np.cos(range(200)), "reward": range(200)}
EPISODES = {"ways": 2, "shots": 2, "queries": 1}
RUNS = {
    "sinusoid": ("regress", {}),
    "solved": ("regress", {"method": "amcl-ridge"}),
    "table": ("regress", TABLE | {"fold": 0}),
    "gp": ("gp", {}),
    "navigation": ("navigate", ONCE),
    "online": ("navigate", ONLINE),
    "replay": ("navigate", ONLINE | {"budget": 200}),
    "logs": ("navigate", {"logs": STEPS, "epochs": 1}),
    "images": ("classify", EPISODES),
    "pretraining": ("pretrain", EPISODES | {"backbone": "conv4-small", "group": 4}),
}


@pytest.fixture(autouse=True)
def cuda():
    if torch.cuda.is_available():
        yield
        return
    with pytest.importorskip("pretend_gpu", reason="needs a GPU, or a stand-in for one").pretend_gpu() as faults:
        yield
    assert faults == {}


def trained(command, settings):
    """A run that is stopped after its first step, and resumed by a new learner."""
    plan(command, **settings, **BRIEF).run("run", callbacks=[lambda row: row["step"] < 1], quiet=True)
    assert not Run("run").trained
    experiment = plan(command, **settings, **BRIEF)
    results = experiment.run("run", resume=True, quiet=True)
    assert (experiment.learner.device.type, Run("run").trained) == ("cuda", True)
    assert np.isfinite(results["mean"])
    return experiment


def saved(model):
    model.save("model")
    return open_model("model")


@pytest.mark.parametrize("name", ["sinusoid", "solved", "gp"])
def test_runs_that_make_no_model(name, cli):
    trained(*RUNS[name])
    assert cli("evaluate run --json").json["mean"] == pytest.approx(Run("run").results["mean"], rel=1e-4)


def test_a_regressor():
    trained(*RUNS["table"])
    model = Regressor.from_run("run").fit({"t": [0, 1], "y": [0.2, 0.9]})
    assert saved(model).predict({"t": [2]}).prediction == model.predict({"t": [2]}).prediction


def test_a_policy():
    experiment = trained(*RUNS["navigation"])
    policy = Policy.collect(experiment.learner, experiment.tasks, gymnasium.make("mcl/Navigation-v0"))
    np.testing.assert_array_equal(saved(policy).predict(np.zeros(2))[0], policy.predict(np.zeros(2))[0])


def test_an_agent():
    agent = Agent(trained(*RUNS["online"]).learner)
    assert saved(agent).act([0, 0]) == agent.act([0, 0]) == Agent(load("run")[0]).act([0, 0])


def check_classifier(classifier, items, labels):
    expected = classifier.fit(items, labels).predict_proba(items)
    for twin in (saved(classifier), pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_allclose(twin.predict_proba(items), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["images", "pretraining", "amcl", "amcl-ridge", "hub"])
def test_a_classifier_of_photos(name, photos, tiny_vit):
    folder = photos({f"class{number}": 3 for number in range(6)})
    if name != "hub":
        trained(*RUNS.get(name, ("classify", EPISODES | {"dataset": folder, "backbone": tiny_vit, "method": name})))
    paths = sorted(Path(folder).glob("class[01]/*"))
    classifier = Classifier(tiny_vit) if name == "hub" else Classifier.from_run("run")
    check_classifier(classifier, paths, [path.parent.name for path in paths])


def test_a_classifier_of_texts(tiny_bert):
    check_classifier(Classifier(tiny_bert), ["my card", "lost pin", "wet cloud", "my rain"], [0, 0, 1, 1])


def test_a_classifier_of_vectors():
    check_classifier(Classifier("features"), torch.eye(4, device="cuda"), [0, 0, 1, 1])


def test_a_backbone_gives_the_features_that_it_gives_on_the_cpu(photos, tiny_vit, monkeypatch):
    paths, features = sorted(photos({"heron": 3, "wren": 3}).glob("*/*")), {}
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("MCL_CACHE_DIR", device)
        features[device] = Classifier(tiny_vit, device=device).transform(paths)
    np.testing.assert_allclose(features["cuda"], features["cpu"], atol=0.02 * features["cpu"].std(0).mean())
