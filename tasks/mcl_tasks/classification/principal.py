"""A start for banks with fewer components than features, where random ones would throw most of each picture away."""

import torch
from torch import Tensor

from mcl import MCL, Learner, MetaComponents


def narrow_new_bank(learner: Learner) -> MetaComponents | None:
    """An MCL's components, if they are too few to span the features, and orthonormal, as training never leaves them."""
    if not isinstance(learner, MCL):
        return None
    return learner.bank if len(learner.bank.components) < learner.spec.width and learner.bank.penalty() < 1e-6 else None


@torch.no_grad()
def align(bank: MetaComponents, features: Tensor) -> None:
    """Turn the components into the directions that keep the most of these features [examples, size]."""
    directions = torch.linalg.eigh((features.T @ features).double()).eigenvectors.T.flip(0)
    bank.components.copy_(directions[: len(bank.components)].view_as(bank.components))
