import multiprocessing
import shutil
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, TransformObservation, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import CombinedExtractor

import mcl
import worlds
from mcl.training.engine import Trainer
from mcl_tasks import Policy, Reinforcement, load, plan
from mcl_tasks.reinforcement.once.value import fitted_values
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.ppo import advantages

SMALL = {"hidden": [16], "rollouts": 6, "query_rollouts": 4, "training_rollouts": 6, "discount": 0.0}
RECIPE = mcl.Recipe(
    steps=12, batch=8, minibatches=2, epochs=2, rate=0.02, validations=2, validation_episodes=8, episodes=4
)
# Episodes last 5.7 steps on average, and each step earns from -1 to 1.
WELL_ABOVE_CHANCE = 2.5


def test_the_learner_cannot_see_the_goal():
    """Two goals change the support in its rewards alone, and the policy's inputs not at all."""

    tasks = Reinforcement(horizon=2)

    def support(goal):
        learner, trial = mcl.AMCL(tasks.spec), tasks.sample(mcl.TaskRandom(range(1), split="test"))
        return learner, replace(trial, hidden_tasks=[goal]).support(learner.prior)

    (learner, first), (_, second) = support([0.4, 0.4]), support([-0.4, 0.3])
    differing = {name for name in vars(first) if not torch.equal(vars(first)[name], vars(second)[name])}
    assert differing == {"reward", "advantage"}
    # Given one support, the same actions follow whatever the goal is. The two supports give different ones.
    batch = tasks.sample(mcl.TaskRandom(range(1), split="test"))
    same, other_goal, other_support = (
        replace(deepcopy(batch), hidden_tasks=[goal]).play(learner(each), 3).actions
        for goal, each in (([0.4, 0.4], first), ([-0.4, 0.3], first), ([0.4, 0.4], second))
    )
    assert torch.equal(same, other_goal)
    assert not torch.equal(same, other_support)


@pytest.mark.parametrize("terminated", [False, True])
def test_advantages_against_plain_gae_where_the_value_is_known(terminated):
    """With rewards V(s) - discount V(s') for a quadratic V, every advantage is zero, if endings are handled."""
    torch.manual_seed(0)
    states, lengths = torch.randn(1, 2000, 7, 1), torch.randint(1, 7, (1, 2000, 1))
    acted, ended = torch.arange(7) < lengths, torch.arange(7) == lengths
    values = (2 * states - states**2 + 3)[..., 0] * ~(ended & terminated)
    rewards = (values - 0.9 * values.roll(-1, -1)) * acted

    def estimated(terminated):
        rollouts = Trials(states, states, states, rewards, acted, ended, ended & terminated, info=None)
        return advantages(rollouts, fitted_values(rollouts, states, 0.9), 0.9, 0.5)

    assert estimated(terminated).abs().max() < 0.01
    assert estimated(not terminated).abs().max() > 1
    # One surprise then reaches earlier steps by (discount * smoothing) ** distance.
    longest = int(lengths.argmax())
    rewards[0, longest, 3] += 1
    assert estimated(terminated)[0, longest].tolist() == pytest.approx([0.091, 0.2, 0.45, 1, 0, 0, 0], abs=0.02)


@pytest.mark.parametrize(("observations", "rewards"), [(2**-30, 1), (2**20, 1), (1, 2**-30), (1, 2**20)])
def test_other_units_give_the_same_training(observations, rewards):
    def rescaled():
        env = TransformReward(worlds.make(), lambda reward: reward * rewards)
        space = gymnasium.spaces.Box(-np.inf, np.inf, (1, 2))
        return TransformObservation(env, lambda seen: seen * np.float32(observations), space)

    def returns(make):
        tasks = Reinforcement(make, **SMALL)
        learner = mcl.AMCL(tasks.spec)
        mcl.train(learner, tasks, replace(RECIPE, steps=3, optimizer="sgd", keep="last"))
        return mcl.evaluate(learner, tasks, 4).values

    np.testing.assert_allclose(returns(rescaled) / rewards, returns(worlds.make), rtol=1e-3)


def test_the_rounding_of_a_clock_is_not_taken_for_a_change():
    class Clock(gymnasium.ObservationWrapper):
        def reset(self, **options):
            self.ticks = 0
            return super().reset(**options)

        def observation(self, seen):
            self.ticks += 1
            return np.float32([[100 + self.ticks / 100, seen[0, 1]]])

    assert Reinforcement(lambda: Clock(worlds.make()), **SMALL).settings["scaling"]["change_spread"][0] == 1


