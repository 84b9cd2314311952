"""Gymnasium environments with hidden tasks. Importing this package registers them."""

import gymnasium

from mcl_envs.navigation import HORIZON, Navigation, NavigationVector
from mcl_envs.worlds import WORLDS

__all__ = ["Navigation", "NavigationVector"]

gymnasium.register(
    "mcl/Navigation-v0",
    entry_point="mcl_envs:Navigation",
    vector_entry_point="mcl_envs:NavigationVector",
    max_episode_steps=HORIZON,
)
for _world in WORLDS:
    gymnasium.register(
        f"mcl/{_world.__name__}-v0",
        entry_point=f"mcl_envs.worlds:{_world.__name__}",
        vector_entry_point=f"mcl_envs.worlds:{_world.__name__}Vector",
        max_episode_steps=_world.horizon,
    )
