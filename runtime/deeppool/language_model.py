"""The recipe behind examples/gpt.py."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from deeppool import datasets
from deeppool.catalog import CPU_GPT, GPT_LEARNING_RATE, GPU_GPT
from deeppool.classifier import warm_up_and_decay
from deeppool.models import GPT
from deeppool.recipe import Recipe


def recipe(
    model: str | None = None,
    context: int | None = None,
    data: str | None = None,
    lr: float = GPT_LEARNING_RATE,
) -> Recipe:
    name = model or (GPU_GPT if torch.cuda.is_available() else CPU_GPT)
    network = GPT(name, context)
    if data is None:
        training, held_out = datasets.synthetic_text(network.context), None
    else:
        training, held_out = datasets.open_text(Path(data), network.context)
    return Recipe(
        model=network,
        data=training,
        optimizer=torch.optim.AdamW(network.parameters(), lr, betas=(0.9, 0.95)),
        loss=_next_byte_loss,
        validation=held_out,
        correct=lambda scores, following: scores.argmax(-1) == following,
        schedule=None if data is None else warm_up_and_decay,
        clip_norm=None if data is None else 1.0,
        loader_workers=0,
        name=name,
        description=f"{name}, {network.context} bytes at a time of {data or 'synthetic text'}",
        tokens_per_sample=network.context,
    )


def _next_byte_loss(scores: Tensor, following: Tensor) -> Tensor:
    return functional.cross_entropy(scores.flatten(0, 1), following.flatten())
