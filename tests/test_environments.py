"""The environments that people have: their spaces, their tasks, and the ways in which they go wrong."""

import json
import pickle
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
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


@pytest.mark.parametrize("space", [*chain(*SPACES.values()), spaces.Discrete(2, dtype=np.int32)], ids=str)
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


def test_an_info_key_that_never_comes_draws_a_remark(caplog):
    make = partial(worlds.anything, PLAIN, PLAIN)
    tasks = Reinforcement(make, sample_task=[2, -1], set_task="options", info_keys=["sign", "sing"], **SMALL)
    mcl.train(mcl.MCL(tasks.spec), tasks, BRIEF, out="run")
    assert "No test episode's info held sing." in caplog.text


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
    assert far.settings["scaling"] != tasks.settings["scaling"]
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
    "form",
    [
        np.float32,
        lambda value: np.array([value]),
        torch.tensor,
        lambda value: torch.tensor(float(value), requires_grad=True),
        lambda value: [value],
    ],
    ids=range(5),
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
    assert Reinforcement(partial(Counting, True), **SMALL).horizon >= 30


@pytest.mark.parametrize(("inner", "outer"), [(5, 20), (20, 5)])
def test_of_nested_time_limits_the_shorter_is_the_horizon(inner, outer):
    assert Reinforcement(lambda: TimeLimit(gymnasium.Wrapper(TimeLimit(worlds.Push(), inner)), outer)).horizon == 5


@pytest.mark.parametrize(("leaves", "limit", "horizon"), [(False, 50, 30), (False, 20, 20), (True, 50, 50)])
def test_an_environments_own_limit_counts_among_them_if_it_never_varies(leaves, limit, horizon):
    assert Reinforcement(lambda: TimeLimit(Counting(leaves), limit)).horizon == horizon


def test_a_picture_with_its_axes_in_another_order_is_refused():
    tasks, env = family("picture")
    learner, picture = mcl.MCL(tasks.spec), env.reset(seed=0)[0]
    policy, agent = Policy.collect(learner, tasks, env), Agent(mcl.MCL(family("picture", online=True)[0].spec))
    swapped = picture.transpose(2, 0, 1)
    turned = partial(worlds.anything, spaces.Box(0, 255, swapped.shape, np.uint8), env.action_space)

    def misdeclared():
        return TransformObservation(turned(), lambda seen: seen, env.observation_space)

    for attempt in (
        lambda: policy.predict(swapped),
        lambda: policy.predict(np.stack([swapped] * 2)),
        lambda: policy.explore(turned()),
        lambda: policy.fit([{"observations": [swapped] * 2, "actions": [[0, 1, 0]], "rewards": [1]}]),
        lambda: agent.act(swapped),
        lambda: Reinforcement(misdeclared, sample_task=[-1, 1], set_task="options"),
    ):
        with pytest.raises(mcl.UserError, match="axes in another order"):
            attempt()
    with pytest.raises(mcl.UserError, match="was built for observations"):
        mcl.evaluate(learner, Reinforcement(turned, sample_task=[-1, 1], set_task="options"), 1)
    np.testing.assert_array_equal(policy.predict(picture.ravel())[0], policy.predict(picture)[0])


@pytest.mark.parametrize("online", [False, True])
def test_an_extractor_may_be_on_another_device_and_stays_there(online):
    class Elsewhere(torch.nn.Module):
        """The meta device stands for a GPU. Its tensors have no values, so moving one makes them up."""

        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(2, device="meta"))

        def _apply(self, change, recurse=True):
            self.gain = torch.nn.Parameter(change(torch.ones(2)))
            return self

        def forward(self, x):
            return x * self.gain

    extractor = Elsewhere()
    learner = mcl.MCL(Reinforcement(extractor=extractor, online=online, horizon=3).spec)
    assert {weight.device.type for weight in learner.parameters()} == {"cpu"}
    assert extractor.gain.is_meta


class Ending(Counting):
    """`flags` gives terminated and truncated from the task and the step."""

    def __init__(self, flags):
        super().__init__(False)
        self.flags = flags

    def step(self, action):
        seen, reward, _, _, info = super().step(action)
        return seen, reward, *self.flags(self.sign, self.age), info


def test_a_time_limit_may_raise_both_flags_but_no_episode_outlasts_it():
    assert Reinforcement(partial(Ending, lambda sign, age: (age == 5, age == 5)), **SMALL).horizon == 5
    assert Reinforcement(partial(Ending, lambda sign, age: (age == 10, age == 3 and sign < 0)), **SMALL).horizon >= 10


