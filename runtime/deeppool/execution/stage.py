"""A run of layers of one width. It is one call to autograd, with no cost between layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from deeppool.execution import fidelity
from deeppool.execution.gradients import Bucket
from deeppool.execution.graph import LOSS, TERMS, LayerGraph, Segment
from deeppool.execution.objective import Autocast, buffers_kept
from deeppool.execution.passes import Eager, Graphed, Inputs, copy_of, tensors_of
from deeppool.execution.recording import Untraceable, first_line
from deeppool.execution.shard import Shard
from deeppool.execution.terms import WithTerms

# The eager steps whose data the graphs are tried on.
TRIAL_STEPS = 3
_FORWARD_TOLERANCE = 0.001


class Stage:
    def __init__(
        self, graph: LayerGraph, layers: range, width: int, group: Any, shard: Shard, cast: Autocast
    ) -> None:
        self.width, self.segment = width, graph.segment(layers.start, layers.stop)
        self._counter, self._is_first_count = None, True
        if LOSS in self.segment.outputs and width > 1:
            self._counter = WithTerms(self.segment.module)
            self.segment = Segment(self._counter, self.segment.inputs, [LOSS, TERMS])
        ends = dict.fromkeys(graph.layers[each].name for each in (layers[0], layers[-1]))
        self.name = " .. ".join(ends)
        self.buckets: list[Bucket] = []
        self._graph, self._first, self._group = graph, layers.start, group
        self._shard, self._cast = shard, cast
        self._eager = Eager(self.segment.module, cast)
        self.passes: Eager | Graphed = self._eager
        # While graphs are still to come, each step's number and inputs.
        self.trials: list[tuple[int, Inputs]] | None = None
        self.why_eager: str | None = None

    def enter(self) -> None:
        draws = self._graph.layers[self._first].draws_before
        self._shard.enter(self.width, self._group, self._first, draws)

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        if self.trials is not None:
            self.trials.append((self._shard.step, copy_of(inputs)))
        elif isinstance(self.passes, Graphed) and (reason := self.passes.why_unfit(inputs)):
            self.passes, self.why_eager = self._eager, reason
        return self.passes.forward(inputs)

    def share_of_loss(self, terms: Tensor) -> Tensor:
        """Returns this rank's part of the batch's terms. All the stage's ranks must call it."""
        totals = terms.clone()
        dist.all_reduce(totals, group=self._group)
        if self._is_first_count and self._counter is not None:
            # A loss with one term for each sample need not make the ranks wait for each other.
            self._counter.needed, self._is_first_count = bool(totals[1]), False
        return terms[0] / totals[0].clamp(min=torch.finfo(totals.dtype).tiny)

    def try_graphs(self) -> None:
        """Between steps, moves on to graphs if they have done on all the trials as eager passes do.

        It talks to no other rank, so each may decide for itself.
        """
        if self.trials is None or len(self.trials) < TRIAL_STEPS:
            return
        trials, self.trials, step = self.trials, None, self._shard.step
        try:
            self.passes = self._verified_graphs(trials)
        except (Untraceable, RuntimeError) as error:
            self.why_eager = first_line(error)
        self._eager.backward([])
        self._graph.objective.zero_grad()
        self._shard.step = step
        # The eager passes' memory is free for background work.
        torch.cuda.empty_cache()

    def _verified_graphs(self, trials: list[tuple[int, Inputs]]) -> Graphed:
        self.enter()
        graphed = Graphed(self._eager, trials[0][1], self._graph.objective, self._shard)
        for self._shard.step, inputs in trials:
            if reason := graphed.why_unfit(inputs):
                raise Untraceable(reason)
            plain, replayed = self._try(self._eager, inputs), self._try(graphed, inputs)
            if fidelity.differ_in_gradients(plain.pop(), replayed.pop()) or any(
                fidelity.differ(*pair, _FORWARD_TOLERANCE) for pair in zip(plain, replayed)
            ):
                raise Untraceable("its graphs gave other results than its eager passes")
        return graphed

    def _try(self, passes: Eager | Graphed, inputs: Inputs) -> list[list[Tensor]]:
        """Returns a list for each output and each buffer, and last one of all the gradients."""
        inputs, module = copy_of(inputs), self.segment.module
        device = next(tensors_of(inputs)).device
        generator = torch.Generator(device).manual_seed(self._shard.step)
        self._shard.seed_device(device)
        self.enter()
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
