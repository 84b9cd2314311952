"""The environments that people have: their spaces, their tasks, and the ways in which they go wrong."""

import json
import pickle
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward
from stable_baselines3 import PPO

import mcl
import worlds
from mcl_envs.spaces import rows
from mcl_tasks import Agent, Policy, Reinforcement, load
from mcl_tasks.inputs.spaces import as_json, from_json

BRIEF = mcl.Recipe(steps=1, batch=2, validations=1, validation_episodes=1, episodes=2, keep="last", optimizer="sgd")
SMALL = {"hidden": [8], "rollouts": 2, "query_rollouts": 1}
PLAIN = spaces.Box(-1, 1, (2,))
NESTED = spaces.Tuple(
    [spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]), spaces.Dict({"bits": spaces.MultiBinary([2, 2]), "a": PLAIN})]
)
SPACES = {
    "nested": (NESTED, spaces.MultiDiscrete([2, 3], start=[0, -1])),
    "picture": (spaces.Box(0, 255, (16, 20, 3), np.uint8), spaces.MultiBinary(3)),
    "dict": (
        spaces.Dict({"view": spaces.Box(0, 255, (14, 14, 1), np.uint8), "n": spaces.Discrete(3, start=7)}),
        spaces.Discrete(3, start=-1),
    ),
    "choices": (spaces.MultiDiscrete([3, 2], start=[1, 5]), spaces.MultiDiscrete([2, 3], start=[0, -1])),
    "unbounded": (spaces.MultiBinary(3), spaces.Box(np.float32([-np.inf, 0]), np.float32([np.inf, 1e10]))),
}


def family(name, **settings):
    make = partial(worlds.anything, *SPACES[name])
    return Reinforcement(make, sample_task=[-1, 1], set_task="options", **SMALL | settings), make()


@pytest.mark.parametrize("space", [space for pair in SPACES.values() for space in pair], ids=str)
def test_spaces_flatten_as_in_gymnasium_and_come_back_from_json(space):
    space.seed(0)
    values = [space.sample() for _ in range(3)]
    batch = gymnasium.vector.utils.concatenate(space, values, gymnasium.vector.utils.create_empty_array(space, 3))
    np.testing.assert_allclose(rows(space, batch, 3), [spaces.flatten(space, value) for value in values], rtol=1e-6)
    assert from_json(json.loads(json.dumps(as_json(space), allow_nan=False))) == space


@pytest.mark.parametrize("name", SPACES)
def test_an_agent_works_in_any_space(name):
    tasks, env = family(name, online=True)
    learner = mcl.MCL(tasks.spec)
    mcl.train(learner, tasks, BRIEF)
    Agent(learner).save("agent")
    observation = env.reset(seed=0)[0]
    action = Agent.load("agent").act(observation)
    assert action in env.action_space
    np.testing.assert_array_equal(action, Agent(learner).act(observation))


@pytest.mark.filterwarnings("ignore:You are using `MlpPolicy`")
@pytest.mark.parametrize("name", SPACES)
def test_a_policy_works_in_any_space_and_so_does_its_ppo(name):
    tasks, env = family(name)
    learner = mcl.AMCL(tasks.spec)
    mcl.train(learner, tasks, BRIEF)
    policy, seen = Policy.collect(learner, tasks, env), [env.reset(seed=seed)[0] for seed in range(6)]
    policy.save("policy")
    actions = [policy.predict(observation)[0] for observation in seen]
    assert all(action in env.action_space and np.abs(action).max() < 10 for action in actions)
    for other in (Policy.load("policy"), pickle.loads(pickle.dumps(policy))):
        np.testing.assert_array_equal([other.predict(observation)[0] for observation in seen], actions)
    if name == "nested":
        with pytest.raises(mcl.UserError, match="takes no Tuple"):
            policy.to_ppo(env)
    elif name != "unbounded":  # Stable-Baselines3 refuses infinite bounds.
        model = policy.to_ppo(env, n_steps=8, batch_size=8, n_epochs=1, device="cpu")
        model.save("ppo")
        loaded = PPO.load("ppo", device="cpu")
        np.testing.assert_array_equal([loaded.predict(each, deterministic=True)[0] for each in seen], actions)
        assert model.learn(8).num_timesteps == 8  # The environment asserts that each action is its own.


@pytest.mark.parametrize("online", [False, True])
def test_every_way_to_give_tasks_sets_the_same_ones(online):
    make, options = partial(worlds.anything, PLAIN, PLAIN), SMALL | {"online": online, "info_keys": ["sign"]}
    for tasks in (
        Reinforcement(make, sample_task=[2, -1, 3], set_task="options", **options),
        Reinforcement(make, sample_task=[{"task": each} for each in (2, -1, 3)], set_task="options", **options),
        Reinforcement(lambda task: make(task), sample_task=np.array([2, -1, 3]), **options),
    ):
        assert mcl.evaluate(mcl.MCL(tasks.spec), tasks, 4).beside["sign"].values.tolist() == [2, -1, 3, 2]
        assert "training tasks" in tasks.notes()[0]


