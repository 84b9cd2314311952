"""A regressor for one series as ONNX. docs/formats.md describes it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mcl import Learner
from mcl.posterior import identity
from mcl_tasks.exporting import write_onnx
from mcl_tasks.inputs.tables.columns import Column
from mcl_tasks.regression.outputs import in_units
from mcl_tasks.regression.series import support_of


class _ForOnnx(TorchFunctionMode):
    """Stands in for the operations that ONNX lacks, or lacks in double precision.

    A triangular solve becomes a product with the factor's inverse. No factor depends on the asked rows, so a first
    pass notes the inverses, and the exporter's pass meets them in the same order.
    """

    def __init__(self, inverses: list[Tensor]) -> None:
        super().__init__()
        self.inverses, self.solves = inverses, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.linalg.solve_triangular:
            factor, columns = args
            if self.solves == len(self.inverses):
                self.inverses.append(func(factor, identity(factor.shape[-1], factor), **kwargs))
            self.solves += 1
            return self.inverses[self.solves - 1] @ columns
        if func is torch.nn.functional.softplus:
            return args[0].clamp(min=0) + (1 + (-args[0].abs()).exp()).log()
        if func is Tensor.sinh:
            return (args[0].exp() - (-args[0]).exp()) / 2
        if func is Tensor.asinh:
            return args[0].sign() * (args[0].abs() + (args[0].square() + 1).sqrt()).log()
        return func(*args, **kwargs or {})


class _InOwnUnits(nn.Module):
    def __init__(self, learner: Learner, known: Tensor, columns: list[Column], least: float | None) -> None:
        super().__init__()
        self.learner, self.columns, self.least = learner, columns, least
        self.inverses: list[Tensor] = []
        with torch.no_grad():
            self.predictor = learner(support_of(known[None]))
            self.forward(torch.zeros(1, sum(_widths(columns))).double())

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(self.columns[:-1], inputs.split(_widths(self.columns), 1), strict=True)
        x = torch.cat([part if column.categories else column.encoded(part[:, 0]) for column, part in parts], 1)
        with _ForOnnx(self.inverses):
            return in_units(self.predictor(x.float()[None])[0], self.columns[-1], self.least)


def _widths(columns: list[Column]) -> list[int]:
    """Of the graph's inputs. It works out a date's seasons itself."""
    return [column.width if column.categories else 1 for column in columns[:-1]]


def export(learner: Learner, known: Tensor, columns: list[Column], least: float | None, path: Path) -> None:
    """`known` is the series' encoded rows."""
    inputs = {"inputs": torch.zeros(2, sum(_widths(columns)), dtype=torch.float64)}
    about = {"columns": [asdict(column) for column in columns]}
    write_onnx(_InOwnUnits(learner, known, columns, least), inputs, ["prediction", "spread"], about, path)
