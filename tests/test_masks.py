"""A masked action is never taken: in the checker, training, tests, deployed models and their ONNX files."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import mcl
from mcl_envs.spaces import allowed
from mcl_tasks import Agent, Policy, Reinforcement
from mcl_tasks.reinforcement.actions import actions_of, masked
from worlds import Doors

RECIPE = mcl.Recipe(steps=12, batch=16, minibatches=2, epochs=2, rate=0.01, validations=1, validation_episodes=2)
MASKS = np.eye(4, dtype=bool)


def trained(tasks):
    learner = mcl.AMCL(tasks.spec)
    mcl.train(learner, tasks, RECIPE)
    return learner


@pytest.mark.parametrize("by_method", [False, True])
def test_an_agent_learns_among_the_allowed_actions_and_takes_no_other(by_method, caplog):
    """The better of two random doors pays 5/6 on average, so 12 steps earn at most 10."""
    tasks = Reinforcement(partial(Doors, by_method), online=True)
    learner = trained(tasks)
    assert mcl.evaluate(learner, tasks, 100).mean > 7
    Agent(learner).save("agent")
    agent = Agent.load("agent")
    assert [agent.act(0, mask=mask) for mask in MASKS] == [0, 1, 2, 3]
    assert agent.predict(np.zeros(4, int), deterministic=False, action_masks=MASKS)[0].tolist() == [0, 1, 2, 3]
    assert "action masks" not in caplog.text
    agent.act(0)
    assert "trained with action masks" in caplog.text
    for mask, message in [
        ([0, 0, 0, 0], "allows no action"),
        ([1, 0], "must be 4 values"),
        ([0, -1e9, 0, 0], "0 or 1"),
    ]:
        with pytest.raises(mcl.UserError, match=message):
            agent.act(0, mask=mask)


def test_onnx_files_take_the_masks():
    online, once = Reinforcement(Doors, online=True), Reinforcement(Doors, rollouts=2, query_rollouts=2)
    Agent(mcl.AMCL(online.spec)).export("agent.onnx")
    Policy(mcl.MCL(once.spec)).explore(Doors()).export("policy.onnx")
    agent, policy = map(onnxruntime.InferenceSession, ("agent.onnx", "policy.onnx"))
    seen = {"observation": np.ones((4, 1), np.float32), "mask": MASKS}
    state = np.zeros((4, agent.get_inputs()[0].shape[1]), np.float32)
    step = {"state": state, "reward": np.zeros(4, np.float32), "ended": np.zeros(4, bool)}
    assert agent.run(None, seen | step)[0].tolist() == policy.run(None, seen)[0].tolist() == [0, 1, 2, 3]


def test_adapting_once_keeps_to_the_masks_too():
    tasks = Reinforcement(Doors, rollouts=4, query_rollouts=4)
    learner = trained(tasks)
    assert mcl.evaluate(learner, tasks, 40).mean > 2.5
    policy = Policy(learner).explore(Doors(by_method=True))
    assert policy.predict(np.zeros(4, int), action_masks=MASKS)[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(mcl.UserError, match="under masks"):
        policy.to_ppo(Doors())


class ManyDoors(SyncVectorEnv):
    def __init__(self, num_envs, by_method):
        super().__init__([partial(Doors, by_method)] * num_envs)

    def set_tasks(self, tasks):
        self.set_attr("sign", list(tasks))


@pytest.mark.parametrize("by_method", [False, True])
def test_a_vector_form_plays_only_if_it_gives_the_masks(by_method, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Doors-v0", Doors, vector_entry_point=ManyDoors, kwargs={"by_method": by_method}
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    native, plain = (Reinforcement(env, online=True, rollouts=1) for env in (spec.id, Doors))
    assert native.family.native != by_method
    learner = mcl.AMCL(plain.spec)
    np.testing.assert_array_equal(*(mcl.evaluate(learner, tasks, 5).values for tasks in (native, plain)))


def test_each_entry_of_an_action_has_its_own_mask_and_the_rest_share_all_probability():
    space = spaces.MultiDiscrete([2, 3])
    mask, actions = allowed(space, (np.array([0, 1]), np.array([1, 0, 1]))), actions_of(space)
    assert mask.tolist() == allowed(space, [0, 1, 1, 0, 1]).tolist()
    outputs = masked(torch.tensor([[9.0, 0, 0, 9, 0]]), mask)
    assert actions.log_probability(outputs, actions.from_env(np.array([1, 2]))).exp().item() == pytest.approx(0.5)
    assert actions.entropy(outputs).item() == pytest.approx(np.log(2) / 2)
    assert -1 < actions.bonus(outputs).item() < 1


def test_a_mask_that_leaves_nothing_or_masks_a_continuous_action_is_named():
    class Shut(Doors):
        def lock(self):
            return {"action_mask": np.zeros(4)}

    class Sliding(Doors):
        action_space = spaces.Box(-1, 1, (4,))

    for env, message in [(Shut, "allows no action"), (Sliding, "only discrete ones have masks")]:
        with pytest.raises(mcl.UserError, match=message):
            Reinforcement(env, online=True)


def test_a_batch_of_masks_may_be_a_tuple_and_one_mask_may_be_nested():
    assert allowed(spaces.Discrete(4), tuple(MASKS[:2]), 2).tolist() == MASKS[:2].tolist()
    nested = ((np.array([0, 1]), np.array([1, 0, 1])), [np.array([1]), [0, 1]])
    assert allowed(spaces.MultiDiscrete([[2, 3], [1, 2]]), nested)[0].tolist() == [0, 1, 1, 0, 1, 1, 0, 1]


def test_masks_may_be_a_property_and_are_not_asked_for_after_an_episode():
    class Jobs(Doors):
        def lock(self):
            super().lock()
            return {}

        @property
        def action_masks(self):
            assert self.age < 6
            return self.unlocked

    tasks = Reinforcement(Jobs, online=True)
    assert tasks.family.masked
    assert abs(mcl.evaluate(mcl.AMCL(tasks.spec), tasks, 5).mean) < 18


def test_masks_that_only_training_meets_reach_the_agent(caplog):
    class Budget(Doors):
        """The best door locks once it has been used five times."""

        def reset(self, **options):
            self.used = 0
            return super().reset(**options)

        def lock(self):
            self.unlocked = np.array([True, True, True, self.used < 5])
            return {} if self.unlocked.all() else {"action_mask": self.unlocked}

        def step(self, action):
            self.used += action == 3
            return super().step(action)

    tasks = Reinforcement(Budget, online=True, sample_task=[1])
    assert not tasks.family.masked
    Agent(trained(tasks)).save("agent")
    Agent.load("agent").act(0)
    assert "trained with action masks" in caplog.text
