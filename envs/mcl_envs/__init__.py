"""Gymnasium environments with hidden tasks. Importing this package registers them."""

import gymnasium

from mcl_envs.navigation import HORIZON, Navigation, NavigationVector

__all__ = ["Navigation", "NavigationVector"]

gymnasium.register(
    "mcl/Navigation-v0",
    entry_point="mcl_envs:Navigation",
    vector_entry_point="mcl_envs:NavigationVector",
    max_episode_steps=HORIZON,
)
