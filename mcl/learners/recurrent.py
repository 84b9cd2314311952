"""The recurrent control of the online mode."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.learners.gradient import linear_head
from mcl.learners.online import Online, lively
from mcl.settings import Width


class Recurrent(nn.Module):
    """A GRU after one layer, as a memory."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = self.state_size = width
        self.each, self.gru = lively(nn.Linear(inputs, width)), nn.GRU(width, width, batch_first=True)
        # The update gates start mostly shut, so that early steps are remembered before training has asked for it.
        with torch.no_grad():
            self.gru.get_parameter("bias_hh_l0")[width : 2 * width] = torch.linspace(0, 4, width)

    def prefixes(self, items: Tensor) -> Tensor:
        states: Tensor = self.gru(F.relu(self.each(items)))[0]
        return states

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.gru_cell(F.relu(self.each(item)), state, *self.gru.parameters())
        return state, state


@dataclass(eq=False, repr=False, kw_only=True)
class RL2(Online):
    """RL² (Duan et al., 2016): a recurrent network's state, as further inputs of the policy."""

    method = "rl2"

    summary_width: Width = 64

    @property
    def extra_inputs(self) -> int:
        return self.summary_width

    def build(self) -> None:
        self.context = Recurrent(self.spec.context, self.summary_width)
        self.head = linear_head(self.spec)

    def respond(self, x: Tensor, summary: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.encoder(torch.cat([x, summary[..., : self.summary_width]], -1), self.scope()))
        return outputs
