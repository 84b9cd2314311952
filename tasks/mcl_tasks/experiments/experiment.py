"""An experiment is what a training command does: tasks, a learner and a recipe, made into a tested run."""

import logging
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import mcl
from mcl import Learner, Recipe, Score, Tasks, UserError, files
from mcl.runtime import distributed
from mcl.runtime.hardware import pick_device
from mcl.runtime.plugins import as_given, own_name
from mcl.runtime.progress import shown
from mcl.settings import OWN_OBJECT, check_names, same_setting, setting_names
from mcl.storage.building import build_learner, methods, own_code, stored_settings
from mcl.storage.runs import Run
from mcl.training.engine import Callback
from mcl.training.evaluation import final_test
from mcl.training.results import Results
from mcl_tasks import plotting
from mcl_tasks.domain import Domain, Settings
from mcl_tasks.experiments.planning import divide, flattened
from mcl_tasks.experiments.registry import CATALOGUE, domain_named
from mcl_tasks.experiments.tensorboard import Board

logger = logging.getLogger(__name__)


@dataclass
class Experiment:
    domain: Domain
    tasks: Tasks
    learner: Learner
    recipe: Recipe

    @staticmethod
    def plan(domain: Domain, settings: Settings) -> "Experiment":
        method, parts = divide(domain, settings)
        Recipe(**parts["recipe"])  # A mistake here should not wait for data to load.
        tasks = domain.tasks(**parts["tasks"])
        learner = method(tasks.spec, **method.defaults_for(tasks.spec) | parts["learner"])
        for name in learner.unused:
            if any(same_setting(f"learner.{name}", given) for given in flattened(settings)):
                raise UserError(f"For {tasks.spec.kind}, '{learner.method}' has no use for '{name}'. Leave it out.")
        return Experiment(domain, tasks, learner, replace(tasks.recipe_for(learner), **parts["recipe"]))

    @staticmethod
    def reopen(
        run: Run, changes: Settings, learner: Any = None, tasks: Any = None, *, trained: bool = False
    ) -> "Experiment":
        """A run's objects, with its weights if `trained`.

        `changes` are settings of its tasks, or the user's code given again. `learner` and `tasks` are classes.
        """
        config = run.config
        try:
            domain = CATALOGUE.stored(config["tasks"], tasks)
            method = methods().stored(config["learner"], learner)
            code = {name: changes[name] for name in own_code(config["learner"], method) if name in changes}
            changes = {name: value for name, value in changes.items() if name not in code}
            _check_changeable(changes, domain, method, own_code(config["tasks"], domain.tasks))
            # The learner keeps the sizes that it was built for, whatever it is now tested on.
            sizes = {name: changes.pop(name) for name in domain.tasks.protocol if type(changes.get(name)) is int}
            stored = domain.tasks.reopening(config["tasks"], has_weights=run.model_file.exists())
            settings = stored_settings(stored, domain.tasks, changes)
            stored_settings(config["learner"], method, code)  # Missing code should not wait for data to load.
            recipe = Recipe(**stored_settings(config["recipe"], Recipe, {}))
        except UserError as error:
            raise UserError(f"{run.folder}: {error}") from None
        family = domain.tasks(**settings)
        weights = run.best_weights() if trained else None
        built = build_learner(config["learner"], family.spec, weights, learner=method, **code)
        return Experiment(domain, replace(family, **sizes) if sizes else family, built, recipe)

    def run(
        self,
        out: str | Path | None = None,
        *,
        resume: bool = False,
        device: str = "auto",
        callbacks: Iterable[Callback] = (),
        tensorboard: str | Path | None = None,
        quiet: bool = False,
    ) -> Results:
        """Train, test and plot in a run folder, by default a new one in runs/, and return the results."""
        boards = [Board(Path(tensorboard))] if tensorboard else []
        distributed.join(pick_device(device))
        run = Run(out or distributed.from_first(self._new_folder))
        with shown(quiet=quiet):
            logger.info("%s on %s, %d steps, in %s", self.learner.method, self._subject, self.recipe.steps, run.folder)
            try:
                mcl.train(
                    self.learner,
                    self.tasks,
                    self.recipe,
                    out=run.folder,
                    resume=resume,
                    device=device,
                    callbacks=[*callbacks, *(board.validation for board in boards)],
                    watchers=[board.training for board in boards],
                )
                if distributed.rank() == 0:
                    self._plot(run)
            except KeyboardInterrupt:
                if run.config_file.exists():
                    logger.warning("Interrupted. Go on with: %s", self._resuming(run))
                raise
            finally:
                for board in boards:
                    board.close()
                if not out:
                    with suppress(OSError):  # Only a folder that was never used is empty.
                        run.folder.rmdir()
                        run.folder.parent.rmdir()
        return distributed.from_first(lambda: run.results)

    def test(self, episodes: int | None = None, seed: int = 0) -> Score:
        return final_test(self.learner, self.tasks, self.recipe, episodes, seed)

    def _plot(self, run: Run) -> None:
        curves = plotting.learning_curves({self.learner.method: run.history}, self.tasks.metric, self.tasks.baselines)
        figures = {**self.domain.plots(self.tasks, self.learner)} if self.domain.plots else {}
        if run.log:
            figures["training"] = plotting.training_curves(run.log)
        for name, figure in (figures | {"learning": curves}).items():
            if isinstance(figure, plotting.Animation):
                figure.save(run.plots / f"{name}.gif")
            else:
                plotting.save(figure, run.plots / f"{name}.png")

    @property
    def _subject(self) -> str:
        name = type(self.tasks).__name__ if self.tasks.name == Tasks.name else self.tasks.name
        return Path(str(self.tasks.settings.get("dataset", name))).name

    def _new_folder(self) -> Path:
        """Making the folder claims it, so two runs that start at once get one each."""
        with files.writing(Path("runs")):
            for number in count(1):
                folder = Path("runs") / f"{self._subject}-{self.learner.method}-{number}"
                with suppress(FileExistsError):
                    folder.mkdir(parents=True)
                    break
        return folder

    def _resuming(self, run: Run) -> str:
        """The command that goes on with a run. It names the user's own code again."""
        words = ["mcl", "resume", str(run.folder)]
        for flag, owner in (("--domain", self.tasks), ("--method", self.learner)):
            words += [flag, as_given(name)] if (name := own_name(type(owner))) else []
            for setting in own_code(owner.settings, type(owner)):
                value = str(owner.settings[setting]).replace(OWN_OBJECT, "module:name")
                words += ["--env", value] if setting == "env" else ["--set", f"{setting}={value}"]
        return shlex.join(words)


