"""A table once it is read: its series, divided for training and testing, and its columns as numbers."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from mcl import Examples, UserError
from mcl.random import Split
from mcl_tasks.inputs.tables.columns import Column, encode, fit_columns, is_categorical
from mcl_tasks.inputs.tables.dates import days
from mcl_tasks.inputs.tables.spellings import answers, is_yes_no
from mcl_tasks.regression.folds import FEW_SERIES, FOLDS, divide, shuffled
from mcl_tasks.regression.measurements import Measurements, check_named
from mcl_tasks.regression.seasons import seasons_in
from mcl_tasks.regression.series import MOST_KNOWN, Series
from mcl_tasks.regression.settings import TableSettings
from mcl_tasks.regression.strays import check_strays

MOST_PAST, PAST_ROWS = 250, 24_000


class Data:
    def __init__(self, settings: TableSettings, series: dict[Split, list[str]], columns: list[Column]) -> None:
        """The division into `series` and the `columns`' scales are worked out if they are empty."""
        self.settings, self.sheet, self.fold = settings, settings.read(), settings.fold
        self.categorical = settings.categorical
        if not columns:
            self.categorical = [name for name in settings.x if is_categorical(self.sheet, name, settings.categorical)]
        known = [name for names in series.values() for name in names]
        self.rows = Measurements(self.sheet, settings, self.categorical, known)
        if not columns:
            check_named(self.sheet, settings.task, self.rows.usable)
        self.least_target: float | None = None
        """In the series that are learned from. It is known only if the columns are fitted here."""
        self.series = series or self._divided()
        self.columns = columns or self._fitted_columns()
        self.encoded = encode(self.sheet, self.columns, settings.decimal, settings.dates)

    def _divided(self) -> dict[Split, list[str]]:
        shots = self.settings.shots
        usable = self.rows.longer(shots, self.rows.rows_of)
        if len(usable) < FOLDS:
            raise UserError(
                f"{self.sheet.path} has {len(usable)} series ({self.settings.task!r}) with over {shots} complete rows, "
                f"but training and testing need {FOLDS}. Add series, or lower --shots."
            )
        if self.fold == "auto":
            self.fold = "all" if len(usable) <= FEW_SERIES else 0
        return divide(shuffled(usable), None if self.fold == "all" else self.fold)

    def _fitted_columns(self) -> list[Column]:
        settings, target = self.settings, self.settings.y
        names, training = [*settings.x, target], self.rows.rows(self.series["train"])
        yes_no, reading = [target] * is_yes_no(self.sheet, target), (settings.decimal, settings.dates)
        columns = fit_columns(self.sheet, names, self.categorical, training, *reading, yes_no)
        if columns[-1].date:
            raise UserError(f"The target '{target}' holds dates. Give a number, such as the days since a start.")
        plain = [each.name for each in columns if each.is_number]
        numbers = self.sheet.numbers(plain, settings.decimal)
        for name, values in numbers.items():
            check_strays(self.sheet, name, values)
        if yes_no:
            numbers[target] = answers(self.sheet, target)
        if not np.ptp(numbers[target][self.rows.complete]):
            raise UserError(f"The target '{target}' has the same value on every row. Choose another --y.")
        self.least_target = float(numbers[target][self.rows.rows(self._fitted_names)].min())
        return [self._with_seasons(each, columns[-1]) if each.date and settings.seasons else each for each in columns]

    def _with_seasons(self, column: Column, target: Column) -> Column:
        rows = self.rows.rows(self._fitted_names)
        times = days(self.sheet, column.name, self.settings.dates)[rows]
        values = encode(self.sheet, [target], self.settings.decimal).double().numpy()[rows, 0]
        return replace(column, seasons=seasons_in(times, values, np.array(self.rows.names)[rows]))

    @property
    def ranges(self) -> list[tuple[float, float]]:
        fitted = self.encoded.numpy()[self.rows.rows(self._fitted_names)]
        return list(zip(fitted.min(0).tolist(), fitted.max(0).tolist(), strict=True))

    @cached_property
    def digest(self) -> str:
        return self.rows.digest(self.encoded, self.columns)

    @cached_property
    def splits(self) -> dict[Split, Series]:
        """Each split's series that leave a row to predict."""
        shots, forecast = self.settings.shots, self.settings.forecast
        if forecast and self.columns[0].categories:
            raise UserError(
                f"A forecast goes by the first --x, but '{self.columns[0].name}' holds categories, which have no "
                "order. Put a column of numbers or dates first."
            )
        splits, place_of = {}, {name: place for place, name in enumerate(self._fitted_names)}
        for split, among in self.series.items():
            names = self.rows.longer(shots, among)
            if not names:
                raise UserError(f"No {split} series in {self.sheet.path} has over {shots} rows. Lower --shots.")
            splits[split] = self.rows.series(self.encoded, names, forecast=forecast)
            if place_of.keys() >= set(names):  # The test series too, if the run is fitted on all.
                splits[split] = replace(splits[split], places=torch.tensor([place_of[name] for name in names]))
        return splits

    @cached_property
    def fitted(self) -> Series:
        """All that may be learned from."""
        return self.rows.filled_series(self.encoded, self._fitted_names)

    @cached_property
    def whole_series(self) -> Examples:
        """What a mixed model is fitted on."""
        return self.fitted.examples()

    @cached_property
    def past_series(self) -> Examples:
        """Those whose curves are kept: the first of `whole_series`, with more of their rows."""
        count = min(len(self.whole_series.mask), MOST_PAST)
        return self.fitted.first(count, min(PAST_ROWS // count, MOST_KNOWN))

    @cached_property
    def _fitted_names(self) -> list[str]:
        """A mixed model needs no episodes and no early stop, so it gets the validation and the short series too."""
        learned = self.rows.longer(0, self.series["train"] + self.series["val"])
        short = set(self.rows.short(self.settings.shots)).difference(self.series["test"])
        return shuffled({*learned, *short})
