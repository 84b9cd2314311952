"""Each domain's default is a learner like any other, the same in Python as on the command line."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import mcl
from mcl_tasks import Agent, Classifier, Images, Policy, Regressor, Reinforcement, Sinusoid, plan

ROWS = {"id": np.repeat(range(12), 5), "t": [*range(5)] * 12, "y": np.sin(range(60))}
COMMANDS = {
    "sinusoid": ("regress", {}),
    "table": ("regress", {"table": ROWS, "task": "id", "x": "t", "y": "y"}),
    "gp": ("gp", {}),
    "navigation": ("navigate", {"horizon": 5}),
    "online": ("navigate", {"env": "mcl/Grid-v0", "online": True}),
    "images": ("classify", {}),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_learner_built_in_python_is_the_commands(name):
    command, settings = COMMANDS[name]
    default = plan(command, **settings)
    for method, cls in mcl.METHODS.items():
        if default.tasks.spec.kind in cls.kinds:
            planned = plan(command, method=method, **settings)
            built = cls(planned.tasks.spec)
            assert built.settings == planned.learner.settings, method
            assert planned.tasks.recipe_for(built) == planned.recipe, method


@pytest.mark.parametrize("name", COMMANDS)
def test_the_default_keeps_the_contract(name):
    command, settings = COMMANDS[name]
    learner = plan(command, **settings).learner
    assert mcl.check_learner(learner) is None


def test_a_setting_that_is_given_beats_the_domains_even_if_it_is_the_methods_own():
    spec = Sinusoid().spec
    assert mcl.AMCL(spec).inner_steps != mcl.AMCL.inner_steps == mcl.AMCL(spec, inner_steps=10).inner_steps


def test_train_takes_the_methods_recipe_unless_a_subclass_has_its_own():
    @dataclass(eq=False, repr=False)
    class Brief(Sinusoid):
        @property
        def recipe(self):
            return mcl.Recipe(steps=2, validation_episodes=2)

    @dataclass(eq=False, repr=False)
    class ByMethod(Brief):
        @property
        def recipes(self):
            return {"amcl": {"steps": 3}}

    for tasks, steps in ((Brief(), 2), (ByMethod(), 3)):
        assert mcl.train(mcl.AMCL(tasks.spec), tasks, quiet=True)[-1]["step"] == steps


def test_amcl_ridge_on_classes_is_the_classifiers_head(photos, tiny_vit, cli):
    folder = photos({f"class{number}": 6 for number in range(9)})
    tasks = Images(folder, ways=3, shots=4, queries=2, backbone=tiny_vit, mixed_precision=False)
    learner = mcl.AMCLRidge(tasks.spec)
    episode = tasks.sample(mcl.TaskRandom(range(1), split="test"))
    known, asked = episode.known, episode.asked.x
    with torch.no_grad():
        regression = learner.fit(learner.encoder(known.x, mcl.Scope()).flatten(2), known, mcl.Scope())
        logits = learner(known)(asked)[0]

    # These are framed already, so they go to the classifier as features.
    features = [learner.encoder(x, mcl.Scope())[0] for x in (known.x, asked)]
    classifier = Classifier("features").fit(features[0], known.y[0].argmax(1))
    assert len(classifier.review_.scores) == learner.spec.layers > 1
    np.testing.assert_allclose(classifier.review_.scores, regression.scores[0], atol=1e-5)
    expected = (logits / classifier.review_.temperature).softmax(1)
    np.testing.assert_allclose(classifier.predict_proba(features[1]), expected, atol=1e-4)

    brief = "--steps 0 --set validation_episodes=2 --set episodes=2 --ways 3 --shots 4 --queries 2"
    cli("classify --method amcl-ridge --out run", brief, "--dataset", folder, "--backbone", tiny_vit)
    pictures = sorted(photos({"class0": 2, "other": 1}, "new", seed=1).rglob("*.png"))
    Classifier.from_run("run").add_folder(folder).save("model")
    from_run, default = Classifier.load("model"), Classifier(tiny_vit, mixed_precision=False).add_folder(folder)
    for (_, one), (_, other) in zip(from_run.stream(pictures), default.stream(pictures), strict=True):
        assert one.probabilities == pytest.approx(other.probabilities, abs=1e-4)
        assert one.familiarity == pytest.approx(other.familiarity, abs=1e-4)


@pytest.mark.parametrize("cls", [Classifier, Regressor, Policy, Agent])
def test_every_model_has_the_same_verbs(cls):
    assert not cls.__abstractmethods__
    assert all(callable(getattr(cls, verb)) for verb in ("from_run", "load", "save", "predict", "export"))


def test_a_hand_written_init_keeps_what_it_passes_on():
    class Mine(mcl.AMCL):
        def __init__(self, spec):
            super().__init__(spec, inner_steps=10, step_size=0.1)

    learner = Mine(Reinforcement().spec)
    assert (learner.inner_steps, learner.step_size) == (10, 0.1)
