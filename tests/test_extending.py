"""A method, a set function and a domain from outside the package, as docs/methods.md shows them.

CI runs this file against the built wheel too.
"""

import json
import pickle
import re
import runpy
import sys
import tomllib
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import mcl
from manual import ROOT, blocks, write_files
from mcl.storage.runs import Run
from mcl.training.engine import Trainer
from mcl_tasks import Domain, Sinusoid, load, plan

PAGE = ROOT / "docs" / "methods.md"
BRIEF = "--steps 4 --set validations=2 --set validation_episodes=3 --set episodes=8"
SHORT = mcl.Recipe(steps=2, validations=1, validation_episodes=2, episodes=4)


@pytest.fixture(autouse=True)
def users_files():
    write_files(PAGE)


def forget():
    """As a new process would."""
    for name in ("smoother", "softly", "lines"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("index", range(3), ids=["method", "set function", "domain"])
def test_the_manuals_commands(index, cli, monkeypatch):
    """The first command is interrupted halfway, so that the second has something to resume."""
    first, resume, *rest = (line.removeprefix("mcl ") for line in blocks(PAGE, "sh")[index].splitlines())
    run, step = Run(first.split()[-1]), Trainer.step
    unbroken = cli(first.replace(str(run.folder), "unbroken"), BRIEF, "--json").json

    def interrupted(trainer, number):
        if number == 3:
            raise KeyboardInterrupt
        return step(trainer, number)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        assert f"Go on with: mcl {resume}\n" in cli(first, BRIEF, ok=False).err
    forget()
    assert resume.split(maxsplit=2)[2] in cli("resume", run.folder, ok=False).err
    assert not {"smoother", "softly", "lines"} & sys.modules.keys()
    assert cli(resume, "--json").json == unbroken | {"run": str(run.folder)}
    assert cli(resume.replace("resume", "evaluate"), "--json").json["mean"] == unbroken["mean"]
    for line in rest:
        forget()
        printed = cli(line, BRIEF if line.startswith(("regress", "sweep")) else "").out
        assert "other tasks" not in printed
        if line.startswith("report"):
            assert unbroken["method"] in Path(printed.split()[-1]).read_text("utf-8")
        else:
            assert re.search(r"\d ± \d", printed)


def test_a_run_with_ones_own_set_function_makes_models(cli, photos):
    own = "--set pooling=softly:SoftMaximum"
    Path("rows.csv").write_text("id,t,y\n" + "".join(f"{i},{t},{i + t * t}\n" for i in range(12) for t in range(5)))
    cli("regress --table rows.csv --task id --x t --y y --method mcl --set fold=0 --out table", own, BRIEF)
    cli("classify --out images", own, BRIEF)
    for run, examples in (("table", "rows.csv"), ("images", photos({"ant": 2, "bee": 2}, "examples"))):
        for command in (f"adapt {examples} --from {run} --out {run}.model", f"predict {run}.model {examples}"):
            assert own in cli(command, ok=False).err
            assert cli(command, own, "--json").json
    assert "only pooling" in cli("predict table.model rows.csv --set beta=1", ok=False).err


def test_a_field_is_a_setting(cli):
    cli("regress --method smoother:Smoother --set sharpness=3 --steps 0 --set episodes=2 --out run")
    assert Run("run").best_weights()["scale"] == 3
    assert "Did you mean 'sharpness'" in cli("regress --method smoother:Smoother --set sharpnes=3", ok=False).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("regress --method absent:Class", "Cannot import 'absent'"),
        ("regress --method smoother:Rougher", "defines no 'Rougher'"),
        ("regress --method smoother.py:Smoother", "give smoother:NAME"),
        ("regress --method lines:Lines", "subclass of mcl.Learner"),
        ("navigate --method smoother:Smoother", "predicts values, not actions"),
        ("train smoother:Smoother", "subclass of mcl.Tasks"),
    ],
)
def test_a_wrong_name_is_explained(command, message, cli):
    assert message in cli(command, ok=False).err


def test_entry_points_register_a_method_and_a_domain(cli, monkeypatch):
    info = Path("site/plug-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: plug\nVersion: 1.0\n")
    groups = tomllib.loads(blocks(PAGE, "toml")[0])["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {value}\n" for group, named in groups.items() for name, value in named.items()]
    (info / "entry_points.txt").write_text("".join(lines))
    for name in ("smoother.py", "lines.py"):
        Path(name).rename(info.parent / name)
    monkeypatch.syspath_prepend(info.parent.resolve())
    trained = cli("train lines --method smoother --out run --json", BRIEF).json
    forget()
    assert cli("evaluate run --json").json == trained
    assert "smoother" in cli("regress --method wrong", ok=False).err


@dataclass(eq=False, repr=False, kw_only=True)
class Doubled(mcl.AMCL):
    inner_steps: int = 2
    rate: float = 2.0

    def inputs(self, features):
        return self.rate * super().inputs(features)


@pytest.mark.usefixtures("without_gpu")
def test_a_subclass_never_comes_back_as_its_parent():
    tasks = Sinusoid()
    mcl.train(learner := Doubled(tasks.spec), tasks, SHORT, out="run")
    assert Run("run").results["method"] == "Doubled"
    with pytest.raises(mcl.UserError, match="--method test_extending:Doubled, or learner=Class"):
        load("run")
    with pytest.raises(mcl.UserError, match="made with test_extending:Doubled, not with AMCL"):
        load("run", learner=mcl.AMCL)
    with pytest.raises(mcl.UserError, match="started with method"):
        mcl.train(mcl.AMCL(tasks.spec, inner_steps=2), tasks, SHORT, out="run", resume=True)
    assert mcl.evaluate(*load("run", learner=Doubled), 4).mean == mcl.evaluate(learner, tasks, 4).mean