@pytest.mark.parametrize("info", [{"success": None}, None, np.zeros(2)], ids=range(3))
def test_an_info_that_reports_nothing_is_passed_over(info):
    tasks = Reinforcement(partial(Altered, lambda *result: (*result[:4], info), []), horizon=8, **SMALL)
    assert "success" not in mcl.evaluate(mcl.MCL(tasks.spec), tasks, 2).beside


def test_a_reset_without_a_seed_and_a_missing_space_are_named():
    class Old(worlds.Push):
        def reset(self):
            return self.see(), {}

    with pytest.raises(mcl.UserError, match=r"reset\(\) must take seed"):
        Reinforcement(lambda: TimeLimit(Old(), 8))
    with pytest.raises(mcl.UserError, match="lacks an observation_space"):
        Reinforcement(gymnasium.Env)


def test_actions_whose_one_bound_rules_out_zero_draw_a_remark(caplog):
    for low, remark in ((0, False), (5, True)):
        make = partial(worlds.anything, PLAIN, spaces.Box(low, np.inf, (1,)))
        Reinforcement(make, sample_task=[-1, 1], set_task="options", **SMALL)
        assert ("Give both bounds" in caplog.text) == remark


@pytest.mark.parametrize(
    ("other", "fits"),
    [
        ([("a", PLAIN), ("b", PLAIN), ("n", spaces.Discrete(3))], True),
        ([("x", spaces.Box(-9, 9, (2,))), ("y", PLAIN), ("n", spaces.Discrete(3))], True),
        ([("b", PLAIN), ("a", PLAIN), ("n", spaces.Discrete(3))], False),
        ([("a", PLAIN), ("b", PLAIN), ("n", spaces.Discrete(3, start=-1))], False),
    ],
)
def test_a_learner_meets_only_observations_that_mean_the_same(other, fits):
    def tasks(parts):
        make = partial(worlds.anything, spaces.Dict(parts), spaces.Discrete(2))
        return Reinforcement(make, sample_task=[-1, 1], set_task="options", **SMALL)

    learner = mcl.MCL(tasks([("a", PLAIN), ("b", PLAIN), ("n", spaces.Discrete(3))]).spec)
    with nullcontext() if fits else pytest.raises(mcl.UserError, match="was built for observations"):
        assert mcl.evaluate(learner, tasks(other), 2).episodes == 2


def test_only_scores_on_the_same_tasks_in_the_same_environment_are_paired():
    learner = mcl.MCL(Reinforcement(worlds.make, **SMALL).spec)

    def score(make=worlds.make, **settings):
        return mcl.evaluate(learner, Reinforcement(make, **SMALL | settings), 4)

    def as_tensor(_):
        return torch.randn(())

    assert (score() - score(partial(worlds.make, "box"))).mean == 0
    assert (score(sample_task=as_tensor) - score(sample_task=as_tensor)).mean == 0
    for one, other in (
        (score(), score(lambda: TransformReward(worlds.make(), lambda reward: reward + 1))),
        (score(), score(set_task=lambda env, sign: env.unwrapped.set_task(2 * sign))),
        (score(sample_task=[-1, 1] * 4 + [1]), score(sample_task=[-1, 1] * 4 + [2])),
    ):
        with pytest.raises(mcl.UserError, match="cannot be paired"):
            one - other


def test_an_environment_that_does_not_repeat_can_still_be_paired():
    noise = np.random.default_rng(0)
    tasks = Reinforcement(lambda: TransformReward(worlds.make(), lambda reward: noise.random() < 0.97), **SMALL)
    scores = [mcl.evaluate(mcl.MCL(tasks.spec), tasks, 2) for _ in range(12)]
    for one, other in pairwise(scores):
        assert (one - other).mean == pytest.approx(one.mean - other.mean, abs=1e-5)


def test_a_huge_list_of_tasks_is_never_read_whole():
    tasks = Reinforcement(
        worlds.make, sample_task=range(1, 2**40), set_task=lambda env, n: env.unwrapped.set_task(n % 5), **SMALL
    )
    assert mcl.evaluate(mcl.MCL(tasks.spec), tasks, 2).tested_on["evidence"]["listed"]


def test_the_checker_points_to_the_online_mode_only_where_random_rollouts_tell_little(caplog):
    Reinforcement(**SMALL, horizon=5)
    Reinforcement("mcl/Grid-v0", online=True)
    assert not caplog.text
    Reinforcement("mcl/Grid-v0")
    assert "--online" in caplog.text


def test_online_a_reward_that_random_actions_never_find_is_no_error(caplog):
    Reinforcement(lambda: TransformReward(worlds.make(), lambda reward: 0.0), online=True)
    assert "never changed the reward" in caplog.text
