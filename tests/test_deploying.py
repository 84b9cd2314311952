"""`Policy` and `Agent` at work: opening them, adapting them, and handing them to other libraries."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from safetensors.torch import load_file
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import mcl
import worlds
from mcl_tasks import Agent, Policy, Reinforcement, load, open_model

FIXTURES = Path(__file__).parent / "fixtures"
BRIEF = mcl.Recipe(steps=2, batch=4, validations=1, validation_episodes=2, episodes=2, keep="last")
SMALL = {"hidden": [8], "rollouts": 3, "query_rollouts": 1}
PLACES = np.random.default_rng(0).normal(10, 3, (5, 1, 2)).astype(np.float32)


def holding(sign, *kinds):
    env = worlds.make(*kinds)
    env.unwrapped.set_task(sign)
    return env


def actions_of(policy):
    return policy.predict(PLACES)[0]


def test_a_policy_from_a_run_adapts_as_the_learner_does_and_again_after_saving():
    tasks = Reinforcement(worlds.make, **SMALL, discount=0.5, smoothing=0.3)
    learner = mcl.AMCL(tasks.spec, step_size=1.0)
    mcl.train(learner, tasks, BRIEF, out="run")
    right, left = (actions_of(Policy.collect(learner, tasks, holding(sign))) for sign in (1, -1))
    assert (right > left).all()

    open_model("run").save("new")
    Policy.load("new").explore(holding(1)).save("adapted")
    policy = Policy.load("adapted")
    np.testing.assert_array_equal(actions_of(policy), right)
    np.testing.assert_array_equal(actions_of(policy.explore(holding(-1))), left)
    np.testing.assert_array_equal(actions_of(Policy.from_run("run", env=worlds.make).explore(holding(1))), right)
    with pytest.raises(mcl.UserError, match="Policy"):
        Agent.from_run("run")


def test_a_policy_that_has_seen_no_task_explores_and_says_so(caplog):
    policy = Policy(mcl.MCL(Reinforcement(worlds.make, **SMALL).spec))
    sampled = policy.predict(PLACES.repeat(400, 0), deterministic=False)[0]
    # A unit normal lies beyond the bounds, which are -1 and 1 inside, 31.7% of the time.
    assert np.isin(sampled, [2, 6]).mean() == pytest.approx(0.317, abs=0.03)
    assert not caplog.text
    assert (actions_of(policy) == 4).all()
    assert "seen no task yet" in caplog.text
    for attempt in (lambda: policy.export("policy.onnx"), lambda: policy.to_ppo(worlds.make())):
        with pytest.raises(mcl.UserError, match="seen no task yet"):
            attempt()


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_stored_runs_open_as_policies(folder):
    env, run = gymnasium.make("mcl/Navigation-v0"), FIXTURES / folder / "navigation"
    env.unwrapped.set_task([0.3, -0.2])
    opened, collected = Policy.from_run(run).explore(env), Policy.collect(*load(run), env)
    np.testing.assert_array_equal(*(policy.predict(np.float32([0.1, 0]))[0] for policy in (opened, collected)))


def test_a_policy_whose_file_lacks_its_discount_does_not_guess_one():
    with pytest.raises(mcl.UserError, match=r"Policy\.from_run"):
        Policy.load(FIXTURES / "format-2" / "policy").explore(gymnasium.make("mcl/Navigation-v0"))


class Recording(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rollouts = []

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.rollouts.append({"observations": [observation], "actions": [], "rewards": [], "terminated": []})
        return observation, info

    def step(self, action):
        observation, reward, terminated, *rest = self.env.step(action)
        for values, value in zip(self.rollouts[-1].values(), (observation, action, reward, terminated), strict=True):
            values.append(value)
        return observation, reward, terminated, *rest


def test_fitting_the_rollouts_that_exploring_played_gives_the_same_policy():
    tasks = Reinforcement(partial(worlds.make, "box", "discrete"), **SMALL | {"rollouts": 6})
    learner, env = mcl.AMCL(tasks.spec), Recording(holding(-1, "box", "discrete"))
    Policy(learner).explore(env).save("explored")
    assert {any(rollout["terminated"]) for rollout in env.rollouts} == {False, True}
    Policy(learner).fit(env.rollouts).save("fitted")
    assert Path("explored").read_bytes() == Path("fitted").read_bytes()


def test_exploring_keeps_the_unclipped_samples_that_training_sees():
    tasks = Reinforcement()
    Policy.collect(mcl.AMCL(tasks.spec), tasks, gymnasium.make("mcl/Navigation-v0")).save("policy")
    assert load_file("policy")["support.y"].std() == pytest.approx(1, abs=0.05)


def test_recorded_rollouts_are_read_as_meant_or_refused():
    tasks = Reinforcement(worlds.make, **SMALL)
    policy, rng = Policy(mcl.AMCL(tasks.spec)), np.random.default_rng(0)
    rollout = {"observations": rng.normal(size=(40, 1, 2)), "actions": rng.uniform(2, 6, 39), "rewards": range(39)}

    def adapted(**changes):
        return actions_of(policy.fit(each | changes for each in [rollout])).tolist()

    for cut_short in ([False] * 39, np.zeros(39, bool), False, None):
        assert adapted(terminated=cut_short) == adapted()
    assert adapted(terminated=[False] * 38 + [True]) == adapted(terminated=True) != adapted()
    assert adapted(actions=torch.tensor(rollout["actions"])[:, None]) == adapted()
    for attempt, message in [
        (lambda: adapted(actions=np.ones((39, 2))), r"actions of shape \(39, 2\)"),
        (lambda: adapted(rewards=[np.nan] * 39), "not finite"),
        (lambda: adapted(observations=[]), "has 0 observations"),
        (lambda: policy.fit(rollout), "each a dict"),
        (lambda: policy.explore(worlds.make(), rollouts=0), "at least one rollout"),
        (lambda: policy.explore(worlds.anything(spaces.Box(0, 1, (1, 2)), spaces.Box(50, 99, (1,)))), "takes Box"),
        (lambda: policy.to_ppo(worlds.anything(spaces.Box(0, 1), spaces.Box(-np.inf, np.inf, (1,)))), "finite bounds"),
    ]:
        with pytest.raises(mcl.UserError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("method", "kinds"),
    [("amcl", ("dict", "box")), ("concat", ("box", "box")), ("maml", ("box", "discrete")), ("cavia", ("box", "box"))],
)
def test_a_policys_onnx_file_acts_as_it_does(method, kinds, cli):
    tasks, env = Reinforcement(partial(worlds.make, *kinds), **SMALL), holding(-1, *kinds)
    policy = Policy(mcl.METHODS[method](tasks.spec)).explore(env)
    policy.save("policy")
    cli("export policy --out policy.onnx")
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    flat = np.float32([spaces.flatten(env.observation_space, each) for each in seen])
    session = onnxruntime.InferenceSession("policy.onnx")
    for count in (1, 20):
        (actions,) = session.run(None, {"observation": flat[:count]})
        np.testing.assert_allclose(actions, [policy.predict(each)[0] for each in seen[:count]], rtol=1e-5)


def test_a_policy_that_adapts_its_extractor_exports():
    extractor = torch.nn.Linear(2, 3)
    tasks, env = Reinforcement(extractor=extractor, horizon=5, rollouts=2), gymnasium.make("mcl/Navigation-v0")
    policy, seen = Policy(mcl.MAML(tasks.spec)).explore(env), np.float32([[0.1, -0.2]])
    policy.export("policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": seen})
    np.testing.assert_allclose(actions, policy.predict(seen)[0], rtol=1e-4)


@pytest.mark.skipif(np.__version__.startswith("1."), reason="Stable-Baselines3 pickled NumPy 2's arrays in these files")
@pytest.mark.parametrize("name", ["plain", "extractor", "discrete"])
def test_release_2s_ppo_files_act_as_they_did(name):
    stored = json.loads((FIXTURES / "release-2" / "ppo-actions.json").read_text())[name]
    model = PPO.load(FIXTURES / "release-2" / f"ppo-{name}.zip", device="cpu")
    actions, _ = model.predict(np.array(stored["observations"]), deterministic=True)
    np.testing.assert_allclose(actions, stored["actions"], rtol=1e-6)


def new_agent(*kinds, method="mcl"):
    tasks = Reinforcement(partial(worlds.make, *kinds), online=True)
    learner = mcl.METHODS[method](tasks.spec)
    mcl.train(learner, tasks, BRIEF)
    return Agent(learner)


def returns_by_hand(agent, env, seed, episodes):
    agent.reset()
    returns = []
    for episode in range(episodes):
        observation, total, over = env.reset(seed=None if episode else seed)[0], 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            agent.observe(observation, reward, terminated, truncated)
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return returns


def returns_by_evaluate_policy(agent, envs, episodes, **options):
    vector = DummyVecEnv([partial(Monitor, env) for env in envs])
    vector.seed(0)
    agent.reset()
    return evaluate_policy(agent, vector, episodes * len(envs), return_episode_rewards=True, **options)[0]


@pytest.mark.parametrize("signs", [[-1], [1, -1, 1]], ids=len)
@pytest.mark.parametrize(("method", "observations"), [("mcl", "box"), ("rl2", "dict")])
def test_evaluate_policy_gives_the_returns_of_acting_and_observing(method, observations, signs, caplog):
    agent, envs = new_agent(observations, method=method), [holding(sign, observations) for sign in signs]
    expected = [each for seed, env in enumerate(envs) for each in returns_by_hand(agent, env, seed, 4)]
    returns = returns_by_evaluate_policy(agent, envs, 4, callback=agent.callback)
    assert sorted(returns) == pytest.approx(sorted(expected), abs=1e-4)
    assert "blind" not in caplog.text


def test_an_agent_that_is_given_no_rewards_says_so_once_and_cannot_tell_these_tasks_apart(caplog):
    agent = new_agent()
    right, left = (returns_by_evaluate_policy(agent, [holding(sign)], 3) for sign in (1, -1))
    assert right == [-each for each in left]
    assert caplog.text.count("callback=agent.callback") == 1


def test_an_agents_state_holds_what_was_observed_so_that_tasks_can_take_turns():
    agent, states, expected = new_agent(), {}, {}
    for reward in (1, -1):
        agent.reset()
        states[reward] = agent.predict(PLACES[0])[1]
        agent.observe(PLACES[1], reward)
        expected[reward] = agent.act(PLACES[1])
    assert expected[1] != expected[-1]
    for reward in (1, -1, 1):
        assert agent.predict(PLACES[1], states[reward])[0] == expected[reward]


def test_an_agent_predicts_batches_and_samples():
    agent = new_agent("box", "discrete")
    assert agent.predict(PLACES)[0].tolist() == [agent.act(place) for place in PLACES]
    same_place = PLACES[:1].repeat(200, 0)
    assert len(set(agent.predict(same_place)[0])) == 1
    assert set(agent.predict(same_place, deterministic=False)[0]) == {5, 6}
    with pytest.raises(mcl.UserError, match="needs 200 rewards"):
        agent.observe(same_place, 1.0)
    agent.observe(same_place, np.ones(200))
    with pytest.raises(mcl.UserError, match=r"Call reset\(\)"):
        agent.act(PLACES[0])


def test_what_came_before_an_episodes_start_is_no_step_of_it():
    def after(reward, episode_start):
        agent.reset()
        agent.predict(PLACES[0])
        agent.observe(PLACES[1], reward)
        return agent.predict(PLACES[2], episode_start=episode_start)[0]

    agent = new_agent()
    assert after(1, episode_start=False) != after(-1, episode_start=False)
    assert after(1, episode_start=True) == after(-1, episode_start=True)
