"""CartPole with hidden physics. The motor may be wired either way round, so the right push depends on the task.

mcl navigate --env cartpole:make_env --config cartpole.toml
"""

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv


class HiddenCartPole(CartPoleEnv):
    def sample_tasks(self, count):
        rng = self.np_random
        return [
            {"force": rng.choice([-1, 1]) * rng.uniform(6, 14), "length": rng.uniform(0.3, 0.8)} for _ in range(count)
        ]

    def set_task(self, task):
        self.force_mag, self.length = task["force"], task["length"]
        self.polemass_length = self.masspole * self.length


def make_env():
    return gymnasium.wrappers.TimeLimit(HiddenCartPole(), 200)


def make_told_env():
    """The same, with the task in the observation: the ceiling for a policy that has to infer it."""
    env = make_env()
    physics, space = env.unwrapped, gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    return gymnasium.wrappers.TransformObservation(
        env, lambda seen: np.float32([*seen, physics.force_mag, physics.length]), space
    )