def test_only_building_a_learner_measures_the_scaling():
    resets = []

    class Counted(gymnasium.Wrapper):
        def reset(self, **options):
            resets.append(1)
            return self.env.reset(**options)

    def make():
        return Counted(worlds.make())

    Reinforcement(make, online=True)
    checking = len(resets)
    tasks = Reinforcement(make)
    assert len(resets) == 2 * checking
    mcl.MCL(tasks.spec)
    measured = len(resets)
    mcl.AMCL(tasks.spec)
    assert len(resets) == measured > 2 * checking


@pytest.mark.parametrize("env", ["mcl/Navigation-v0", "mcl_envs:Navigation"])
@pytest.mark.parametrize("method", ["mcl", "amcl", "concat", "maml", "anil", "meta-sgd", "cavia", "pooled"])
def test_python_and_the_command_line_have_the_same_defaults(method, env):
    planned, tasks = plan("navigate", method=method, env=env, horizon=3), Reinforcement(env, horizon=3)
    learner = mcl.METHODS[method](tasks.spec)
    assert tasks.settings == planned.tasks.settings
    assert learner.settings == planned.learner.settings
    assert tasks.recipe_for(learner) == planned.recipe


def test_native_and_plain_copies_give_the_same_scores():
    native, plain = (
        Reinforcement(env, rollouts=3, query_rollouts=50, horizon=9)
        for env in ("mcl/Navigation-v0", partial(gymnasium.make, "mcl/Navigation-v0"))
    )
    learner = mcl.MCL(native.spec)
    np.testing.assert_allclose(*(mcl.evaluate(learner, tasks, 5).values for tasks in (native, plain)), rtol=1e-4)


@pytest.mark.parametrize("method", ["mcl", "amcl", "concat", "maml", "anil", "meta-sgd", "cavia", "pooled"])
def test_every_method_but_the_pooled_one_finds_the_hidden_sign(method):
    tasks = Reinforcement(worlds.make, **SMALL)
    step = {"step_size": 0.3} if method in ("maml", "anil", "meta-sgd") else {}
    learner = mcl.METHODS[method](tasks.spec, **step)
    mcl.train(learner, tasks, RECIPE, steps=25)
    assert (mcl.evaluate(learner, tasks, 60).mean > WELL_ABOVE_CHANCE) == (method != "pooled")


@pytest.mark.parametrize(
    ("observations", "actions"), [("box", "box"), ("dict", "discrete"), ("discrete", "box"), ("dict", "box")]
)
def test_from_training_to_a_deployed_policy(observations, actions):
    make = partial(worlds.make, observations, actions)
    own = (
        {"extractor": CombinedExtractor(make().observation_space)} if (observations, actions) == ("dict", "box") else {}
    )
    tasks = Reinforcement(make, **SMALL, **own)
    mcl.train(mcl.MCL(tasks.spec), tasks, RECIPE, steps=25, out="run")
    with pytest.raises(mcl.UserError, match="Give it again: env="):
        load("run")
    learner, reopened = load("run", env=make, **own)
    assert reopened.settings == tasks.settings
    env = make()
    env.unwrapped.set_task(-1)
    policy = Policy.collect(learner, reopened, env)
    env.reset(seed=0)
    assert evaluate_policy(policy, Monitor(env), 20)[0] > WELL_ABOVE_CHANCE
    policy.to_ppo(env, n_steps=64, device="cpu").save("ppo")
    ppo = PPO.load("ppo", device="cpu")
    for seed in range(10):
        observation = env.reset(seed=seed)[0]
        np.testing.assert_allclose(
            ppo.predict(observation, deterministic=True)[0], policy.predict(observation)[0], 1e-5
        )


def test_ppo_keeps_unclipped_actions_and_trains_on():
    tasks, env = Reinforcement(), gymnasium.make("mcl/Navigation-v0")
    learner = mcl.AMCL(tasks.spec)
    rollout = {
        "observations": np.linspace([0, 0], [0.2, 0.1], 3),
        "actions": [[0.1, 0.05]] * 2,
        "rewards": [-0.3, -0.2],
    }
    policy, places = Policy(learner, tasks, [rollout]), np.float32([[0, 0], [0.3, -0.2]])
    actions, ppo = policy.predict(places)[0], policy.to_ppo(env, n_steps=64, device="cpu")
    assert 0 < np.abs(actions).max() < 0.1
    np.testing.assert_allclose(ppo.predict(places, deterministic=True)[0], actions, atol=1e-7)
    assert not np.allclose(ppo.learn(64).predict(places, deterministic=True)[0], actions)
    torch.nn.init.zeros_(learner.encoder.layers[0].weight)
    np.testing.assert_array_equal(policy.predict(places)[0], actions)
    with pytest.raises(mcl.UserError, match="one more observation"):
        Policy(learner, tasks, [rollout | {"observations": rollout["observations"][:2]}])


