"""Training within a budget of steps."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import mcl
import worlds
from mcl.storage.runs import Run
from mcl_tasks import Agent, Reinforcement, plan
from mcl_tasks.reinforcement.logs.log import Episode, Log
from mcl_tasks.reinforcement.online.trainer import trial_advantages
from mcl_tasks.reinforcement.store import Store

BRIEF = "--steps 3 --set epochs=1 --set batch=4 --json"


class Counted(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return super().step(action)


def trained(tasks, method=mcl.AMCL, **changes):
    learner = method(tasks.spec)
    mcl.train(
        learner,
        tasks,
        replace(tasks.recipe, **{"steps": 16, "batch": 32, "minibatches": 2, "epochs": 4, "rate": 0.01} | changes),
    )
    return learner


@pytest.mark.parametrize("replay", [None, False])
@pytest.mark.parametrize("make", [worlds.make, worlds.Push, lambda: worlds.GlobalNoise(worlds.make())])
def test_every_step_of_a_run_is_in_its_budget_or_its_test(make, replay):
    Counted.steps = 0
    settings = {"budget": 4000 if make is worlds.Push else 900, "replay": replay, "epochs": 1, "minibatches": 1}
    settings |= {"batch": 8, "steps": 3} if replay is None else {}
    results = plan("navigate", env=lambda: Counted(make()), **settings).run("run")
    assert results["trained_by"] == ("replay" if replay is None else "ppo")
    assert results["environment_steps"] <= results["budget"]
    assert Counted.steps == results["environment_steps"] + results["test_steps"]
    assert results["test_steps"] <= results["budget"] / 5
    if replay is None:
        assert results["environment_steps"] > 0.8 * results["budget"]


def test_a_large_budget_trains_by_ppo_and_no_recipe_may_pass_it(cli):
    assert not Reinforcement("mcl/Bandit-v0", budget=5_000_000).replay
    command = "navigate --env mcl/Bandit-v0 --set horizon=10 --budget 1000 --set replay=false"
    assert "the budget leaves" in cli(command, "--steps 1000 --out big", ok=False).err
    assert not Path("big").exists()
    done = cli(command, "--set epochs=1 --out run --json").json
    assert "--from RUN --budget" in cli("resume run --steps 1000", ok=False).err
    assert Run("run").results["mean"] == done["mean"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget 0", "nothing to learn from"),
        ("--budget -5", "'budget' is -5"),
        ("--budget 150 --env mcl/Bandit-v0", "does not pay"),
        ("--save-logs steps.csv --online", "Give --budget"),
        ("--set replay=true", "Give --budget"),
        ("--budget 5000 --set entropy=0.1", "own entropy bonus"),
        ("--x speed", "--logs"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(cli, flags, message):
    assert message in cli("navigate", flags, ok=False).err


@pytest.mark.parametrize(("actions", "method"), [("box", mcl.AMCL), ("discrete", mcl.MCL)])
def test_replay_learns_a_hidden_sign_over_episodes_that_end_early(actions, method):
    tasks = Reinforcement(lambda: worlds.make("box", actions), budget=3000)
    score = mcl.evaluate(trained(tasks, method), tasks, 200)
    # An episode lasts 5.7 steps on average, and by the second the sign is known.
    assert score.curves["by_episode"][1].mean > 4.5


class Ledge(gymnasium.Env):
    """Every step costs 1. Action 1 ends the episode, and so the costs."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, action == 1, False, {}


@pytest.mark.parametrize(("reward", "best"), [(-1.0, -1), (1.0, 10)])
def test_an_ending_is_sought_or_shunned_as_the_rewards_say(reward, best):
    tasks = Reinforcement(lambda: Ledge(reward), horizon=10, budget=600)
    assert mcl.evaluate(trained(tasks, steps=10), tasks, 4).mean == best


