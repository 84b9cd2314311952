"""Reading the pickles that some data sets ship as, without letting them run code."""

import pickle
from pathlib import Path
from typing import Any

from mcl import UserError

_ARRAY_PARTS = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and data needs no code")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    """Lists, dicts, numbers and arrays. Python 2's strings, and the keys of the outer dict, become text."""
    try:
        with path.open("rb") as file:
            value = _DataOnly(file, encoding="latin1").load()
    except Exception as error:  # Unpickling other bytes can raise nearly anything.
        raise UserError(f"{path.name} is not a whole data pickle: {error}. Download it again.") from None
    return {as_text(key): item for key, item in value.items()} if isinstance(value, dict) else value


def as_text(name: str | bytes) -> str:
    return name.decode("latin1") if isinstance(name, bytes) else str(name)
