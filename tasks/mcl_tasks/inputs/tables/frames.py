"""Tables whose columns have names and types already: data frames, dicts, lists of records and Parquet files."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mcl.errors import UserError
from mcl_tasks.inputs.tables.headers import spelled_as
from mcl_tasks.inputs.tables.rows import MOST_ROWS, Grid, Row, as_text


def frame_grid(table: Any, wanted: list[str]) -> Grid:
    """The header is line 0, so that the rows count from 1."""
    named_columns = list(_columns(table))
    headings = [heading for heading, _ in named_columns]
    columns = [cells for _, cells in named_columns]

    spelled = spelled_as(headings, wanted)
    lengths = {len(cells) for heading, cells in zip(spelled, columns, strict=True) if heading in wanted}
    if len(lengths) > 1:
        raise UserError(f"Expected columns of one length, but found lengths {sorted(lengths)}.")
    if not lengths:  # The header alone serves to say which columns there are.
        return Grid("frame", iter([Row(0, headings)]))

    # A dict may hold other things beside its columns, and those have other lengths.
    kept = [[heading, *cells] for heading, cells in named_columns if len(cells) in lengths]
    return Grid("frame", (Row(line, list(cells)) for line, cells in enumerate(zip(*kept, strict=True))))


def parquet_grid(path: Path, content: bytes, wanted: list[str]) -> Grid:
    try:
        # With NumPy's own types, a gap would turn whole numbers into floats, and round the long ones.
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow", dtype_backend="numpy_nullable")
    except ImportError:
        raise UserError(f"{path} is a Parquet file, which needs pyarrow: pip install 'mcl-toolkit[parquet]'") from None
    except (OSError, ValueError, NotImplementedError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error} Write the file again.") from None
    return frame_grid(frame.head(MOST_ROWS + 1), wanted)  # One row past the limit is enough to be refused by.


def _columns(table: Any) -> Iterator[tuple[str, list[str]]]:
    """Each column's heading and cells."""
    for heading, values in _by_heading(table).items():
        if isinstance(values, dict) or np.isscalar(values):
            values = pd.Series(values)
        if isinstance(values, pd.Series | pd.Index):
            values = values.array  # A series would widen a float32 on the way out, and 0.1 would gain digits.
        if np.iterable(values):
            yield as_text(heading), [as_text(value) for value in values]


def _by_heading(table: Any) -> Any:
    """The table as something whose `items` are its columns."""
    if not hasattr(table, "items"):  # A polars frame, or a list of records.
        try:
            table = table.to_dict() if hasattr(table, "to_dict") else pd.DataFrame(table)
        except (TypeError, ValueError):
            raise UserError(f"Expected a path or a pandas or polars frame, but got a {type(table).__name__}.") from None
    if isinstance(table, pd.DataFrame):
        index_has_own_names = any(name is not None and name not in table.columns for name in table.index.names)
        if index_has_own_names:
            return table.reset_index(allow_duplicates=True)
    return table
