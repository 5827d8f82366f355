"""Runs a trace beside its model, and refuses one that would train otherwise."""

from __future__ import annotations

import contextlib

import torch
from torch import Tensor, nn

from deeppool.execution.objective import Batch, Objective, buffers_kept
from deeppool.execution.recording import Untraceable
from deeppool.execution.shard import Shard

_PART = 2**20


def _loss(module: nn.Module, batch: Batch, shard: Shard) -> Tensor:
    torch.manual_seed(0)
    shard.enter(1)
    loss: Tensor = module(tuple(each.clone() for each in batch))
    return loss


def require_same_result(
    objective: Objective, traced: nn.Module, batch: Batch, shard: Shard
) -> None:
    """A trace has only what is done to tensors that come from the input."""
    results = []
    for module in (objective, traced):
        with buffers_kept(objective), torch.no_grad():
            loss = _loss(module, batch, shard)
            results.append([loss, *(buffer.clone() for buffer in objective.buffers())])
    for plain, replayed in zip(*results):
        if not torch.allclose(plain.double(), replayed.double(), 1e-3, 1e-5, equal_nan=True):
            raise Untraceable("its forward pass does something that a trace does not record")


def require_same_gradients(
    objective: Objective, traced: nn.Module, batch: Batch, shard: Shard
) -> None:
    """A trace has no custom backward pass, no hook, and no activation checkpointing."""
    weights = [each for each in objective.parameters() if each.requires_grad]

    def refuse(*_: object) -> None:
        raise Untraceable("a trace would drop its activation checkpointing")

    def gradients(module: nn.Module) -> list[Tensor]:
        with buffers_kept(objective), contextlib.ExitStack() as hooks:
            loss = _loss(module, batch, shard)
            for part in objective.modules():
                hooks.enter_context(part.register_forward_pre_hook(refuse))
            found = torch.autograd.grad(loss, weights, materialize_grads=True)
        return [each.to_dense() for each in found]

    # A GPU adds in another order each time, which shows in half precision.
    if differ(gradients(objective), gradients(traced), 0.1):
        raise Untraceable("its backward pass does something that a trace does not record")


def differ(expected: list[Tensor], actual: list[Tensor], tolerance: float) -> bool:
    """Compares each pair by its norm. What is tiny beside the largest may be all rounding."""
    sizes, errors = torch.stack(list(map(_size_and_error, expected, actual))).unbind(1)
    return bool((errors > tolerance * (sizes + 1e-3 * sizes.max())).any())


def _size_and_error(expected: Tensor, actual: Tensor) -> Tensor:
    squares = torch.zeros(2, dtype=torch.float64, device=expected.device)
    # In parts, since a weight's gradient may take a good share of the memory.
    for parts in zip(*(torch.split(each.flatten(), _PART) for each in (expected, actual))):
        # Masks and overflows become numbers that can be compared.
        a, b = (part.double().nan_to_num(3, 2, -2) for part in parts)
        squares += torch.stack([a.square().sum(), (a - b).square().sum()])
    return squares.sqrt()


def require_loss_without_weights(objective: Objective, batch: Batch) -> None:
    """Refuses a loss that reads the model's weights, which its ranks may not hold."""
    with torch.no_grad():
        output, target = objective.predict(batch)
    loss = objective.loss(output, target)
    weights = [each for each in objective.model.parameters() if each.requires_grad]
    if loss.requires_grad and weights:
        gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        if any(each is not None for each in gradients):
            raise Untraceable("its loss reads the model's weights")
