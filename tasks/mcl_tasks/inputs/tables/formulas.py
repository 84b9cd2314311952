"""Programs that write workbooks leave formulas uncomputed. Most store no value for them, and XlsxWriter stores 0."""

import logging
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from mcl.errors import listed

UNCOMPUTED = "they have no stored values: recalculate the file in a spreadsheet, and save it."

logger = logging.getLogger(__name__)


def check_computed(path: Path, with_zeros: list[str]) -> None:
    """Remark on these columns if the workbook has formulas worth 0, and asks to be calculated when it is opened."""
    if not (with_zeros and is_zipfile(path)):
        return
    with ZipFile(path) as book:
        parts = [name for name in book.namelist() if name.startswith(("xl/workbook.xml", "xl/worksheets/"))]
        if all(any(sign in book.read(part) for part in parts) for sign in (b'fullCalcOnLoad="1"', b"</f><v>0</v>")):
            logger.warning(f"{path} has formulas that read as 0. If they are in {listed(with_zeros)}, {UNCOMPUTED}")
