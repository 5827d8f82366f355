"""Passes that are replayed as graphs for as long as those do what eager passes do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from deeppool.execution import fidelity
from deeppool.execution.objective import Objective, buffers_kept
from deeppool.execution.passes import Eager, Gradients, Graphed, Inputs, copy_of, tensors_of
from deeppool.execution.recording import Untraceable, first_line
from deeppool.execution.shard import Shard

# The eager steps on whose data the graphs are tried first.
TRIAL_STEPS = 3
# They are tried again, since a graph keeps the old value of a number that a schedule changes.
_RETRIALS, _RETRIAL_EVERY = (4, 10, 100), 1000
_FORWARD_TOLERANCE = 0.001


class OnTrial:
    """It talks to no other rank, so each may decide for itself."""

    def __init__(
        self, eager: Eager, objective: Objective, shard: Shard, enter: Callable[[], None]
    ) -> None:
        """`enter` prepares `shard` for these layers."""
        self._eager, self._objective, self._shard, self._enter = eager, objective, shard, enter
        self.graphed: Graphed | None = None
        self._runs = 0
        self._kept: list[tuple[int, Inputs]] = []
        self._obstacle: str | None = None

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        self._runs += 1
        if self.graphed is not None and (reason := self.graphed.why_unfit(inputs)):
            self.graphed, self._obstacle = None, reason
        elif (
            self._runs <= TRIAL_STEPS or self._runs in _RETRIALS or not self._runs % _RETRIAL_EVERY
        ):
            self._kept.append((self._shard.step, copy_of(inputs)))
        return (self.graphed or self._eager).forward(inputs)

    def backward(self, gradients: Gradients) -> None:
        (self.graphed or self._eager).backward(gradients)

    def why_not_graphs(self) -> str | None:
        """Holds any trial that is due. Call it between steps, and go on eagerly if it objects."""
        if self._kept and self._runs >= TRIAL_STEPS:
            kept, self._kept, step = self._kept, [], self._shard.step
            try:
                self._hold_trial(kept)
            except (Untraceable, RuntimeError) as error:
                self._obstacle = first_line(error)
            self._eager.backward([])
            self._objective.zero_grad()
            self._shard.step = step
        return self._obstacle

    def _hold_trial(self, kept: list[tuple[int, Inputs]]) -> None:
        if self.graphed is None:
            self._enter()
            self.graphed = Graphed(self._eager, kept[0][1], self._objective, self._shard)
        for step, inputs in kept:
            self._shard.step = step
            if reason := self.graphed.why_unfit(inputs):
                raise Untraceable(reason)
            plain, replayed = self._try(self._eager, inputs), self._try(self.graphed, inputs)
            if fidelity.differ_in_gradients(plain.pop(), replayed.pop()) or any(
                fidelity.differ(*pair, _FORWARD_TOLERANCE) for pair in zip(plain, replayed)
            ):
                raise Untraceable("its graphs gave other results than its eager passes")

    def _try(self, passes: Eager | Graphed, inputs: Inputs) -> list[list[Tensor]]:
        """Returns a list for each output and each buffer, and last one of all the gradients."""
        inputs, module = copy_of(inputs), self._eager.module
        device = next(tensors_of(inputs)).device
        generator = torch.Generator(device).manual_seed(self._shard.step)
        self._shard.seed_device(device)
        self._enter()
        with buffers_kept(module):
            outputs = [each.detach().clone() for each in passes.forward(inputs)]
            passes.backward([_any_gradient(each, generator) for each in outputs])
            buffers = [each.clone() for each in module.buffers()]
        leaves = [*self._eager.weights, *tensors_of(inputs)]
        gradients = [torch.zeros((), device=device) if x.grad is None else x.grad for x in leaves]
        module.zero_grad()
        return [*([each] for each in [*outputs, *buffers]), gradients]


def _any_gradient(output: Tensor, generator: torch.Generator) -> Tensor | None:
    if not output.is_floating_point():
        return None
    return torch.empty_like(output).normal_(std=output.numel() ** -0.5, generator=generator)
