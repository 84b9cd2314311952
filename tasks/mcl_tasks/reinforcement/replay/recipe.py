"""Replay's one recipe, and when it gathers."""

from mcl import Recipe

BATCH_STEPS = 6400
"""A batch has trials of about this many steps."""
ROWS = 384
"""An update learns from this many rows."""
FIRST_SHARE, LAST_GATHERING = 0.1, 0.9
"""This share of the budget is spent before any update, and all of it by this share of the training."""


def replay_recipe(steps: int, length: int, most_trials: int) -> Recipe:
    """For so many steps in all, in trials of at most this length."""
    trials = min(max(BATCH_STEPS // length, 16), 128)
    return Recipe(
        steps=round(380 * (steps / 40_000) ** 0.2),
        batch=max(4, min(trials, most_trials)),
        minibatches=8,
        epochs=16,
        rate=3e-3,
        head_rate=0.2,  # The head's gain is made for PPO's few updates, and would shake the policy over so many.
        longest_side=512,
        validation_episodes=16,
        keep="last",
    )


def share_due(progress: float) -> float:
    """How much of the budget has been spent at this share of the training."""
    return min(FIRST_SHARE + (1 - FIRST_SHARE) * progress / LAST_GATHERING, 1.0)
