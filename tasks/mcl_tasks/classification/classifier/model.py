"""From a few labelled photos, texts or vectors to labels for new ones."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import count as counting
from pathlib import Path
from typing import Any, Self

from mcl import UserError
from mcl_tasks.classification.classifier.contact_sheet import LeastCertain, check_page, write_contact_sheet
from mcl_tasks.classification.classifier.estimator import Estimator
from mcl_tasks.classification.classifier.labels import (
    SEPARATOR,
    Targets,
    lists_as_text,
    separated,
)
from mcl_tasks.classification.classifier.piles import (
    Entry,
    Record,
    read_class_folders,
    read_line,
    read_pile,
    read_table,
)
from mcl_tasks.classification.classifier.sorting import sorted_into, to_sort
from mcl_tasks.classification.classifier.verdicts import SeveralVerdict, Verdict
from mcl_tasks.inputs.base import Input
from mcl_tasks.inputs.tables.reading import NO_CATEGORY

logger = logging.getLogger(__name__)


class Classifier(Estimator):
    """A scikit-learn estimator that keeps its examples' features, so that it can be added to and corrected later.

    The backbone decides what it takes. It is a hub model, a model folder or a run; "photos" or "texts" for the usual
    one; or "features" for plain vectors. An item whose familiarity is below `threshold` is unknown: None finds a
    threshold, and 0 turns that off. `mixed_precision` allows bf16 where it is faster and the features stay the same.

    Every class counts alike, unless `prior` is "counts", which makes a class as likely as its share of the examples.
    A photo is seen whole, unless `crop` asks for the backbone's own centre crop.
    """

    @classmethod
    def from_folder(cls, folder: str | Path) -> Self:
        """The default classifier, fitted to one subfolder of photos per class."""
        return cls().add_folder(folder)

    def add_folder(self, folder: str | Path, *, classes: Sequence[str] = ()) -> Self:
        """Learn one subfolder of photos per class. A broken file is named in the log, and the others go on.

        `classes` are further ones, as for `add_classes`.
        """
        assembly = self._assembly()
        entries = read_class_folders(assembly.input, Path(folder))
        return self._add(assembly, entries, Targets([entry.label for entry in entries], columns=tuple(classes)))

    def add_table(
        self,
        table: Any,
        *,
        column: str | None = None,
        label: str | None = None,
        folder: str | Path | None = None,
        sheet: str | None = None,
        separator: str | None = None,
        classes: Sequence[str] = (),
    ) -> Self:
        """Learn the labelled rows of a file or a data frame. `column` holds texts, or photos' paths within `folder`.

        The columns are those of the last call, or else "text" or "path", and "label". With a `separator`, a cell
        may hold several labels. `classes` are further ones, as for `add_classes`.
        """
        assembly, separator = self._assembly(), self.separator_ if separator is None else separator
        columns = self._headings("column", column, assembly.input.columns)
        labels = self._headings("label", label, ["label", "labels"] if separator else ["label"])
        if (written := lists_as_text(table, labels, separator or SEPARATOR)) is not None:
            table, separator = written, separator or SEPARATOR
        entries = read_table(
            assembly.input, table, columns, labels, sheet, Path(folder) if folder else None, several=bool(separator)
        )
        gaps = NO_CATEGORY - {str(name).casefold() for name in (self._known.classes if self._known else ())}
        kept = [
            entry for entry in entries if str(entry.label).casefold() not in gaps or isinstance(entry.item, UserError)
        ]
        if len(kept) < len(entries):
            logger.warning(
                "Passed over %d of %d rows, whose label is empty or NA.", len(entries) - len(kept), len(entries)
            )
        given = [entry.label if separator is None else separated(entry.label, separator) for entry in kept]
        self._add(assembly, kept, Targets(given, "one" if separator is None else "lists", tuple(classes)))
        self._columns = {"column": columns[0], "label": labels[0]} | ({"separator": separator} if separator else {})
        return self

    def records(
        self,
        paths: Sequence[str | Path],
        *,
        column: str | None = None,
        sheet: str | None = None,
        sort_into: str | Path | None = None,
        html: str | Path | None = None,
    ) -> Iterator[Record]:
        """For each file or row: where it is, then its verdict's fields or an "error".

        Each file is copied `sort_into` its class's folder as it passes. The contact sheet `html` follows the last.
        """
        if html:
            check_page(Path(html))
        entries = self._pile(self._fitted().assembly.input, paths, column, sheet)
        if sort_into:
            entries = to_sort(entries, Path(sort_into))
        self._remark_if_uncalibrated()
        records = self._records(entries)
        doubtful = LeastCertain()
        for record in sorted_into(Path(sort_into), records) if sort_into else records:
            doubtful.add(record)
            yield record
        if html:
            self.write_contact_sheet(html, predictions=doubtful.records)

    def answers(self, batches: Iterable[list[str]]) -> Iterator[Record]:
        """As `records`, for lines that come a few at a time. Each is a path, a text or a vector."""
        known, numbers = self._fitted(), counting(1)
        self._remark_if_uncalibrated()
        for lines in batches:
            yield from self._records(
                [read_line(known.assembly.input, line, next(numbers), known.shape) for line in lines]
            )

    def suggestions(
        self, paths: Sequence[str | Path], count: int = 30, *, column: str | None = None, sheet: str | None = None
    ) -> list[Record]:
        """Where the files or rows are that are most worth labelling."""
        assembly = self._assembly()
        entries = self._pile(assembly.input, paths, column, sheet)
        return [entries[place].place for place in self._suggest(assembly, entries, count)]

    def write_contact_sheet(
        self, path: str | Path, *, suggestions: Iterable[Record] = (), predictions: Iterable[Record] = ()
    ) -> None:
        """An HTML page of the examples that look mislabelled, and of what `suggestions` and `records` gave."""
        write_contact_sheet(Path(path), self._known, suggestions, predictions, self.separator_)

    def _records(self, entries: list[Entry]) -> Iterator[Record]:
        kind = SeveralVerdict if self._fitted().scheme.several else Verdict
        failed = dict.fromkeys(each.name for each in fields(kind) if each.name != "probabilities")
        for entry, (_, verdict) in zip(entries, self.stream([entry.item for entry in entries]), strict=True):
            yield entry.place | (
                failed | {"error": entry.cite(verdict)} if isinstance(verdict, UserError) else vars(verdict)
            )

    def _remark_if_uncalibrated(self) -> None:
        if not self.review_.calibrated:
            logger.warning("This model had too few examples to calibrate: read the probabilities as a ranking only.")

    def _headings(self, role: str, given: str | None, usual: Sequence[str]) -> list[str]:
        return [given] if given else [*dict.fromkeys(filter(None, (self._columns.get(role), *usual)))]

    def _pile(self, source: Input, paths: Sequence[str | Path], column: str | None, sheet: str | None) -> list[Entry]:
        paths = [paths] if isinstance(paths, str | Path) else paths
        if (column or sheet) and all(source.files(Path(path)) is not None for path in paths):
            raise UserError("A column or a sheet is named, but these are no tables. Leave that out.")
        return read_pile(source, [*map(Path, paths)], self._headings("column", column, source.columns), sheet)
