"""The online mode on environments as they come: starting, watching, training on, and deploying."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mcl
import worlds
from mcl.storage.runs import Run
from mcl_tasks import Agent, Reinforcement, load

RECIPE = mcl.Recipe(steps=20, batch=32, minibatches=2, epochs=3, rate=0.01, validations=1, validation_episodes=2)
RECIPE = replace(RECIPE, keep="last")
SMALL = "--set batch=8 --set episodes=20 --set validation_episodes=4 --set validations=1 --json"


def trained(tasks, **recipe):
    learner = mcl.AMCL(tasks.spec)
    mcl.train(learner, tasks, replace(RECIPE, **recipe))
    return learner


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1", "Pendulum-v1"])
def test_gymnasiums_own_need_no_tasks_and_a_trial_is_one_episode(env, cli):
    if env not in gymnasium.registry:
        env = env.replace("v4", "v3")
    results = cli(f"navigate --env {env} --online --steps 1", SMALL).json
    assert (results["method"], len(results["by_episode"])) == ("amcl", 1)
    assert "online mode" in cli(f"navigate --env {env}", ok=False).err


def test_popgyms_recall_runs_as_it_is_and_order_is_learned():
    pytest.importorskip("popgym")
    tasks = Reinforcement("popgym:popgym-RepeatPreviousEasy-v0", online=True)
    assert (tasks.horizon, tasks.rollouts) == (51, 1)
    assert mcl.evaluate(trained(tasks, steps=30), tasks, 50).mean > 0.5


def test_episodes_that_end_by_themselves_get_an_ample_horizon_and_endless_ones_need_one(caplog):
    tasks = Reinforcement(worlds.Push, online=True)
    assert 0.9**tasks.horizon < 1e-9
    assert f"the horizon is {tasks.horizon}" in caplog.text
    with pytest.raises(mcl.UserError, match="no time limit"):
        Reinforcement(worlds.Stock, online=True)


def test_an_agent_keeps_its_reward_per_step_for_four_times_its_horizon():
    horizon, env = 20, worlds.Stock()
    agent = Agent(trained(Reinforcement(worlds.Stock, online=True, horizon=horizon), steps=40))
    observation, actions, rewards = env.reset()[0], [], []
    for _ in range(4 * horizon):
        actions.append(agent.act(observation))
        observation, reward, *ended, _ = env.step(actions[-1])
        agent.observe(observation, reward, *ended)
        rewards.append(reward)
    assert (actions[0], actions[horizon - 1]) == (1, 0), "it has learned to order, but not on the last day"
    assert np.mean(rewards) > 0.95 * np.mean(rewards[:horizon])
    assert np.mean(rewards[2 * horizon :]) == pytest.approx(0.4)


@pytest.mark.parametrize(("kind", "down", "up"), [("discrete", 5, 6), ("box", [2.0], [6.0])])
def test_an_agent_learns_from_the_action_that_was_taken(kind, down, up):
    agent = Agent(trained(Reinforcement(lambda: worlds.make("box", kind), online=True)))
    seen = np.full((1, 2), 10.0)
    for taken, sign in ((down, -1), (up, 1)):
        for ended in (False, True):
            agent.reset()
            for _ in range(3):
                agent.act(seen)
                agent.observe(seen, 1.0, ended, action=taken)
            assert np.sign(agent.act(seen) - np.mean([down, up])) == sign
    for wrong in ([5, 6], "up", np.nan):
        with pytest.raises(mcl.UserError, match="action"):
            agent.observe(seen, 1.0, action=wrong)


def test_training_again_keeps_the_units_that_the_weights_rely_on():
    every, near = (
        Reinforcement(online=True, rollouts=1, horizon=20, sample_task=goals)
        for goals in (None, lambda rng: rng.uniform(0, 0.1, 2))
    )
    learner = trained(every, steps=5)
    before = mcl.evaluate(learner, every, 20).values
    mcl.train(learner, near, replace(RECIPE, steps=2, rate=1e-12))
    np.testing.assert_allclose(mcl.evaluate(learner, every, 20).values, before, rtol=1e-3)


@pytest.mark.parametrize("mode", ["--online --method mcl --set fading=8", "--set query_rollouts=2"])
def test_a_new_run_starts_where_another_ended(mode, cli):
    cli(f"navigate {mode} --rollouts 2 --set horizon=10 --set hidden=[16] --steps 3 --set keep=last --out first", SMALL)
    cli("navigate --from first --steps 2 --out second", SMALL)
    first, second = Run("first"), Run("second")
    assert second.history[0]["return"] == first.history[-1]["return"]
    assert second.config["learner"] == first.config["learner"] | {"seed": 1}
    assert second.config["recipe"] == first.config["recipe"] | {"seed": 1, "steps": 2}
    assert "built for" in cli("navigate --from first --env mcl/Grid-v0 --set sparse=true --out third", ok=False).err
    assert "Leave out the method" in cli("navigate --from first --method concat --out third", ok=False).err
    assert "no preset's" in cli("navigate --from first --preset paper --out third", ok=False).err
    assert not Path("third").exists()
    Path("first").rename("moved")
    assert cli("evaluate second --json").json["mean"] == second.results["mean"]


def test_a_run_starts_from_one_in_a_related_environment(cli):
    cli("navigate --env mcl/Offers-v0 --online --steps 2 --out offers", SMALL)
    cli("navigate --from offers --env mcl/Tastes-v0 --steps 0 --out tastes", SMALL)
    learner, tasks = load("tastes")
    assert (tasks.env, tasks.online) == ("mcl/Tastes-v0", True)
    torch.testing.assert_close(learner.state_dict(), load("offers")[0].state_dict())
    again = Reinforcement("mcl/Tastes-v0", online=True, start_from="offers")
    weights = (learner := trained(again, steps=2, batch=4)).bank.keys.clone()
    mcl.train(learner, again, replace(RECIPE, steps=1, batch=4, rate=1e-12))
    torch.testing.assert_close(learner.bank.keys, weights)


def test_a_finished_run_trains_longer(cli):
    short = cli("navigate --env mcl/Bandit-v0 --set horizon=20 --online --steps 3 --out run", SMALL).json
    before = Run("run").history
    assert "new total" in cli("resume run --steps 2", ok=False).err
    Path("taken").touch()
    assert "Cannot write" in cli("resume run --steps 9 --tensorboard taken", ok=False).err
    assert cli("resume run --steps 3 --json").json == short
    Run("run").lengthened(100_000)  # As a slip leaves it, which is then interrupted.
    assert cli("resume run --steps 3 --json").json == short
    longer = cli("resume run --steps 9 --set copies=4 --json").json
    assert longer["environment_steps"] == 3 * short["environment_steps"]
    assert Run("run").history[: len(before)] == before
    assert [row["step"] for row in Run("run").log] == list(range(1, 10))
    assert cli("evaluate run --json").json == longer


def test_a_run_of_release_two_trains_longer(cli):
    shutil.copytree(Path(__file__).parent / "fixtures" / "format-2" / "online", "run")
    before = Run("run").results["mean"]
    assert cli("resume run --steps 12 --json").json["mean"] > before - 1
    assert cli("evaluate run --json").json["mean"] == Run("run").results["mean"]


class Lamp(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        return 0, float(action), False, self.age == 7, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((8, 8, 3), 30 * self.age, np.uint8)


@pytest.mark.renders
def test_a_run_shows_how_it_learns_and_one_trial(cli):
    cli(f"navigate --env {__name__}:Lamp --online --steps 6 --tensorboard board --out run", SMALL)
    log = [json.loads(line) for line in Path("run/training.jsonl").read_text().splitlines()]
    assert log[0].keys() == {"step", "return", "entropy", "policy_loss", "value_loss", "reward_loss"}
    assert log[0]["entropy"] == pytest.approx(np.log(2), abs=0.1)
    assert log[-1]["return"] > log[0]["return"]
    live = EventAccumulator("board").Reload().Scalars("training/return")
    assert [(each.step, each.value) for each in live] == [(row["step"], row["return"]) for row in log]
    with Image.open("run/plots/trial.gif") as film:
        assert (film.n_frames, film.info["duration"]) == (7, 200)
    cli("report run")
    assert "data:image/gif" in Path("run/report.html").read_text("utf-8")


@pytest.mark.renders
def test_an_environment_that_cannot_render_costs_no_run(cli, monkeypatch):
    monkeypatch.setattr(Lamp, "render", lambda self: 1 / 0)
    assert "no animation" in cli(f"navigate --env {__name__}:Lamp --online --steps 1 --out run", SMALL).err
    assert Path("run/plots/training.png").exists()
