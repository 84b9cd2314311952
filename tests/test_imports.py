"""The rooms of docs/architecture.md: who may import whom."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import pytest

import mcl
from manual import ROOT
from mcl_tasks.experiments import registry

SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root in (ROOT, ROOT / "envs", ROOT / "tasks", ROOT / "cli")
    for path in root.glob("mcl*/**/*.py")
}


def imported_by(path):
    """Imports inside functions and for type checkers count too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


IMPORTS = {module: set(imported_by(path)) for module, path in SOURCES.items()}
FORBIDDEN = {
    "mcl": ["mcl_tasks", "mcl_envs", "mcl_cli", "gymnasium", "matplotlib"],
    "mcl_envs": ["mcl", "mcl_tasks", "mcl_cli", "torch"],
    "mcl_tasks": ["mcl_cli", "typer"],
    "mcl_tasks.inputs": ["mcl.learners", "mcl.tasks"],
}
DOMAINS = sorted({".".join(domain.tasks.__module__.split(".")[:2]) for domain in registry.DOMAINS.values()})
FORBIDDEN |= {domain: [other for other in DOMAINS if other != domain] for domain in DOMAINS}


def storeys(folder):
    """Each room of a package, with its row in that package's table."""
    table = (
        (ROOT / "docs" / "architecture.md").read_text("utf-8").partition(f"| In `{folder}/` |")[2].partition("\n\n")[0]
    )
    rows = [re.findall(r"`(\w+)", line.split("|")[1]) for line in table.splitlines()[2:]]
    return {room: storey for storey, rooms in enumerate(rows) for room in rooms}


@pytest.mark.parametrize("folder", ["mcl", "tasks/mcl_tasks"])
def test_no_import_runs_upward(folder):
    package, storey = folder.rpartition("/")[2], storeys(folder)
    inside = {module: module.split(".")[1] for module in SOURCES if module.startswith(f"{package}.")}
    assert set(inside.values()) == storey.keys()
    edges = [(module, other) for module in inside for other in IMPORTS[module] if other in inside]
    assert [(module, other) for module, other in edges if storey[inside[other]] > storey[inside[module]]] == []


def within(module, room):
    return f"{module}.".startswith(f"{room}.")


@pytest.mark.parametrize("room", FORBIDDEN)
def test_a_room_knows_nothing_of_the_next(room):
    edges = [(module, other) for module in IMPORTS if within(module, room) for other in IMPORTS[module]]
    assert edges
    assert [edge for edge in edges if any(within(edge[1], each) for each in FORBIDDEN[room])] == []


def test_inputs_know_no_episode_and_no_method():
    trees = [ast.parse(path.read_text("utf-8")) for name, path in SOURCES.items() if within(name, "mcl_tasks.inputs")]
    names = {node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert "UserError" in names
    learners = {cls.__name__ for each in mcl.METHODS.values() for cls in each.mro() if issubclass(cls, mcl.Learner)}
    assert not names & {"Examples", "Given", "Tasks", "METHODS", *learners}


def test_there_is_no_circle():
    assert IMPORTS["mcl.training.engine"] >= {"mcl.storage.runs", "mcl.runtime.distributed"}
    TopologicalSorter(IMPORTS).prepare()  # It raises on a circle, and names it.


def test_every_import_is_declared_and_every_requirement_is_used():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

    def names(requirements):
        return {re.match(r"[\w-]+", each)[0].lower().replace("_", "-") for each in requirements}

    required = names(project["dependencies"])
    declared = required.union(*(names(project["optional-dependencies"][extra]) for extra in ("onnx", "analysis")))
    packages = {other.partition(".")[0] for each in IMPORTS.values() for other in each}
    homes = packages_distributions() | {"pydantic_core": ["pydantic"]}  # pydantic pins its own core.
    used = {name: names(homes.get(name, [name])) for name in packages - sys.stdlib_module_names - SOURCES.keys()}
    assert [name for name, distributions in used.items() if not distributions & declared] == []
    assert required - set().union(*used.values()) == set()


def test_training_does_not_wait_for_scikit_learn():
    program = "import sys, mcl_tasks; mcl_tasks.plan('regress'); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_library_never_prints():
    library = {path: ast.parse(path.read_text("utf-8")) for name, path in SOURCES.items() if "mcl_cli" not in name}
    calls = [(path, node) for path, tree in library.items() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    assert {path.name for path, call in calls if ast.unparse(call.func).split(".")[-1] == "print"} == {"progress.py"}
