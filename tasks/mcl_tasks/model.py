"""What `Classifier`, `Regressor`, `Policy` and `Agent` share: the same verbs, and one kind of file."""

import logging
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from mcl.storage.models import ModelFile

logger = logging.getLogger(__name__)


class Model(ABC):
    """A learner together with what it knows of one task.

    A stored file never loads code. So `from_run` and `load` take again whatever was your own: the method's class as
    `learner`, a `pooling`, or an `extractor`.
    """

    kind: ClassVar[str]
    """Names the class in a model file."""

    @classmethod
    @abstractmethod
    def from_run(cls, run: str | Path, **options: Any) -> Self:
        """A run's learner, which knows nothing of any task yet."""

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> Self:
        """The model as it was saved."""
        return cls._restored(ModelFile.read(Path(path), cls.kind), Path(path), **options)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._stored(Path(path)).write(Path(path), overwrite=overwrite)
        if held := self._private():
            logger.warning("%s holds %s, so share it only where you would share those.", path, held)

    @abstractmethod
    def predict(self, inputs: Any, /) -> Any:
        """Classes, values or actions."""

    @abstractmethod
    def export(self, path: str | Path) -> None:
        """Write ONNX, for use without this package."""

    @classmethod
    @abstractmethod
    def _restored(cls, stored: ModelFile, path: Path, **options: Any) -> Self:
        """The model in a file that was read from `path`."""

    @abstractmethod
    def _stored(self, path: Path) -> ModelFile:
        """What to write to `path`. Any path that it notes is relative to that file."""

    def _private(self) -> str | None:
        """What a reader of its file could see of the user's data."""
        return None
