"""Pendulum with a hidden motor: the torque is multiplied by 0.75 to 1.25, and wired either way round.

mcl navigate --env pendulum:make_env --online --rollouts 1
"""

import gymnasium
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformObservation


class HiddenMotor(gymnasium.ActionWrapper):
    gain = 1.0

    def sample_tasks(self, count):
        return self.np_random.choice([-1, 1], count) * self.np_random.uniform(0.75, 1.25, count)

    def set_task(self, gain):
        self.gain = gain

    def action(self, action):
        return self.gain * action


def make_env():
    return TimeLimit(HiddenMotor(PendulumEnv()), 200)


def make_blind_env():
    """The same, with the velocity hidden: the agent must tell it from the angles that it has seen."""
    return TransformObservation(make_env(), lambda observation: observation[:2], Box(-1, 1, (2,)))
