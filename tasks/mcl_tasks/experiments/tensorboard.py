"""A run's figures for TensorBoard: all at once afterwards, or live."""

from contextlib import closing
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mcl import UserError, files
from mcl.storage.runs import Run


class Board:
    """It writes nothing before its first row, so that a command that is refused leaves nothing."""

    def __init__(self, folder: Path) -> None:
        if not find_spec("tensorboard"):
            raise UserError("This needs TensorBoard. Run: pip install tensorboard")
        self.folder = folder

    def check(self) -> None:
        """Fail now if the folder cannot be written."""
        with files.writing(self.folder), files.partial_file(self.folder):
            pass

    def validation(self, row: dict[str, float]) -> None:
        self._write("", row)

    def training(self, row: dict[str, float]) -> None:
        self._write("training/", row)

    def close(self) -> None:
        if "_writer" in vars(self):
            self._writer.close()

    @cached_property
    def _writer(self) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        with files.writing(self.folder):
            return SummaryWriter(str(self.folder), flush_secs=5)

    def _write(self, prefix: str, row: dict[str, float]) -> None:
        for name in row.keys() - {"step"}:
            self._writer.add_scalar(prefix + name, row[name], int(row["step"]))


def write_tensorboard(runs: list[Run], folder: Path) -> None:
    for index, run in enumerate(runs, 1):
        with closing(Board(folder / f"{index}-{run.folder.resolve().name}")) as board:
            for row in run.history:
                board.validation(row)
            for row in run.log:
                board.training(row)
