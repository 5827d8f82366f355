"""Text as bytes. An item is a passage, and the same passage one byte further on."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from deeppool.errors import BadInput

_HELD_OUT_SHARE = 0.05
_WORDS, _LETTERS, _SYNTHETIC_WORDS = 32, 7, 2**15


class Passages(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, text: Tensor, context: int) -> None:
        self._text, self._context = text, context

    def __len__(self) -> int:
        return (len(self._text) - 1) // self._context

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        passage = self._text.narrow(0, index * self._context, self._context + 1).long()
        return passage[:-1], passage[1:]


def synthetic_text(context: int) -> Passages:
    """Returns made-up words in random order, whose spelling a network can learn."""
    words = torch.randint(ord("a"), ord("z") + 1, (_WORDS, _LETTERS + 1), dtype=torch.uint8)
    words[:, -1] = ord(" ")
    return Passages(words[torch.randint(_WORDS, (_SYNTHETIC_WORDS,))].flatten(), context)


def open_text(file: Path, context: int) -> tuple[Passages, Passages]:
    """Returns the passages to train on, and the file's end, which is held out."""
    if not file.is_file():
        raise BadInput(f"{file} is not a file on the nodes. Keep the text under /home.")
    size, least = file.stat().st_size, 2 * (context + 1)
    if size < least:
        raise BadInput(f"{file} has {size} bytes. A context of {context} needs {least} or more.")
    # Mapped, so that a node's workers share one copy.
    text = torch.from_file(str(file), False, size, dtype=torch.uint8)
    held_out = max(context + 1, int(_HELD_OUT_SHARE * size))
    return Passages(text[:-held_out], context), Passages(text[-held_out:], context)
