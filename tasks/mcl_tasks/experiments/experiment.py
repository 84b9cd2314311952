"""From flat settings to a trained and tested run, and from a run back to its objects."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any

import mcl
from mcl import Learner, Recipe, Score, Tasks, UserError, distributed, files
from mcl.hardware import pick_device
from mcl.progress import console
from mcl.runs import Run
from mcl.settings import OWN_OBJECT, setting_names
from mcl_tasks import plotting
from mcl_tasks.classification.presets import IMAGES, PRETRAINING
from mcl_tasks.experiments.domain import Domain, Settings
from mcl_tasks.experiments.results import summarise
from mcl_tasks.regression.presets import SINUSOID, TABLE
from mcl_tasks.reinforcement.presets import REINFORCEMENT

DOMAINS = {domain.tasks.name: domain for domain in (SINUSOID, TABLE, REINFORCEMENT, IMAGES, PRETRAINING)}


@dataclass
class Experiment:
    domain: Domain
    tasks: Tasks
    learner: Learner
    recipe: Recipe

    @staticmethod
    def plan(domain: Domain, settings: Settings) -> "Experiment":
        """The user's settings beat the preset's, which beat the defaults. Each goes to whoever has it."""
        chosen = dict(settings)
        method = _choice("method", chosen.pop("method", next(iter(domain.methods))), domain.methods)
        preset = _choice("preset", chosen.pop("preset", "quick"), domain.presets)
        learner_class = domain.methods[method]
        _check_names(chosen, domain.tasks, learner_class, Recipe)
        merged = domain.presets[preset](method, chosen) | chosen
        Recipe(**_own(Recipe, merged))  # A mistake here should not wait for data to load.
        tasks = domain.tasks(**_own(domain.tasks, merged))
        learner = learner_class(tasks.spec, **_own(learner_class, merged))
        return Experiment(domain, tasks, learner, replace(tasks.recipe, **_own(Recipe, merged)))

    @staticmethod
    def reopen(run: Run, changes: Settings) -> "Experiment":
        """A run's objects, with its best weights if it has any. `changes` are settings of its tasks."""
        config = run.config
        stored, options = dict(config["tasks"]), dict(config["learner"])
        name, method = stored.pop("name"), options.pop("method")
        if name not in DOMAINS or method not in DOMAINS[name].methods:
            raise UserError(f"{run.folder} uses tasks or a method of your own. Open it from the code that made it.")
        domain = DOMAINS[name]
        for settings, cls in (
            (stored | changes, domain.tasks),
            (options, domain.methods[method]),
            (config["recipe"], Recipe),
        ):
            _check_names(settings, cls)
        for setting in changes:
            if setting not in domain.changeable and stored.get(setting) != OWN_OBJECT:
                raise UserError(
                    f"'{setting}' is fixed once a run is trained. These can change: {', '.join(domain.changeable)}."
                )
        for setting, value in stored.items():
            # A run may come from anyone, so code that it names is imported only when the user names it too.
            if setting not in changes and (OWN_OBJECT in str(value) or (setting == "env" and ":" in value)):
                raise UserError(
                    f"{run.folder} was made with code of your own ({setting} = {value}), which a run never loads "
                    f"by itself. Give it again: {setting}=... in Python" + (", or --env." if setting == "env" else ".")
                )
        if run.model_file.exists() and "weights_from" in stored:
            stored["weights_from"] = None
        if stored.get("data_dir") and not Path(stored["data_dir"]).is_dir():  # The run has moved.
            stored["data_dir"] = None
        # The learner keeps the sizes that it was built for, whatever it is now tested on.
        sizes = {name: value for name, value in changes.items() if name in ("ways", "shots")}
        tasks = domain.tasks(**stored | {name: value for name, value in changes.items() if name not in sizes})
        learner = domain.methods[method](tasks.spec, **options)
        if run.model_file.exists():
            try:
                learner.load_state_dict(run.best_weights())
            except RuntimeError:
                raise UserError(
                    f"The weights in {run.folder} do not fit its settings. Undo any change to them."
                ) from None
        return Experiment(
            domain, replace(tasks, **sizes) if sizes else tasks, learner.eval(), Recipe(**config["recipe"])
        )

    def carry_out(self, out: Path | None, device: str = "auto", *, resume: bool = False) -> dict[str, Any]:
        """Train, test, plot, and store and return the results."""
        distributed.join(pick_device(device))
        run = Run(out or distributed.from_first(self._new_folder))
        console.print(f"{self.learner.method} on {self._subject}, {self.recipe.steps} steps, in {run.folder}")
        try:
            mcl.train(self.learner, self.tasks, self.recipe, out=run.folder, resume=resume, device=device)
            score = self.test()
        except KeyboardInterrupt:
            if run.config_file.exists():
                console.print(f"Interrupted. Go on with: mcl resume {run.folder}")
            raise
        results = summarise(score, self.tasks, self.learner, self.recipe, run)
        if distributed.rank() == 0:
            figures = {"learning": plotting.learning_curves({self.learner.method: run.history}, score.metric)}
            figures |= self.domain.plots(self.tasks, self.learner) if self.domain.plots else {}
            for name, figure in figures.items():
                plotting.save(figure, run.plots / f"{name}.png")
            files.write_json(run.results_file, results)
        return results

    def test(self, episodes: int | None = None, seed: int = 0) -> Score:
        total = self.recipe.episodes * self.recipe.draws if episodes is None else episodes
        return mcl.evaluate(self.learner, self.tasks, total, seed=seed)

    @property
    def _subject(self) -> str:
        return Path(self.tasks.settings.get("dataset", self.tasks.name)).name

    def _new_folder(self) -> Path:
        folders = (Path("runs") / f"{self._subject}-{self.learner.method}-{number}" for number in count(1))
        return next(folder for folder in folders if not folder.exists())


def domain_named(name: str) -> Domain:
    if name not in DOMAINS:
        raise UserError(f"There is no domain '{name}'. Choose one of: {', '.join(DOMAINS)}.")
    return DOMAINS[name]


def load(run: str | Path, **changes: Any) -> tuple[Learner, Tasks]:
    """A run's best learner and its tasks. `changes` replace settings of the tasks, such as `data_dir`."""
    experiment = trained(Run(run), changes)
    return experiment.learner, experiment.tasks


def trained(run: Run, changes: Settings) -> Experiment:
    experiment = Experiment.reopen(run, changes)
    if not run.model_file.exists():
        raise UserError(f"{run.folder} has no weights yet. Go on with: mcl resume {run.folder}")
    if not run.trained:
        console.print(f"{run.folder} is unfinished, so this uses its best weights so far.")
    return experiment


def _choice(what: str, name: Any, options: Any) -> str:
    if not isinstance(name, str) or name not in options:
        raise UserError(f"The {what} '{name}' does not exist for these tasks. Choose one of: {', '.join(options)}.")
    return name


def _own(cls: type, settings: Settings) -> Settings:
    return {name: settings[name] for name in setting_names(cls) if name in settings}


def _check_names(settings: Settings, *classes: type) -> None:
    known = sorted({name for cls in classes for name in setting_names(cls)})
    for name in settings:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Its settings are: {', '.join(known)}."
            raise UserError(f"'{name}' is not a setting of this command and method. {hint}")
