"""The online mode's one recipe. It follows from the sizes of a trial and an action, with no jump between sizes."""

from dataclasses import replace

from mcl import Recipe

BATCH_STEPS = 12_800
"""A batch has about this many of the environment's steps, whatever a trial's length."""
FEWEST_TRIALS, MOST_TRIALS = 32, 256
FEWEST_BATCHES = 64
MOST_STEPS = 6_000_000
"""Of the environment, unless the fewest batches take more. `--steps` buys any further ones."""
FEWEST_IN_BUDGET = 4
"""A budget must pay for this many trials."""
REPLAY_BELOW = FEWEST_BATCHES * BATCH_STEPS
"""A budget that does not pay for PPO's fewest batches trains by replay."""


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
    )


def within(recipe: Recipe, trials: int) -> Recipe:
    """The recipe, cut to so many trials in all. Its batches shrink before they become too few."""
    batch = min(max(trials // FEWEST_BATCHES, FEWEST_IN_BUDGET), recipe.batch)
    return replace(recipe, batch=batch, steps=min(recipe.steps, trials // batch))


def test_trials(length: int, budget: int | None) -> int:
    """Beside a budget, the test takes at most a fifth as many steps. With a budget of 0, it is short."""
    usual = min(max(200_000 // length, 200), 2000)
    return usual if budget is None else min(usual, max((budget or 50_000) // (5 * length), 2))


def entropy_bonus(length: int) -> float:
    """A short search soon settles on the first order of moves that works, unless it is kept trying others. A long one
    needs all its updates to become sure."""
    return min(max(5 / length, 0.01), 0.1)
