"""How far Stable-Baselines3's PPO gets on one navigation goal, from scratch, after so many steps.

python benchmarks/ppo_from_scratch.py
"""

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from mcl import Score, TaskRandom
from mcl_envs import Navigation
from mcl_tasks import Reinforcement

GOALS, BUDGETS = 5, (2000, 10_000, 30_000, 60_000)


def make(goal):
    env = gymnasium.make("mcl/Navigation-v0")
    env.unwrapped.set_task(goal)
    return gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


gaps = []
for goal in Reinforcement().sample(TaskRandom(range(GOALS), split="test")).hidden_tasks:
    envs, tests = (make_vec_env(lambda goal=goal: make(goal), 10, seed=0) for _ in range(2))
    model = PPO("MlpPolicy", envs, 3e-3, n_steps=100, batch_size=250, gamma=0.9, gae_lambda=0.8, seed=0, device="cpu")
    for budget in BUDGETS:
        model.learn(budget - model.num_timesteps, reset_num_timesteps=False)
        gaps.append(Navigation.optimal_return(goal) - evaluate_policy(model, tests, 40, deterministic=False)[0])
for budget, values in zip(BUDGETS, np.reshape(gaps, (GOALS, -1)).T, strict=True):
    print(Score(f"after {budget} steps, below the optimal return by", values))
