"""Runs a trace beside its model, and refuses one that would train otherwise."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
    objective: Objective, traced: nn.Module, batch: Batch, shard: Shard, *, exported: bool
) -> None:
    """A trace has no custom backward pass, no hook, and no activation checkpointing."""
    weights = [each for each in objective.parameters() if each.requires_grad]

    def refuse(*_: object) -> None:
        raise Untraceable("a trace would drop its activation checkpointing")

    def backward(module: nn.Module) -> tuple[Counter[str], list[Tensor]]:
        with buffers_kept(objective), contextlib.ExitStack() as hooks:
            with _Hooks() as hooked:
                loss = _loss(module, batch, shard)
            steps = _backward_steps(loss, only_custom=exported) + Counter(hook=hooked.count)
            for part in objective.modules():
                hooks.enter_context(part.register_forward_pre_hook(refuse))
            found = torch.autograd.grad(loss, weights, materialize_grads=True)
        return steps, [each.to_dense() for each in found]

    # Numbers alone would miss a term with a small factor, or one behind weights that start at 0.
    (steps, gradients), (traced_steps, traced_gradients) = backward(objective), backward(traced)
    if steps != traced_steps or differ_in_gradients(gradients, traced_gradients):
        raise Untraceable("its backward pass does something that a trace does not record")


def _backward_steps(loss: Tensor, *, only_custom: bool) -> Counter[str]:
    """Counts autograd's nodes by kind. An export has others for the same built-in operations."""
    seen: set[Any] = set()
    waiting: list[Any] = [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return Counter(type(node).__name__ for node in seen if not only_custom or _is_custom(node))


def _is_custom(node: Any) -> bool:
    function = getattr(node, "_forward_cls", None)
    return function is not None and not function.__module__.startswith("deeppool.")


class _Hooks(TorchFunctionMode):
    """Counts the hooks that a forward pass puts on gradients."""

    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += func is Tensor.register_hook
        return func(*args, **kwargs or {})


def differ_in_gradients(expected: list[Tensor], actual: list[Tensor]) -> bool:
    # A GPU adds in another order each time, which shows in TF32 and in half precision.
    return differ(expected, actual, 0.1)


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
