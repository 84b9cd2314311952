"""Rows that lack an input. They are encoded with NaN there, and so is a category that training never saw."""

from collections.abc import Callable
from math import ceil

import numpy as np
import torch
from torch import Tensor

from mcl import TaskRandom
from mcl.processes import combine
from mcl_tasks.inputs.tables.columns import Column

STAND_INS = 16
MOST_DONORS = 2000
Predict = Callable[[list[tuple[Tensor, Tensor]]], Tensor]
"""The outputs, end to end, for pairs of known rows and asked inputs."""


def has_gap(rows: Tensor) -> Tensor:
    return rows.isnan().any(-1)


def filled_from_neighbours(rows: Tensor, series: Tensor) -> Tensor:
    """For training: each gap takes its value from rows that are alike, in series that are alike."""
    if not has_gap(rows).any():
        return rows
    from sklearn.impute import KNNImputer

    sums, counts = (
        rows.new_zeros(len(rows), rows.shape[1]).index_add(0, series, each)
        for each in (rows.nan_to_num(), (~rows.isnan()).float())
    )
    described = torch.cat([rows, (sums / counts)[series]], 1).numpy()
    imputer = KNNImputer(n_neighbors=3, keep_empty_features=True).fit(described[:: 1 + len(rows) // MOST_DONORS])
    return torch.from_numpy(imputer.transform(described)[:, : rows.shape[1]]).to(rows)


def stand_ins(columns: list[Column], ranges: list[tuple[float, float]]) -> Tensor:
    """Inputs that between them show what each one may be: [stand-ins, width]."""
    most = max(column.width if column.categories else 1 for column in columns)
    count = most * ceil(STAND_INS / most)
    orders, parts = TaskRandom(range(len(columns)), split="train").uniform(count).argsort(), []
    for column, order in zip(columns, orders, strict=True):
        if column.categories:
            parts.append(torch.eye(column.width)[order * column.width // count])
        else:
            low, high = ranges[sum(part.shape[1] for part in parts)]
            standardised = torch.special.ndtri((order.double() + 0.5) / count).clamp(low, high)
            parts.append(column.encoded(standardised * column.spread + column.mean).float())
    return torch.cat(parts, 1)


def filled(rows: Tensor, inputs: Tensor) -> Tensor:
    """Rows, with or without their target, whose gaps take these inputs."""
    return torch.where(rows.isnan(), torch.nn.functional.pad(inputs, (0, rows.shape[-1] - inputs.shape[-1])), rows)


def likeliest(predict: Predict, known: Tensor, options: Tensor) -> Tensor:
    """A series' rows, with each gap filled so that the row best suits the complete ones, if there are any."""
    gaps = has_gap(known)
    if gaps.all() or not gaps.any():
        return known
    ways = filled(known[gaps, None], options)
    mean, log_spread = predict([(known[~gaps], ways[..., :-1].flatten(0, 1))]).view(*ways.shape[:2], 2).unbind(-1)
    misfit = ((ways[..., -1] - mean) / log_spread.exp()).square() / 2 + log_spread
    return known.index_put((gaps,), ways[np.arange(len(ways)), misfit.argmin(1)])


def predict_over(predict: Predict, pairs: list[tuple[Tensor, Tensor]], options: Tensor) -> Tensor:
    """As `predict`, but a prediction that a gap bears on is the mixture over the stand-ins, and so is less sure."""
    open_rows = [has_gap(x) | has_gap(known).any() for known, x in pairs]
    are_open = torch.cat(open_rows)
    if not are_open.any():
        return predict(pairs)
    outputs = torch.empty(len(are_open), 2)
    if sure := [(known, x[~rows]) for (known, x), rows in zip(pairs, open_rows, strict=True) if not rows.all()]:
        outputs[~are_open] = predict(sure)
    unsure = [(known, x[rows]) for (known, x), rows in zip(pairs, open_rows, strict=True) if rows.any()]
    each = predict([(filled(known, way), filled(x, way)) for way in options for known, x in unsure])
    means, log_spreads = each.view(1, len(options), -1, 2).unbind(-1)
    mean, variance = combine(torch.full((1, len(options)), 1 / len(options)), means, (2 * log_spreads).exp())
    outputs[are_open] = torch.stack([mean[0], variance[0].log() / 2], -1)
    return outputs