def test_success_that_is_reported_only_when_it_happens_is_not_inflated():
    class Rare(gymnasium.Wrapper):
        def step(self, action):
            *rest, _ = self.env.step(action)
            return *rest, {"success": True} if self.unwrapped.sign > 0 else {}

    tasks = Reinforcement(lambda: Rare(worlds.make()), copies=1, rollouts=1, query_rollouts=1)
    signs = tasks.sample(mcl.TaskRandom(range(12), split="test")).hidden_tasks
    assert mcl.evaluate(mcl.MCL(tasks.spec), tasks, 12).beside["success"].values.tolist() == [s > 0 for s in signs]


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("wrapper", [gymnasium.Wrapper, NormalizeObservation, NormalizeReward, worlds.GlobalNoise])
def test_a_setter_that_reaches_only_a_wrapper_is_refused(wrapper, online):
    def forces(set_force):
        def make():
            return wrapper(gymnasium.make("CartPole-v1", max_episode_steps=200))

        return Reinforcement(make, sample_task=[-10, 10], set_task=set_force, online=online)

    with pytest.raises(mcl.UserError, match="changes nothing"):
        forces(lambda env, force: setattr(env, "force_mag", force))
    assert forces(lambda env, force: setattr(env.unwrapped, "force_mag", force)).horizon == 200


def test_a_trained_run_still_opens_with_a_setter_that_changes_nothing(caplog):
    tasks = Reinforcement(worlds.make, **SMALL)
    mcl.train(mcl.MCL(tasks.spec), tasks, RECIPE, steps=1, out="run")
    load("run", env=worlds.make, set_task=lambda env, task: None)
    assert "changes nothing" in caplog.text


def test_sparse_rewards_can_waive_the_check_that_tasks_differ():
    assert Reinforcement(lambda: TransformReward(worlds.make(), lambda reward: 0.0), sparse=True).horizon == 8


def changed(**attributes):
    env = worlds.make()
    vars(env.unwrapped).update(attributes)
    return env


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: worlds.anything(gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)).env, "no tasks"),
        (partial(changed, action_space=gymnasium.spaces.Text(2)), "action space must be"),
        (partial(changed, observation_space=gymnasium.spaces.Text(2)), "Observations must be"),
        (partial(changed, set_task=lambda task: None), "changes nothing"),
        (lambda: TimeLimit(TransformReward(worlds.Push(), lambda reward: np.nan), 5), "reward at step 1 .* is nan"),
        ("CartPole-v1", "has no tasks"),
        ("nowhere:make", "Cannot import 'nowhere'"),
        ("./mine.py:make", "give mine:"),
        ("Nothing-v0", "neither a registered"),
        (dict, "returned dict"),
    ],
)
def test_the_checker_names_the_fault(make, message):
    with pytest.raises(mcl.UserError, match=message):
        Reinforcement(make)


def test_a_crash_in_a_worker_shows_its_error_leaves_no_process_and_resumes(monkeypatch):
    recipe, step = replace(RECIPE, steps=4, batch=2, validation_episodes=2, optimizer="sgd"), Trainer.step
    plain = Reinforcement(worlds.make, **SMALL)
    expected = mcl.train(mcl.MCL(plain.spec), plain, recipe)
    tasks = Reinforcement(worlds.make, **SMALL, parallel=True, scaling=plain.settings["scaling"])

    def sabotaged(self, number):
        if number == 3:
            Path("break").touch()
        return step(self, number)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", sabotaged)
        with (
            pytest.raises(ZeroDivisionError, match="the simulator broke"),
            pytest.warns(UserWarning, match="ERROR|Calling"),
        ):
            mcl.train(mcl.MCL(tasks.spec), tasks, recipe, out="run")
    assert not multiprocessing.active_children()
    Path("break").unlink()
    resumed = mcl.train(mcl.MCL(tasks.spec), tasks, recipe, out="run", resume=True)
    assert resumed == [pytest.approx(row, abs=1e-4) for row in expected]


def test_a_factory_in_the_current_folder_is_imported_only_when_the_user_names_it(cli):
    shutil.copy(worlds.__file__, "my_world.py")
    results = cli("navigate --env my_world:make --steps 2 --rollouts 2 --set episodes=3 --out run --json").json
    assert results["metric"] == "return"
    assert "success" in results["beside"]
    assert "--env" in cli("evaluate run", ok=False).err
    assert cli("evaluate run --env my_world:make --json").json == results
