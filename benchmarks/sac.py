"""Stable-Baselines3's SAC, which sees its last four observations, actions and rewards, on the budgets' problems.

PYTHONPATH=examples OMP_NUM_THREADS=1 python benchmarks/sac.py pendulum:make_env 40000

It has the library's settings but for the rate and the discount, and is tested on the tasks that ours are.
"""

import argparse
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, flatdim
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from stable_baselines3 import SAC

from mcl import Score, TaskRandom
from mcl_tasks import Reinforcement


class Drawn(gymnasium.Wrapper):
    """Each episode is the next task of a split. The last action and reward follow the observation."""

    def __init__(self, family, split, seed):
        super().__init__(family.factory())
        self.family, self.split, self.training_seed, self.episodes = family, split, seed, 0
        self.observation_space = Box(
            -np.inf, np.inf, (flatdim(self.observation_space) + flatdim(self.action_space) + 1,)
        )

    def reset(self, **_):
        rng = TaskRandom(range(self.episodes, self.episodes + 1), split=self.split, seed=self.training_seed)
        self.episodes += 1
        self.env.get_wrapper_attr("set_task")(self.family.draw(rng)[0])
        seen, info = self.env.reset(seed=int(rng.integers()))
        return np.hstack([seen, np.zeros(self.action_space.shape), 0], dtype=np.float32), info

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return np.hstack([seen, action, reward], dtype=np.float32), reward, *rest


def stacked(family, split, seed=0):
    return FlattenObservation(FrameStackObservation(Drawn(family, split, seed), 4))


def episode_return(model, env):
    seen, total, ended = env.reset()[0], 0.0, False
    while not ended:
        seen, reward, *flags, _ = env.step(model.predict(seen, deterministic=True)[0])
        total, ended = total + reward, any(flags)
    return total


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("env")
parser.add_argument("steps", type=int)
parser.add_argument("--episodes", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

family, started = Reinforcement(arguments.env, online=True).family, time.process_time()
training = stacked(family, "train", arguments.seed)
model = SAC("MlpPolicy", training, learning_rate=1e-3, gamma=0.98, seed=arguments.seed, device="cpu")
model.learn(arguments.steps)
seconds, test = time.process_time() - started, stacked(family, "test")
score = Score("return", np.array([episode_return(model, test) for _ in range(arguments.episodes)]))
print(f"{score}; {arguments.steps:,} steps, {seconds:.0f} s")
