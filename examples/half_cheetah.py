"""HalfCheetah at a hidden goal velocity between 0 and 2, for 200 steps. It needs the mujoco extra.

mcl navigate --env half_cheetah:make_env --config half_cheetah.toml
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
        reward = -abs(info["x_velocity"] - self.goal) - 0.05 * float(action @ action)
        return observation, reward, terminated, truncated, {}


def make_env():
    return GoalVelocity(gymnasium.make("HalfCheetah-v5", max_episode_steps=200, disable_env_checker=True))
