"""Images in a folder for each class."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from deeppool.datasets.images import Images
from deeppool.errors import BadInput

_ENDINGS = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


class ImageFolder(Images):
    """Each image is cropped to its central square. Labels follow the classes' sorted names."""

    def __init__(
        self, root: Path, image_size: int, augment: bool = False, classes: list[str] | None = None
    ) -> None:
        super().__init__(image_size, augment)
        found = {each.name: _images_in(each) for each in sorted(root.iterdir()) if _is_class(each)}
        found = {name: files for name, files in found.items() if files}
        if not found:
            raise BadInput(f"{root} has no images in folders. Arrange them like {root}/cat/1.jpg.")
        self.classes = classes or list(found)
        for name in sorted(found.keys() - set(self.classes)):
            raise BadInput(
                f"{root / name} is a class with no training images. Remove or rename it."
            )
        labels = {name: label for label, name in enumerate(self.classes)}
        self._samples = [(file, labels[name]) for name, files in found.items() for file in files]

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        file, label = self._samples[index]
        try:
            with Image.open(file) as stored:
                image = ImageOps.exif_transpose(stored)
                if image.mode.startswith("I"):
                    # Pillow would clip 16-bit greys to white.
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                square = ImageOps.fit(image.convert("RGB"), (self.image_size, self.image_size))
        except OSError as error:
            raise BadInput(f"Cannot read the image {file} ({error}). Remove it.") from None
        return self._prepare(torch.tensor(np.asarray(square)).permute(2, 0, 1)), label


def _is_class(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith((".", "__MACOSX"))


def _images_in(folder: Path) -> list[str]:
    return sorted(
        str(file)
        for file in folder.rglob("*")
        if file.suffix.lower() in _ENDINGS
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )
