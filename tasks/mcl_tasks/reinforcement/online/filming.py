"""An animation of one test trial, where the environment can render."""

import logging
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from PIL import Image
from torch import Tensor

from mcl import Learner, TaskRandom
from mcl_envs.copies import Assignment, Copy
from mcl_tasks.plotting import Animation
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.play import play
from mcl_tasks.reinforcement.running import Running
from mcl_tasks.reinforcement.trainer import Trainer

MODE = "rgb_array"
MOST_FRAMES, SIDE = 200, 320

logger = logging.getLogger(__name__)


class _Rendering(Copy):
    def _make(self, task: Any) -> None:
        """A factory takes no render mode, so it is set afterwards."""
        super()._make(task)
        self.env.unwrapped.render_mode = MODE


def filmed(trainer: Trainer, learner: Learner) -> Animation | None:
    metadata = trainer.family.env.metadata
    if MODE not in metadata.get("render_modes", ()):
        return None
    try:
        frames, every = _frames(trainer, learner)
    except Exception as error:  # A missing display or library must not cost a finished run.
        logger.warning("There is no animation, since the environment could not render: %s", error)
        return None
    return Animation(frames, seconds_each=every / (metadata.get("render_fps") or 10))


def _frames(trainer: Trainer, learner: Learner) -> tuple[list[Image.Image], int]:
    """Pictures of every so many rows, and that number. It doubles whenever the pictures become too many."""
    family, rng = trainer.family, TaskRandom(range(1), split="test")
    copy = _Rendering(*family.copy.args)
    copy.assignment = Assignment(family.draw(rng)[0], trainer.horizon, trainer.rollouts)
    frames: list[Image.Image] = []
    every = 1

    def no_noise() -> Iterator[Tensor]:
        nonlocal every
        for row in range(trainer.rollouts * (trainer.horizon + 1)):
            if row % every == 0:
                frames.append(Image.fromarray(np.asarray(copy.env.render(), np.uint8)))
                frames[-1].thumbnail((SIDE, SIDE))
            if len(frames) > MOST_FRAMES:
                frames[:], every = frames[::2], 2 * every
            yield torch.zeros(())

    with closing(SyncVectorEnv([lambda: copy])) as vector:
        running = Running(vector, 1, int(rng.integers()), trainer.horizon, trainer.rollouts, info_keys=())
        play(running, family.actions, Actor(learner).behaviour(1), no_noise())
    return frames, every
