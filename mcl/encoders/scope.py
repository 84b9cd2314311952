"""What the passes over one batch of episodes share: dropout masks and normalisation statistics."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

Norm = Literal["frozen", "support", "batch"]


@dataclass
class Scope:
    """The support's pass fills a scope and the queries' passes read it, so no module keeps task state.

    `norm` says where BatchNorm takes its statistics from. They are always per task.

    - "frozen": the running statistics (while training, each pass's own).
    - "support": the support's, for the queries too (L2AE-D, section 4.3).
    - "batch": each pass's own. This is transductive: a query's result depends on the other queries.
    """

    norm: Norm = "frozen"
    dropout: float = 0.0
    shared_mask: bool = True
    masks: dict[nn.Module, Tensor] = field(default_factory=dict)
    statistics: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)
    real: Tensor | None = None
    """Which examples of this pass are no padding: [tasks, examples]. None means all."""

    def over(self, mask: Tensor) -> "Scope":
        """This scope for a pass over padded examples, so that only the real ones make the statistics."""
        return replace(self, real=mask)

    @cached_property
    def padded(self) -> bool:
        return self.real is not None and not self.real.all()

    def drop(self, site: nn.Module, x: Tensor) -> Tensor:
        """Meta-level dropout (L2AE-D, section 3.4) on x [tasks, examples, ...].

        With `shared_mask`, all the examples of a task lose the same units at this site.
        """
        if not self.dropout:
            return x
        mask = self.masks.get(site)
        if mask is None:
            like = x[:, :1] if self.shared_mask else x
            mask = (torch.rand(like.shape, device=x.device) >= self.dropout).to(x.dtype) / (1 - self.dropout)
            if self.shared_mask:
                self.masks[site] = mask
        return x * mask
