"""What replay adds to a learner's weights: what an action is worth, what will follow it, and how usual it is."""

import torch
from torch import Tensor, nn

from mcl_tasks.reinforcement.actions import Actions, Categorical

GIST, WIDTH = 16, 96


def _network(inputs: int, outputs: int, width: int = WIDTH) -> nn.Module:
    """LayerNorm bounds what it makes of an action that it has never seen."""
    layers = nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class Critics(nn.Module):
    """Two of them, so that a target can take the lower one. They read a situation: the observation's features, and
    a gist of the summary that is too narrow to tell the few trials apart by heart.

    They have no clock, so that what they learn at one step of an episode holds at the others.
    """

    def __init__(self, features: int, clock: int, summary: int, actions: Actions) -> None:
        super().__init__()
        self.discrete, action, situation = isinstance(actions, Categorical), actions.size, features + GIST
        self.clock = clock
        self.gist = nn.Sequential(nn.Linear(summary - clock, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, GIST))
        sizes = (situation, 1 + action) if self.discrete else (situation + action, 1)
        self.twins = nn.ModuleList(_network(*sizes) for _ in range(2))
        self.foresight = _network(situation + action, 1 + features, 64)
        self.habit = _network(situation, actions.outputs, 64)
        """The policy that the trials' own actions show. Elsewhere the critics only guess."""

    def situation(self, x: Tensor, summary: Tensor) -> Tensor:
        return torch.cat([x[..., : -self.clock], self.gist(summary[..., : -self.clock])], -1)

    def worth(self, situation: Tensor, action: Tensor) -> Tensor:
        """[..., 2]. For choices it is linear in the one-hot codes, so their probabilities give its exact mean."""
        if not self.discrete:
            return torch.cat([twin(torch.cat([situation, action], -1)) for twin in self.twins], -1)
        outputs = torch.stack([twin(situation) for twin in self.twins], -2)
        return outputs[..., 0] + (outputs[..., 1:] * action[..., None, :]).sum(-1)

    def foresee(self, situation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The reward and the change of the features, both standardised."""
        outputs = self.foresight(torch.cat([situation, action], -1))
        return outputs[..., 0], outputs[..., 1:]
