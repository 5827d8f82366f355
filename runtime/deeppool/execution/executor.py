"""One rank's part of the forward and backward pass, under a plan."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from deeppool.execution.gradients import Reducer, fill_buckets
from deeppool.execution.graph import BATCH, LOSS, TERMS, LayerGraph
from deeppool.execution.objective import Autocast, Batch
from deeppool.execution.shard import Shard
from deeppool.execution.stage import Stage
from deeppool.execution.transfers import Move, exchange
from deeppool.execution.world import World


class Executor:
    """Runs one rank's layers. Rank 0 has the whole model; other ranks drop the layers they skip."""

    def __init__(
        self, graph: LayerGraph, widths: Sequence[int], shard: Shard, world: World, cast: Autocast
    ) -> None:
        self._graph, self._widths, self._shard, self._world = graph, widths, shard, world
        self.stages = []
        for width, run in itertools.groupby(range(len(widths)), widths.__getitem__):
            layers = list(run)
            self.stages.append(Stage(graph, layers, width, world.group(width), shard, cast))
        self.has_gaps = world.rank >= min(widths)
        # It is told True when this rank starts to wait for layers that it skips, and False after.
        self.on_gap: Callable[[bool], None] = lambda idle: None
        self._idle = False
        self._holders = self._assign_parameters()
        self._reducer = Reducer(bucket for stage in self.stages for bucket in stage.buckets)
        self._layouts = {p: (p.shape, p.stride()) for p in self._holders if not self.holds(p)}
        self.dropped_bytes = sum(each.nbytes for each in self._layouts)
        self._drop_unheld()

    def holds(self, parameter: Tensor) -> bool:
        return self._world.rank < self._holders.get(parameter, self._world.size)

    def run(self, batch: Batch | None, scale: float = 1.0) -> Tensor:
        """Leaves the gradient of `scale` times the global batch's mean loss in each `grad`.

        `batch` has this rank's samples for the first layer. Returns its part of that mean.
        """
        values: dict[str, Any] = {BATCH: batch}
        inputs = [self._forward(stage, values) for stage in self.stages]
        gradients = {}
        part = torch.zeros((), device=self._world.device)
        if LOSS in values:
            loss = values[LOSS].detach()
            if TERMS in values:
                share = self.stages[-1].share_of_loss(values[TERMS]).to(loss.dtype)
            else:
                share = torch.full_like(loss, self._shard.rows / self._shard.global_batch)
            gradients[LOSS] = share * scale
            # The mean of no terms is not a number.
            part += torch.where(share > 0, share * loss, 0)
        for stage in reversed(self.stages):
            self._backward(stage, values, gradients)
            self._return_gradients(stage, inputs.pop(), gradients)
        self._set_idle(False)
        self._reducer.finish()
        self._shard.enter(1)
        return part

    @contextlib.contextmanager
    def whole_model(self) -> Iterator[None]:
        """Gives every rank all of rank 0's weights for a while."""
        for parameter, (shape, strides) in self._layouts.items():
            parameter.data = parameter.new_empty_strided(shape, strides)
        partial = [each for each, width in self._holders.items() if width < self._world.size]
        for tensor in [*partial, *self._graph.objective.buffers()]:
            self._world.copy_from_first(tensor)
        yield
        self._drop_unheld()

    def _assign_parameters(self) -> dict[Tensor, int]:
        """Decides how many ranks hold each parameter.

        One that layers share is reduced after the earliest of them.
        """
        holders: dict[Tensor, int] = dict.fromkeys(self._graph.objective.parameters(), 1)
        earliest: dict[Tensor, Stage] = {}
        for stage in self.stages:
            for parameter in stage.segment.module.parameters():
                holders[parameter] = max(holders[parameter], stage.width)
                earliest.setdefault(parameter, stage)
        for stage in self.stages:
            own = [p for p, first in earliest.items() if first is stage and p.requires_grad]
            stage.buckets = fill_buckets(reversed(own), holders, self._graph.objective, self._world)
        return holders

    def _drop_unheld(self) -> None:
        for parameter in self._layouts:
            parameter.data = parameter.new_empty(0)

    def _enter(self, stage: Stage) -> bool:
        stage.enter()
        self._set_idle(self._world.rank >= stage.width)
        return not self._idle

    def _set_idle(self, idle: bool) -> None:
        if idle != self._idle:
            self._idle = idle
            self.on_gap(idle)

    def _forward(self, stage: Stage, values: dict[str, Any]) -> dict[str, Any]:
        """Runs a stage, and returns its inputs, which get their gradients in the backward pass."""
        names = [name for name in stage.segment.inputs if name != BATCH]
        moves = []
        for name in names:
            rows = values[name].detach() if name in values else None
            moves.append(Move(self._graph.values[name], self._width_of(name), stage.width, rows))
        inputs: dict[str, Any] = {BATCH: values.pop(BATCH, None)}
        for name, move, rows in zip(names, moves, self._exchange(moves)):
            inputs[name] = None if rows is None else rows.requires_grad_(move.value.requires_grad)
        if self._enter(stage):
            outputs = stage.passes.forward([inputs[name] for name in stage.segment.inputs])
            values.update(zip(stage.segment.outputs, outputs))
        return {name: inputs[name] for name in names if self._graph.values[name].requires_grad}

    def _backward(self, stage: Stage, values: dict[str, Any], gradients: dict[str, Tensor]) -> None:
        self._reducer.expect(stage.buckets)
        if self._enter(stage):
            for name in stage.segment.outputs:
                values.pop(name, None)
            stage.passes.backward([gradients.pop(name, None) for name in stage.segment.outputs])
        self._reducer.flush()

    def _return_gradients(
        self, stage: Stage, inputs: dict[str, Any], gradients: dict[str, Tensor]
    ) -> None:
        moves = []
        for name, leaf in inputs.items():
            rows = None
            if leaf is not None:
                rows = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            moves.append(Move(self._graph.values[name], stage.width, self._width_of(name), rows))
        for name, rows in zip(inputs, self._exchange(moves)):
            if rows is not None:
                gradients[name] = gradients[name] + rows if name in gradients else rows

    def _exchange(self, moves: list[Move]) -> list[Tensor | None]:
        return exchange(moves, self._shard.global_batch, self._world)

    def _width_of(self, value: str) -> int:
        return self._widths[self._graph.producer[value]]
