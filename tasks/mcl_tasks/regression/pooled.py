"""The baseline for tables: one curve through all the training series, which ignores a series' own rows."""

from itertools import product

import torch
from torch import Tensor

from mcl.protocol import Predictor

MOST_ROWS, CENTRES = 20_000, 100


def fit_pooled(training: Tensor, validation: Tensor) -> Predictor:
    """Ridge regression on the inputs and on radial features of them. Rows are [inputs, target].

    The validation series choose the radius and the ridge.
    """
    training, validation = (rows[:: 1 + len(rows) // MOST_ROWS].double() for rows in (training, validation))
    centres = training[:, :-1].unique(dim=0)
    centres = centres[:: 1 + len(centres) // CENTRES]

    def fit(radius: float, ridge: float) -> Predictor:
        def features(x: Tensor) -> Tensor:
            radial = (-(torch.cdist(x.double(), centres) / radius).square() / 2).exp()
            return torch.cat([radial, x, torch.ones_like(x[..., :1])], -1)

        rows = features(training[:, :-1])
        weights = torch.linalg.solve(rows.T @ rows + ridge * torch.eye(rows.shape[1]), rows.T @ training[:, -1:])
        return lambda x: (features(x) @ weights).to(x.dtype)

    candidates = (fit(*choice) for choice in product((0.3, 1.0, 3.0), (0.01, 1.0)))
    return min(candidates, key=lambda model: float((model(validation[:, :-1]) - validation[:, -1:]).square().mean()))
