"""The online mode: its set function, its estimates, its training, and the agent."""

import copy
import pickle
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.wrappers import RescaleAction, TransformObservation, TransformReward
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import mcl
import worlds
from mcl.sets import Fading, MaxSum
from mcl.training.engine import Trainer
from mcl_tasks import Agent, Policy, Reinforcement, load
from mcl_tasks.reinforcement.online import sampling, trainer
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.recipe import online_recipe
from mcl_tasks.reinforcement.online.trainer import trial_advantages
from mcl_tasks.reinforcement.units import Units

METHODS = ["amcl", "mcl", "concat", "rl2", "pooled"]
BRIEF = mcl.Recipe(steps=2, batch=6, minibatches=2, rate=0.02, validations=1, validation_episodes=2, episodes=2)
BRIEF = replace(BRIEF, keep="last")


def trained(tasks, method="mcl", **recipe):
    learner = mcl.METHODS[method](tasks.spec)
    mcl.train(learner, tasks, replace(BRIEF, **recipe))
    return learner


def played(tasks, learner, count=3, split="test"):
    return tasks.sample(mcl.TaskRandom(range(count), split=split)).play(learner)


def replayed(trials, learner):
    x, transitions = Actor(learner).recall(trials)
    summaries = learner.summaries(x, transitions)
    return learner.respond(x, summaries), learner.scaffold.value(x, summaries)


