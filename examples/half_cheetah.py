"""HalfCheetah at a hidden goal velocity between 0 and 2, or in a hidden direction, for 200 steps.
It needs the mujoco extra.

mcl navigate --env half_cheetah:make_env --config half_cheetah.toml
mcl navigate --env half_cheetah:make_direction_env --online --rollouts 1 --steps 100
"""

import gymnasium


class GoalVelocity(gymnasium.Wrapper):
    """The reward is minus the error in velocity, less a small cost of control, as in MAML."""

    goal = 0.0

    def sample_tasks(self, count):
        return self.np_random.uniform(0, 2, count)

    def set_task(self, goal):
        self.goal = goal

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = self.progress(info["x_velocity"]) - 0.05 * float(action @ action)
        return observation, reward, terminated, truncated, {}

    def progress(self, velocity):
        return -abs(velocity - self.goal)


class GoalDirection(GoalVelocity):
    """The reward is the velocity forward or backward, less the same cost."""

    def sample_tasks(self, count):
        return self.np_random.choice([-1.0, 1.0], count)

    def progress(self, velocity):
        return self.goal * velocity


def make_env(goal=GoalVelocity):
    return goal(gymnasium.make("HalfCheetah-v5", max_episode_steps=200, disable_env_checker=True))


def make_direction_env():
    return make_env(GoalDirection)
