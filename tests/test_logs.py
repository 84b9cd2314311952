"""Learning an agent from logged steps."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces

import mcl
import worlds
from mcl.storage.runs import Run
from mcl_tasks import Agent, Reinforcement, plan
from test_replay import BRIEF, Counted, Ledge, trained

COLUMNS = {"task": "shop", "x": ["heat", "day"], "action": "offer", "reward": "profit"}
FLAGS = "--task shop --x heat --x day --action offer --reward profit"


def shops(count=60, steps=10, offers=("cake", "tea")):
    """Each shop sells one of two offers, and the log's offers are random."""
    rng = np.random.default_rng(0)
    rows = count * steps
    shop, offer = np.repeat(np.arange(count), steps), rng.integers(2, size=rows)
    columns = {"shop": [f"shop {each}" for each in shop], "heat": rng.normal(20, 5, rows).round(1)}
    columns |= {"day": rng.choice(["work", "rest"], rows), "offer": np.array(offers)[offer]}
    return pd.DataFrame(columns | {"profit": (offer == shop % 2) + rng.normal(0, 0.05, rows).round(2)})


def test_a_table_alone_gives_an_agent_that_adapts_and_a_result_that_is_no_return(cli):
    shops().to_csv("steps.csv", index=False)
    results = cli(
        "navigate --logs steps.csv --steps 16 --set rate=0.01 --set batch=32 --set epochs=2 --out run --json", FLAGS
    ).json
    assert (results["metric"], results["episodes"], results["environment_steps"]) == ("reward_r2", 6, 0)
    assert results["mean"] > 0.7 > results["beside"]["running_mean"]["mean"]
    assert "no return can be measured" in results["notes"][0]
    assert len(Run("run").load().gathered["steps"]) == 60 - 6, "the test's tasks are held out"

    Agent.from_run("run").save("agent")
    agent = Agent.load("agent")
    assert agent.categories == {"day": ["rest", "work"], "offer": ["cake", "tea"]}
    for sells in (0, 1):
        agent.reset()
        for _ in range(4):
            offer = agent.act([21.5, 1])
            agent.observe([21.5, 1], float(offer == sells))
        assert offer == sells

    Path("steps.csv").rename("moved.csv")
    assert cli("evaluate run --set logs=moved.csv --json").json["mean"] == results["mean"]
    shops(61).to_csv("steps.csv", index=False)
    assert "is not the log" in cli("evaluate run", ok=False).err