class Shifted(Sinusoid):
    def sample(self, rng):
        return mcl.Given.divide(super().sample(rng).asked, self.shots)


def test_nor_does_a_parent_come_back_as_its_subclass(cli):
    for tasks, folder in ((Sinusoid(), "parent"), (Shifted(), "child")):
        mcl.train(mcl.AMCL(tasks.spec), tasks, SHORT, out=folder)
    compared = cli("evaluate parent child --domain test_extending:Shifted --json").json
    assert [each["mean"] for each in compared] == [Run(folder).results["mean"] for folder in ("parent", "child")]
    assert compared[1]["difference"] is None
    assert "published" not in compared[1]
    for given in ({"tasks": Shifted}, {"learner": Doubled}):
        with pytest.raises(mcl.UserError, match=r"not with test_extending:.* Leave that out"):
            load("parent", **given)


@pytest.mark.usefixtures("without_gpu")
def test_a_subclass_that_format_1_stored_under_its_parents_name_opens_when_it_is_given():
    tasks = Sinusoid()
    mcl.train(Doubled(tasks.spec), tasks, SHORT, out="run")
    config = Run("run").config | {"format": 1}
    del config["learner"]["class"]
    config["learner"]["method"] = "amcl"
    Run("run").config_file.write_text(json.dumps(config))
    assert mcl.evaluate(*load("run", learner=Doubled), 4).mean == Run("run").results["mean"]


def test_a_subclass_takes_its_parents_preset_but_for_its_own_defaults():
    parent, child = plan("regress", method="amcl"), plan("regress", method=Doubled)
    assert (parent.learner.inner_steps, child.learner.inner_steps) == (16, 2)
    assert child.recipe == parent.recipe != Sinusoid().recipe


def test_a_name_that_two_classes_take_must_be_told_apart():
    with pytest.raises(mcl.UserError, match=r"learner\.rate or recipe\.rate"):
        plan("regress", method=Doubled, rate=0.1)
    planned = plan("regress", method=Doubled, learner={"rate": 3}, **{"recipe.rate": 0.1})
    assert (planned.learner.rate, planned.recipe.rate) == (3, 0.1)


@pytest.mark.parametrize("setting", ["bata", "inner_steps"])
def test_a_presets_setting_that_no_class_takes_is_an_error(setting):
    domain = Domain(Sinusoid, {"mcl": mcl.MCL}, {"quick": lambda method, chosen: {setting: 1}})
    with pytest.raises(mcl.UserError, match=f"preset 'quick' is at fault: '{setting}' is not a setting"):
        plan(domain)


@pytest.mark.parametrize(
    ("part", "name"), [("learner", "method"), ("learner", "class"), ("learner", "pooling"), ("tasks", "class")]
)
def test_a_stored_run_never_imports_what_it_names(part, name, cli):
    Path("trap.py").write_text("open('imported', 'w').close()")
    mcl.train(mcl.MCL(Sinusoid().spec), Sinusoid(), SHORT, out="run")
    config = Run("run").config
    config[part][name] = "trap:Anything"
    Run("run").config_file.write_text(json.dumps(config))
    for command in ("evaluate run", "resume run", "analyse components run"):
        assert "of your own" in cli(command, ok=False).err
    assert not Path("imported").exists()


@dataclass(eq=False, repr=False)
class Circular(Sinusoid):
    """Its spec holds closures, and they hold it."""

    def __post_init__(self):
        self.spec = mcl.Spec(**vars(super().spec) | {"loss": lambda *both: self.loss(*both)})

    def loss(self, outputs, examples):
        return examples.mean((outputs - examples.y).abs()[..., 0])


@pytest.mark.parametrize("domain", ["regress", "navigate", "classify", "lines:Lines", Circular])
def test_learners_survive_pickle_and_deepcopy(domain):
    experiment = plan(domain)
    expected = mcl.evaluate(experiment.learner, experiment.tasks, 2).values
    pickled = pickle.dumps(experiment.learner)
    weights = sum(tensor.nbytes for tensor in experiment.learner.state_dict().values())
    assert len(pickled) < weights + 100_000  # The tasks' data stays behind.
    for twin in (pickle.loads(pickled), deepcopy(experiment.learner)):
        torch.testing.assert_close(mcl.evaluate(twin, experiment.tasks, 2).values, expected)


def test_classes_from_a_script_are_asked_for_in_a_way_that_works(cli):
    Path("your_script.py").write_text(
        "import mcl, mcl_tasks\n"
        "class Waves(mcl_tasks.Sinusoid): pass\n"
        "class Mine(mcl.MCL): pass\n"
        "if __name__ == '__main__':\n"
        "    brief = mcl.Recipe(steps=1, validation_episodes=2, episodes=2)\n"
        "    mcl.train(Mine(Waves().spec), Waves(), brief, out='run')\n"
    )
    runpy.run_path("your_script.py", run_name="__main__")
    command = "evaluate run"
    for _ in range(2):
        command += re.search(r"again:( --\w+ \S+),", cli(command, ok=False).err)[1]
    assert cli(command, "--json").json["mean"] == json.loads(Run("run").results_file.read_bytes())["mean"]
