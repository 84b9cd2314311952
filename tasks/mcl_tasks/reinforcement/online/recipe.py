"""The online mode's one recipe, from the kind of actions and the size of a trial."""

from mcl import Recipe
from mcl_tasks.reinforcement.actions import Actions, Categorical

BATCH_STEPS = 12_800
SHORT_TRIAL = 128
TRIALS_PER_STEP = 230
"""Discrete actions need about this many training trials for each step of a trial's length."""


def online_recipe(actions: Actions, episodes: int, horizon: int, most_trials: int) -> Recipe:
    """Batches of about equal size whatever a trial's length, and more of them for many episodes or long ones.

    A batch holds many short trials, and so stands for several narrow ones if actions are discrete. Continuous actions
    gain little from that: they need many updates to become exact.
    """
    length = episodes * horizon
    batch = max(4, min(max(BATCH_STEPS // length, 32), most_trials))
    steps = max(min(70 * episodes, 700), min(3 * horizon // 2, 500), 150)
    if isinstance(actions, Categorical):
        steps = min(steps, max(TRIALS_PER_STEP * length // batch, 64))
    else:
        steps = max(steps, 240)
    return Recipe(
        steps=steps,
        batch=batch,
        minibatches=4,
        epochs=3,
        rate=5e-3,
        validations=4,
        validation_episodes=64,
        # The rate falls to zero, and so few validation trials would choose by luck.
        keep="last",
        episodes=2000 if length <= SHORT_TRIAL else 1000,
    )


def entropy_bonus(actions: Actions, trial_steps: int) -> float:
    """A short search soon settles on the first order of moves that works, unless it is kept trying others. A long one
    needs all its updates to become sure."""
    if trial_steps > SHORT_TRIAL:
        return 0.02
    return 0.1 if isinstance(actions, Categorical) else 0.05