def test_a_table_reads_alike_as_a_file_a_frame_or_in_time_order():
    table = shops(8, 30)
    table.to_csv("european.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    table.to_excel("book.xlsx", index=False)
    by_time = table.iloc[np.argsort(np.arange(len(table)) % 30, kind="stable")]
    sums = [Reinforcement(logs=each, **COLUMNS).log_summary for each in (table, "european.csv", "book.xlsx", by_time)]
    assert all(each == sums[0] for each in sums)


@pytest.mark.parametrize(
    ("offers", "options", "space"),
    [
        ((3, 4), {}, spaces.Discrete(2, start=3)),
        ((0.5, 2.5), {}, spaces.Box(0.5, 2.5, dtype=np.float64)),
        ((10, 20), {}, spaces.Box(10, 20, dtype=np.float64)),
        ((10, 20), {"categorical": "offer"}, spaces.Discrete(2)),
    ],
)
def test_with_no_environment_the_actions_are_those_of_the_log(offers, options, space):
    assert Reinforcement(logs=shops(offers=offers), **COLUMNS, **options).trainer.design.action_space == space


def changed(name, row, value):
    return lambda table: table.assign(**{name: table[name].astype(object).where(table.index != row, value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("heat", 4, None), "line 5 has a gap: column 'heat'"),
        (changed("profit", 4, "NaN"), "line 5 has a gap: column 'profit'"),
        (changed("shop", 4, ""), "line 5 has a gap: column 'shop'"),
        (changed("offer", 4, "n/a"), "line 5 has a gap: column 'offer'"),
        (changed("heat", 4, np.inf), "line 5: 'inf' in column 'heat' is not finite"),
        (changed("profit", 4, 1e30), "line 5.*'profit'"),
        (changed("profit", 4, "much"), "line 5.*not a number"),
        (lambda table: table.assign(step=table.index % 10).drop(4), "step 5 follows step 3"),
        (lambda table: table.assign(terminated="maybe"), "neither yes nor no"),
        (lambda table: table[:100], "too thin"),
        (lambda table: table.assign(shop="one"), "too thin"),
        (lambda table: table.assign(offer="tea"), "same action in every step"),
        (lambda table: table.assign(profit=2), "the reward 2 in every step"),
        (lambda table: table.drop(columns="heat"), "heat"),
    ],
)
def test_a_fault_in_a_log_is_named(change, message):
    with pytest.raises(mcl.UserError, match=message):
        Reinforcement(logs=change(shops()), **COLUMNS)


def test_a_log_must_fit_the_environment_and_keep_outcomes_out_of_what_is_seen():
    table = shops(offers=(5, 6)).assign(day=1.5)
    assert Reinforcement(lambda: worlds.make("box", "discrete"), logs=table, **COLUMNS).rollouts == 2
    for kind, columns, message in [
        ("discrete", {"x": "heat"}, "takes 2 columns"),
        ("discrete", {"action": "profit"}, "line 1.* is no action of Discrete"),
        ("box", {"action": "profit"}, "is no action of Box"),
        ("box", {"x": ["heat", "profit"]}, "not known before acting"),
    ]:
        with pytest.raises(mcl.UserError, match=message):
            Reinforcement(lambda: worlds.make("box", kind), logs=table, **COLUMNS | columns)  # noqa: B023


@pytest.mark.parametrize(("observations", "actions"), [("dict", "box"), ("discrete", "discrete")])
def test_saved_steps_read_back_as_they_were_played_and_cost_no_further_step(observations, actions):
    def make():
        return Counted(worlds.make(observations, actions))

    brief = {"steps": 2, "epochs": 1, "batch": 4}
    plan("navigate", env=make, budget=600, save_logs="steps.csv", **brief).run("first")
    Counted.steps = 0
    results = plan("navigate", env=make, logs="steps.csv", **brief).run("second")
    assert (results["metric"], results["environment_steps"], Counted.steps) == ("return", 0, results["test_steps"])
    played, read = Run("first").load().gathered, Run("second").load().gathered
    for name in ("rows", "episodes", "acted", "ended", "terminated", "rewards"):
        assert torch.equal(played[name], read[name])
    acted = played["acted"]
    torch.testing.assert_close(played["observations"][acted], read["observations"][acted])
    torch.testing.assert_close(played["actions"][acted].clamp(-1, 1), read["actions"][acted])


def test_training_goes_on_from_a_log_and_its_run_needs_the_log_no_more(cli):
    cli("navigate --env mcl/Grid-v0 --budget 900 --save-logs steps.csv --out first", BRIEF)
    results = cli("navigate --env mcl/Grid-v0 --logs steps.csv --budget 600 --save-logs more.csv --out run", BRIEF).json
    assert results["logged_steps"] == len(pd.read_csv("steps.csv"))
    assert 500 < len(pd.read_csv("more.csv")) < results["environment_steps"] <= 600
    assert cli("navigate --from first --logs steps.csv", BRIEF).json["environment_steps"] == 0
    Path("steps.csv").unlink()
    assert cli("evaluate run --json").json == results
    assert cli("resume run --steps 4 --json").json["logged_steps"] == results["logged_steps"]


@pytest.mark.parametrize(("terminated", "best"), [(None, 1), ("never", 0)])
def test_a_log_that_is_cut_off_is_not_taken_for_an_ending(terminated, best):
    """Action 1 costs a little more than action 0, and the log of its episode stops there."""
    rng, rows = np.random.default_rng(0), []
    for task in range(150):
        for action in rng.random(10) < 0.35:
            rows.append((task, 0.0, int(action), -1 - 0.5 * action, False))
            if action:
                break
    table = pd.DataFrame(rows, columns=["task", "x", "action", "reward", "never"])
    agent = Agent(trained(Reinforcement(logs=table, terminated=terminated), mcl.MCL))
    assert agent.act([0.0]) == best


def test_an_agent_keeps_to_the_actions_that_its_log_supports():
    """In the log more is better, but it never pushes past 3.5, of a range from 2 to 6. Nor does it hold action 5."""
    rng = np.random.default_rng(0)
    push = rng.uniform(2.5, 3.5, 800)
    table = pd.DataFrame({"task": np.arange(800) // 8, "x0": 10.0, "x1": 10.0, "action": push, "reward": push})
    agent = Agent(trained(Reinforcement(worlds.make, logs=table)))
    assert 3.1 < agent.act(np.full((1, 2), 10.0))[0] < 3.65

    arms = rng.integers(3, size=800)
    table = pd.DataFrame({"task": np.arange(800) // 8, "x": 0, "action": arms, "reward": -1.0 - (arms != 1)})
    env = gymnasium.wrappers.TransformAction(Ledge(0.0), lambda _: 0, spaces.Discrete(10))
    assert Agent(trained(Reinforcement(lambda: env, logs=table))).act(0) == 1


def test_masks_hold_in_replay_and_pass_through_a_saved_log(caplog):
    class Alternating(Ledge):
        action_space = spaces.Discrete(3)

        def reset(self, **_):
            self.banned = 0
            return 0, {"action_mask": np.arange(3) != 0}

        def step(self, action):
            assert action != self.banned
            self.banned = action
            return 0, float(action), False, False, {"action_mask": np.arange(3) != action}

    tasks = Reinforcement(lambda: Alternating(0), horizon=6, budget=600, save_logs="steps.csv")
    assert mcl.evaluate(trained(tasks, steps=10), tasks, 2).mean == 9
    agent = Agent(trained(Reinforcement(logs="steps.csv"), steps=1))
    assert [agent.act([0], mask=np.arange(3) == each) for each in range(3)] == [0, 1, 2]
    agent.act([0])
    assert "trained with action masks" in caplog.text
    table = pd.read_csv("steps.csv")
    with pytest.raises(mcl.UserError, match="its mask rules out"):
        Reinforcement(logs=table.assign(action0=table.action0.where(table.index > 0, 0)))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_is_read_as_an_object_or_by_its_name(cli, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    env, buffers = gymnasium.make("CartPole-v1"), []
    env.action_space.seed(0)
    for seed in range(20):
        steps = [(env.reset(seed=seed)[0], None, None, False, False)]
        while not steps[-1][3]:
            seen, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
            steps.append((seen, action, reward, terminated, truncated))
        seen, *rest = map(list, zip(*steps, strict=True))
        fields = dict(zip(("actions", "rewards", "terminations", "truncations"), rest, strict=True))
        infos = {"pole": np.full(len(seen), seed // 2)}
        buffers.append(EpisodeBuffer(observations=seen, infos=infos, **{name: v[1:] for name, v in fields.items()}))
    dataset = minari.create_dataset_from_buffers("pole/random-v0", buffers, env=env)

    tasks = Reinforcement(logs=dataset, task="pole")
    assert (tasks.rollouts, tasks.log_summary["steps"]) == (2, dataset.total_steps)
    np.testing.assert_array_equal(tasks.log.episodes[3].observations, buffers[3].observations)
    assert cli("navigate --logs minari:pole/random-v0 --env CartPole-v1", BRIEF).json["metric"] == "return"
    assert "minari download" in cli("navigate --logs minari:pole/other-v0", ok=False).err
    with pytest.raises(mcl.UserError, match="data set pole/random-v0 has observations"):
        replace(tasks, env="Pendulum-v1")
