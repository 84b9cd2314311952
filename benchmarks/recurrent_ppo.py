"""sb3-contrib's RecurrentPPO on the online mode's trials, for a budget of CPU seconds. It needs `sb3-contrib`.

    OMP_NUM_THREADS=1 python benchmarks/recurrent_ppo.py mcl/Grid-v0 SECONDS

Its episode is a whole trial. It sees the last action and reward, whether an episode has ended, and the clock. It runs
on the same vector environments as ours, and its best weights on validation play the same test tasks.
"""

import argparse
import json
import time
from copy import deepcopy

import numpy as np
import torch
from gymnasium.spaces import Box, flatdim
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from mcl import Score, TaskRandom
from mcl_tasks import Reinforcement


class Trials(VecEnv):
    """For families whose episodes all last until the time limit. Continuous actions run from -1 to 1."""

    render_mode = None

    def __init__(self, tasks, indices, split):
        self.tasks, self.indices, self.split, self.batches = tasks, indices, split, 0
        env, self.actions = tasks.family.env, tasks.family.actions
        self.continuous = isinstance(env.action_space, Box)
        width = flatdim(env.observation_space) + self.actions.size + 4
        moves = Box(-1, 1, env.action_space.shape) if self.continuous else env.action_space
        super().__init__(len(indices), Box(-np.inf, np.inf, (width,)), moves)

    def reset(self):
        tasks, rng = self.tasks, TaskRandom(self.indices, split=self.split, step=self.batches)
        self.running = tasks.family.start(
            tasks.family.draw(rng), rng.integers().tolist(), tasks.horizon, tasks.rollouts
        )
        self.batches, self.steps = self.batches + 1, 0
        return self.see(np.zeros((self.num_envs, self.actions.size)), np.zeros(self.num_envs))

    def see(self, actions, rewards):
        within = self.steps % self.tasks.horizon
        clock = [within == 0, within / self.tasks.horizon, self.steps / (self.tasks.horizon * self.tasks.rollouts)]
        return np.column_stack([self.running.row.observation, actions, rewards, np.tile(clock, (self.num_envs, 1))])

    def step_async(self, actions):
        self.taken = torch.as_tensor(actions) if self.continuous else self.actions.from_env(actions)

    def step_wait(self):
        moves, everyone = self.actions.to_env(self.taken), np.ones(self.num_envs, bool)
        self.running.step(moves)
        rewards = self.running.row.reward
        self.steps += 1
        over = self.steps == self.tasks.horizon * self.tasks.rollouts
        if self.steps % self.tasks.horizon == 0 and not over:
            self.running.step(moves)  # The vector environment's reset.
        seen = self.reset() if over else self.see(self.taken.numpy(), rewards)
        return seen, rewards, everyone & over, [{} for _ in everyone]

    def get_attr(self, name, indices=None):
        return [getattr(self, name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def returns(policy, scaling, tasks, count, split):
    trials, state, total = Trials(tasks, range(count), split), None, 0
    seen = trials.reset()
    for _ in range(tasks.horizon * tasks.rollouts):
        scaled = ((seen - scaling.mean) / np.sqrt(scaling.var + 1e-8)).clip(-10, 10)
        actions, state = policy.predict(scaled, state, deterministic=True)
        seen, rewards, *_ = trials.step(actions)
        total = total + rewards
    return Score("return", total)


class Budget(BaseCallback):
    """Validates ten times, lets the rate and the entropy bonus fall to zero, and stops when the time is up."""

    def __init__(self, seconds, entropy, held_out):
        super().__init__()
        self.seconds, self.entropy, self.held_out = seconds, entropy, held_out
        self.started, self.curve = time.process_time(), []

    @property
    def left(self):
        return max(0, 1 - (time.process_time() - self.started) / self.seconds)

    def _on_rollout_start(self):
        self.model.ent_coef = self.entropy * self.left
        if 1 - self.left >= (len(self.curve) + 1) / 10:
            now = self.model.policy, self.training_env.obs_rms
            self.curve.append(round(returns(*now, self.held_out, 200, "val").mean, 2))
            if self.curve[-1] == max(self.curve):
                self.best = deepcopy((now[0].state_dict(), now[1]))

    def _on_step(self):
        return len(self.curve) < 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("seconds", type=float)
    parser.add_argument("--rollouts", type=int)
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--entropy", type=float, default=0.03)
    parser.add_argument("--episodes", type=int, help="Test trials. By default, as many as ours get.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tasks, held_out = (Reinforcement(arguments.env, online=True, rollouts=arguments.rollouts) for _ in range(2))
    length, budget = tasks.horizon * tasks.rollouts, Budget(arguments.seconds, arguments.entropy, held_out)
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(Trials(tasks, range(64), "train"), gamma=0.97),
        lambda _: arguments.rate * min(1, 2 * budget.left),
        n_steps=length,
        batch_size=16 * length,
        n_epochs=3,
        gamma=0.97,
        gae_lambda=0.8,
        policy_kwargs={"lstm_hidden_size": 64},
        seed=arguments.seed,
        device="cpu",
    ).learn(10**12, budget)
    model.policy.load_state_dict(budget.best[0])
    score = returns(model.policy, budget.best[1], held_out, arguments.episodes or tasks.recipe.episodes, "test")
    figures = {"mean": score.mean, "ci95": score.ci95, "environment_steps": model.num_timesteps}
    print(json.dumps(vars(arguments) | figures | {"validation": budget.curve}))


if __name__ == "__main__":
    main()
