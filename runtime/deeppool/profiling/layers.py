"""Each layer's time, measured on all ranks at once. The slowest counts, as it does in a step."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from deeppool.errors import BadInput
from deeppool.execution.batch_norm import count_collectives
from deeppool.execution.cuda_graphs import Replay
from deeppool.execution.graph import BATCH, LayerGraph, Segment
from deeppool.execution.objective import buffers_kept, resized
from deeppool.execution.passes import Eager, Graphed
from deeppool.execution.recording import Untraceable
from deeppool.planning import Input, Layer
from deeppool.planning.memory import peak
from deeppool.profiling.memory import bytes_in, saved_bytes
from deeppool.profiling.timing import typical_us
from deeppool.training.workload import Workload


class LayerTimer:
    """Times layers, and leaves the weights, running statistics and optimizer unchanged."""

    def __init__(self, workload: Workload, graph: LayerGraph) -> None:
        self._workload, self._graph, self._world = workload, graph, workload.world
        self._segments = [graph.segment(start, start + 1) for start in range(len(graph.layers))]
        self._has_collectives = count_collectives(workload.objective) > 0

    def describe(self, rows: int, memory: int) -> list[Layer]:
        """Returns the layers, with their times at the smallest local batch size."""
        # Tracing has filled them, and the optimizer's trial needs the room.
        self._workload.gradient_buffers.clear()
        updates, residents = self._updates()
        fixed, per_sample = map(self._agreed, zip(*saved_bytes(self._workload, self._segments)))
        layers = [
            Layer(
                name=self._graph.layers[at].name,
                inputs=inputs_of(segment, self._graph),
                parameter_bytes=sum(each.nbytes for each in _trained(segment)),
                batches=[rows],
                times_us=[0.0],
                update_us=updates[at],
                collectives=count_collectives(segment.module),
                resident_bytes=residents[at] + fixed[at],
                saved_bytes_per_sample=per_sample[at],
            )
            for at, segment in enumerate(self._segments)
        ]
        times = self.passes_us(rows) if can_time(layers, rows, memory) else None
        if times is None:
            raise BadInput(
                f"{rows} samples do not fit on a device. "
                "Use a smaller global batch, or more devices."
            )
        return [dataclasses.replace(each, times_us=[time]) for each, time in zip(layers, times)]

    def passes_us(self, rows: int) -> list[float] | None:
        """Times forward and backward at a local batch size, or returns None if out of memory."""
        shard = self._workload.shard
        # Batch norm can take a single sample only as part of a wider layer.
        shard.enter(max(math.ceil(shard.global_batch / rows), 1 if rows > 1 else 2))
        try:
            with buffers_kept(self._workload.objective):
                times = self._time_passes(rows)
        except torch.cuda.OutOfMemoryError:
            times = [math.inf] * len(self._segments)
        shard.enter(1)
        self._workload.gradient_buffers.clear()
        times = self._world.largest(times)
        return None if math.inf in times else times

    def _agreed(self, sizes: Sequence[int]) -> list[int]:
        """Ranks must skip the same batch sizes, even on unlike devices."""
        return list(map(int, self._world.largest(sizes)))

    def _time_passes(self, rows: int) -> list[float]:
        values: dict[str, Any] = {BATCH: resized(self._workload.example, rows)}
        last_reader = {name: segment for segment in self._segments for name in segment.inputs}
        times = []
        for segment in self._segments:
            run = functools.partial(self._both_passes, segment, values)
            times.append(typical_us(self._as_graphs(segment, values, run), self._world))
            for name in segment.inputs:
                if last_reader[name] is segment:
                    del values[name]
        return times

    def _as_graphs(self, segment: Segment, values: dict[str, Any], run: Replay) -> Replay:
        """Returns the passes as the job will launch them."""
        workload = self._workload
        if not workload.graphs or (workload.shard.width > 1 and self._has_collectives):
            return run
        run()
        eager, inputs = Eager(segment.module, workload.autocast), map(values.get, segment.inputs)
        try:
            return Graphed(eager, list(inputs), workload.objective, workload.shard).replay
        except Untraceable:
            return run

    def _both_passes(self, segment: Segment, values: dict[str, Any]) -> None:
        inputs = [values[name] for name in segment.inputs]
        self._workload.shard.enter(self._workload.shard.width)
        with self._workload.autocast():
            outputs = segment.module(*inputs)
        leaves = [each for each in inputs if isinstance(each, Tensor) and each.requires_grad]
        ends = [each for each in outputs if each.requires_grad]
        if ends:
            gradients = [each.detach() for each in ends]
            torch.autograd.grad(ends, leaves + _trained(segment), gradients, allow_unused=True)
        for name, output in zip(segment.outputs, outputs):
            values[name] = output.detach().requires_grad_(output.requires_grad)

    def _updates(self) -> tuple[list[float], list[int]]:
        """Returns the optimizer's time on each layer, and the bytes that the layer always has."""
        optimizer = self._workload.recipe.optimizer
        state, optimizer.state = optimizer.state, copy.copy(optimizer.state)
        overhead = typical_us(optimizer.step, self._world)
        times, sizes = [], []
        counted: set[Tensor] = set()
        for segment in self._segments:
            weights = {parameter: parameter.data for parameter in _trained(segment)}
            for parameter, data in weights.items():
                parameter.data, parameter.grad = data.clone(), torch.full_like(data, 1e-3)
                optimizer.state[parameter] = copy.deepcopy(state.get(parameter, {}))
            time = typical_us(optimizer.step, self._world) if weights else 0.0
            times.append(max(0.0, time - overhead))
            own = {*segment.module.parameters(), *segment.module.buffers()} - counted
            counted |= own
            sizes.append(
                sum(each.nbytes for each in own)
                + sum(p.nbytes + bytes_in(optimizer.state[p]) for p in own if p in weights)
            )
            for parameter, data in weights.items():
                parameter.data, parameter.grad = data, None
                del optimizer.state[parameter]
        optimizer.state = state
        return self._world.largest(times), sizes


def can_time(layers: list[Layer], rows: int, memory: int) -> bool:
    """Tells whether each layer alone has room for these samples. On a CPU, trying could kill."""
    return all(peak([dataclasses.replace(each, inputs=[])], [1], rows) <= memory for each in layers)


def inputs_of(segment: Segment, graph: LayerGraph) -> list[Input]:
    sizes: dict[int, int] = {}
    for name in segment.inputs:
        if name != BATCH:
            source = graph.producer[name]
            sizes[source] = sizes.get(source, 0) + graph.values[name].bytes_per_sample
    return [Input(source, size) for source, size in sizes.items()]


def _trained(segment: Segment) -> list[Tensor]:
    return [each for each in segment.module.parameters() if each.requires_grad]
