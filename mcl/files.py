"""Writing files so that a failure leaves the old one or the new one, never a part, and never costs another file."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mcl.errors import UserError, WriteError

PARTIAL = ".partial-"
_waiting: ContextVar[ExitStack | None] = ContextVar("waiting", default=None)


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
def _folder_for(path: Path) -> Iterator[None]:
    """Make the folders above `path`, and take back those that are still empty after the block."""
    missing = [folder for folder in path.parents if not folder.exists()]
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in missing:
                folder.rmdir()


@contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Make other writers of `path` wait or, given the message `busy`, refuse them.

    Hold it from reading a file until its new version is written. A thread may take it again while it holds it, and
    the system frees it when its process dies.
    """
    target = path.resolve()
    marker = target.with_name(f".{target.name}.lock")
    lock = FileLock(marker, is_singleton=not busy)
    with _folder_for(target):
        with writing(path):
            try:
                lock.acquire(blocking=not busy)
            except Timeout:
                raise UserError(busy) from None
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):  # Windows keeps a file that is open, and filelock removes it there.
                    marker.unlink()
            lock.release()


@contextmanager
def partial_file(folder: Path, suffix: str = "") -> Iterator[Path]:
    """A temporary path in `folder`, which is removed after the block. So are those of writers that were killed.

    Each is locked while it is in use, which tells it from one that was left.
    """
    ours = PARTIAL + "[0-9a-f]" * 8
    for left in [*folder.glob(ours), *folder.glob(f"{ours}.*"), *folder.glob(f".{ours}*.lock")]:
        temporary = left if left.name.startswith(PARTIAL) else left.with_name(left.stem[1:])
        with suppress(UserError, OSError), locked(temporary, busy="It is in use."):
            temporary.unlink(missing_ok=True)
    temporary = folder / f"{PARTIAL}{token_hex(4)}{suffix}"
    with locked(temporary):
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def together() -> Iterator[None]:
    """The files that this block writes take their places at its end, so that one failure leaves them all unwritten."""
    with ExitStack() as waiting:
        token = _waiting.set(waiting)
        try:
            yield
        finally:
            _waiting.reset(token)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` once the block has succeeded."""
    with ExitStack() as stack:
        yield stack.enter_context(_replacing(path))
        if waiting := _waiting.get():
            waiting.push(stack.pop_all())


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    target = path.resolve()  # A link stays a link.
    with writing(path), partial_file(target.parent, target.suffix) as temporary:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary)
        _rename(temporary, target)


def _rename(temporary: Path, target: Path) -> None:
    """Windows refuses while another program has the target open, which a reader or a virus scanner has briefly."""
    for pause in (0.05, 0.2, 1.0):
        try:
            temporary.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    temporary.replace(target)


def check_free(path: Path, remedy: str = "remove it") -> None:
    if path.exists():
        raise UserError(f"{path} already exists. Choose another name, or {remedy}.")


def check_replaceable(path: Path, mark: str, what: str) -> None:
    """A slip in a name must cost no file of the user's. So only one that holds our `mark` is replaced."""
    if path.exists() and not (path.is_file() and mark.encode() in path.read_bytes()):
        raise UserError(f"{path} already exists, and is not {what} that mcl wrote. Choose another name, or remove it.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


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
        try:
            temporary.write_bytes(save(copies, metadata))
        except SafetensorError as error:
            raise UserError(f"Cannot write {path}: {error}. What was there is unchanged.") from None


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


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
