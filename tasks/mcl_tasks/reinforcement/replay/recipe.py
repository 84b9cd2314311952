"""Replay's one recipe, and when it gathers."""

from mcl import Recipe

MINIBATCH_STEPS = 1600
"""An update runs the memory over trials of about this many steps."""
ROWS = 384
"""It learns from this many of their rows."""
FIRST_SHARE, LAST_GATHERING = 0.1, 0.9
"""This share of the budget is spent before any update, and all of it by this share of the training."""


def replay_recipe(steps: int, length: int, most_trials: int) -> Recipe:
    """For so many steps in all, in trials of at most this length."""
    trials = min(max(MINIBATCH_STEPS // length, 4), 32)
    return Recipe(
        steps=max(round(300 * (steps / 40_000) ** 0.33), 50),
        batch=max(4, min(4 * trials, most_trials)),
        minibatches=4,
        epochs=12,
        rate=3e-3,
        validation_episodes=16,
        keep="last",
    )


def share_due(progress: float) -> float:
    """How much of the budget has been spent at this share of the training."""
    return min(FIRST_SHARE + (1 - FIRST_SHARE) * progress / LAST_GATHERING, 1.0)
