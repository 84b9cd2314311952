"""LinUCB (Li et al., 2010) on the test tasks of the families with a context. It is told that rewards are linear.

python benchmarks/linucb.py

Its ridge and its optimism are chosen on validation tasks. A player who is told the task stands beside it.
"""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F

import mcl
from mcl_tasks import Reinforcement


def linucb(ridge, optimism):
    def player(world, tasks):
        inverse = np.tile(np.eye(world.FEATURES) / ridge, (len(tasks), world.OFFERS, 1, 1))
        sums, each, last = np.zeros(inverse.shape[:-1]), np.arange(len(tasks)), None

        def choose(customer, reward):
            nonlocal last
            if last:
                x, offer = last
                gain = np.einsum("tij,tj->ti", inverse[each, offer], x)
                inverse[each, offer] -= gain[:, :, None] * gain[:, None] / (1 + (gain * x).sum(1))[:, None, None]
                sums[each, offer] += reward[:, None] * x
            gain = np.einsum("taij,tj->tai", inverse, customer)
            bounds = (gain * sums).sum(-1) + optimism * np.sqrt((gain * customer[:, None]).sum(-1))
            last = customer, bounds.argmax(1)
            return last[1]

        return choose

    return player


def told(world, tasks):
    return lambda customer, reward: world.expected(customer, np.array(tasks)).argmax(1)


def score(tasks, player, split):
    batch = tasks.sample(mcl.TaskRandom(range(tasks.recipe.episodes), split=split))
    world = tasks.family.env.unwrapped
    choose = player(world, batch.hidden_tasks)

    def behaviour(row, noise):
        chosen = F.one_hot(torch.from_numpy(choose(row.observation, row.reward)), world.OFFERS).float()
        return chosen, chosen

    noise = torch.zeros(len(batch.hidden_tasks), tasks.horizon + 1, 1)
    trials = batch.player.play(batch.hidden_tasks, batch.rng.integers(), 1, behaviour, noise)
    return mcl.Score("return", trials.returns.sum(1).numpy())


for env in ("mcl/Offers-v0", "mcl/Tastes-v0"):
    tasks = Reinforcement(env, online=True)
    grid = product((0.3, 1, 3, 10), (0, 0.1, 0.25, 0.5, 1))
    _, best = max((score(tasks, linucb(*each), "val").mean, each) for each in grid)
    print(f"{env}: LinUCB {best} {score(tasks, linucb(*best), 'test')}; told the task, {score(tasks, told, 'test')}")