@given(st.integers(1, 12), st.integers(2, 7), st.integers(1, 12))
def test_the_set_functions_three_forms_equal_its_definition(steps, width, longest):
    items, pool = torch.randn(2, steps, width, generator=torch.Generator().manual_seed(steps)), MaxSum(width, longest)
    state, half = torch.zeros(2, pool.state_size), width // 2
    as_sets = pool(items, torch.ones(2, steps, steps, dtype=torch.bool).tril())
    for count in range(1, steps + 1):
        seen = items[:, :count]
        expected = torch.cat([seen[..., :half].amax(1), seen[..., half:].mean(1) * min(count, longest) ** 0.5], -1)
        state, stepped = pool.step(state, seen[:, -1])
        for form in (as_sets[:, count - 1], pool.prefixes(items)[:, count - 1], stepped):
            torch.testing.assert_close(form, expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.usefixtures("without_gpu")
def test_training_sees_what_acting_did_and_no_later_step_or_other_task(method):
    tasks = Reinforcement(worlds.make, online=True, rollouts=3)
    learner = trained(tasks, method)
    trials = played(tasks, learner, 5, "train")
    assert len(set(trials.acted.sum(1).tolist())) > 1
    outputs, values = replayed(trials, learner)
    torch.testing.assert_close(outputs[trials.acted], trials.outputs[trials.acted], atol=1e-4, rtol=1e-3)
    changed = copy.deepcopy(trials)
    changed.observations[0, 5:] += 1
    for tensor in (changed.actions, changed.rewards):
        tensor[0, 4:] -= 1
    after, later_values = replayed(changed, learner)
    for before, now in ((outputs, after), (values, later_values)):
        torch.testing.assert_close(before[0, :5], now[0, :5], atol=1e-5, rtol=1e-4)  # An FFT rounds over all steps.
        assert torch.equal(before[1:], now[1:])
        assert (before[0, 5] - now[0, 5]).abs().max() > 1e-4


def test_advantages_are_returns_in_which_an_early_ending_idles_until_the_time_limit():
    tasks = Reinforcement(worlds.make, online=True, rollouts=3)
    trials = played(tasks, mcl.MCL(tasks.spec), 8, "train")
    values = torch.randn(trials.rewards.shape, generator=torch.Generator().manual_seed(0))
    advantages = trial_advantages(trials, values, 8, 0.9, 1.0)
    for task in range(8):
        rows = trials.acted[task].nonzero()[:, 0]
        times = trials.episode[task, rows] * 8 + trials.step[task, rows]
        expected = [(trials.rewards[task, rows] * 0.9 ** (times - now))[times >= now].sum() for now in times]
        torch.testing.assert_close((advantages + values)[task, rows], torch.stack(expected))


@pytest.mark.parametrize("smoothing", [0.0, 0.7])
def test_advantages_step_from_action_to_action_and_read_no_other_rows_value(smoothing):
    tasks = Reinforcement(worlds.make, online=True, rollouts=3)
    trials = played(tasks, mcl.MCL(tasks.spec), 8, "train")
    values = torch.randn(trials.rewards.shape, generator=torch.Generator().manual_seed(0))
    advantages = trial_advantages(trials, values, 8, 0.9, smoothing)
    for task in range(8):
        expected, next_value, next_time = 0, 0, 24
        for row in trials.acted[task].nonzero()[:, 0].flip(0):
            time = trials.episode[task, row] * 8 + trials.step[task, row]
            later = 0.9 ** (next_time - time) * (next_value + smoothing * expected)
            expected = trials.rewards[task, row] + later - values[task, row]
            next_value, next_time = values[task, row], time
            torch.testing.assert_close(advantages[task, row], expected)


@pytest.mark.parametrize("count", [1, 3, 20])
def test_sampled_rows_favour_large_advantages_and_count_every_action_once_on_average(count):
    advantage = torch.tensor([0.0, 9, -3, 0.1, 1, 0, 9]).expand(20_000, -1)
    acted = torch.tensor([True, False, True, True, True, True, False]).expand(20_000, -1)
    sample = sampling.draw(advantage, acted, count, mcl.TaskRandom(range(20_000), split="train"))
    assert sample.of(acted).all()
    assert sample.rows.flatten().bincount().argmax() == 2
    counted = torch.zeros(advantage.shape).scatter_add(1, sample.rows, sample.weights).mean(0)
    torch.testing.assert_close(counted, acted[0].float(), atol=0.07, rtol=0)


@pytest.mark.usefixtures("without_gpu")
def test_the_gradient_from_sampled_rows_is_that_of_all_rows_on_average(monkeypatch):
    def gradient(draw):
        monkeypatch.setattr(trainer, "draw", draw)
        learner = copy.deepcopy(start)
        recipe = replace(BRIEF, minibatches=1, epochs=200)
        losses = tasks.batch_losses(learner, mcl.TaskRandom(range(6), split="train"), recipe)
        return torch.cat([each.flatten() for each in torch.autograd.grad(sum(losses).sum(), learner.parameters())])

    def every_row(advantage, acted, count, rng):
        assert count < acted.shape[1] * 0.8
        return sampling.Sample(torch.arange(acted.shape[1]).expand(acted.shape), acted.float())

    tasks = Reinforcement(worlds.make, online=True, rollouts=3)
    start = trained(tasks)
    sampled, whole = gradient(sampling.draw), gradient(every_row)
    assert (sampled - whole).norm() < 0.05 * whole.norm()


def test_units_are_those_of_all_the_batches_together():
    # The first column is tiny and drifts from batch to batch. The second never varies.
    drifting = 1e-7 * (torch.randn(3, 50, generator=torch.Generator().manual_seed(0)) + torch.arange(3)[:, None])
    values, units = torch.stack([drifting, torch.ones(3, 50)], -1), Units(2)
    for index, batch in enumerate(values, 1):
        units.follow(batch, 1 / index, 1.0)
    scaled = units(values.flatten(0, 1))
    assert (scaled[:, 0].mean(), scaled[:, 0].std(correction=0)) == pytest.approx((0, 1), abs=1e-5)
    assert not units(torch.tensor([0.0, 5.0]))[1]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_but_the_pooled_one_finds_the_hidden_sign(method):
    """Two episodes last 11.4 steps on average, and each step earns from -1 to 1."""
    tasks = Reinforcement(partial(worlds.make, "box", "discrete"), online=True)
    score = mcl.evaluate(trained(tasks, method, steps=14, batch=16, epochs=3, rate=0.01), tasks, 60)
    assert (score.mean > 6) == (method != "pooled")
    np.testing.assert_allclose(sum(each.values for each in score.curves["by_episode"]), score.values)


def test_other_units_give_the_same_training():
    def rescaled():
        env = TransformReward(RescaleAction(worlds.make(), np.float32(-512), np.float32(512)), lambda r: r / 2**20)
        return TransformObservation(env, lambda seen: seen * 1024, gymnasium.spaces.Box(-np.inf, np.inf, (1, 2)))

    families = [Reinforcement(make, online=True) for make in (worlds.make, rescaled)]
    usual, other = (mcl.evaluate(trained(tasks, optimizer="sgd"), tasks, 4).values for tasks in families)
    np.testing.assert_allclose(other * 2**20, usual, rtol=1e-3)


def test_native_and_plain_copies_play_the_same_trials_in_any_batch():
    native, plain = (
        Reinforcement(env, online=True, rollouts=2, copies=copies)
        for env, copies in (("mcl/Bandit-v0", None), (partial(gymnasium.make, "mcl/Bandit-v0"), 2))
    )
    learner = mcl.MCL(native.spec)
    np.testing.assert_array_equal(*(mcl.evaluate(learner, tasks, 3).values for tasks in (native, plain)))


def test_the_entropy_bonus_keeps_a_policy_trying_other_actions():
    def share_of_sampled_actions_that_pay(entropy):
        tasks = Reinforcement(partial(worlds.make, "box", "discrete"), online=True, entropy=entropy)
        trials = played(tasks, trained(tasks, steps=10, batch=16, epochs=3, rate=0.01), 50, "train")
        return (trials.rewards[trials.acted] > 0).float().mean()

    assert share_of_sampled_actions_that_pay(10) + 0.15 < share_of_sampled_actions_that_pay(0)


def test_processes_and_fewer_copies_change_no_result():
    families = [
        Reinforcement(worlds.make, online=True, **speed)
        for speed in ({}, {"parallel": True, "processes": 2, "copies": 5})
    ]
    assert families[0].recipe == families[1].recipe
    plain, shared = (mcl.evaluate(trained(tasks, batch=7, optimizer="sgd"), tasks, 6) for tasks in families)
    np.testing.assert_allclose(shared.values, plain.values, rtol=1e-3)
    assert shared.beside["success"].mean == plain.beside["success"].mean


def test_the_recipe_has_no_jump_between_sizes():
    recipes = [online_recipe(1, horizon, 4, 1000) for horizon in range(40, 1500)]
    for shorter, longer in pairwise(recipes):
        assert (longer.steps, longer.batch) == pytest.approx((shorter.steps, shorter.batch), rel=0.04)


@given(st.integers(1, 20), st.integers(1, 5))
def test_fading_sums_are_the_items_weighted_by_damped_waves_of_their_ages(steps, waves):
    fading, items = Fading(3, 2 * waves, 20).double(), torch.randn(2, steps, 3).double()
    pole = torch.complex(-1 / fading.log_span.exp(), fading.turn).exp()
    inputs, state = fading.each(items) * (1 - pole.abs().square()).sqrt(), torch.zeros(2, 2 * waves).double()
    for now in range(steps):
        expected = sum(inputs[:, then] * pole ** (now - then) for then in range(now + 1))
        state, stepped = fading.step(state, items[:, now])
        for form in (stepped, fading.prefixes(items)[:, now]):
            torch.testing.assert_close(form, torch.cat([expected.real, expected.imag], -1))


def test_solved_scores_learn_a_context_that_a_summary_does_not():
    tasks = Reinforcement("mcl/Offers-v0", online=True)
    solved, summarised = (
        mcl.evaluate(trained(tasks, method, steps=8, batch=16, epochs=3, rate=0.01), tasks, 100).mean
        for method in ("amcl", "mcl")
    )
    assert solved > 25 > summarised


def test_a_shorter_horizon_holds_in_every_episode():
    tasks = Reinforcement("mcl/Grid-v0", online=True, horizon=6)
    trials = played(tasks, mcl.MCL(tasks.spec), split="train")
    assert trials.acted[0].tolist() == ([True] * 6 + [False]) * 4
    assert (trials.observations[:, ::7] == trials.observations[:, :1]).all()


@pytest.mark.usefixtures("without_gpu")
def test_a_killed_run_resumes_to_the_same_bits(monkeypatch):
    tasks, recipe, step = Reinforcement(worlds.make, online=True), replace(BRIEF, steps=4, validations=2), Trainer.step
    history = mcl.train(mcl.AMCL(tasks.spec), tasks, recipe, out="whole")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda self, number: step(self, number) if number < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mcl.train(mcl.AMCL(tasks.spec), tasks, recipe, out="killed")
    assert mcl.train(mcl.AMCL(tasks.spec), tasks, recipe, out="killed", resume=True) == history
    for name in ("model.safetensors", "training.jsonl"):
        assert Path("whole", name).read_bytes() == Path("killed", name).read_bytes()


def act_out(agent, env, seed, episodes):
    """Each call that an exported step would get, and the agent's action there."""
    calls = []
    for episode in range(episodes):
        observation, reward, over = env.reset(seed=None if episode else seed)[0], 0.0, False
        while not over:
            calls.append((observation, reward, False, agent.act(observation)))
            observation, reward, terminated, truncated, _ = env.step(calls[-1][-1])
            agent.observe(observation, reward, terminated, truncated)
            over = terminated or truncated
        calls.append((observation, reward, True, None))
    return calls


@pytest.mark.parametrize(
    ("method", "observations", "actions"),
    [("amcl", "dict", "box"), ("amcl", "box", "discrete"), ("rl2", "discrete", "discrete")],
)
def test_a_saved_agent_and_its_onnx_file_act_as_the_learner_does(method, observations, actions):
    env = worlds.make(observations, actions)
    tasks = Reinforcement(partial(worlds.make, observations, actions), online=True, rollouts=3)
    learner = mcl.METHODS[method](tasks.spec)
    mcl.train(learner, tasks, replace(BRIEF, steps=8, batch=16, epochs=3), out="run")
    rng = mcl.TaskRandom(range(1), split="test")
    env.unwrapped.set_task(tasks.sample(rng).hidden_tasks[0])
    Agent.from_run("run").save("agent")
    agent = Agent.load("agent")
    calls = act_out(agent, env, int(rng.integers()), 3)
    earned = sum(reward for _, reward, *_ in calls)
    assert earned == pytest.approx(mcl.evaluate(learner, tasks, 1).mean, rel=1e-5)
    taken = [action for *_, ended, action in calls if not ended]
    assert len(np.unique(taken)) > 1

    agent.export("agent.onnx")
    session = onnxruntime.InferenceSession("agent.onnx")
    state = np.zeros((1, session.get_inputs()[0].shape[1]), np.float32)
    for observation, reward, ended, expected in calls:
        flat = np.float32([gymnasium.spaces.flatten(env.observation_space, observation)])
        row = {"observation": flat, "reward": np.float32([reward]), "ended": np.array([ended])}
        action, state = session.run(None, row | {"state": state})
        assert ended or np.allclose(action[0], expected, rtol=1e-3)


def test_an_agents_memory_lasts_until_reset_and_survives_copying():
    tasks, env = Reinforcement(worlds.make, online=True), worlds.make()
    agent, observation = Agent(trained(tasks)), env.reset(seed=0)[0]
    fresh = agent.act(observation)
    act_out(agent, env, 0, 5)
    agent.save("agent")
    experienced = agent.act(observation)
    assert experienced != fresh
    for other in (Agent.load("agent"), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
        assert other.act(observation) == experienced
    agent.reset()
    with pytest.raises(mcl.UserError, match="Call act"):
        agent.observe(observation, 0.0, False, False)
    assert agent.act(observation) == fresh
    with pytest.raises(mcl.UserError, match=r"shape \(3,\)"):
        agent.act(np.zeros(3))


def test_the_modes_are_not_mixed_up():
    online, once = (Reinforcement(worlds.make, online=mode) for mode in (True, False))
    for attempt, message in [
        (lambda: mcl.METHODS["maml"](online.spec), "not trials"),
        (lambda: mcl.MCL(online.spec, pooling="attention"), "no running form"),
        (lambda: mcl.evaluate(mcl.MCL(once.spec), online, 1), "online=False"),
        (lambda: Agent(mcl.MCL(once.spec)), "Policy"),
        (lambda: Policy.collect(mcl.MCL(online.spec), online, worlds.make()), "Agent"),
        (lambda: mcl.evaluate(mcl.MCL(online.spec), Reinforcement("mcl/Grid-v0", online=True), 1), "built for"),
    ]:
        with pytest.raises(mcl.UserError, match=message):
            attempt()


class Latest(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width, self.state_size = width, 0

    def prefixes(self, items):
        return items

    def step(self, state, item):
        return state, item


@dataclass(eq=False, repr=False, kw_only=True)
class Reflex(mcl.Online):
    def build(self):
        self.context = Latest(self.spec.context)
        self.head = nn.Sequential(nn.Linear(self.spec.context + self.spec.clock, 32), nn.ReLU(), nn.Linear(32, 2))

    def respond(self, x, summary):
        return self.head(summary)


def test_a_learner_of_ones_own_can_be_online():
    tasks = Reinforcement(partial(worlds.make, "box", "discrete"), online=True)
    learner = Reflex(tasks.spec)
    mcl.train(learner, tasks, replace(BRIEF, steps=14, batch=16, epochs=3), out="run")
    assert mcl.evaluate(learner, tasks, 60).mean > 5
    with pytest.raises(mcl.UserError, match="learner=Class"):
        Agent.from_run("run")
    for sign in (-1, 1):
        agent, push = Agent.from_run("run", learner=Reflex), {5: -1, 6: 1}
        agent.observe(np.full((1, 2), 10.0), sign * push[agent.act(np.full((1, 2), 10.0))], False, False)
        assert push[agent.act(np.full((1, 2), 10.0))] == sign


@pytest.mark.renders
def test_from_the_command_line(cli):
    small = "--steps 2 --set batch=4 --set episodes=5 --set validation_episodes=2 --set validations=1"
    results = cli("navigate --env mcl/Grid-v0 --online --rollouts 3 --out run --json", small).json
    assert (results["method"], results["environment_steps"]) == ("amcl", 2 * 4 * 3 * 15)
    assert (len(results["by_episode"]), sum(results["by_episode"])) == (3, pytest.approx(results["mean"]))
    assert cli("evaluate run --json").json == results
    assert {"episodes.png", "trajectories.png"} < {path.name for path in Path("run/plots").iterdir()}
    cli("report run")
    # A longer trial begins as the trained one does, since the learner keeps its own clock.
    longer = cli("evaluate run --set rollouts=5 --json").json["by_episode"]
    assert (len(longer), longer[:3]) == (5, results["by_episode"])
    assert load("run", rollouts=5)[0].spec.steps == 3 * 16
