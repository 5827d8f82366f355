"""CIFAR-10's binary version: records of a label byte and 32x32 red, green and blue bytes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from deeppool.datasets.images import Images
from deeppool.errors import BadInput

_SHAPE = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"


class Cifar10(Images):
    def __init__(self, files: Sequence[Path], image_size: int = 32, augment: bool = False) -> None:
        super().__init__(image_size, augment)
        self.classes = _CLASSES.split()
        parts = []
        for file in files:
            content = torch.from_file(str(file), False, file.stat().st_size, dtype=torch.uint8)
            damaged = not len(content) or len(content) % _RECORD_BYTES
            if damaged or content[::_RECORD_BYTES].max() >= len(self.classes):
                raise BadInput(
                    f"{file} is not a whole CIFAR-10 file: that has records of {_RECORD_BYTES} "
                    "bytes, each starting with a label from 0 to 9. Unpack it again."
                )
            parts.append(content.reshape(-1, _RECORD_BYTES))
        self._records = torch.cat(parts)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        record = self._records[index]
        return self._prepare(record[1:].reshape(_SHAPE)), int(record[0])
