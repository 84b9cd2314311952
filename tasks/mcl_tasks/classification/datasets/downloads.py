"""Fetching a data set. Its folder appears whole, or not at all."""

import logging
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from mcl import UserError, files
from mcl_tasks.classification.datasets.pickles import read_pickle

logger = logging.getLogger(__name__)


def download(sources: Mapping[str, str | None], folder: Path) -> None:
    """Fetch and unpack `sources` (address -> MD5). A pickle with no published MD5 must load whole."""
    with files.locked(folder), files.writing(folder):
        if folder.exists() and any(folder.iterdir()):
            return
        temporary = folder.with_name(f"{files.PARTIAL}{folder.name}")
        staged = temporary / folder.name
        shutil.rmtree(temporary, ignore_errors=True)  # A download that was killed has left it.
        try:
            for address, md5 in sources.items():
                try:
                    _unpack(_fetch(address, md5, temporary), staged)
                except (OSError, ValueError, tarfile.TarError, zipfile.BadZipFile) as error:
                    reason = "no connection" if "Max retries" in str(error) else error
                    raise UserError(
                        f"Could not download {address}: {reason}\nNothing was kept. Try again, or put a copy "
                        f"in {folder}, or give --data-dir a folder that holds '{folder.name}'."
                    ) from None
            if folder.exists():
                folder.rmdir()  # Windows renames nothing onto a folder, even an empty one.
            staged.rename(folder)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _fetch(address: str, md5: str | None, folder: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("ERROR")
    logger.info("Downloading %s", address)
    # Zenodo is reported to refuse the HTTP library's own name.
    agent = {"User-Agent": f"mcl-toolkit/{version('mcl-toolkit')}"}
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), headers=agent)
    name = address.rpartition("/")[2]
    return Path(pooch.retrieve(address, md5 and f"md5:{md5}", name, folder, downloader=downloader))


def _unpack(file: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if file.suffix == ".pkl":
        read_pickle(file)
        file.replace(folder / file.name)
    elif file.suffix == ".zip":
        shutil.unpack_archive(file, folder)  # This passes over names that lead outside the folder.
    else:
        shutil.unpack_archive(file, folder, filter="data")
