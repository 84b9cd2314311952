"""Workbooks, as python-calamine reads them."""

import io
from collections.abc import Iterator
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    PasswordError,
    SheetVisibleEnum,
    load_workbook,
)

from mcl.errors import UserError, listed
from mcl_tasks.inputs.tables.rows import Grid, Row, as_text


def workbook_grids(path: Path, content: bytes, sheet: str | None) -> list[Grid]:
    """The sheet that the user named, or else each visible one that is not empty."""
    try:
        book = load_workbook(io.BytesIO(content))
    except CalamineError as error:
        raise _refusal(path, _cause(path) or error) from None

    if not sheet:
        names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    elif str(sheet) in book.sheet_names:
        names = [str(sheet)]
    else:
        raise UserError(f"{path} has no sheet '{sheet}'. Give --sheet one of: {listed(book.sheet_names)}.")

    try:
        tabs = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise _refusal(path, error) from None
    return [Grid("workbook", _rows(tab), sheet=tab.name) for tab in tabs if tab.height]


def _rows(tab: CalamineSheet) -> Iterator[Row]:
    for line, cells in enumerate(tab.iter_rows(), 1):
        yield Row(line, [as_text(cell) for cell in cells])


def _cause(path: Path) -> CalamineError | None:
    """Given bytes, the library tries each format and says only that none fits. Given a name, it says why."""
    try:
        load_workbook(path).close()
    except CalamineError as error:
        return error
    return None


def _refusal(path: Path, error: CalamineError) -> UserError:
    if isinstance(error, PasswordError):
        return UserError(f"{path} is protected by a password. Save a copy without one.")
    return UserError(f"{path} cannot be read, as it is damaged or is no workbook: {error}. Save the file again.")
