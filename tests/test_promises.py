"""What later releases must keep: the public names, the flags, and the files that users have stored."""

import ast
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from stable_baselines3 import PPO

import mcl
import mcl_cli
import mcl_envs
import mcl_tasks
from mcl.settings import setting_names
from mcl_tasks import Classifier, Regressor
from mcl_tasks.experiments.experiment import DOMAINS

FIXTURES = Path(__file__).parent / "fixtures"
STORED = FIXTURES / "format-1"
RELEASED = FIXTURES / "release-1"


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
    for cls in (mcl.MetaComponents, Classifier, Regressor, mcl_tasks.Policy):
        for name in vars(cls):
            if not name.startswith("_"):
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
    assert [(name, each) for name in released for each in released[name] if each not in now[name]] == []


def test_every_released_domain_keeps_its_methods_presets_and_settings():
    for name, released in json.loads((RELEASED / "domains.json").read_text()).items():
        domain = DOMAINS[name]
        assert set(released["methods"]) <= set(domain.methods)
        assert set(released["presets"]) <= set(domain.presets)
        assert set(released["settings"]) <= set(setting_names(domain.tasks))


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
    assert cli("evaluate --json", STORED / name, *table).json["mean"] == pytest.approx(stored["mean"], rel=0.01)
    cli("report --out report.html", STORED / name)


def test_stored_models_predict_as_they_did():
    expected = json.loads((STORED / "predictions.json").read_text())
    pictures = np.array(expected["colours"], np.uint8)[:, None, None].repeat(32, 1).repeat(32, 2)
    classifier = Classifier.load(STORED / "classifier")
    assert classifier.classes_.tolist() == ["blue", "red"]
    np.testing.assert_allclose(classifier.predict_proba(pictures), expected["probabilities"], atol=1e-4)
    rows = Regressor.load(STORED / "regressor").predict({"t": [1, 5]})
    np.testing.assert_allclose([rows.prediction, rows.low, rows.high], expected["rows"], rtol=1e-4)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        (mcl, {"mcl_tasks", "mcl_envs", "mcl_cli", "gymnasium"}),
        (mcl_tasks, {"mcl_cli"}),
        (mcl_envs, None),
    ],
)
def test_imports_run_one_way(package, forbidden):
    imported = set()
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                imported |= {module.partition(".")[0] for module in modules}
    if forbidden:
        assert not imported & forbidden
    else:
        assert imported - sys.stdlib_module_names == {"gymnasium", "numpy", "mcl_envs"}
