"""The forward and backward pass of a run of layers, launched eagerly or as CUDA graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Optional

import torch
from torch import Tensor, nn

from deeppool.execution import cuda_graphs
from deeppool.execution.dropout import Mask
from deeppool.execution.objective import Autocast, Objective
from deeppool.execution.recording import without_side_effects
from deeppool.execution.shard import Shard

# A segment's inputs: each a tensor, or the batch.
Inputs = Sequence[Any]
Gradients = Sequence[Optional[Tensor]]


def tensors_of(inputs: Inputs) -> Iterator[Tensor]:
    for each in inputs:
        yield from each if isinstance(each, tuple) else [each]


def copy_of(inputs: Inputs) -> list[Any]:
    return [
        tuple(copy_of(each))
        if isinstance(each, tuple)
        else each.detach().clone().requires_grad_(each.requires_grad)
        for each in inputs
    ]


class Eager:
    def __init__(self, module: nn.Module, cast: Autocast) -> None:
        self.module, self._cast = module, cast
        self.weights = list(module.parameters())
        self._outputs: Sequence[Tensor] = ()

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        with self._cast():
            outputs: Sequence[Tensor] = self.module(*inputs)
        self._outputs = outputs
        return outputs

    def backward(self, gradients: Gradients) -> None:
        """Adds to the `grad` of each weight and input, given the outputs' gradients."""
        pairs = [
            (output, gradient)
            for output, gradient in zip(self._outputs, gradients)
            if gradient is not None and output.requires_grad
        ]
        self._outputs = ()
        if pairs:
            outputs, given = zip(*pairs)
            torch.autograd.backward(outputs, given)


class Graphed:
    """Does what `eager` does, for inputs like `example`. Each call overwrites the last's results.

    It is made between steps, when no weight has a gradient. It raises Untraceable if it cannot be.
    """

    def __init__(self, eager: Eager, example: Inputs, objective: Objective, shard: Shard) -> None:
        self._eager, self._shard = eager, shard
        self._inputs = copy_of(example)
        self._made_for = self._conditions(example)
        self._outputs: list[Tensor] = []
        self._masks: dict[int, Mask] = {}
        shard.masks = self._masks
        try:
            with without_side_effects(objective), torch.random.fork_rng([]):
                self._forward, self._backward = self._capture(example)
            self._of_weights = [
                (each, each.grad) for each in eager.weights if each.grad is not None
            ]
        finally:
            shard.masks = None
            eager.backward([])
            objective.zero_grad()

    def why_unfit(self, inputs: Inputs) -> str | None:
        shapes, weights = self._conditions(inputs)
        if shapes != self._made_for[0]:
            return "a batch has another shape"
        return None if weights == self._made_for[1] else "a weight was replaced, frozen or thawed"

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        self._given = inputs
        for static, given in zip(tensors_of(self._inputs), tensors_of(inputs)):
            static.detach().copy_(given.detach())
        self._draw_and_forward()
        return self._outputs

    def backward(self, gradients: Gradients) -> None:
        for static, given in zip(self._gradients, gradients):
            if static is not None:
                static.copy_(torch.zeros_like(static) if given is None else given)
        self._backward()
        for static, given in zip(tensors_of(self._inputs), tensors_of(self._given)):
            given.grad = static.grad
        for weight, gradient in self._of_weights:
            # A tied weight has its gradient from a later stage already.
            weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)

    def replay(self) -> None:
        """Runs both passes on what was given last, as in the middle of a longer graph."""
        self._draw_and_forward()
        self._backward()

    def _draw_and_forward(self) -> None:
        for mask in self._masks.values():
            mask.draw(self._shard)
        self._forward()

    def _capture(self, example: Inputs) -> list[cuda_graphs.Replay]:
        start = torch.get_rng_state()
        # This also makes the masks and gradients, which must lie outside the graphs' memory.
        with cuda_graphs.rehearsal(next(tensors_of(example)).device):
            self._gradients = [
                torch.zeros_like(each) if each.requires_grad else None
                for each in self._eager.forward(copy_of(example))
            ]
            self._eager.backward(self._gradients)
        if any(each.grad is not None and each.grad.is_sparse for each in self._eager.weights):
            raise RuntimeError("a gradient is sparse")
        self._eager.module.zero_grad()
        # Dropout counts its calls in there.
        torch.set_rng_state(start)

        def forward() -> None:
            self._outputs = [each.detach() for each in self._eager.forward(self._inputs)]

        return cuda_graphs.capture(forward, lambda: self._eager.backward(self._gradients))

    def _conditions(self, inputs: Inputs) -> tuple[object, object]:
        return (
            [(each.shape, each.dtype) for each in tensors_of(inputs)],
            [(each.data_ptr(), each.requires_grad) for each in self._eager.weights],
        )
