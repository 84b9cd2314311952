"""The rows that a regressor has adapted to."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.tables.columns import filled_cells
from mcl_tasks.inputs.tables.dates import DateOrder
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.regression.layout import Layout
from mcl_tasks.regression.measurements import check_named
from mcl_tasks.regression.prediction import Asked
from mcl_tasks.regression.series import grouped
from mcl_tasks.regression.strays import ABSURD

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Known:
    """Each field has one entry for each row."""

    rows: Tensor
    """Encoded: the inputs, and then the target."""
    series: list[str]
    """A series without a name is ""."""
    unseen: list[str]
    """As `Layout.unseen`."""

    @staticmethod
    def read(
        sheet: Sheet, layout: Layout, earlier: list[str], decimal: DecimalMark | None, dates: DateOrder | None
    ) -> "Known":
        """The sheet's rows that have a target. `earlier` names the series that are known already."""
        usable = filled_cells(sheet, layout.y, categorical=False)
        if not usable.any():
            raise UserError(f"{sheet.path} has no row with a value in '{layout.y}'.")
        series = np.array(layout.series_of(sheet, earlier))
        check_named(sheet, layout.task, usable, earlier)
        if not usable.all():
            logger.warning(f"Left out rows with no '{layout.y}': {(~usable).sum()}.")
        encoded, faults = layout.encode(sheet, layout.columns, decimal, dates)
        if faults:
            raise UserError(faults[min(faults)])
        unseen = np.array(layout.unseen(sheet, encoded))
        return Known(encoded[torch.from_numpy(usable)], series[usable].tolist(), unseen[usable].tolist())

    def joined(self, more: "Known", layout: Layout) -> "Known":
        """With those rows too. Each of these stands for one of those that equals it."""
        series = self.series
        if set(series) == {""}:
            if len(set(more.series)) > 1:
                raise UserError(
                    f"The model's rows name no series, but these name several in '{layout.task_name}'. Give one."
                )
            series = more.series[:1] * len(series)
        had, new = Counter(_identities(series, self.rows, self.unseen)), []
        for at, identity in enumerate(_identities(more.series, more.rows, more.unseen)):
            had[identity] -= 1
            new += [at] * (had[identity] < 0)
        if len(new) < len(more.rows):
            logger.warning(f"Passed over rows that the model has already: {len(more.rows) - len(new)}.")
        return Known(
            torch.cat([self.rows, more.rows[new]]),
            series + [more.series[at] for at in new],
            self.unseen + [more.unseen[at] for at in new],
        )

    def of_each(self, names: list[str]) -> list[Tensor]:
        """The rows of these series. A new one has none."""
        places = grouped((name, at) for at, name in enumerate(self.series))
        return [self.rows[places.get(name, [])] for name in names]

    def untried(self, asked: Asked, layout: Layout) -> Iterator[list[int]]:
        """For each series that is asked of, the places of the rows that are not known, each of them once."""
        tried = set(_identities(self.series, self.rows[:, :-1], self.unseen))
        unseen = layout.unseen(asked.sheet, asked.x)
        for name, rows in asked.series.items():
            identities = _identities([name] * len(rows), asked.x[rows], [unseen[at] for at in rows])
            first_places = dict(reversed([*zip(identities, rows, strict=True)]))
            yield sorted(place for identity, place in first_places.items() if identity not in tried)


def _identities(series: list[str], rows: Tensor, unseen: list[str]) -> Iterator[tuple[object, ...]]:
    """Equal for two rows only if they are."""
    return zip(series, map(tuple, rows.nan_to_num(ABSURD).tolist()), unseen, strict=True)
