"""Convolutions with channels last in memory, which is the order that tensor cores work in."""

from __future__ import annotations

import torch
from torch import nn

from deeppool.execution.objective import (
    Autocast,
    Batch,
    Objective,
    buffers_kept,
    evaluating,
    resized,
)
from deeppool.execution.recording import attributes_kept, first_line
from deeppool.execution.shard import Shard

_CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d)


def use_channels_last(
    objective: Objective, example: Batch, cast: Autocast, shard: Shard
) -> str | None:
    """Converts the convolutions' weights, which their outputs then follow.

    If the model fails on those, as one that flattens with `view` does, it undoes that and says why.
    """
    convolutions = (each for each in objective.modules() if isinstance(each, _CONVOLUTIONS))
    before = {w: w.data for each in convolutions for w in each.parameters() if w.dim() == 4}
    if not before:
        return None
    for weight, data in before.items():
        weight.data = data.to(memory_format=torch.channels_last)
    shard.enter(1)
    try:
        with buffers_kept(objective), attributes_kept(objective):
            with cast():
                loss = objective(resized(example, 2))
            torch.autograd.backward(loss)
            with cast(), evaluating(objective):
                objective(resized(example, 2))
    except Exception as error:
        # Anything may be raised, as by a model that was never meant to be evaluated.
        for weight, data in before.items():
            weight.data = data
        return first_line(error)
    finally:
        objective.zero_grad()
    return None
