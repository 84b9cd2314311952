"""Values that are no measurements, such as an instrument's 9.9e37 or a form's -999."""

import logging

import numpy as np
from numpy.typing import NDArray

from mcl import UserError
from mcl_tasks.inputs.tables.reading import Sheet

SUSPECT, ABSURD = 4, 1e6
"""How many times as far out as all the others a value lies before it draws a remark, and before it is refused."""

logger = logging.getLogger(__name__)


def absurd(sheet: Sheet, name: str, index: int) -> str:
    return f"{sheet.cite(name, index)} is far too large for a measurement. Correct it, or empty the cell."


def check_strays(sheet: Sheet, name: str, values: NDArray[np.float64]) -> None:
    """Look for a gap between a column's few farthest values and its others. A long tail has none, and passes."""
    middle = np.nanmedian(values)
    distances = np.abs(values - middle)
    ordered = np.sort(distances[distances > 0])
    outer = ordered[-2 - len(ordered) // 4 :]
    inner, beyond = outer[:-1], outer[1:]
    if len(gaps := beyond[beyond > ABSURD * inner.clip(min=abs(middle))]):
        raise UserError(absurd(sheet, name, int(np.argmax(distances >= gaps[0]))))
    if len(gaps := beyond[beyond > SUSPECT * inner]) and 20 * (far := distances >= gaps[0]).sum() <= len(values):
        logger.warning(
            f"{sheet.cite(name, int(far.argmax()))} lies far from the other values. "
            "If it stands for a missing one, empty the cell."
        )
