"""Photos as a classifier's input."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from hashlib import file_digest, sha256
from pathlib import Path, PureWindowsPath
from typing import Any, Self

import numpy as np
import torch
from PIL.Image import Image
from pydantic import TypeAdapter
from torch import Tensor, nn

from mcl import Scope, UserError
from mcl_tasks.inputs.base import Embedded, Graph, Input, one_column
from mcl_tasks.inputs.images.captions import directions, has_text_tower
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.inputs.images.hub import DEFAULT_BACKBONE, HubEncoder, HubModel
from mcl_tasks.inputs.images.levels import CHANNELS
from mcl_tasks.inputs.images.preprocessing import Preprocessing
from mcl_tasks.inputs.images.reading import READER_VERSION, Picture, image_files, read_image
from mcl_tasks.inputs.paths import ALIASED, followed
from mcl_tasks.inputs.precision import Precision
from mcl_tasks.inputs.tables.reading import is_table

logger = logging.getLogger(__name__)


class Photos(Input):
    """Paths, files' bytes, PIL images, arrays and tensors."""

    kind = "photos"
    columns = ("path", "file", "filename", "image", "photo")

    def __init__(self, encoder: ImageEncoder, device: str, mixed_precision: bool = False) -> None:
        self.encoder, self.preprocess = encoder.eval(), encoder.preprocess
        self.precision = Precision(mixed_precision, device)
        self.hub = encoder.backbone.model if isinstance(encoder.backbone, HubEncoder) else None
        self.at_once = self.preprocess.at_once
        self.width = self.hub.width if self.hub else None

    def __getstate__(self) -> dict[str, Any]:
        """Weights on a GPU would need one to be unpickled. They go back there when they are next used."""
        self.encoder.backbone.to("cpu")
        return self.__dict__

    @classmethod
    def of_backbone(cls, backbone: str, device: str, mixed_precision: bool) -> Self:
        model = HubModel.find(DEFAULT_BACKBONE if backbone == cls.kind else backbone)
        return cls.of_design({"model": model, "mixed_precision": mixed_precision}, device)

    @classmethod
    def of_design(cls, design: dict[str, Any], device: str) -> Self:
        model = TypeAdapter(HubModel).validate_python(design["model"])
        assert model.preprocessing
        network = HubEncoder(model, layers=True)
        encoder = ImageEncoder(network, model.preprocessing, grid=0, frozen=True, whiten=0, bf16=False)
        return cls(encoder, device, design["mixed_precision"])

    @property
    def design(self) -> dict[str, Any]:
        return {"model": self.hub and asdict(self.hub), "mixed_precision": self.precision.allowed}

    def items(self, X: Any) -> Iterable[Picture]:
        if isinstance(X, str | os.PathLike | bytes | Image):
            raise UserError("Expected a list of pictures, but got a single one. Put it in a list.")
        if not isinstance(X, np.ndarray | Tensor) or X.ndim not in (2, 3):
            return one_column(X)
        if X.ndim == 2:
            return one_column(X) if X.dtype == object else [X]
        channels_last = X.shape[2] in CHANNELS
        channels_first = isinstance(X, Tensor) and len(X) in CHANNELS
        if channels_last or channels_first:
            return [X]
        if len(X) in CHANNELS[1:] or X.shape[2] < 8:
            logger.warning(
                "An array of shape %s is read as %d grey pictures. If it is one, put it in a list.", X.shape, len(X)
            )
        return list(X)

    def embed(self, items: list[Picture]) -> list[Embedded | UserError]:
        results = [self._pixels(item) for item in items]
        sound = {place: pixels for place, pixels in enumerate(results) if not isinstance(pixels, UserError)}
        if sound:
            rows = self._features(torch.from_numpy(np.stack(list(sound.values()))))
            for (place, pixels), features in zip(sound.items(), rows, strict=True):
                results[place] = Embedded(features, sha256(pixels.tobytes()).hexdigest()[:16])
        return results

    def _pixels(self, picture: Picture) -> Any:
        try:
            return self.preprocess(read_image(picture))
        except UserError as error:
            return error

    @torch.no_grad()
    def _features(self, pixels: Tensor) -> Tensor:
        def embed(bf16: bool) -> Tensor:
            self.encoder.bf16 = bf16
            try:
                return self.encoder.embed(pixels[None].to(self.precision.device), Scope())[0].cpu()
            finally:
                self.encoder.bf16 = False

        network = self.encoder.backbone.to(self.precision.device)
        return self.precision.run(embed, self.hub.network if self.hub else network)

    def graph(self, features: Tensor) -> Graph:
        pixels = torch.zeros(2, *self.preprocess.shape, dtype=torch.uint8)
        module = _FromPixels(self.encoder).to("cpu")
        return Graph(module, {"pixels": pixels}, about={"preprocessing": asdict(self.preprocess)})

    def name(self, item: Picture) -> str | None:
        file = self.file(item)
        return "/".join(file.parts[-2:]) if file else None

    def file(self, item: Picture) -> Path | None:
        return Path(item) if isinstance(item, str | os.PathLike) else None

    def directions(self, names: list[str]) -> Tensor | None:
        usable = self.hub and getattr(self.encoder.backbone, "layers", None) is True and has_text_tower(self.hub)
        return directions(self.hub, names) if self.hub and usable else None

    def whole(self) -> Self:
        """Photos are squeezed into the square, which does better on validation classes than a border around them."""
        if not (self.hub and self.preprocess.resize):
            return self
        squeezing = Preprocessing(self.preprocess.size, resample=self.preprocess.resample)
        return self.of_design(
            self.design | {"model": replace(self.hub, preprocessing=squeezing)}, self.precision.wanted_device
        )

    def identity(self) -> str:
        layers = getattr(self.encoder.backbone, "layers", None) is True
        encoder = self.encoder.identity(self.precision.device)
        return repr((encoder, self.preprocess, layers, self.precision.possible, READER_VERSION))

    def key(self, item: Picture) -> bytes | None:
        with suppress(OSError, ValueError):  # `embed` says what is wrong.
            if path := self.file(item):
                with path.open("rb") as file:
                    return file_digest(file, "sha256").digest()
            if isinstance(item, bytes):
                return sha256(item).digest()
            if isinstance(item, Image | np.ndarray | Tensor):
                return sha256(self.preprocess(read_image(item)).tobytes()).digest()
        return None

    def files(self, path: Path) -> Iterable[Path] | None:
        if os.path.isdir(path):  # noqa: PTH112 (Path's own raises for a name that is too long)
            return image_files(path)
        return None if is_table(path) else [path]

    def of_cell(self, cell: str, folder: Path) -> Path | UserError:
        """A table that was saved on Windows has backslashes between its folders' names."""
        if ALIASED.fullmatch(cell):
            cell = followed(cell, folder) or cell
        spellings = cell, cell.replace("\\", "/")
        for spelling in spellings:
            for path in (folder / spelling, Path(spelling)):
                if os.path.exists(path):  # noqa: PTH110 (Path's own raises for a name that is too long)
                    return path
        if PureWindowsPath(cell).is_absolute() and not Path(cell).is_absolute():
            return UserError(f"{cell} is a path on a Windows machine. Give the paths from the table's own folder.")
        return folder / spellings[1]


class _FromPixels(nn.Module):
    def __init__(self, encoder: ImageEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        # A hub model is kept out of its encoder's weights, but the exporter must find it among them.
        self.network = getattr(encoder.backbone, "network", None)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder.embed(pixels[None], Scope())[0]
