"""The online mode's one recipe. It follows from the sizes of a trial and an action, with no jump between sizes."""

from mcl import Recipe

BATCH_STEPS = 12_800
"""A batch has about this many of the environment's steps, whatever a trial's length."""
FEWEST_TRIALS, MOST_TRIALS = 32, 256
FEWEST_BATCHES = 64
MOST_STEPS = 6_000_000
"""Of the environment, unless the fewest batches take more. `--steps` buys any further ones."""


def online_recipe(episodes: int, horizon: int, outputs: int, most_trials: int) -> Recipe:
    """There is more to learn with more steps, more outputs, and more episodes, in which exploring pays late."""
    length = episodes * horizon
    batch = min(max(BATCH_STEPS // length, FEWEST_TRIALS), MOST_TRIALS)
    steps = round(140 * (length / 100) ** 0.8 * episodes**0.25 * ((outputs + 3) / 8) ** 0.5)
    return Recipe(
        steps=max(min(steps, MOST_STEPS // (batch * length)), FEWEST_BATCHES),
        batch=max(4, min(batch, most_trials)),
        minibatches=4,
        epochs=3,
        rate=5e-3,
        validations=4,
        validation_episodes=64,
        # The rate falls to zero, and so few validation trials would choose by luck.
        keep="last",
        episodes=min(max(200_000 // length, 200), 2000),
    )


def entropy_bonus(length: int) -> float:
    """A short search soon settles on the first order of moves that works, unless it is kept trying others. A long one
    needs all its updates to become sure."""
    return min(max(5 / length, 0.01), 0.1)