def test_named_splits_are_evaluated_by_name():
    make, splits = partial(worlds.anything, PLAIN, PLAIN), {"train": [-1, 1], "test": [2], "heavier": [5, 7]}
    tasks = Reinforcement(make, sample_task=splits, set_task="options", info_keys=["sign"], **SMALL)
    learner = mcl.MCL(tasks.spec)
    mcl.train(learner, tasks, BRIEF, out="run")
    usual, heavier = (mcl.evaluate(learner, tasks, 4, split=split) for split in ("test", "heavier"))
    assert (usual.beside["sign"].mean, heavier.beside["sign"].mean, heavier.distinct) == (2, 6, 2)
    assert mcl.evaluate(*load("run", env=make, split="heavier"), 4).mean == heavier.mean
    with pytest.raises(mcl.UserError, match="different tasks"):
        usual - heavier
    with pytest.raises(mcl.UserError, match="train, val, test, heavier"):
        mcl.evaluate(learner, tasks, split="lighter")


def test_tasks_that_json_would_change_are_not_stored():
    stored = [Reinforcement(sample_task=pool, horizon=2).settings["sample_task"] for pool in ([[0, 1]], [(0, 1)])]
    assert stored == [[[0, 1]], "<own object>"]


def test_a_learner_keeps_its_own_scaling_and_a_run_opens_on_one_task():
    tasks = Reinforcement(horizon=5, **SMALL)
    learner = mcl.MCL(tasks.spec)
    mcl.train(learner, tasks, BRIEF, out="run")
    far = Reinforcement(sample_task=lambda rng: [3, 3], horizon=5, **SMALL)
    assert far.scaling != tasks.scaling
    assert mcl.evaluate(learner, far, 2).mean == mcl.evaluate(*load("run", sample_task=lambda rng: [3, 3]), 2).mean


def test_the_optimal_return_is_for_the_horizon():
    tasks = Reinforcement(sample_task=[[0.5, 0]], horizon=2, **SMALL)
    assert mcl.evaluate(mcl.MCL(tasks.spec), tasks, 1).beside["optimal"].mean == pytest.approx(-0.7)


class Altered(gymnasium.Wrapper):
    """From the `after`th step of all copies on, `change` rewrites what a step returns."""

    def __init__(self, change, steps, after=0):
        super().__init__(worlds.Push("dict"))
        self.change, self.steps, self.after = change, steps, after

    def step(self, action):
        self.steps.append(1)
        result = self.env.step(action)
        return self.change(*result) if len(self.steps) > self.after else result


@pytest.mark.parametrize(
    "form", [np.float32, lambda value: np.array([value]), torch.tensor, lambda value: [value]], ids=range(4)
)
def test_rewards_and_flags_come_in_many_forms(form):
    def scores(change):
        tasks = Reinforcement(partial(Altered, change, []), horizon=8, **SMALL)
        return mcl.evaluate(mcl.MCL(tasks.spec), tasks, 3).values

    changed = scores(lambda seen, reward, ended, cut, info: (seen, form(reward), form(ended), form(cut), info))
    np.testing.assert_allclose(changed, scores(lambda *result: result), rtol=1e-5)


@pytest.mark.parametrize(("online", "after"), [(False, 0), (False, 260), (True, 130)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda seen, *rest: (seen | {"place": [np.nan, 0]}, *rest), "observation at step .* is nan"),
        (lambda seen, *rest: (seen | {"place": np.zeros(3)}, *rest), r"shape \(3,\), but its space has shape \(2,\)"),
        (lambda seen, *rest: (seen | {"phase": -1}, *rest), r"-1\.?0? is outside Discrete\(3\)"),
        (lambda seen, *rest: ({"phase": 0}, *rest), "lacks one of the parts"),
        (lambda seen, reward, *rest: (seen, None, *rest), "reward is None"),
        (lambda seen, reward, *rest: (seen, [1, 2], *rest), "not one number"),
        (lambda seen, reward, *rest: (seen, -1e30, *rest), r"reward at step .* is -1e\+30"),
        (lambda *result: result[:4], r"step\(\) must return \(observation, reward, terminated, truncated, info\)"),
    ],
)
def test_a_broken_contract_is_blamed_at_the_start_and_later(change, message, online, after):
    steps = []

    def train():
        tasks = Reinforcement(lambda: TimeLimit(Altered(change, steps, after), 8), online=online, **SMALL)
        mcl.train(mcl.MCL(tasks.spec), tasks, replace(BRIEF, steps=20))

    with pytest.raises(mcl.UserError, match=message):
        train()


class Counting(worlds.Push):
    """It truncates by itself at step 30, and with `leaves` also earlier."""

    def __init__(self, leaves):
        super().__init__()
        self.leaves = leaves

    def reset(self, **options):
        self.age = 0
        return super().reset(**options)

    def step(self, action):
        self.age += 1
        seen, reward, early, _, info = super().step(action)
        return seen, reward, False, self.age == 30 or (early and self.leaves), info


def test_the_horizon_is_the_time_limit_and_no_early_ending():
    assert Reinforcement(partial(Counting, False), **SMALL).horizon == 30
    with pytest.raises(mcl.UserError, match=r"truncated after \d+ to \d+ steps.*'horizon'"):
        Reinforcement(partial(Counting, True))


def test_the_checker_points_to_the_online_mode_only_where_random_rollouts_tell_little(caplog):
    Reinforcement(**SMALL, horizon=5)
    Reinforcement("mcl/Grid-v0", online=True)
    assert not caplog.text
    Reinforcement("mcl/Grid-v0")
    assert "--online" in caplog.text


def test_online_a_reward_that_random_actions_never_find_is_no_error(caplog):
    Reinforcement(lambda: TransformReward(worlds.make(), lambda reward: 0.0), online=True)
    assert "never changed the reward" in caplog.text
