import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mcl_envs  # noqa: F401 (it registers the families)

IDS = [f"mcl/{name}-v0" for name in ("Bandit", "Grid", "Semicircle", "DarkRoom", "Offers", "Tastes", "Drift")]


def walk(name, task, actions):
    env = gymnasium.make(name)
    env.unwrapped.set_task(task)
    env.reset(seed=0)
    return list(zip(*(env.step(action)[:4] for action in actions), strict=True))


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # The benchmark fixes the bounds at 0.1.
@pytest.mark.parametrize("name", IDS)
def test_it_passes_gymnasiums_checker(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("name", IDS)
def test_the_vector_form_equals_gymnasiums_through_resets(name):
    native, plain = (gymnasium.make_vec(name, 5, vectorization_mode=mode) for mode in ("vector_entry_point", "sync"))
    plain.envs[0].reset(seed=1)
    tasks = plain.envs[0].unwrapped.sample_tasks(5)
    native.set_tasks(tasks)
    for env, task in zip(plain.envs, tasks, strict=True):
        env.unwrapped.set_task(task)
    np.testing.assert_array_equal(*(copies.reset(seed=[3, 9, 4, 4, 0])[0] for copies in (native, plain)))
    plain.action_space.seed(0)
    for _ in range(230):
        actions = plain.action_space.sample()
        for ours, theirs in zip(native.step(actions)[:4], plain.step(actions), strict=False):
            np.testing.assert_allclose(ours, theirs)


def test_the_grid_by_hand():
    places, rewards, terminated, truncated = walk("mcl/Grid-v0", [2, 1], [4, 3, 2, 2, 1, 0, 1] + [0] * 8)
    assert np.array(places[:7]).tolist() == [[0, 0], [0, 0], [1, 0], [2, 0], [2, 1], [2, 1], [2, 2]]
    assert rewards[:7] == (-0.1, -0.1, -0.1, -0.1, 1, 1, -0.1)
    assert (any(terminated), truncated.index(True)) == (False, 14)


@pytest.mark.parametrize(("name", "side", "left_out"), [("mcl/Grid-v0", 5, 2), ("mcl/DarkRoom-v0", 9, 0)])
def test_goals_cover_every_cell_but_the_starting_block(name, side, left_out):
    env = gymnasium.make(name).unwrapped
    env.reset(seed=0)
    expected = {(x, y) for x in range(side) for y in range(side) if x >= left_out or y >= left_out}
    assert {tuple(goal) for goal in env.sample_tasks(2000)} == expected


def test_the_dark_room_by_hand():
    places, rewards, _, truncated = walk("mcl/DarkRoom-v0", [4, 8], [1] * 20)
    assert (places[0].tolist(), rewards, truncated.index(True)) == ([4, 5], (0,) * 3 + (1,) * 17, 19)


def test_the_semicircle_by_hand():
    _, rewards, _, _ = walk("mcl/Semicircle-v0", [0, 1], np.float32([[0, 0.05]] + [[0, 0.1]] * 12))
    assert rewards == (0,) * 8 + (1,) * 4 + (0,)
    goals = np.array(gymnasium.make("mcl/Semicircle-v0").unwrapped.sample_tasks(100))
    assert (goals[:, 1] >= 0).all()
    np.testing.assert_allclose(np.linalg.norm(goals, axis=1), 1)


@pytest.mark.parametrize(("arm", "low", "high"), [(0, 0, 0), (3, 20, 47), (9, 100, 100)])
def test_an_arm_pays_as_often_as_its_chance(arm, low, high):
    assert low <= sum(walk("mcl/Bandit-v0", np.linspace(0, 1, 10), [arm] * 100)[1]) <= high


def test_an_offer_earns_a_linear_function_of_the_customer_before_it_and_noise():
    weights = np.random.default_rng(0).normal(size=(6, 8))
    customers, rewards, *_ = map(np.array, walk("mcl/Offers-v0", weights.ravel(), [4] * 2000))
    residuals = rewards[1:] - customers[:-1] @ weights[4]
    assert (residuals.mean(), residuals.std(), customers.std()) == pytest.approx((0, 0.3, 1), abs=0.02)


def test_tastes_mix_in_proportion_and_are_not_linear():
    world, rng = gymnasium.make("mcl/Tastes-v0").unwrapped, np.random.default_rng(0)
    customers, mix = rng.normal(size=(2000, 8)), rng.normal(size=6)
    means = world.expected(customers, mix)
    np.testing.assert_allclose(means, sum(mix[k] * world.expected(customers, np.eye(6)[k]) for k in range(6)))
    assert np.linalg.lstsq(customers, means)[1].sum() > 0.2 * np.square(means).sum()


def test_drifting_arms_start_as_the_task_and_forget_it_at_three_percent_a_step():
    copies = gymnasium.make_vec("mcl/Drift-v0", 4000, vectorization_mode="vector_entry_point")
    copies.set_tasks([np.ones(5)] * 4000)
    copies.reset(seed=0)
    earned = [copies.step(np.zeros(4000, int))[1].mean() for _ in range(60)]
    np.testing.assert_allclose(earned, 0.5 + 0.5 * 0.97 ** np.arange(60), atol=0.03)
