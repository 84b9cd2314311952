"""Labels as users give them: one for each item, lists of several, or an indicator matrix."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from torch import Tensor

from mcl import UserError
from mcl.errors import quoted
from mcl_tasks.inputs.base import one_column

Label = str | int
Labelling = Label | tuple[Label, ...]
"""An example's one label, or its several."""
Form = Literal["one", "lists", "matrix"]
SEPARATOR = ";"
COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


class Targets(NamedTuple):
    labels: list[Any]
    form: Form = "one"
    columns: tuple[Label, ...] = ()
    """A matrix's classes, in its order."""


def as_label(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | Tensor) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def each_of(labelling: Any) -> tuple[Any, ...]:
    """None stands for no label."""
    return () if labelling is None else tuple(labelling) if isinstance(labelling, COLLECTIONS) else (labelling,)


def in_order(labels: Iterable[Any]) -> tuple[Label, ...]:
    """Each once."""
    different = {*map(as_label, labels)}
    check_labels(different)
    return tuple(sorted(different))


def separated(text: Any, separator: str) -> tuple[Any, ...]:
    if not separator:
        raise UserError(f"The separator is empty. Give what stands between labels, such as '{SEPARATOR}'.")
    return tuple(filter(None, map(str.strip, text.split(separator)))) if isinstance(text, str) else each_of(text)


def check_labels(labels: Collection[Any]) -> None:
    if any(isinstance(label, str) and not label.strip() for label in labels):
        raise UserError("A label is empty. Give each class a name, and leave out the items that have no label yet.")
    kinds = {type(label): label for label in labels}
    if set(kinds) not in (set(), {str}, {int}, {bool}):
        raise UserError(
            f"Unknown label type: they must be all text or all integers, but include {quoted([*kinds.values()])}."
        )


def read_targets(y: Any, form: Form = "one", classes: Sequence[Label] = ()) -> Targets:
    """What a model has learned, its `form` and `classes`, settles what lists of 0 and 1 or unnamed columns mean."""
    if y is None:
        raise UserError("A classifier requires y to be passed, but the target y is None. Give each item's label.")
    if issparse(y):
        y = y.toarray()
    is_table = len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1
    rows = np.asarray(y).tolist() if is_table else list(one_column(np.asarray(y) if hasattr(y, "__array__") else y))
    if not any(isinstance(row, COLLECTIONS) for row in rows):
        return Targets([*map(as_label, rows)])
    rows = [[*map(as_label, each_of(row))] for row in rows]
    width = len(rows[0])
    could_be_matrix = width > 1 and (is_table or form != "lists")
    if could_be_matrix and all(len(row) == width and all(value in (0, 1) for value in row) for row in rows):
        unnamed = classes if form != "one" and len(classes) == width else range(width)
        columns = tuple(map(as_label, getattr(y, "columns", unnamed)))
        return Targets(
            [in_order(c for c, has in zip(columns, row, strict=True) if has) for row in rows], "matrix", columns
        )
    if is_table:
        raise UserError("A matrix of labels must hold only 0 and 1. Give one, or a list of labels for each item.")
    return Targets([*map(in_order, rows)], "lists")


def lists_as_text(table: Any, headings: list[str], separator: str) -> Any:
    """A frame or a dict, with the lists in its column of labels written out as a file would have them. Else None."""
    if isinstance(table, pd.DataFrame | dict):
        for heading in headings:
            if heading in table and any(isinstance(cell, COLLECTIONS) for cell in table[heading]):
                cells = [
                    separator.join(str(each) for each in each_of(cell) if pd.notna(each)) for cell in table[heading]
                ]
                return table | {heading: cells} if isinstance(table, dict) else table.assign(**{heading: cells})
    return None
