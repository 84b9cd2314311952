"""Finding the header. The names of the wanted columns tell its line, and with it the separator or the sheet."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from unicodedata import normalize

from mcl.errors import UserError, listed
from mcl_tasks.inputs.tables.rows import Grid, Row, tidy

HEADER_WITHIN = 50

_PUNCTUATION = re.compile(r"^#|[\s_.\u200e\u200f]|\b-\b")
_LETTER = re.compile(r"[^\W\d]")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Header:
    """A row that shows the names, with the rows round it. `below` holds the first few; the grid still has the rest."""

    grid: Grid
    line: int
    cells: list[str]
    above: list[Row]
    below: list[Row]

    def rows(self) -> Iterator[Row]:
        return chain(self.below, self.grid.rows)

    @property
    def has_rows(self) -> bool:
        return not all(row.blank for row in self.below)

    @property
    def suits_its_rows(self) -> bool:
        """Whether the rows are cut into cells as the header is. Those under a title that holds a comma are not."""
        filled = [row for row in self.below if any(row.cells)]
        cut_alike = [row for row in filled if len(row.cells) > 1 or len(self.cells) == 1]
        return 2 * len(cut_alike) > len(filled)


def spelled_as(headings: list[str], names: Sequence[str]) -> list[str]:
    """The headings, spelled as the names are. Case, and then punctuation, matter only where they tell two apart."""
    for loosely in (_without_case, _without_punctuation):
        missing = {loosely(name): name for name in reversed(names) if name not in headings}
        if missing:
            headings = [each if each in names else missing.get(loosely(each), each) for each in headings]
    return headings


def _without_case(text: str) -> str:
    return normalize("NFKC", tidy(text)).casefold()


def _without_punctuation(text: str) -> str:
    return _PUNCTUATION.sub("", _without_case(text))


def find_header(path: Path, grids: list[Grid], names: Sequence[str], wanted: list[str]) -> Header:
    """The header must show each of `names`. `wanted` has the optional columns too."""
    # Twice as many rows as may hold the header, so that the last of those has rows to be judged by.
    tops = [(grid, list(islice(grid.rows, 2 * HEADER_WITHIN))) for grid in grids]
    found = [list(_candidates(grid, top, names, wanted)) for grid, top in tops]
    found = [candidates for candidates in found if candidates]
    if not found:
        raise _no_header(path, tops, names)

    if grids[0].kind == "workbook":
        on_each_sheet = [_choose(path, candidates) for candidates in found]
        header = next((each for each in on_each_sheet if each.has_rows), on_each_sheet[0])
        if len(grids) > 1:
            sheets = listed([repr(grid.sheet) for grid in grids])
            logger.warning(f"{path} has the sheets {sheets}. Using {header.grid.sheet!r}; see --sheet.")
    else:
        # Any title or text has spaces, so they are taken for the separator only if nothing else is.
        candidates = list(chain.from_iterable(found))
        header = _choose(path, [each for each in candidates if each.grid.separator != " "] or candidates)
    _remark_on_rows_above(path, header)
    return header


def _candidates(grid: Grid, top: list[Row], names: Sequence[str], wanted: list[str]) -> Iterator[Header]:
    """The first row that shows the names, and each later one that does so with more words."""
    most_words = -1
    for at, row in enumerate(top[: 1 if grid.kind == "frame" else HEADER_WITHIN]):
        cells = row.cells
        if not cells or _words(cells) <= most_words:
            continue
        shown = set(spelled_as(cells, wanted)).intersection(wanted)
        if not shown.issuperset(names):
            continue
        if grid.separator == " ":
            if len(shown) < 2:  # One name may be a word of a longer heading.
                continue
            if cells[0] == "#":  # NumPy writes its header as a comment.
                cells = cells[1:]
        most_words = _words(cells)
        yield Header(grid, row.line, cells, above=top[:at], below=top[at + 1 :])


def _words(cells: list[str]) -> int:
    return sum(1 for cell in cells if _LETTER.search(cell))


def _choose(path: Path, candidates: list[Header]) -> Header:
    """The first candidate, unless it is a title above a fuller one, as `Message` is above `id,message`."""
    header, *later = sorted(candidates, key=lambda each: each.line)
    for rival in later:
        is_fuller = _words(rival.cells) > _words(header.cells)
        is_better_cut = len(rival.cells) > 1 and not header.suits_its_rows
        if not (rival.suits_its_rows and (is_fuller or is_better_cut)):
            continue
        rows_between = [row for row in rival.above if row.line > header.line and not row.blank]
        if rows_between:
            raise UserError(
                f"{path}: both line {header.line} and line {rival.line} could be the header. "
                "Remove what stands above the real one, or rename its column."
            )
        header = rival
    return header


def _remark_on_rows_above(path: Path, header: Header) -> None:
    """A title fills few cells. What fills most of them may be data, as when the header was sorted in among it."""
    width = sum(map(bool, header.cells))
    lines = [row.line for row in header.above if 2 * sum(map(bool, row.cells)) > width]
    if lines:
        logger.warning(
            f"{path} has its header on line {header.line}, so what stands above is passed over: "
            f"line {listed(lines, 5)}. If those are rows, move the header to the top."
        )


def _no_header(path: Path, tops: list[tuple[Grid, list[Row]]], names: Sequence[str]) -> UserError:
    """The message shows the fullest row, which is likeliest to be the header."""
    rows = [row for grid, top in tops if grid.separator != " " for row in top[:HEADER_WITHIN]]
    fullest = max(([cell for cell in row.cells if cell] for row in rows), key=len, default=[])
    hint = ""
    if len(names) > 1 and len(fullest) == 1 and all(name in fullest[0] for name in names):
        hint = " They share one cell. Split it."
    elif all(grid.kind == "workbook" for grid, _ in tops):
        hint = " A hidden sheet needs --sheet."
    return UserError(f"{path} has no header with {listed(names)}. Found: {listed(fullest) or 'nothing'}.{hint}")
