"""The contract between the core and a domain.

    episode   = tasks.sample(rng)
    support   = episode.support(learner.prior)
    predictor = learner(support)
    query     = episode.query(predictor)
    loss      = tasks.objective(predictor(query.x), query).mean() + learner.penalty()

A domain must give `metric`, `spec`, `sample` and `measure`. The rest has defaults.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, ClassVar

from torch import Tensor

from mcl.errors import UserError
from mcl.intervals import Score
from mcl.learners.base import Learner
from mcl.protocol import Episode, Given, Predictor, Spec, on_device
from mcl.random import SPLITS, Split, TaskRandom
from mcl.recipe import Recipe
from mcl.runtime.plugins import own_name
from mcl.settings import Configurable, setting_names


@dataclass(eq=False, repr=False)
class Tasks(Configurable, ABC):
    """A family of tasks. Subclass it as a dataclass; its fields are stored with a run."""

    name: ClassVar[str] = "custom"
    metric: ClassVar[str]
    higher_is_better: ClassVar[bool] = True
    protocol: ClassVar[tuple[str, ...]] = ()
    """The settings that decide the test tasks. Two scores can be paired only if these agree."""
    baselines: ClassVar[tuple[str, ...]] = ()
    """The figures of `measure` that are a rival's `metric`. Results give the paired difference from each."""

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @property
    def recipe(self) -> Recipe:
        """How `train` trains on these tasks unless it is told otherwise."""
        return Recipe()

    @property
    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        """For a method's name, how its recipe differs from `recipe`."""
        return {}

    def recipe_for(self, learner: Learner) -> Recipe:
        """The default recipe for this learner. A subclass's own `recipe` is not amended by its parent's `recipes`."""
        nearest = next(cls for cls in type(self).mro() if {"recipe", "recipes"} & vars(cls).keys())
        changes = learner.entry_in(self.recipes) if "recipes" in vars(nearest) else {}
        return replace(self.recipe, **{**changes, "seed": learner.seed})

    @property
    def at_once(self) -> int:
        """How many tasks to evaluate in one batch. It sets speed and memory, not results."""
        return 100

    @abstractmethod
    def sample(self, rng: TaskRandom) -> Episode:
        """One task of `rng.split` for each of `rng`'s streams."""

    def objective(self, outputs: Tensor, query: Any) -> Tensor:
        """The query loss that training minimises: [tasks]."""
        return self.spec.loss(outputs, query)

    @abstractmethod
    def measure(self, episode: Any, support: Any, predictor: Predictor) -> dict[str, Tensor]:
        """Each task's `metric`, and any figures to report beside it: name -> [tasks].

        In those, NaN means not reported. That counts as 0, and a figure that no task reports is dropped.
        A figure that is [tasks, points] becomes one of the score's `curves`.
        """

    def batch_losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        """Gather a training batch, and give the losses [tasks] of each update on it, at the weights of the moment."""
        device, episode = learner.device, self.sample(rng)
        support = episode.support(on_device(learner.prior, device)).to(device)
        predictor = learner(support)
        query = episode.query(on_device(predictor, device)).to(device)
        for update in range(recipe.epochs * recipe.minibatches):
            if update:
                predictor = learner(support)
            part = query.part(update % recipe.minibatches, recipe.minibatches)
            yield self.objective(predictor(part.x), part)

    def batch_figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        """Gather one validation or test batch, and `measure` it."""
        device, episode = learner.device, self.sample(rng)
        support = episode.support(on_device(learner.prior, device)).to(device)
        return self.measure(episode, support, on_device(learner(support), device))

    def distinct(self, split: Split) -> int | None:
        """How many independent tasks the split's episodes cycle through, if they do repeat."""
        return None

    def tally(self) -> dict[str, int]:
        """What the last training batch used, such as an environment's steps. Metrics and results have the totals."""
        return {}

    def training_figures(self) -> dict[str, float]:
        """How the last training batch went, such as its return and losses. A run logs them at every step."""
        return {}

    def gathered(self) -> dict[str, Tensor]:
        """What training has gathered and learns from again, such as past trials. A run keeps it."""
        return {}

    def take_gathered(self, gathered: dict[str, Tensor]) -> None:
        """Go on with what a run has kept."""

    def check_recipe(self, recipe: Recipe) -> None:
        """Refuse a recipe that these tasks cannot serve, such as one that would pass a budget."""

    def before_training(self) -> None:
        """Refuse what would fail only at the end, such as a file's name that is taken. A resumed run skips this."""

    def after_training(self) -> None:
        """Write whatever the settings ask for, once the last step is done. Only the first process is called."""

    @classmethod
    def reopening(cls, stored: dict[str, Any], *, has_weights: bool) -> dict[str, Any]:
        """A run's settings as they hold now, when files that they name may be gone or no longer needed."""
        return stored

    def named_split(self, name: str) -> "Tasks":
        """These tasks, tested on a split of the user's own."""
        raise UserError(f"These tasks have no split '{name}'. Choose one of: {', '.join(SPLITS)}.")

    def initialise(self, learner: Learner) -> None:
        """Fit what a learner takes from the training data before its first step, such as a whitening."""

    def seen_by(self, learner: Learner) -> "Tasks":
        """These tasks, with their inputs made as the learner knows them."""
        if learner.spec.kind != self.spec.kind:
            raise UserError(
                f"This learner predicts {learner.spec.kind}, but these tasks need {self.spec.kind}. "
                "Build one from their spec."
            )
        known = {name: value for name, value in learner.spec.inputs.items() if name in setting_names(type(self))}
        seen = self if all(getattr(self, name) == value for name, value in known.items()) else replace(self, **known)
        theirs, ours = learner.spec, seen.spec
        other_context = theirs.context and ours.context and theirs.context != ours.context
        if ours.kind == "values" and (theirs.outputs != ours.outputs or other_context):
            raise UserError("This learner has other inputs or outputs than these tasks. Build one from their spec.")
        return seen

    def prepared(self, learner: Learner, split: Split) -> "Tasks":
        """These tasks, ready for many episodes of this learner and split. A place for caches and checks."""
        return self

    def tested_on(self, split: Split) -> dict[str, Any]:
        """JSON that is equal for two families only if their tasks are. A None or False counts as left out."""
        identity = {name: value for name, value in self.settings.items() if name in self.protocol}
        if self.protocol and not own_name(type(self).sample):
            return identity
        # No setting tells what the user's own code draws, but its first tasks do.
        episode = self.sample(TaskRandom(range(2), split=split))
        if not isinstance(episode, Given):
            return (identity or self.settings) | {"class": type(self).__name__}
        parts = episode.known.x, episode.known.y, episode.asked.x, episode.asked.y
        drawn = [part.double().numpy(force=True) for part in parts]
        return identity | {"drawn": sha256(b"".join(part.round(3).tobytes() for part in drawn)).hexdigest()[:12]}

    def own_validation(self, recipe: Recipe) -> Score | None:
        """The latest training tasks' score, where scoring the learner on the validation split would cost too much."""
        return None

    def own_test(self, learner: Learner, recipe: Recipe, episodes: int, seed: int) -> Score | None:
        """A run's test, where that is more than scoring its learner on the test split: cross-validation, say."""
        return None

    def labels(self, learner: Learner) -> dict[str, str]:
        """What to call a figure of `measure` in print, where its name does not say enough."""
        return {}

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        """Further keys for a run's results, as JSON. A list under "sentences" is printed below the score."""
        return {}

    def notes(self) -> list[str]:
        """What a reader must know to judge a result on these tasks."""
        return []

    def close(self) -> None:
        """Release processes and files. The tasks stay usable, and open them again when needed."""
