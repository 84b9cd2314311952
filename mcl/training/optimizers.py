"""The outer optimisers."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mcl.recipe import Recipe


class Soap(torch.optim.Optimizer):
    """Adam in the eigenbasis of each matrix's gradient covariance (SOAP; Vyas et al., 2024).

    Few-shot models are small, so the rotations cost little, and they save most of the steps. A weight is
    read as a matrix [first axis, the rest]. Weight decay is decoupled, and spares vectors and scalars.
    """

    MOMENTUM, MEMORY = 0.95, 0.99
    REFRESH_EVERY = 20
    # Past these sizes a rotation costs more time than it saves, and is left out.
    LONGEST_SIDE, MOST_ENTRIES = 1024, 2**20

    def __init__(
        self, groups: Iterable[dict[str, Any]], lr: float, weight_decay: float = 0.0, momentum: float = MOMENTUM
    ) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if group["weight_decay"] and weight.dim() > 1:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                gradient = weight.grad.reshape(len(weight) if weight.dim() else 1, -1)
                direction = self._direction(gradient, self.state[weight], group["momentum"])
                weight.sub_(direction.view(weight.shape), alpha=group["lr"])

    def _direction(self, gradient: Tensor, state: dict[str, Tensor], momentum: float) -> Tensor:
        if not state:
            state.update(step=torch.zeros(()), mean=torch.zeros_like(gradient))
            state.update(square=torch.zeros_like(gradient))
            for side, size in zip(("left", "right"), gradient.shape, strict=True):
                if 1 < size <= self.LONGEST_SIDE and gradient.numel() <= self.MOST_ENTRIES:
                    state[side] = torch.eye(size).to(gradient)
                    state[f"{side}_covariance"] = gradient.new_zeros(size, size)
        step = int(state["step"].add_(1))
        for side, rows in (("left", gradient), ("right", gradient.T)):
            if side in state:
                state[f"{side}_covariance"].addmm_(rows, rows.T, beta=self.MEMORY)
                if step % self.REFRESH_EVERY == 0 or step in (1, 2, 4, 8):
                    self._refresh(state, side)
        left, right = state.get("left"), state.get("right")
        state["mean"].lerp_(gradient, 1 - momentum)
        state["square"].lerp_(_rotate(gradient, left, right).square(), 1 - self.MEMORY)
        unbias = (1 - self.MEMORY**step) ** 0.5 / (1 - momentum**step)
        rotated = _rotate(state["mean"], left, right) / state["square"].sqrt().add_(1e-10)
        return _rotate(rotated.mul_(unbias), *(basis if basis is None else basis.T for basis in (left, right)))

    @staticmethod
    def _refresh(state: dict[str, Tensor], side: str) -> None:
        """Find one side's eigenbasis anew, and carry the second moments over to it."""
        # A diverged run is the engine's to report, so `eigh` must not fail on it first.
        covariance = state[f"{side}_covariance"].nan_to_num(0, 0, 0).double()
        basis = torch.linalg.eigh(covariance).eigenvectors.to(state[side]).contiguous()
        overlap = (state[side].T @ basis).square()
        state["square"] = overlap.T @ state["square"] if side == "left" else state["square"] @ overlap
        state[side] = basis


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    if left is not None:
        matrix = left.T @ matrix
    return matrix if right is None else matrix @ right


def make_optimizer(learner: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """The recipe's optimiser. Each group's "scale" is its rate as a multiple of the recipe's."""
    trained = {name: weight for name, weight in learner.named_parameters() if weight.requires_grad}
    groups: list[dict[str, Any]] = [
        {"params": [w for name, w in trained.items() if name.startswith("encoder.") == inside], "scale": scale}
        for inside, scale in ((True, recipe.encoder_rate), (False, 1.0))
    ]
    usual = Soap.MOMENTUM if recipe.optimizer == "soap" else 0.9
    momentum = usual if recipe.momentum is None else recipe.momentum
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.rate, momentum, weight_decay=recipe.weight_decay, nesterov=momentum > 0)
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(groups, recipe.rate, (momentum, 0.999), weight_decay=recipe.weight_decay, fused=True)
    return Soap(groups, recipe.rate, recipe.weight_decay, momentum)
