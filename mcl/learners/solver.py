"""Scores that are solved for at every step of a trial: eq. 5 taken to its limit, online.

    reward(observation, action) = mean(observation, action) + components(observation, action) @ scores + noise

The scores have a standard normal prior, so `mcl.posterior` gives them after every transition. The mean and the
components are linear in the action's terms: a discrete action's one-hot code, or a continuous one and its square. They
learn from the evidence of the rewards alone, and the policy learns to act on what they predict.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl import posterior
from mcl.components import MetaComponents
from mcl.learners.online import TrialSpec, lively

WIDTH = 64
LEAST_NOISE = 0.1
"""In units of the rewards' spread. Rewards with no noise would otherwise make the posterior singular."""


class Solver(nn.Module):
    """A memory whose summary is each term's predicted reward, the doubt about that, and the scores."""

    def __init__(self, spec: TrialSpec, count: int) -> None:
        super().__init__()
        self.read = spec.read
        self.terms, self.powers = spec.outputs, spec.outputs // spec.actions
        self.sizes = [1 + self.terms, (1 + self.terms) * count, count, count * count]
        self.width, self.state_size = 2 * self.terms + count, sum(self.sizes)
        layers = nn.Linear(spec.observed, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        self.encoder, inputs = lively(nn.Sequential(*layers)), WIDTH + spec.observed + 1
        # A further term is always 1, for what all actions share.
        self.mean = nn.Linear(inputs, 1 + self.terms, bias=False)
        self.bank = MetaComponents(count, (1 + self.terms, inputs))
        self.bank.components.data *= (3 * (1 + self.terms) / count) ** 0.5
        self.log_noise = nn.Parameter(torch.tensor(-1.0))

    @property
    def noise(self) -> Tensor:
        return self.log_noise.exp() + LEAST_NOISE

    def prefixes(self, items: Tensor) -> Tensor:
        mean, basis, rows, errors = self._whole_trials(items)
        solved = posterior.prefixes(rows, errors, basis[..., 1:, :])
        return self._summary(mean, basis, solved.scores, solved.variance)

    def losses(self, items: Tensor) -> Tensor:
        """Minus the rewards' log-likelihood, for each row of each trial: [tasks]."""
        _, _, rows, errors = self._whole_trials(items)
        rewards = self.read(items).acted.sum(1)
        return (rewards * self.noise.log() - posterior.whole(rows, errors).evidence) / items.shape[1]

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """The state is what was predicted at the last observation, the scores, and their covariance less the prior."""
        mean, basis, scores, change = state.split(self.sizes, -1)
        prior = posterior.identity(scores.shape[-1], scores)
        belief = posterior.Belief(scores[..., None], prior + change.unflatten(-1, prior.shape), scores.new_zeros(()))
        belief = posterior.step(belief, *self._example(mean, basis.unflatten(-1, (-1, len(prior))), item))
        mean, basis = self._predictions(self.read(item).observation)
        parts = mean[..., None], basis, belief.scores, belief.covariance - prior
        summary = self._summary(mean, basis, belief.scores, belief.variance(basis[..., 1:, :]))
        return torch.cat([part.flatten(-2) for part in parts], -1), summary

    def expected(self, summary: Tensor, action: Tensor) -> Tensor:
        """The reward of an action, less what all actions share, from a summary that starts with this memory's."""
        return (summary[..., : self.terms].detach() * self._terms(action)).sum(-1)

    def _terms(self, action: Tensor) -> Tensor:
        return torch.cat([action**power for power in range(1, self.powers + 1)], -1)

    def _predictions(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """For each term: the mean [..., terms], and what each component adds [..., terms, components]."""
        inputs = F.pad(torch.cat([self.encoder(observation), observation], -1), (0, 1), value=1.0)
        return self.mean(inputs), self.bank.each(inputs).mT

    def _whole_trials(self, items: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The predictions at every row, and then each row's example, which those of the row before it explain."""
        mean, basis = self._predictions(self.read(items).observation)
        rows, errors = self._example(mean[:, :-1], basis[:, :-1], items[:, 1:])
        return mean, basis, F.pad(rows, (0, 0, 1, 0)), F.pad(errors, (0, 0, 1, 0))

    def _example(self, mean: Tensor, basis: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's row and error for a transition. Both are zero if no action led to it."""
        action, reward, _, acted = self.read(item)
        terms = F.pad(self._terms(action), (1, 0), value=1.0)
        weight = acted[..., None] / self.noise
        row, predicted = (terms[..., None] * basis).sum(-2), (terms * mean).sum(-1)
        return row * weight, (reward - predicted)[..., None] * weight

    def _summary(self, mean: Tensor, basis: Tensor, scores: Tensor, variance: Tensor) -> Tensor:
        predicted = mean + (basis * scores.mT).sum(-1)
        return torch.cat([predicted[..., 1:], variance.clamp(min=1e-6).sqrt(), scores[..., 0]], -1)


class Chooser(nn.Module):
    """From what the solver predicts of each choice, or each dimension of a continuous action, to the policy's outputs
    for that one. All share one small network, so what is learned of exploring one serves for all."""

    GAIN = 4.0

    def __init__(self, spec: TrialSpec) -> None:
        super().__init__()
        self.terms, self.actions, self.clock = spec.outputs, spec.actions, spec.clock
        powers = spec.outputs // spec.actions
        first, last = lively(nn.Linear(2 * powers + spec.clock, 16)), nn.Linear(16, powers)
        last.weight.data *= 0.1
        last.bias.data.zero_()
        self.network = nn.Sequential(first, nn.SiLU(), last)
        self.greed = nn.Parameter(torch.tensor(1.0 if powers == 1 else 0.0))

    def forward(self, summary: Tensor) -> Tensor:
        own = summary[..., : 2 * self.terms].unflatten(-1, (-1, self.actions)).mT
        clock = summary[..., None, -self.clock :].expand(*own.shape[:-1], -1)
        outputs: Tensor = self.network(torch.cat([own, clock], -1)).mT.flatten(-2)
        # Choices start out leaning to the best prediction. A continuous action has no such lean to start from.
        greedy = F.pad(self.greed * own[..., 0], (0, self.terms - self.actions))
        return self.GAIN * (outputs + greedy)
