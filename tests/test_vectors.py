"""An environment gives the same results in whichever vector form it runs."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RescaleAction, TimeLimit

import mcl
import worlds
from mcl_tasks import Reinforcement

MODES = {
    "once": {"rollouts": 3, "query_rollouts": 2},
    "one episode": {"online": True, "rollouts": 1},
    "three episodes": {"online": True, "rollouts": 3},
    "cut short": {"online": True, "rollouts": 3, "horizon": 4},
}


class Pushes(SyncVectorEnv):
    def __init__(self, num_envs, max_episode_steps, mode=AutoresetMode.NEXT_STEP, make=worlds.Push):
        super().__init__([lambda: TimeLimit(make(), max_episode_steps)] * num_envs, autoreset_mode=mode)

    def set_tasks(self, tasks):
        for env, task in zip(self.envs, tasks, strict=True):
            env.unwrapped.set_task(task)


@pytest.fixture
def scored():
    """The score of an untrained learner on `worlds.Push`, registered with a vector form or with none."""

    def score(vector, **settings):
        gymnasium.registry.pop("Push-v0", None)
        gymnasium.register("Push-v0", worlds.Push, max_episode_steps=8, vector_entry_point=vector)
        tasks = Reinforcement("Push-v0", **settings)
        return mcl.evaluate(mcl.MCL(tasks.spec), tasks, 6)

    yield score
    gymnasium.registry.pop("Push-v0", None)


@pytest.mark.parametrize("settings", MODES.values(), ids=MODES)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_results_of_plain_copies(mode, settings, scored):
    plain, vector = scored(None, **settings), scored(partial(Pushes, mode=mode), **settings)
    assert plain.values.min() < 0 < plain.values.max()
    np.testing.assert_allclose(vector.values, plain.values, rtol=1e-5)
    np.testing.assert_array_equal(vector.beside["success"].values, plain.beside["success"].values)


@pytest.mark.parametrize(
    ("mode", "episodes"), [(AutoresetMode.NEXT_STEP, 1), (AutoresetMode.NEXT_STEP, 3), (AutoresetMode.DISABLED, 1)]
)
def test_the_vector_form_is_the_one_that_plays(mode, episodes, scored):
    given = []

    class Noting(Pushes):
        def set_tasks(self, tasks):
            given.extend(tasks)
            super().set_tasks(tasks)

    scored(partial(Noting, mode=mode), online=True, rollouts=episodes)
    assert len(given) == 6


def test_a_vector_form_with_other_spaces_is_passed_over(scored, caplog):
    other = partial(Pushes, make=lambda: RescaleAction(worlds.Push(), np.float32(-1), np.float32(1)))
    np.testing.assert_array_equal(scored(other, online=True).values, scored(None, online=True).values)
    assert "has other spaces" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda seen, reward, *rest: (seen, np.stack([reward, reward], 1), *rest), r"'reward' has shape \(6, 2\)"),
        (lambda seen, reward, *rest: (seen, reward.sum(), *rest), r"'reward' has shape \(\)"),
        (lambda seen, *rest: (seen.T, *rest), r"6 observations have shape \(2, 1, 6\)"),
        (lambda seen, reward, ended, cut, info: (seen, reward, ended, ended, info), "went on past the time limit"),
        (lambda *result: result[:4], "returned 4 values"),
    ],
)
def test_a_vector_form_is_held_to_the_contract_too(change, message, scored):
    class Broken(Pushes):
        def step(self, actions):
            return change(*super().step(actions))

    with pytest.raises(mcl.UserError, match=message):
        scored(Broken, online=True)


def test_a_vector_form_without_autoreset_must_honour_the_mask(scored):
    class Heedless(Pushes):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(mcl.UserError, match="reset_mask"):
        scored(partial(Heedless, mode=AutoresetMode.DISABLED), online=True, rollouts=1)


def test_a_vector_form_alone_is_refused():
    gymnasium.register("Pushes-v0", vector_entry_point=Pushes)
    try:
        with pytest.raises(mcl.UserError, match="Register an entry_point too"):
            Reinforcement("Pushes-v0")
    finally:
        del gymnasium.registry["Pushes-v0"]


@pytest.mark.parametrize("env", ["my_pushes:MyPush-v0", "MyPush-v0"])
def test_a_worker_process_knows_an_id_that_only_this_process_registered(env, monkeypatch):
    registering = 'gymnasium.register("MyPush-v0", "worlds:Push", max_episode_steps=8)'
    Path("my_pushes.py").write_text(f"import gymnasium\n{registering}\n")
    monkeypatch.syspath_prepend(Path.cwd())
    __import__("my_pushes")
    try:
        here, apart = (Reinforcement(env, online=True, parallel=parallel) for parallel in (False, True))
        learner = mcl.MCL(here.spec)
        assert mcl.evaluate(learner, apart, 1).mean == mcl.evaluate(learner, here, 1).mean
    finally:
        del gymnasium.registry["MyPush-v0"]
