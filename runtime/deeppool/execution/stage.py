"""A run of layers of one width. It is one call to autograd, with no cost between layers."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from deeppool.execution.gradients import Bucket
from deeppool.execution.graph import LOSS, TERMS, LayerGraph, Segment
from deeppool.execution.objective import Autocast
from deeppool.execution.passes import Eager
from deeppool.execution.shard import Shard
from deeppool.execution.terms import WithTerms
from deeppool.execution.trial import OnTrial


class Stage:
    def __init__(
        self,
        graph: LayerGraph,
        layers: list[int],
        width: int,
        group: Any,
        shard: Shard,
        cast: Autocast,
    ) -> None:
        self.width, self.segment = width, graph.segment(layers[0], layers[-1] + 1)
        self._counter, self._is_first_count = None, True
        if LOSS in self.segment.outputs and width > 1:
            self._counter = WithTerms(self.segment.module)
            self.segment = Segment(self._counter, self.segment.inputs, [LOSS, TERMS])
        ends = dict.fromkeys(graph.layers[each].name for each in (layers[0], layers[-1]))
        self.name = " .. ".join(ends)
        self.buckets: list[Bucket] = []
        self._graph, self._first, self._group = graph, layers[0], group
        self._shard = shard
        self._eager = Eager(self.segment.module, cast)
        self.passes: Eager | OnTrial = self._eager

    def enter(self) -> None:
        draws = self._graph.layers[self._first].draws_before
        self._shard.enter(self.width, self._group, self._first, draws)

    def share_of_loss(self, terms: Tensor) -> Tensor:
        """Returns this rank's part of the batch's terms. All the stage's ranks must call it."""
        totals = terms.clone()
        dist.all_reduce(totals, group=self._group)
        if self._is_first_count and self._counter is not None:
            # A loss with one term for each sample need not make the ranks wait for each other.
            self._counter.needed, self._is_first_count = bool(totals[1]), False
        return terms[0] / totals[0].clamp(min=torch.finfo(totals.dtype).tiny)

    def use_graphs(self) -> None:
        self.passes = OnTrial(self._eager, self._graph.objective, self._shard, self.enter)

    def review_graphs(self) -> str | None:
        """Between steps, gives up graphs that cannot be trusted, and returns the reason."""
        reason = self.passes.why_not_graphs() if isinstance(self.passes, OnTrial) else None
        if reason is not None:
            self.passes = self._eager
        return reason
