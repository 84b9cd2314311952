"""What the user says about a table of series."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mcl import UserError
from mcl.settings import Configurable, Count
from mcl_tasks.inputs.tables.dates import DateOrder
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.regression.folds import FOLDS

Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
Nested = Annotated[
    str | list[str], BeforeValidator(lambda names: names[0] if isinstance(names, list) and len(names) == 1 else names)
]


def task_columns(task: str | list[str]) -> list[str]:
    return [task] if isinstance(task, str) else task


@dataclass(eq=False, repr=False)
class TableSettings(Configurable):
    locations = ("table",)

    table: Path | None = None
    """A file, a data frame or a dict of columns."""
    _: KW_ONLY
    task: Nested = ""
    """The column that names the series, or several whose values name it together."""
    x: Names = field(default_factory=list)
    y: str = ""
    shots: Count = 3
    categorical: Names = field(default_factory=list)
    """Inputs to read as categories although they look like numbers."""
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    sheet: str | None = None
    fold: Annotated[int, Field(ge=0, lt=FOLDS)] | Literal["all", "auto"] = 0
    """Which fifth of the series is the test set. With "all", a run is fitted on every series, and its test is a
    cross-validation. "auto" is that for few series, and else 0."""
    forecast: bool = False
    """Know the rows that come first by the first input, and not random ones."""
    keep_positive: bool = True
    """Keep predictions and intervals from going below 0, if no known value of the target does."""
    seasons: bool = True
    """Give dates the yearly, weekly and daily seasons that the training series show."""
    fill_gaps: bool = True
    """Learn from rows that lack an input too."""
    goal: Literal["max", "min", "none", "auto"] = "auto"
    """What the test's suggestions aim for. "auto" is "none" where series run along a time, and else "max"."""
    frame: Any = field(default=None, metadata={"setting": False})
    """Where `table` goes if it is no file. A run does not store it."""

    def __post_init__(self) -> None:
        if not isinstance(self.table, str | Path | None):
            self.table, self.frame = None, self.table
        super().__post_init__()
        names = [*task_columns(self.task), *self.x, self.y]
        if not (self.task and self.x and all(names)) or len(set(names)) < len(names):
            raise UserError("A table needs --table FILE and different columns for --task, --x and --y.")
        if strangers := set(self.categorical) - set(self.x):
            raise UserError(f"'{min(strangers)}' is named as categorical, but is not among the --x columns.")

    def read(self) -> Sheet:
        if self.table is None and self.frame is None:
            raise UserError("The table is missing. Give its path with --table, or table=... in Python.")
        if self.table and not self.table.is_file():
            raise UserError(f"There is no file {self.table}. Give the table's path with --table.")
        return Sheet(self.table or self.frame, [*task_columns(self.task), *self.x, self.y], sheet=self.sheet)
