"""The one training loop, for every method and domain."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from mcl import files
from mcl.errors import DivergedError, UserError
from mcl.learners.base import Learner
from mcl.random import TaskRandom, seeded
from mcl.recipe import Recipe
from mcl.runtime import distributed
from mcl.runtime.hardware import pick_device
from mcl.runtime.progress import progress, shown
from mcl.storage.runs import Run, State, describe
from mcl.tasks import Tasks
from mcl.training.evaluation import final_test, measure
from mcl.training.optimizers import make_optimizer
from mcl.training.results import summarise

CHECKPOINT_SECONDS = 20
Callback = Callable[[dict[str, float]], object]
logger = logging.getLogger(__name__)


def train(
    learner: Learner,
    tasks: Tasks,
    recipe: Recipe | None = None,
    *,
    steps: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
    callbacks: Iterable[Callback] = (),
    watchers: Iterable[Callback] = (),
    quiet: bool = False,
) -> list[dict[str, float]]:
    """Meta-train, and leave the learner in eval mode with the kept weights: by default, the best on validation.

    `recipe` defaults to the tasks' own for this learner. `out` is a new run folder or, with `resume`,
    one to go on in; it gets the test's results too. Returns one row of figures per validation. Each callback
    gets each row as it comes, and stops training by returning False. Each of the `watchers` gets each
    step's training figures, in a domain that has them.
    """
    recipe = recipe or tasks.recipe_for(learner)
    recipe = recipe if steps is None else replace(recipe, steps=steps)
    if resume and out is None:
        raise UserError("There is no run to resume. Give its folder as out=.")
    if recipe.batch < distributed.world_size():
        raise UserError(
            f"A batch of {recipe.batch} tasks cannot keep {distributed.world_size()} processes busy. "
            "Raise 'batch', or start fewer processes."
        )
    learner.to(pick_device(device))
    distributed.join(learner.device)
    run = Run(out) if out is not None and distributed.rank() == 0 else None
    with shown(quiet=quiet), closing(tasks), closing(tasks.seen_by(learner)) as seen, ExitStack() as stack:
        if run and not resume:
            run.check_unused()
        trainer = Trainer(learner, seen, recipe, run, callbacks, watchers)
        if run:
            stack.enter_context(run.held())
            if resume and run.config_file.exists():
                run.check_same(learner, seen, recipe)
            else:
                stack.enter_context(run.created(describe(learner, seen, recipe)))
        trainer.restore(distributed.from_first(lambda: run.load() if run else State()))
        try:
            trainer.run_to_end()
        finally:
            learner.load_state_dict(trainer.state.best or learner.state_dict())
            learner.eval()
        if out is not None:
            score = final_test(learner, tasks, recipe)
            if run:
                files.write_json(run.results_file, summarise(score, tasks, learner, recipe, run))
    return trainer.state.history


class Trainer:
    """Steps, validations and checkpoints. Only the process that writes has a `run`."""

    def __init__(
        self,
        learner: Learner,
        tasks: Tasks,
        recipe: Recipe,
        run: Run | None = None,
        callbacks: Iterable[Callback] = (),
        watchers: Iterable[Callback] = (),
    ) -> None:
        self.learner, self.tasks, self.recipe, self.run = learner.train(), tasks, recipe, run
        tasks.check_recipe(recipe)
        tasks.initialise(learner)
        self.source = tasks.prepared(learner, "train")
        self.optimizer = make_optimizer(learner, recipe)
        self.weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self.device = learner.device
        self.state = State()
        self.callbacks, self.watchers, self.stopped = list(callbacks), list(watchers), False

    def run_to_end(self) -> None:
        state, recipe = self.state, self.recipe
        self.saved = time.monotonic()
        if not state.history:
            self.source.before_training()
            self.validate({})
        with progress("Training", recipe.steps, state.step) as advance:
            while state.step < recipe.steps and not self.stopped:
                loss = self.step(state.step)
                state.step += 1
                due = recipe.validates_after(state.step)
                # Reading a GPU's loss makes the host wait, so that is not done at every step.
                if due or self.device.type == "cpu" or state.step % 25 == 0:
                    self.check(loss)
                    if due:
                        self.validate({"loss": loss.item()})
                    elif time.monotonic() - self.saved > CHECKPOINT_SECONDS:
                        self.save()
                advance(1)
        if state.step == recipe.steps and distributed.rank() == 0:
            if self.run:
                self.run.finish(replace(state, gathered=self.source.gathered()))
            self.source.after_training()

    def step(self, step: int) -> Tensor:
        """Train on one batch of tasks, and return the last loss."""
        learner, recipe = self.learner, self.recipe
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.rate * group["scale"] * recipe.rate_factor(step)
        rng = TaskRandom(distributed.share(recipe.batch), split="train", seed=recipe.seed, step=step)
        with seeded(int(rng.integers()[0]), self.device):
            for losses in self.source.batch_losses(learner, rng, recipe):
                loss = self.update(losses.mean() + learner.penalty(), len(rng))
        if tally := self.source.tally():
            for share in distributed.gather(tally):
                self.state.totals.update(share)
        if figures := self.source.training_figures():
            self.note(step + 1, distributed.gather(figures))
        return loss

    def note(self, steps: int, shares: list[dict[str, float]]) -> None:
        row = {"step": steps} | {name: fmean(share[name] for share in shares) for name in shares[0]}
        self.state.log.append(row)
        for watcher in self.watchers if distributed.rank() == 0 else ():
            watcher(dict(row))

    def update(self, loss: Tensor, tasks: int) -> Tensor:
        self.optimizer.zero_grad()
        loss.backward()
        loss = loss.detach()
        if distributed.world_size() > 1:
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            statistics = [tensor for name, tensor in self.learner.named_buffers() if "running" in name]
            distributed.average([loss, *gradients, *statistics], tasks / self.recipe.batch)
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.weights, self.recipe.clip, foreach=True)
        self.optimizer.step()
        return loss

    def check(self, loss: Tensor) -> None:
        if not math.isfinite(loss + torch.nn.utils.get_total_norm(self.weights, foreach=True).detach()):
            kept = f" The best weights so far are kept in {self.run.model_file}." if self.run else ""
            raise DivergedError(
                f"Training diverged by step {self.state.step}: the loss or a weight is no longer finite.{kept} "
                f"Start again with a lower 'rate' than {self.recipe.rate:g}, or a lower 'step_size'."
            )

    def validate(self, row: dict[str, float]) -> None:
        state, metric = self.state, self.tasks.metric
        own = self.source.own_validation(self.recipe)
        score = own or measure(self.learner, self.tasks, self.recipe.validation_episodes, 0, "val")
        sign = 1 if self.tasks.higher_is_better else -1
        earlier = [sign * row[metric] for row in state.history if math.isfinite(row[metric])]
        if self.recipe.keep == "last" or not earlier or sign * score.mean > max(earlier):
            state.best = {name: tensor.clone().cpu() for name, tensor in self.learner.state_dict().items()}
        beside = {name: other.mean for name, other in score.beside.items()}
        totals = {name: state.totals[name] for name in self.source.tally()}
        state.history.append({"step": state.step, **row, metric: score.mean, "ci95": score.ci95, **beside, **totals})
        if not math.isnan(score.mean):
            logger.info("Step %d: %s %s", state.step, "latest training" if own else "validation", score)
        self.save()
        self.stopped = distributed.from_first(self.call_back)

    def call_back(self) -> bool:
        """Whether any callback asks to stop. A comparison in NumPy or torch gives a False of its own."""
        answers = [callback(dict(self.state.history[-1])) for callback in self.callbacks]
        return any(isinstance(answer, bool | np.bool_ | Tensor) and not answer for answer in answers)

    def save(self) -> None:
        if self.run:
            self.run.save(self.snapshot())
        self.saved = time.monotonic()

    def snapshot(self) -> State:
        slots = self.optimizer.state_dict()["state"]
        optimizer = {f"{index}/{name}": tensor for index, slot in slots.items() for name, tensor in slot.items()}
        return replace(
            self.state, current=self.learner.state_dict(), optimizer=optimizer, gathered=self.source.gathered()
        )

    def restore(self, state: State) -> None:
        self.state = replace(state, current={}, optimizer={}, gathered={})
        if state.gathered:
            self.source.take_gathered(state.gathered)
        if state.history and not state.totals:  # A finished run has them only in its last row.
            self.state.totals.update({name: int(state.history[-1].get(name, 0)) for name in self.source.tally()})
        if state.current:
            self.learner.load_state_dict(state.current)
            slots: dict[int, dict[str, Tensor]] = {}
            for key, tensor in state.optimizer.items():
                index, name = key.split("/")
                slots.setdefault(int(index), {})[name] = tensor
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": slots})
