"""Small environments with a hidden sign, for every kind of space."""

import os
import random
from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces

OBSERVATIONS = {
    "box": spaces.Box(-50, 50, (1, 2)),
    "discrete": spaces.Discrete(3, start=1),
    "dict": spaces.Dict({"place": spaces.Box(-50, 50, (2,)), "phase": spaces.Discrete(3)}),
}
ACTIONS = {"box": spaces.Box(2.0, 6.0, (1,)), "discrete": spaces.Discrete(2, start=5)}


class Push(gymnasium.Env):
    """The reward is the push times the task's sign. Episodes end at random."""

    def __init__(self, observations="box", actions="box"):
        self.kind, self.sign = observations, 1
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

    def sample_tasks(self, count):
        return np.random.choice([-1, 1], count)  # noqa: NPY002 (as learn2learn's environments do)

    def set_task(self, sign):
        self.sign = sign

    def see(self):
        place, phase = self.np_random.normal(10, 3, 2).astype(np.float32), int(self.np_random.integers(3))
        return {"box": place[None], "discrete": phase + 1, "dict": {"place": place, "phase": phase}}[self.kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.see(), {}

    def step(self, action):
        assert action in self.action_space
        if os.path.exists("break"):  # noqa: PTH110
            raise ZeroDivisionError("the simulator broke")
        push = (action[0] - 4) / 2 if isinstance(self.action_space, spaces.Box) else 2 * (action - 5) - 1
        return self.see(), float(self.sign * push), self.np_random.random() < 0.1, False, {"success": push > 0}


def make(observations="box", actions="box"):
    print("a chatty environment")
    return gymnasium.wrappers.TimeLimit(Push(observations, actions), 8)


class GlobalNoise(gymnasium.RewardWrapper):
    """Noise that `reset(seed=...)` does not decide."""

    def reward(self, reward):
        return reward + random.random()


class Anything(gymnasium.Env):
    """Random observations from any space. The reward is the task's sign times the first action entry's side."""

    def __init__(self, observation_space, action_space, sign=1):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = (options or {}).get("task", self.sign)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        reward = self.sign * np.sign(np.ravel(action)[0] - 0.5)
        return self.observation_space.sample(), reward, False, False, {"sign": self.sign}


def anything(observation_space, action_space, sign=1):
    return gymnasium.wrappers.TimeLimit(Anything(observation_space, action_space, sign), 4)


class Doors(gymnasium.Env):
    """A door pays its number times the task's sign. Some are locked at each step, and trying one of those fails."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(4)
    sign = 1

    def __init__(self, by_method=False):
        self.by_method = by_method
        if by_method:
            self.action_masks = lambda: self.unlocked.tolist()

    def sample_tasks(self, count):
        return self.np_random.choice([-1, 1], count)

    def set_task(self, sign):
        self.sign = sign

    def lock(self):
        """After the last step all are locked."""
        self.unlocked = (self.np_random.permutation(4) < 2) & (self.age < 6)
        return {} if self.by_method else {"action_mask": self.unlocked.astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return 0, self.lock()

    def step(self, action):
        assert self.unlocked[action], "a locked door was tried"
        self.age += 1
        return 0, float(self.sign * (action - 1.5)), False, self.age == 6, self.lock()


class Stock(gymnasium.Env):
    """A shop that never closes. An order costs 0.6 today and sells for 1 tomorrow, so the last day's is a loss."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.held = 0
        return 0, {}

    def step(self, action):
        reward, self.held = self.held - 0.6 * action, int(action)
        return self.held, float(reward), False, False, {}
