"""Dropout whose masks do not depend on how the batch is split."""

from __future__ import annotations

import functools

import torch
from torch import nn
from torch.nn import functional

from deeppool.execution.shard import Shard, mix

# Up to this many values, drawing the whole batch's mask is quicker than a draw for each sample.
_WHOLE_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**26}


def use_global_dropout(model: nn.Module, shard: Shard) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.forward = functools.partial(_forward, module, shard)  # type: ignore[method-assign]


class Mask:
    """Which values of this rank's samples one call of dropout keeps."""

    def __init__(self, input: torch.Tensor, p: float, number: int) -> None:
        self.kept = input.new_empty(input.shape, dtype=torch.bool)
        self._chance, self._number = 1 - p, number

    def draw(self, shard: Shard) -> Mask:
        seed, shape = mix(shard.seed, shard.step, self._number), self.kept.shape[1:]
        generator = torch.Generator(self.kept.device)
        if shard.global_batch * shape.numel() <= _WHOLE_BATCH_VALUES[self.kept.device.type]:
            whole = self.kept.new_empty((shard.global_batch, *shape))
            whole.bernoulli_(self._chance, generator=generator.manual_seed(seed))
            self.kept.copy_(whole[shard.rank :: shard.width])
            return self
        for row, sample in enumerate(range(shard.rank, shard.global_batch, shard.width)):
            self.kept[row].bernoulli_(self._chance, generator=generator.manual_seed(seed + sample))
        return self


def _forward(module: nn.Dropout, shard: Shard, input: torch.Tensor) -> torch.Tensor:
    if not module.training or not 0 < module.p < 1:
        return functional.dropout(input, module.p, module.training)
    number = shard.draw()
    if input.shape[:1] != (shard.rows,):
        return functional.dropout(input, module.p)
    masks = {} if shard.masks is None else shard.masks
    if number not in masks:
        masks[number] = Mask(input, module.p, number).draw(shard)
    mask: Mask = masks[number]
    return input * mask.kept / (1 - module.p)
