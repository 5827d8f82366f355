"""Finds a model's layers. In a transformer, each block is one.

Otherwise a layer starts at an operation with weights, at a join, or at the head of a branch. It
takes in the activations, norms and poolings that follow, which are never worth moving samples for.
"""

from __future__ import annotations

import operator
from collections import Counter
from typing import Callable

import torch
from torch import fx, nn

from deeppool.execution import fidelity
from deeppool.execution.exporting import BLOCK, blocks_of, export, hides_blocks
from deeppool.execution.graph import (
    RECOMPUTED,
    GraphLayer,
    LayerGraph,
    Value,
    count_rows,
    is_at_hand,
)
from deeppool.execution.objective import Batch, Loss, Objective, buffers_kept, resized
from deeppool.execution.probe import Probe
from deeppool.execution.recording import Untraceable, record
from deeppool.execution.shard import Shard


def trace(
    objective: Objective,
    example: Batch,
    shard: Shard,
    shapes_vary: Callable[[], bool] = lambda: False,
) -> LayerGraph:
    def by_operation() -> LayerGraph:
        return _layers(objective, record(objective), example, shard, by_block=False)

    coarse = hides_blocks(objective.model)
    if not coarse:
        try:
            return by_operation()
        except Untraceable:
            if not blocks_of(objective):
                raise
    try:
        if shapes_vary():
            raise Untraceable("its samples differ in shape; pad them to a fixed size")
        exported = export(objective, example, shard.global_batch)
        return _layers(objective, exported, example, shard, by_block=True)
    except Untraceable as error:
        if not coarse:
            raise
        try:
            graph = by_operation()
        except Untraceable:
            raise error from None
        graph.why_not_finer = str(error)
        return graph


def _layers(
    objective: Objective, traced: fx.GraphModule, example: Batch, shard: Shard, *, by_block: bool
) -> LayerGraph:
    try:
        fidelity.require_same_result(objective, traced, resized(example, 2), shard)
        # Export takes it for granted that there are several samples, and batch norm needs them.
        few = resized(example, 1 if by_block else 2)
        fidelity.require_same_gradients(objective, traced, few, shard, exported=by_block)
        with buffers_kept(objective):
            fidelity.require_loss_without_weights(objective, resized(example, 2))
            versions = [buffer._version for buffer in objective.buffers()]
            probes = [Probe(traced, shard).watch(resized(example, rows)) for rows in (2, 3)]
            if by_block and versions != [buffer._version for buffer in objective.buffers()]:
                raise Untraceable("its forward pass changes a buffer")
    except Exception as error:
        raise Untraceable.because_of(error) from error
    if by_block:
        _mark_recomputed(traced, probes[0])
    values = {
        name: value
        for name, value in probes[0].values.items()
        if probes[1].values.get(name) == value
    }
    return LayerGraph(objective, _cut(traced, values, probes[0], by_block), values)


def _mark_recomputed(traced: fx.GraphModule, probe: Probe) -> None:
    """Marks masks, positions and the like, which would otherwise tie all their users together."""
    for node in traced.graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op != "call_function" or is_random or not node.users:
            continue
        changers = probe.changed_by.get(node.name)
        # A new tensor that only goes on to be filled in place is as good as one that is not.
        is_settled = not changers or [user.name for user in node.users] == changers[:1]
        if node.target is count_rows or (is_settled and all(map(is_at_hand, node.all_input_nodes))):
            node.meta[RECOMPUTED] = True


def _cut(
    traced: fx.GraphModule, values: dict[str, Value], probe: Probe, by_block: bool
) -> list[GraphLayer]:
    nodes = [n for n in traced.graph.nodes if n.op not in ("placeholder", "output")]
    nodes = [node for node in nodes if not is_at_hand(node)]
    starts, name_of = (_starts_block, _block_name) if by_block else (_starts, _name)
    place = {node.name: position for position, node in enumerate(nodes)}
    runs: list[list[fx.Node]] = []
    bound_until, has_work = -1, False
    for position, node in enumerate(nodes):
        if not runs or (has_work and position > bound_until and starts(node, runs[-1], traced)):
            runs.append([])
        runs[-1].append(node)
        has_work = has_work or node.target is not operator.getitem
        # What cannot move, or is later changed in place, stays in one layer with those who use it.
        bound = [] if node.name in values else [user.name for user in node.users]
        bound += probe.changed_by.get(node.name, [])
        bound_until = max([bound_until, *(place.get(name, -1) for name in bound)])

    seen: Counter[str] = Counter()
    layers = []
    for run in runs:
        name = name_of(run, traced)
        seen[name] += 1
        suffix = f" #{seen[name]}" if seen[name] > 1 else ""
        layers.append(GraphLayer(name + suffix, run, probe.draws_before[run[0].name]))
    return layers


def _starts_block(node: fx.Node, current: list[fx.Node], traced: fx.GraphModule) -> bool:
    return bool(node.meta.get(BLOCK, "") != current[-1].meta.get(BLOCK, ""))


def _block_name(run: list[fx.Node], traced: fx.GraphModule) -> str:
    if block := next(filter(None, (node.meta.get(BLOCK) for node in run)), None):
        return str(block).removeprefix("model.")
    if run[-1].target == "loss":
        return "head"
    return "embedding" if run[0].all_input_nodes[0].op == "placeholder" else "between blocks"


def _starts(node: fx.Node, current: list[fx.Node], traced: fx.GraphModule) -> bool:
    if node.op == "call_module" and isinstance(traced.get_submodule(str(node.target)), Loss):
        return False
    sources = [each for each in node.all_input_nodes if each.op != "get_attr"]
    outside = any(each not in current for each in sources)
    after_fork = any(len(each.users) > 1 for each in sources) and node.op == "call_module"
    return outside or after_fork or _has_weights(node, traced)


def _has_weights(node: fx.Node, traced: fx.GraphModule) -> bool:
    if node.op == "call_module":
        weights = list(traced.get_submodule(str(node.target)).parameters())
    else:
        names = [str(each.target) for each in node.all_input_nodes if each.op == "get_attr"]
        weights = [operator.attrgetter(name)(traced) for name in names]
    return any(isinstance(each, nn.Parameter) and each.dim() > 1 for each in weights)


def _name(run: list[fx.Node], traced: fx.GraphModule) -> str:
    working = [node for node in run if node.target is not operator.getitem] or run
    head = next((node for node in working if _has_weights(node, traced)), working[0])
    return str(head.target).removeprefix("model.") if head.op == "call_module" else head.name
