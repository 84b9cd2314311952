"""From 8-bit pixels to features, around any backbone."""

from contextlib import nullcontext
from hashlib import sha256
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl import Encoder, Scope, UserError
from mcl.encoders.base import Folded
from mcl.encoders.covariance import with_covariance
from mcl.encoders.plain import per_image
from mcl.runtime.hardware import has_fast_bf16
from mcl.sets import set_means
from mcl_tasks.inputs.images.hub import IMAGENET_MEAN, IMAGENET_STD, HubEncoder
from mcl_tasks.inputs.images.preprocessing import Preprocessing


class ChannelsFirst(nn.Module):
    """Shows an ordinary torch module its images, and takes its feature maps, as [batch, channels, ...]."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.module(images.permute(0, 3, 1, 2))
        return features.movedim(1, -1)


class Features(Tensor):
    """Marks what `ImageEncoder.embed` made earlier, so that an image is embedded once: `x.as_subclass(Features)`."""


class ImageEncoder(Encoder):
    """Two stages: `embed` runs the backbone on pixels, and `refine` does the little that follows."""

    whitening: Tensor | None

    def __init__(
        self,
        backbone: Encoder,
        preprocess: Preprocessing,
        *,
        grid: int,
        frozen: bool,
        whiten: int,
        bf16: bool,
        covariance: bool = False,
    ) -> None:
        """`grid` pools feature maps to that side. `whiten` is the count of features to whiten, or 0."""
        super().__init__()
        self.backbone, self.preprocess, self.grid, self.frozen, self.bf16 = backbone, preprocess, grid, frozen, bf16
        self.covariance = covariance
        if frozen:
            backbone.requires_grad_(False).eval()
        hub = backbone.model if isinstance(backbone, HubEncoder) else None
        self.mean, self.std = (hub.mean, hub.std) if hub else (IMAGENET_MEAN, IMAGENET_STD)
        self.register_buffer("whitening", torch.eye(whiten) if whiten else None)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.backbone.train(mode and not self.frozen)
        return self

    @torch.no_grad()
    def identity(self, device: torch.device) -> str:
        """Equal for two frozen encoders only if their `embed` is."""
        network: object = self.backbone
        if isinstance(self.backbone, HubEncoder):
            network = self.backbone.model, self.backbone.model.version, self.backbone.layers
        digest = sha256(repr((network, self.grid, self.covariance, self.bf16 and has_fast_bf16(device))).encode())
        tensors = list(self.backbone.state_dict().values())
        if isinstance(self.backbone, Folded):  # A user's code may change under the same weights, but its output tells.
            pixels = torch.randint(256, self.preprocess.shape, dtype=torch.uint8, generator=torch.Generator())
            tensors.append(self.embed(pixels[None, None].to(device), Scope()))
        for tensor in tensors:
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()

    def embed(self, pixels: Tensor, scope: Scope) -> Tensor:
        """8-bit pixels [tasks, examples, height, width, channels], as `preprocess` gives them -> features."""
        if pixels.dtype != torch.uint8:
            raise UserError(f"Expected 8-bit pixels, but got {pixels.dtype}. Give torch.uint8, from 0 to 255.")
        images = pixels / 255
        if pixels.shape[-1] == 3:
            mean, std = torch.tensor([self.mean, self.std]).to(pixels.device, non_blocking=True)
            images = (images - mean) / std
        bf16 = self.bf16 and (self.training or self.frozen) and has_fast_bf16(pixels.device)
        with torch.autocast(pixels.device.type, torch.bfloat16) if bf16 else nullcontext():
            features = self.backbone(images, Scope() if self.frozen else scope).float()
        return self._pooled(features)

    def _pooled(self, features: Tensor) -> Tensor:
        if self.covariance and features.shape[2:-1].numel() == 1:
            raise UserError("'covariance' needs feature maps of several places, but this backbone gives one. Unset it.")
        pooled = features
        if self.grid and features.dim() == 5:
            pooled = per_image(lambda maps: F.adaptive_avg_pool2d(maps, self.grid), features)
        return with_covariance(pooled, features) if self.covariance else pooled

    def forward(self, x: Tensor, scope: Scope) -> Tensor:
        return self.refine(x.as_subclass(Tensor) if isinstance(x, Features) else self.embed(x, scope), scope)

    def refine(self, features: Tensor, scope: Scope) -> Tensor:
        if self.whitening is not None:
            features = (features.flatten(2) @ self.whitening).view(features.shape)
        return scope.drop(self, features) if self.frozen else features

    def fit_whitening(self, features: Tensor, labels: Tensor) -> None:
        """Damp the directions in which images of one class differ, such as pose, and the one that all images share.

        The within-class covariance is shrunk halfway toward a multiple of the identity. With the mean's direction
        left in, it would outweigh the damped ones, and a cosine would mostly compare the features' lengths.
        """
        assert self.whitening is not None
        features = features.flatten(1).double()
        members = labels == torch.arange(int(labels.max()) + 1)[:, None]
        residuals, mean = features - set_means(features, members)[labels], features.mean(0)
        moments, directions = torch.linalg.eigh(residuals.T @ residuals / len(residuals) + mean.outer(mean))
        self.whitening.copy_(directions * (moments / residuals.square().mean() + 1).rsqrt() @ directions.T)
