"""What the sets of real images share."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset


class Images(Dataset[tuple[Tensor, int]]):
    classes: list[str]

    def __init__(self, image_size: int, augment: bool) -> None:
        self.image_size = image_size
        self._augment = augment

    def _prepare(self, pixels: Tensor) -> Tensor:
        """Makes the network's input from a square image of bytes, with channels first."""
        size = self.image_size
        image = (pixels.float() - 128) / 64
        if image.shape[-1] != size:
            image = functional.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
        if not self._augment:
            return image.contiguous()
        margin = size // 8
        top, left = torch.randint(2 * margin + 1, (2,)).tolist()
        image = functional.pad(image, [margin] * 4)[:, top : top + size, left : left + size]
        return image.flip(-1) if torch.rand(()) < 0.5 else image
