"""Handing an adapted policy over to Stable-Baselines3. Its saved files name the classes here, so they stay."""

from copy import deepcopy
from typing import Any

import torch
from gymnasium import Space, spaces
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from mcl import Encoder, Scope, UserError
from mcl_envs.spaces import leaves, parts
from mcl_tasks.reinforcement.actions import Gaussian
from mcl_tasks.reinforcement.once.design import OnceDesign
from mcl_tasks.reinforcement.transitions import Scaling


class Features(BaseFeaturesExtractor):
    """The meta-learned encoder, with its observation scaling.

    Stable-Baselines3 moves a picture's channels to the front. `trained` is the space from before that.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        encoder: Encoder,
        scaling: Scaling,
        width: int,
        trained: Space[Any] | None = None,
    ) -> None:
        super().__init__(observation_space, width)
        self.space, self.encoder, self.units = observation_space, deepcopy(encoder), scaling.observation_units()
        pairs = zip(leaves(observation_space), leaves(observation_space if trained is None else trained), strict=True)
        self.moved = [now.shape != before.shape for now, before in pairs]

    def forward(self, observations: Any) -> Tensor:
        pieces = [observations[key] for key in parts(self.space)] or [observations]
        pieces = [piece.movedim(1, -1) if moved else piece for piece, moved in zip(pieces, self.moved, strict=True)]
        flat = torch.cat([piece.reshape(len(piece), -1) for piece in pieces], 1)
        return self.encoder(self.units(flat)[None], Scope())[0]


class FromAnyStart(ActorCriticPolicy):
    """Stable-Baselines3 counts every discrete space from 0. This policy counts from the space's own start."""

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        actions, values, log_probabilities = super().forward(self._from_zero(obs), deterministic)
        return actions + _start(self.action_space, actions), values, log_probabilities

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        return super().evaluate_actions(self._from_zero(obs), actions - _start(self.action_space, actions))

    def predict_values(self, obs: Any) -> Tensor:
        return super().predict_values(self._from_zero(obs))

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        actions = super()._predict(self._from_zero(observation), deterministic)
        return actions + _start(self.action_space, actions)

    def _from_zero(self, observations: Any) -> Any:
        named = parts(self.observation_space)
        shifted = {key: observations[key] - _start(part, observations[key]) for key, part in named.items()}
        return shifted or observations - _start(self.observation_space, observations)


def _start(space: Space[Any], like: Tensor) -> Tensor:
    return like.new_tensor(getattr(space, "start", 0))


def as_ppo(
    design: OnceDesign, encoder: Encoder, weights: Tensor, typical: Tensor, env: Any, options: dict[str, Any]
) -> PPO:
    """`weights` is the head [outputs, features + 1]. PPO has one spread for all states: that of `typical` outputs."""
    space, actions = design.observation_space, design.actions
    choices = [each for each in (*leaves(space), design.action_space) if not isinstance(each, spaces.Box)]
    nested = isinstance(space, spaces.Tuple) or any(map(parts, parts(space).values()))
    if nested or any(len(each.shape or ()) > 1 for each in choices):
        raise UserError(
            "Stable-Baselines3 takes no Tuple, no nested Dict and no discrete space with several axes. "
            "Flatten that space with a wrapper before training."
        )
    moves = getattr(env, "action_space", None)
    if isinstance(moves, spaces.Box) and not moves.is_bounded():
        raise UserError("Stable-Baselines3 needs finite bounds on actions. Give the environment some, such as 1e10.")
    trained = {"encoder": encoder, "scaling": design.scaling, "width": design.spec.width, "trained": space}
    layout = {
        "features_extractor_class": Features,
        "features_extractor_kwargs": trained,
        # The value function starts untrained, and its large gradients must not reach the policy's features.
        "share_features_extractor": False,
        "net_arch": {"pi": [], "vf": [64]},
        "ortho_init": False,
        "normalize_images": False,
    }
    model = PPO(FromAnyStart, env, policy_kwargs=layout, **options)
    head = weights[: actions.size].clone()
    if isinstance(actions, Gaussian):
        radius, centre = (torch.tensor(values).flatten().float() for values in (actions.radius, actions.centre))
        head *= radius[:, None]
        head[:, -1] += centre
        model.policy.log_std.copy_(actions.split(typical)[1] + radius.log())
    elif isinstance(design.action_space, spaces.MultiBinary):
        head = head[1::2] - head[::2]
    model.policy.action_net.load_state_dict({"weight": head[:, :-1], "bias": head[:, -1]})
    return model
