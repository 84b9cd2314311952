import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from mcl_envs import Navigation

ID = "mcl/Navigation-v0"


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # The benchmark fixes the bounds at 0.1.
def test_it_passes_gymnasiums_checker():
    check_env(gymnasium.make(ID).unwrapped)


def test_one_step_by_hand():
    env = Navigation()
    env.set_task([0.4, -0.45])
    env.reset()
    position, reward, terminated, _, info = env.step(np.array([7.0, -0.05]))
    assert (*position, reward, terminated) == pytest.approx((0.1, -0.05, -0.5, False))
    assert info == {}


def test_the_vector_environment_equals_gymnasiums_through_endings_and_resets():
    native, plain = (gymnasium.make_vec(ID, 6, vectorization_mode=mode) for mode in ("vector_entry_point", "sync"))
    goals = np.float32(np.random.default_rng(0).uniform(-0.5, 0.5, (6, 2)))
    native.set_tasks(goals)
    plain.set_attr("goal", list(goals))
    native.reset()
    positions, endings = plain.reset()[0], np.zeros(2)
    for _ in range(230):
        actions = (goals - positions) * np.float32([1, 1, 1, 0.2, 0, -1])[:, None]
        expected = plain.step(actions)
        for ours, theirs in zip(native.step(actions)[:4], expected, strict=False):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)
        positions, endings = expected[0], endings + np.sum(expected[2:4], 1)
    assert endings.all()


@given(st.tuples(st.floats(-0.5, 0.5), st.floats(-0.5, 0.5)), st.floats(0, 0.05))
def test_the_optimal_return_is_reached_and_never_beaten(goal, wobble):
    def play(noise):
        env, rng, total, over = gymnasium.make(ID), np.random.default_rng(0), 0, False
        env.unwrapped.set_task(goal)
        position = env.reset()[0]
        while not over:
            position, reward, *ends, _ = env.step(goal - position + rng.normal(0, noise, 2))
            total, over = total + reward, any(ends)
        return total

    assert play(0) == pytest.approx(Navigation.optimal_return(goal), abs=1e-5)
    assert play(wobble) <= Navigation.optimal_return(goal) + 1e-5
