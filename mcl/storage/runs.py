"""The run folder. docs/formats.md describes its files."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import MISSING, dataclass, field, fields, replace
from importlib.metadata import version
from math import isnan, nan
from pathlib import Path
from typing import Any

from torch import Tensor

from mcl import files
from mcl.errors import UserError
from mcl.learners.base import Learner
from mcl.recipe import Recipe
from mcl.settings import OWN_OBJECT, Configurable
from mcl.storage import building, migration
from mcl.tasks import Tasks

logger = logging.getLogger(__name__)

TENSORS = ("current", "best", "optimizer", "gathered")
"""The parts of a `State` that hold tensors."""


@dataclass
class State:
    """All that training needs to go on. The tasks and dropout masks follow from the step."""

    step: int = 0
    current: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    """One row per validation."""
    totals: Counter[str] = field(default_factory=Counter)
    """The sums of the tasks' `tally`."""
    log: list[dict[str, float]] = field(default_factory=list)
    """One row per step, if the tasks have `training_figures`."""
    gathered: dict[str, Tensor] = field(default_factory=dict)
    """As `Tasks.gathered`."""


def describe(learner: Learner, tasks: Tasks, recipe: Recipe) -> dict[str, Any]:
    return {
        "format": migration.FORMAT,
        "tasks": building.describe(tasks),
        "learner": building.describe(learner),
        "recipe": recipe.settings,
        "versions": {package: version(package) for package in ("mcl-toolkit", "torch", "numpy")},
    }


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.config_file = self.folder / "config.json"
        self.model_file = self.folder / "model.safetensors"
        self.resume_file = self.folder / "resume.safetensors"
        self.gathered_file = self.folder / "gathered.safetensors"
        self.metrics_file = self.folder / "metrics.jsonl"
        self.log_file = self.folder / "training.jsonl"
        self.results_file = self.folder / "results.json"
        self.plots = self.folder / "plots"

    def check_unused(self) -> None:
        if self.config_file.exists():
            raise UserError(
                f"{self.folder} already holds a run. Choose another --out, or go on with: mcl resume {self.folder}"
            )
        if self.folder.is_file() or any(self.folder.glob("[!.]*")):
            raise UserError(f"{self.folder} is not an empty folder. Choose another --out.")

    @contextmanager
    def created(self, config: dict[str, Any]) -> Iterator[None]:
        """A new run. If the block fails before its first checkpoint, there is nothing to go on from, and it goes."""
        self.check_unused()
        files.write_json(self.config_file, config)
        try:
            yield
        except Exception:
            if not self.model_file.exists() and not self.resume_file.exists():
                self.config_file.unlink()
            raise

    def held(self) -> AbstractContextManager[None]:
        """Keep other trainers out."""
        return files.locked(self.config_file, f"Another process is training in {self.folder}. Wait for it, or stop it.")

    @property
    def config(self) -> dict[str, Any]:
        if not self.config_file.is_file():
            raise UserError(f"{self.folder} is not a run: it has no config.json. Give a training command's --out.")
        config = files.read_json(self.config_file)
        migration.format_of(config, self.config_file)
        if not all(isinstance(config.get(part), dict) for part in ("tasks", "learner", "recipe")):
            raise UserError(f"{self.config_file} lacks a run's settings. Give a training command's --out.")
        return migration.config(config)

    def check_same(self, learner: Learner, tasks: Tasks, recipe: Recipe) -> None:
        """Refuse to go on with other settings than the run was started with."""
        config = self.config

        def refusal(name: str, stored: object, value: object) -> UserError:
            return UserError(
                f"{self.folder} was started with {name} = {stored!r}, not {value!r}. "
                "Resume with the same settings, or choose another folder."
            )

        if not building.is_made_with(config["learner"], type(learner)):
            raise refusal("method", config["learner"]["method"], learner.method)
        for part, owner in (("tasks", tasks), ("learner", learner), ("recipe", recipe)):
            stored = _with_defaults(config[part], owner)
            for name, value in owner.settings.items():
                may_have_moved = name in owner.locations or isinstance(getattr(owner, name), Path)
                unused = owner is learner and name in learner.unused
                if not (may_have_moved or unused or name in owner.speed_only or _same(stored[name], value)):
                    raise refusal(name, stored[name], value)

    @property
    def trained(self) -> bool:
        """Whether training reached its last step."""
        if self.resume_file.exists() or not self.model_file.exists():
            return False
        history = self.history
        return history[-1]["step"] == self.config["recipe"]["steps"] if history else self.results_file.exists()

    @property
    def history(self) -> list[dict[str, float]]:
        return _rows(self.metrics_file)

    @property
    def log(self) -> list[dict[str, float]]:
        return _rows(self.log_file)

    @property
    def results(self) -> dict[str, Any]:
        if self.config and not self.results_file.exists():
            raise UserError(f"{self.folder} has no results yet. Finish it with: mcl resume {self.folder}")
        return migration.results(files.read_json(self.results_file))

    def best_weights(self) -> dict[str, Tensor]:
        if not self.model_file.exists():
            raise UserError(f"{self.folder} has no weights yet. Go on with: mcl resume {self.folder}")
        if not self.trained:
            logger.warning("%s is unfinished, so this uses its best weights so far.", self.folder)
        return self._migrated(files.read_tensors(self.model_file)[0])

    def save(self, state: State) -> None:
        """The resume file goes first and holds everything, so a kill between the writes loses nothing."""
        tensors = {f"{part}/{name}": tensor for part in TENSORS for name, tensor in getattr(state, part).items()}
        notes = {"step": state.step, "history": state.history, "totals": state.totals, "log": state.log}
        files.write_tensors(self.resume_file, tensors, notes)
        files.write_tensors(self.model_file, state.best)
        _write_rows(self.log_file, state.log)
        _write_rows(self.metrics_file, state.history)

    def lengthened(self, steps: int) -> Recipe:
        """Make this a run of so many steps, which goes on from where it stands: if it is finished, from its weights."""
        with self.held():
            config, state = self.config, self.load()
            recipe = Recipe(**config["recipe"])
            if steps < state.step:
                raise UserError(f"{self.folder} has done {state.step} steps. --steps is the new total: give more.")
            recipe = replace(recipe, steps=steps)
            if self.trained:
                recipe.warm_up_from, state.current = state.step, state.best
            if steps == state.step and state.history and state.history[-1]["step"] != steps:
                raise UserError(
                    f"{self.folder} has done {steps} steps, and not yet validated. Give --steps {steps + 1}."
                )
            if state.best:  # With a resume file it counts as unfinished, so a kill between the writes loses nothing.
                self.save(state)
            files.write_json(self.config_file, config | {"format": migration.FORMAT, "recipe": recipe.settings})
            self.results_file.unlink(missing_ok=True)
        return recipe

    def load(self) -> State:
        if self.trained:
            steps, history = self.config["recipe"]["steps"], self.history
            gathered = files.read_tensors(self.gathered_file)[0] if self.gathered_file.exists() else {}
            return State(steps, best=self.best_weights(), history=history, log=self.log, gathered=gathered)
        if not self.resume_file.exists():
            if self.model_file.exists():
                raise UserError(
                    f"{self.folder} is unfinished, and cannot go on without {self.resume_file.name}. "
                    "Restore that file, or train again in another folder."
                )
            return State()
        tensors, notes = files.read_tensors(self.resume_file)
        current, best, optimizer, gathered = (files.under(f"{part}/", tensors) for part in TENSORS)
        current, best = self._migrated(current), self._migrated(best)
        totals = Counter(notes.get("totals"))
        return State(notes["step"], current, best, optimizer, notes["history"], totals, notes.get("log", []), gathered)

    def finish(self, state: State) -> None:
        self.save(state)
        if state.gathered:
            files.write_tensors(self.gathered_file, state.gathered)
        self.results_file.unlink(missing_ok=True)  # Those of a run that was stopped early.
        self.resume_file.unlink()

    def _migrated(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        config = self.config
        return migration.weights(weights, config["learner"], config["format"])


def _rows(path: Path) -> list[dict[str, float]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    try:
        return [{name: nan if value is None else value for name, value in json.loads(line).items()} for line in lines]
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def _write_rows(path: Path, rows: list[dict[str, float]]) -> None:
    """JSON has no NaN, so what could not be measured is null."""
    if rows:
        plain = [{name: None if isnan(value) else value for name, value in row.items()} for row in rows]
        files.write_text(path, "".join(json.dumps(row) + "\n" for row in plain))


def _with_defaults(stored: dict[str, Any], owner: Configurable) -> dict[str, Any]:
    """A setting that is newer than the run had its default there, or whatever that is worked out to."""
    newer = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(owner)
        if each.name in owner.settings.keys() - stored.keys()
    }
    return replace(owner, **newer).settings | stored if newer else stored


def _same(stored: object, value: object) -> bool:
    """What a later release adds to a setting is not compared, and an object of the user's own cannot be."""
    if isinstance(stored, dict) and isinstance(value, dict):
        return all(_same(each, value.get(name)) for name, each in stored.items())
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(_same, stored, value))
    return stored == value or OWN_OBJECT in (stored, value)
