"""Handing an adapted policy over to Stable-Baselines3."""

from copy import deepcopy
from typing import Any

import torch
from gymnasium import Space, spaces
from stable_baselines3 import PPO
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from mcl import Encoder, Scope, UserError
from mcl_tasks.reinforcement.actions import Gaussian
from mcl_tasks.reinforcement.tasks import Reinforcement
from mcl_tasks.reinforcement.transitions import Scaling


class Features(BaseFeaturesExtractor):
    """The meta-learned encoder, with its observation scaling."""

    def __init__(self, observation_space: Space[Any], encoder: Encoder, scaling: Scaling, width: int) -> None:
        super().__init__(observation_space, width)
        self.space, self.encoder, self.scaling = observation_space, deepcopy(encoder), scaling

    def forward(self, observations: Any) -> Tensor:
        parts = [observations[key] for key in self.space] if isinstance(self.space, spaces.Dict) else [observations]
        flat = torch.cat([part.reshape(len(part), -1) for part in parts], 1)
        return self.encoder(self.scaling.observations(flat)[None], Scope())[0]


def as_ppo(
    tasks: Reinforcement, encoder: Encoder, weights: Tensor, typical: Tensor, env: Any, options: dict[str, Any]
) -> PPO:
    """`weights` is the head [outputs, features + 1]. PPO has one spread for all states: that of `typical` outputs."""
    parts = (
        env.observation_space.values() if isinstance(env.observation_space, spaces.Dict) else [env.observation_space]
    )
    images = [part for part in parts if isinstance(part, spaces.Box) and is_image_space(part)]
    if not all(map(is_image_space_channels_first, images)):
        raise UserError("Stable-Baselines3 would reorder these images' axes. Train with the channels first.")
    layout = {
        "features_extractor_class": Features,
        "features_extractor_kwargs": {"encoder": encoder, "scaling": tasks.scale, "width": tasks.spec.width},
        # The value function starts untrained, and its large gradients must not reach the policy's features.
        "share_features_extractor": False,
        "net_arch": {"pi": [], "vf": [64]},
        "ortho_init": False,
        "normalize_images": False,
    }
    kind = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model, actions = PPO(kind, env, policy_kwargs=layout, **options), tasks.actions
    head = weights[: actions.size].clone()
    if isinstance(actions, Gaussian):
        radius, centre = (torch.tensor(values).flatten().float() for values in (actions.radius, actions.centre))
        head *= radius[:, None]
        head[:, -1] += centre
        model.policy.log_std.copy_(actions.split(typical)[1] + radius.log())
    model.policy.action_net.load_state_dict({"weight": head[:, :-1], "bias": head[:, -1]})
    return model
