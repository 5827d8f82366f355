"""The recipe behind examples/vgg.py, resnet.py and inception.py."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import torch
from torch.optim import SGD, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from deeppool import datasets, models
from deeppool.catalog import DEFAULT_LEARNING_RATE, FAMILIES, IMAGENET_IMAGE
from deeppool.recipe import Recipe

MOMENTUM = 0.9


def recipe(
    family: str = "vgg",
    model: str | None = None,
    image_size: int | None = None,
    data: str | None = None,
    augment: bool = False,
    lr: float = DEFAULT_LEARNING_RATE,
) -> Recipe:
    """Builds an example's recipe. Sizes that are left out are full on GPUs, and small on CPUs."""
    cuda = torch.cuda.is_available()
    model, size = FAMILIES[family].choose(model, image_size, cuda=cuda)
    training: Any
    if data is None:
        training = datasets.SyntheticImages(size, torch.initial_seed(), "cuda" if cuda else "cpu")
        held_out, classes = None, 1000 if size >= IMAGENET_IMAGE else 10
    else:
        training, held_out = datasets.open_images(Path(data), size, augment)
        classes = len(training.classes)
    network = models.build(model, size, classes)
    source = "synthetic images" if data is None else f"images in {classes} classes from {data}"
    # One pass over the weights in place of three. On GPUs the default is already batched.
    fused = not cuda and torch.__version__ >= "2.5"
    return Recipe(
        model=network,
        data=training,
        optimizer=SGD(network.parameters(), lr=lr, momentum=MOMENTUM, fused=fused or None),
        validation=held_out,
        schedule=None if data is None else warm_up_and_decay,
        loader_workers=0 if data is None else None,
        name=model,
        description=f"{model}, {size}x{size} {source}",
    )


def warm_up_and_decay(optimizer: Optimizer, steps: int) -> LambdaLR:
    def factor(step: int) -> float:
        return min(1, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2

    return LambdaLR(optimizer, factor)