def _check_changeable(changes: Settings, domain: Domain, method: type[Learner], code: list[str]) -> None:
    settings = {name for cls in (domain.tasks, method, Recipe) for name in setting_names(cls)}
    for name in changes:
        if name.rpartition(".")[2] in settings and name not in (*domain.changeable, *code):
            can = ", ".join(domain.changeable) or "none"
            raise UserError(f"'{name}' is fixed once a run has started. These can change: {can}.")
    check_names(changes, domain.tasks)


def plan(domain: Any, /, **settings: Any) -> Experiment:
    """What a training command would train: its `tasks`, `learner` and `recipe`, ready to `run`.

    `domain` is the command or the domain's name, or a `Tasks` class. `settings` are the command's flags and
    `--set` keys, `method` and `preset` among them.
    """
    return Experiment.plan(domain_named(domain, settings), settings)


def load(run: str | Path, *, learner: Any = None, tasks: Any = None, **changes: Any) -> tuple[Learner, Tasks]:
    """A run's best learner and its tasks. `changes` replace settings of the tasks, such as `data_dir`.

    A run never imports code. If it was made with classes of your own, give them as `learner` and `tasks`.
    """
    experiment = Experiment.reopen(Run(run), changes, learner, tasks, trained=True)
    return experiment.learner, experiment.tasks


def resume(
    run: Run,
    changes: Settings,
    learner: Any = None,
    tasks: Any = None,
    device: str = "auto",
    *,
    steps: int | None = None,
    tensorboard: Path | None = None,
) -> Results:
    """Do whatever a run still lacks: training, up to a new total of `steps` if that is given, its test or its plots."""
    longer = steps is not None and steps != run.config["recipe"]["steps"]
    finished = run.config and run.trained and run.results_file.exists() and (run.plots / "learning.png").exists()
    if changes or learner or tasks or longer or not finished:
        experiment = Experiment.reopen(run, changes, learner, tasks)
        if finished or longer:
            run.check_same(experiment.learner, experiment.tasks, experiment.recipe)
        if steps is not None and longer:
            experiment.tasks.check_recipe(replace(experiment.recipe, steps=steps))
            if tensorboard:
                Board(tensorboard).check()
            distributed.join(pick_device(device))
            experiment.recipe = distributed.from_first(lambda: run.lengthened(steps))
        if longer or not finished:
            return experiment.run(run.folder, device=device, resume=True, tensorboard=tensorboard)
    logger.info("%s is finished already.", run.folder)
    return run.results | {"run": str(run.folder)}
