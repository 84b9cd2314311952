"""The files in examples/, run as they stand but with less training."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def examples(own_folder):
    shutil.copytree(Path(__file__).parents[1] / "examples", ".", dirs_exist_ok=True)


def test_cartpole_needs_adaptation_and_gets_it(cli):
    settings = "--config cartpole.toml --steps 35 --set validations=1 --set episodes=20"
    assert cli("navigate --env cartpole:make_env --method mcl --json", settings).json["mean"] > 80
    env, seen = runpy.run_path("cartpole.py")["make_told_env"](), []
    for force in (10, -10):
        env.unwrapped.set_task({"force": force, "length": 0.5})
        env.reset(seed=0)
        seen.append(env.step(1)[0])
    assert seen[0][1] > 0 > seen[1][1]
    assert (seen[0][4], seen[1][4]) == (10, -10)


def test_the_pendulums_torque_is_times_its_gain():
    env, speeds = runpy.run_path("pendulum.py")["make_env"](), []
    for gain in (0, 1.25, -0.75):
        env.env.set_task(gain)
        env.reset(seed=0)
        speeds.append(env.step(np.float32([1]))[0][2])
    # One unit of torque adds 3 / (m l^2) * dt = 0.15 to the speed.
    assert np.subtract(speeds[1:], speeds[0]) == pytest.approx([0.15 * 1.25, -0.15 * 0.75], abs=1e-5)
    gains = env.env.sample_tasks(100)
    assert (set(np.sign(gains)), np.abs(np.abs(gains) - 1).max() <= 0.25) == ({-1, 1}, True)


def test_the_hand_written_loop_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", "201"])
    runpy.run_path("own_loop.py")
    distances = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert distances[-1] < distances[0] / 2


def test_half_cheetah(cli):
    pytest.importorskip("mujoco")
    settings = "--config half_cheetah.toml --steps 1 --set horizon=20 --set validation_episodes=2 --set episodes=2"
    assert -100 < cli("navigate --env half_cheetah:make_env --json", settings).json["mean"] < 0
    env, rewards = runpy.run_path("half_cheetah.py")["make_direction_env"](), []
    for direction in (1, -1):
        env.set_task(direction)
        env.reset(seed=0)
        rewards.append(env.step(np.ones(6))[1] + 0.05 * 6)
    assert rewards[0] == pytest.approx(-rewards[1])
    assert abs(rewards[0]) > 0.01


@pytest.mark.filterwarnings("ignore")  # Meta-World warns about its own observation space.
def test_metaworld_reach(monkeypatch):
    pytest.importorskip("metaworld")
    monkeypatch.setattr(sys, "argv", ["metaworld_reach.py", "run", "--steps", "1", "--episodes", "2"])
    code = Path("metaworld_reach.py").read_text().replace("horizon=50", "horizon=2").replace("horizon=15", "horizon=2")
    Path("short.py").write_text(
        code.replace("=16", "=4").replace(": 16", ": 4").replace(": 8", ": 2").replace("episodes=8", "episodes=2")
    )
    names = runpy.run_path("short.py")
    assert np.isfinite(names["score"].mean)

    def reach(task, toward_goal):
        """The first observation, and whether steering by the hidden goal, or standing still, ends in success."""
        env = names["Hand"]()
        env.set_task(task)
        first = seen = env.reset(seed=0)[0]
        for _ in range(15):
            way = env.unwrapped._target_pos - env.start - seen
            seen, _, _, _, info = env.step((10 * way * toward_goal).clip(-1, 1))
        return first, info["success"]

    one, other = names["goals"]["test"][:2]
    (first, steered), (other_first, stood) = reach(one, True), reach(other, False)
    assert (steered, stood) == (True, False)
    np.testing.assert_array_equal(first, other_first)  # Nothing gives the goal away.
