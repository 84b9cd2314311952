"""Against learn2learn, where it is installed (docs/contributing.md says how). CI installs it."""

import sys
import warnings
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F

import mcl
from mcl.checks.problems import TASKS
from mcl_tasks import Reinforcement, TaskSets
from toys import toy

# Only this part of it needs torchvision, which would bring a far larger torch with it.
sys.modules.setdefault("learn2learn.vision", ModuleType("learn2learn.vision"))
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    l2l = pytest.importorskip("learn2learn")


@pytest.mark.parametrize("first_order", [False, True])
def test_our_meta_gradient_is_learn2learns(first_order):
    learner, support, query = toy("maml", "values", inner_steps=3, step_size=0.1, first_order=first_order)
    layers = [torch.nn.Linear(2, 6), torch.nn.Tanh(), torch.nn.Linear(6, 1)]
    peer, loss = l2l.algorithms.MAML(torch.nn.Sequential(*layers).double(), 0.1, first_order), 0
    for theirs, ours in zip(peer.parameters(), learner.parameters(), strict=True):
        theirs.data.copy_(ours)
    for task in range(TASKS):
        clone = peer.clone()
        for _ in range(3):
            clone.adapt(F.mse_loss(clone(support.x[task]), support.y[task]))
        loss += F.mse_loss(clone(query.x[task]), query.y[task])
    ours = torch.autograd.grad(learner.spec.loss(learner(support)(query.x), query).sum(), list(learner.parameters()))
    torch.testing.assert_close(ours, torch.autograd.grad(loss, list(peer.parameters())), atol=1e-12, rtol=0)


def test_its_task_sets_feed_training():
    torch.manual_seed(0)
    labels, parts = torch.arange(30).repeat(8), l2l.data.transforms

    def task_set():
        points = torch.randn(30, 6)[labels] + torch.randn(240, 6) * torch.tensor([0.1, 0.1, 0.1, 4, 4, 4])
        data = l2l.data.MetaDataset(torch.utils.data.TensorDataset(points, labels))
        return l2l.data.Taskset(data, [parts.NWays(data, 3), parts.KShots(data, 4), parts.LoadData(data)])

    tasks = TaskSets(task_set(), task_set(), task_set(), encoder=torch.nn.Linear(6, 6))
    learner = mcl.ProtoNet(tasks.spec)
    mcl.train(learner, tasks, mcl.Recipe(steps=60, rate=0.03, validation_episodes=50))
    assert mcl.evaluate(learner, tasks, 50).mean == mcl.evaluate(learner, tasks, 50).mean > 0.9


@pytest.mark.filterwarnings("ignore")  # The old Gym's own deprecations.
def test_its_meta_environments_are_accepted():
    pytest.importorskip("shimmy")
    tasks = Reinforcement(
        "learn2learn.gym.envs.particles:Particles2DEnv", horizon=10, discount=0.5, rollouts=2, query_rollouts=2
    )
    history = mcl.train(
        mcl.MCL(tasks.spec), tasks, mcl.Recipe(steps=40, batch=16, minibatches=4, validations=1, validation_episodes=30)
    )
    assert history[-1]["return"] > history[0]["return"]
    assert history[-1]["before"] == history[0]["before"]
