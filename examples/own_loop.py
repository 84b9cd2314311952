"""`MetaComponents` alone, inside a hand-written policy-gradient loop on 2D navigation.

python own_loop.py [STEPS]
"""

import sys

import gymnasium
import torch
from torch import nn

import mcl_envs  # noqa: F401 (registers the environment)
from mcl import MetaComponents

TASKS, HORIZON = 128, 12

torch.manual_seed(0)
envs = gymnasium.make_vec("mcl/Navigation-v0", TASKS)
features = nn.Sequential(nn.Linear(2, 32), nn.Tanh())
context = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 32))
bank = MetaComponents(count=16, shape=(2, 32), key_dim=32)
optimizer = torch.optim.Adam([*features.parameters(), *context.parameters(), *bank.parameters()], 3e-3)


def play(weights, spread):
    """One episode per task: (position, reward) pairs, and the actions' log-probabilities."""
    position, seen, log_probabilities = envs.reset()[0], [], []
    for _ in range(HORIZON):
        mean = (weights @ features(3 * torch.from_numpy(position))[..., None])[..., 0]
        policy = torch.distributions.Normal(mean, spread)
        action = policy.sample()
        position, reward, *_ = envs.step(0.1 * action.numpy())
        seen.append(torch.cat([torch.from_numpy(position), torch.from_numpy(reward)[:, None]], 1))
        log_probabilities.append(policy.log_prob(action).sum(1))
    return torch.stack(seen, 1), torch.stack(log_probabilities, 1)


for step in range(int(sys.argv[1]) if len(sys.argv) > 1 else 600):
    envs.set_tasks(torch.rand(TASKS, 2) - 0.5)
    support = torch.cat([play(torch.zeros(TASKS, 2, 32), 2.0)[0] for _ in range(3)], 1)
    weights = bank.combine(bank.scores(context(5 * support).amax(1)))
    query, log_probabilities = play(weights, 0.3)
    # An action earns credit for how much nearer it brought the point.
    progress = query[..., 2].diff(dim=1)
    loss = -(log_probabilities[:, 1:] * progress / progress.std()).mean() + 0.01 * bank.penalty()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step}: final distance {-query[:, -1, 2].mean():.3f}")
