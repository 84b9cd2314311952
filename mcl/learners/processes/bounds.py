"""Predictions outside the range of all known inputs. A curve that bends or grows cannot be trusted far out there."""

import torch
from torch import Tensor, nn

from mcl.learners.processes.fitted import Opinion
from mcl.protocol import Examples

DOUBT = 0.15
"""The least spread out there, as a share of how far the prediction may have moved."""


class Bounds(nn.Module):
    """From its value at the edge, a prediction moves by at most the target's range for each range of an input."""

    ends: Tensor
    """The least and the greatest value of each input, and then of the target: [2, inputs + 1]."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("ends", torch.tensor([[-1e9], [1e9]]).repeat(1, columns))

    def fit(self, rows: Tensor) -> None:
        self.ends = torch.stack(rows.aminmax(dim=0)).float()

    def forward(self, opinion: Opinion, support: Examples) -> Opinion:
        known = torch.where(support.mask[..., None], support.context, self.ends[0])
        low, high = known.amin(1, True).minimum(self.ends[0]), known.amax(1, True).maximum(self.ends[1])
        widths = (high - low).clamp(min=1e-6)

        def at(x: Tensor) -> tuple[Tensor, Tensor]:
            inside = x.maximum(low[..., :-1]).minimum(high[..., :-1])
            if not torch.compiler.is_exporting() and torch.equal(x, inside):
                return opinion.at(x)
            both = opinion.at(torch.stack([x, inside], 2).flatten(1, 2))
            (mean, at_edge), (variance, edge_variance) = (each.view(len(x), -1, 2).unbind(2) for each in both)
            # An input that never varied has no range to go by, and moves nothing.
            ranges_out = ((x - inside).abs() / widths[..., :-1] * (widths[..., :-1] > 1e-6)).sum(-1)
            reach = ranges_out * (high[..., -1].maximum(at_edge) - low[..., -1].minimum(at_edge))
            held = mean.maximum(at_edge - reach).minimum(at_edge + reach)
            doubt = (variance + (mean - held).square()).minimum(edge_variance + reach.square())
            return held, doubt + (DOUBT * reach).square()

        return Opinion(opinion.evidence, at)