class Vault(gymnasium.Env):
    """It pays 1 a step once action 1 has been taken eight times running, which chance seldom does."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.turns = 0
        return 0, {}

    def step(self, action):
        self.turns = min(self.turns + 1, 8) * int(action)
        return self.turns, float(self.turns == 8), False, False, {}


def test_a_reward_that_is_rare_at_first_is_learned():
    tasks = Reinforcement(Vault, horizon=20, budget=12_000)
    learner = trained(tasks, mcl.MCL, steps=40, batch=64)
    assert mcl.evaluate(learner, tasks, 2).mean == 13


@pytest.mark.usefixtures("without_gpu")
def test_a_stopped_run_resumes_to_the_same_bits_and_pays_for_no_step_twice():
    def run(out, **options):
        Counted.steps = 0
        settings = {"budget": 900, "steps": 6, "epochs": 1, "batch": 8, "validations": 3, "save_logs": f"{out}.csv"}
        return plan("navigate", env=lambda: Counted(worlds.make()), **settings).run(out, **options), Counted.steps

    whole, steps = run("whole")
    stopped, before = run("broken", callbacks=[lambda row: row["step"] < 2])
    assert not Path("broken.csv").exists()
    resumed, after = run("broken", resume=True)
    for name in ("model.safetensors", "gathered.safetensors", "metrics.jsonl", "training.jsonl"):
        assert Path("whole", name).read_bytes() == Path("broken", name).read_bytes()
    assert Path("whole.csv").read_text() == Path("broken.csv").read_text()
    assert resumed["values"] == whole["values"]
    checks = Run("whole").config["tasks"]["checked_steps"]  # The script made its tasks a second time.
    assert before + after - stopped["test_steps"] - checks == steps


def test_a_budgeted_run_is_evaluated_swept_reported_exported_and_trained_on(cli):
    command = "--env mcl/Grid-v0 --rollouts 2 --budget 1500"
    first = cli("navigate", command, BRIEF, "--out run --save-logs steps.csv").json
    assert cli("evaluate run --json").json == first
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])["return"] is None
    assert len(pd.read_csv("steps.csv")) == first["environment_steps"] - Run("run").config["tasks"]["checked_steps"]
    assert "already exists" in cli("navigate", command, "--save-logs steps.csv --out other", ok=False).err
    assert not Path("other/config.json").exists()
    assert cli("resume run --steps 5 --json").json["environment_steps"] == first["environment_steps"]
    cli("report run --out report.html")
    assert "trained by replay" in Path("report.html").read_text()
    swept = cli("sweep navigate --set env=mcl/Grid-v0 --set rollouts=1 --set steps=2 --set epochs=1 --set batch=4",
                "--over rate=0.001,0.01 --set budget=300 --out sweep --json").json  # fmt: skip
    assert sum(each["chosen"] for each in swept) == 1

    import onnxruntime

    agent = Agent.from_run("run")
    agent.export("agent.onnx")
    session, env = onnxruntime.InferenceSession("agent.onnx"), gymnasium.make("mcl/Grid-v0")
    seen, reward, state = env.reset(seed=0)[0], 0.0, np.zeros((1, session.get_inputs()[0].shape[1]), np.float32)
    for _ in range(8):
        flat = spaces.flatten(env.observation_space, seen)[None].astype(np.float32)
        inputs = {"state": state, "observation": flat, "reward": np.float32([reward]), "ended": np.array([False])}
        action, state = session.run(None, inputs)
        assert action[0] == agent.act(seen)
        seen, reward, *ended, _ = env.step(action[0])
        agent.observe(seen, reward, *ended)


@pytest.mark.parametrize("first", ["--online --set episodes=4 --set validation_episodes=2", "--budget 900"])
@pytest.mark.parametrize("second", ["--budget 500", "--budget 500 --set replay=false"])
def test_a_run_starts_from_one_that_trained_the_other_way(cli, first, second):
    cli("navigate --env mcl/Bandit-v0 --set horizon=10 --out first", first, BRIEF)
    cli("navigate --from first --out second --steps 0", second)
    before, after = Run("first").best_weights(), Run("second").best_weights()
    assert any("critics" in name for name in after) == ("false" not in second)
    assert all(torch.equal(before[name], after[name]) for name in before.keys() & after.keys())


def stored(lengths):
    """One trial for each list of episodes' lengths. Each step's reward is its number in the whole log."""
    episodes, first = [], 0
    for task, ones in enumerate(lengths):
        for steps in ones:
            rewards = torch.arange(first, first := first + steps).float()
            episodes.append(Episode(task, torch.ones(steps + 1, 1), torch.ones(steps, 1), rewards, terminated=True))
    store = Store()
    trials = Log("", (spaces.Box(0, 1), spaces.Box(0, 1)), episodes).trials(horizon=9, episodes=3)
    store.add([each for (each,) in trials], logged=True)
    return store


@given(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=5))
def test_the_store_holds_only_real_rows_and_draws_each_step_alike(lengths):
    store, steps = stored(lengths), [sum(each) for each in lengths]
    assert len(store.tensors["rewards"]) == sum(steps) + sum(map(len, lengths))
    trials = store.take(torch.arange(len(lengths)))
    assert trials.rewards[trials.acted].tolist() == list(range(sum(steps)))
    assert not trials.observations[~(trials.acted | trials.ended)].any()
    assert store.at_shares((torch.arange(sum(steps)) + 0.5) / sum(steps)).bincount().tolist() == steps


@pytest.mark.parametrize(("cut_off", "rest"), [(False, 0), (True, 30)])
def test_the_critics_target_is_the_lambda_return(cut_off, rest):
    trials, values = stored([[3]]).take(torch.tensor([0])), torch.tensor([[10.0, 20.0, 30.0, 99.0]])
    targets = values + trial_advantages(trials, values, 9, 0.9, 0.5, trials.ended & cut_off)
    third = 2 + 0.9 * rest
    second = 1 + 0.9 * (0.5 * 30 + 0.5 * third)
    assert targets[0, :3].tolist() == pytest.approx([0 + 0.9 * (0.5 * 20 + 0.5 * second), second, third])
