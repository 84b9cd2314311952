"""From a table's file to its grids. The first bytes tell what kind of file it is, whatever its name."""

import bz2
import gzip
import io
import lzma
import zlib
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from mcl.errors import UserError, check_size, listed
from mcl_tasks.inputs.tables.frames import parquet_grid
from mcl_tasks.inputs.tables.rows import Grid
from mcl_tasks.inputs.tables.text_files import text_grids
from mcl_tasks.inputs.tables.workbooks import workbook_grids

MOST_MB = 500
ENDINGS = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".pq"}
COMPRESSED_ENDINGS = {".gz", ".bz2", ".xz", ".zip"}

_GZIP = b"\x1f\x8b"
_BZIP2 = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_XZ = b"\xfd7zXZ\0"
_PARQUET = b"PAR1\x15"
_WORKBOOK = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


def is_table(path: Path) -> bool:
    """Whether a file's name is that of a table, such as rows.csv or rows.csv.gz."""
    if path.suffix.lower() in COMPRESSED_ENDINGS:
        path = Path(path.stem)
    return path.suffix.lower() in ENDINGS


def file_grids(path: Path, wanted: list[str], sheet: str | None) -> list[Grid]:
    check_size(f"The size of {path} in MB", path.stat().st_size >> 20, MOST_MB, "Keep only the columns needed.")
    content = path.read_bytes()
    try:
        content = _unpacked(path, content)
    except (OSError, EOFError, RuntimeError, BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}. Fetch it again, or unpack it yourself.") from None
    if content.startswith(_WORKBOOK):
        return workbook_grids(path, content, sheet)
    if sheet is not None:
        raise UserError(f"{path} is not a workbook, so it has no sheet '{sheet}'. Leave out --sheet.")
    if content.startswith(_PARQUET):
        return [parquet_grid(path, content, wanted)]
    return text_grids(path, content)


def _unpacked(path: Path, content: bytes) -> bytes:
    """The content of a compressed file, and that of any other as it is."""
    packed = io.BytesIO(content)
    if content.startswith(_GZIP):
        return _read_within_limit(path, gzip.open(packed))
    if content.startswith(_BZIP2):
        return _read_within_limit(path, bz2.open(packed))
    if content.startswith(_XZ):
        return _read_within_limit(path, lzma.open(packed))
    if path.suffix.lower() == ".zip":  # Workbooks are zip archives too, so here the name must tell.
        return _read_within_limit(path, _only_member(path, ZipFile(packed)))
    return content


def _only_member(path: Path, archive: ZipFile) -> IO[bytes]:
    names = [each.filename for each in archive.infolist() if not each.is_dir()]
    names = [name for name in names if not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise UserError(f"{path} holds {len(names)} files ({listed(names)}). Unpack it, and give the table.")
    return archive.open(names[0])


def _read_within_limit(path: Path, stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    most = MOST_MB << 20
    with stream:
        content = stream.read(most + 1)
    if len(content) > most:
        raise UserError(f"{path} unpacks to over the limit of {MOST_MB} MB. Keep only the columns needed.")
    return content
