"""Writing files so that a crash leaves the old one or the new one, never a part."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

import torch
from filelock import BaseFileLock, FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mcl.errors import UserError, WriteError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal into a message that names the file."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. What was there is unchanged. "
            "Make room, close any program that holds it, or choose another place."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` once the block has succeeded."""
    target = path.resolve()  # A link stays a link.
    temporary = target.with_name(f".partial-{token_hex(4)}{target.suffix}")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, temporary)
            _rename(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)


def _rename(temporary: Path, target: Path) -> None:
    """Windows refuses while another program has the target open, which a reader or a virus scanner has briefly."""
    for pause in (0.05, 0.2, 1.0):
        try:
            temporary.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    temporary.replace(target)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Make other writers of `path` wait. Hold it from reading a file until its new version is written.

    A thread may take it again while it holds it, and the system frees it when its process dies.
    """
    target = path.resolve()
    marker = target.with_name(f".{target.name}.lock")
    lock = FileLock(marker, is_singleton=True)
    with writing(path):
        marker.parent.mkdir(parents=True, exist_ok=True)
        while not _acquired(lock, marker):
            lock.release()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows keeps a file that is open.
                marker.unlink()
        lock.release()


def _acquired(lock: BaseFileLock, marker: Path) -> bool:
    """A writer removes the marker when it is done, and a lock on a removed file keeps nobody out."""
    with marker.open("ab") as witness:
        lock.acquire()
        with suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(witness.fileno()), marker.stat())
    return False


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_page(path: Path, html: str) -> None:
    """A page replaces no other kind of file, so that a slip in its name costs no model and no table."""
    with writing(path):
        if path.suffix.lower() not in (".html", ".htm") and path.is_file():
            with path.open("rb") as file:
                if file.read(9).lower() not in (b"", b"<!doctype"):
                    raise UserError(f"{path} exists, and is no web page. Give the page a name that ends in .html.")
    write_text(path, html)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """Tensors, and any JSON value beside them, in one safetensors file."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    # One key, since safetensors writes several in any order, and equal runs should give equal files.
    metadata = {"mcl": json.dumps({"notes": notes, "sha256": _digest(copies, notes)})}
    with replacing(path) as temporary:
        temporary.write_bytes(save(copies, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = json.loads((file.metadata() or {}).get("mcl", "{}"))
        if metadata and metadata.get("sha256") != _digest(tensors, metadata.get("notes")):
            raise ValueError("its checksum does not match")
        return tensors, metadata.get("notes")
    except (SafetensorError, ValueError, FileNotFoundError, RecursionError) as error:
        raise UserError(f"{path} is damaged or missing ({error}). Restore it from a copy.") from None


def _digest(tensors: Mapping[str, Tensor], notes: Any) -> str:
    digest = sha256(json.dumps(notes).encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def check_format(found: Any, newest: int, path: Path) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} states no format version, so mcl did not write it. Check the path.")
    if found > newest:
        raise UserError(f"{path} has format {found}, but this release reads up to {newest}. Upgrade mcl-toolkit.")


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
