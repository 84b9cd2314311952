"""What later releases must keep: the public names, the flags, and the files that users have stored."""

import inspect
import json
import shutil
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import typer
from stable_baselines3 import PPO

import mcl
import mcl_cli
import mcl_envs
import mcl_tasks
from mcl.settings import setting_names
from mcl.training.results import same_tasks
from mcl_tasks import Classifier, Regressor
from mcl_tasks.experiments.planning import divide
from mcl_tasks.experiments.registry import DOMAINS

FIXTURES = Path(__file__).parent / "fixtures"
STORED = FIXTURES / "format-1"
RELEASED = FIXTURES / "release-1"
CALLS = json.loads((FIXTURES / "calls-1.json").read_text())
# Settings that presets branch on.
CHOICES = {
    "reinforcement": [{"online": True, "preset": "quick"}, {"env": "other"}],
    "images": [{"dataset": "omniglot"}, {"dataset": "cub"}, {"backbone": "resnet12"}],
    "pretraining": [{"dataset": "omniglot"}],
}


def surface():
    """Every public name, with its parameters."""

    def parameters(function):
        return [name for name in inspect.signature(function).parameters if name != "self"]

    names = {}
    for package in (mcl, mcl_tasks, mcl_envs):
        for name in package.__all__:
            value, full = getattr(package, name), f"{package.__name__}.{name}"
            names[full] = (
                list(value) if isinstance(value, dict) else [] if value is mcl.UserError else parameters(value)
            )
    for cls in (mcl.MetaComponents, Classifier, Regressor, mcl_tasks.Policy, mcl_tasks.Agent):
        for name in vars(cls):
            if not name.startswith(("_", "set_")):  # scikit-learn adds set_*_request, by its version.
                member = getattr(cls, name)
                names[f"{cls.__name__}.{name}"] = parameters(member) if callable(member) else []
    for name, command in typer.main.get_command(mcl_cli.app).commands.items():
        names[f"mcl {name}"] = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
    return names


def test_the_public_surface_is_the_promised_one():
    """A name may be added to the file, and never taken out."""
    assert surface() == json.loads((FIXTURES / "surface.json").read_text())


def test_every_released_name_argument_and_flag_remains():
    now, released = surface(), json.loads((RELEASED / "surface.json").read_text())
    assert released.keys() <= now.keys()
    assert [(name, each) for name in released for each in released[name] if each not in now[name]] == []


@pytest.mark.parametrize("name", CALLS["calls"])
def test_released_calls_keep_their_order_and_defaults(name):
    """A default may become None, where it is then worked out to what it was."""
    released, now = CALLS["calls"][name], dict(inspect.signature(resolve_name(name)).parameters)
    now.pop("self", None)
    positional = [each.name for each in now.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    assert positional[: len(released["positional"])] == released["positional"]
    worked_out = {"pooling", "rollouts", "discount", "smoothing"}
    for parameter, default in released["defaults"].items():
        assert now[parameter].default == default or (parameter in worked_out and now[parameter].default is None)
    required = {each.name for each in now.values() if each.default is each.empty and each.kind != each.VAR_KEYWORD}
    assert required <= {*released["required"]}


def test_defaults_that_are_worked_out_come_to_what_they_were():
    tasks = mcl_tasks.Reinforcement()
    for built in (tasks, mcl.MCL(tasks.spec), mcl.Concat(tasks.spec)):
        assert built.settings.items() >= CALLS["resolved"][type(built).__name__].items()


def test_every_released_domain_keeps_its_methods_presets_and_settings():
    for name, released in json.loads((RELEASED / "domains.json").read_text()).items():
        domain = DOMAINS[name]
        assert set(released["methods"]) <= set(domain.methods)
        assert set(released["presets"]) <= set(domain.presets)
        assert set(released["settings"]) <= set(setting_names(domain.tasks))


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


def test_stored_kinds_keep_their_attributes():
    tasks, classifier = mcl_tasks.Sinusoid(), Classifier.load(STORED / "classifier")
    regressor = Regressor.load(STORED / "regressor")
    now = {"Classifier": classifier, "review": classifier.review_, "Regressor": regressor, "Spec": tasks.spec}
    now |= {"rows": regressor.predict({"t": [1]}), "Score": mcl.evaluate(mcl.MCL(tasks.spec), tasks, 2)}
    released = CALLS["attributes"]
    assert [(kind, name) for kind in released for name in released[kind] if not hasattr(now[kind], name)] == []


def test_a_run_that_release_1_left_unfinished_goes_on_to_its_result(cli):
    shutil.copytree(FIXTURES / "unfinished-1", "run")
    assert cli("resume run --json").json["mean"] == pytest.approx(4.433904658, rel=1e-5)


@pytest.mark.parametrize("name", DOMAINS)
def test_every_preset_fits_every_method(name):
    domain = DOMAINS[name]
    choices = [{}, *CHOICES.get(name, [])]
    for method, preset, chosen in product(domain.methods, domain.presets, choices):
        assert divide(domain, {"method": method, "preset": preset, **chosen})[0] is domain.methods[method]
