"""A model cut into layers, any run of which can be made a module of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from deeppool.execution.objective import Objective

BATCH = "batch"
LOSS = "loss"
TERMS = "the loss's terms"
# In a node's `meta`: it reads no sample, so each run of layers that needs it works it out anew.
RECOMPUTED = "recomputed"


def count_rows(value: Any) -> int:
    return len(value if isinstance(value, torch.Tensor) else value[0])


def is_at_hand(node: fx.Node) -> bool:
    """Tells whether every rank can have the node's result without another's help."""
    return node.op == "get_attr" or RECOMPUTED in node.meta


@dataclass(frozen=True)
class Value:
    """A tensor that has a row for each sample, and so can move between ranks."""

    sample_shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool

    @property
    def bytes_per_sample(self) -> int:
        return torch.Size(self.sample_shape).numel() * self.dtype.itemsize


@dataclass(frozen=True)
class GraphLayer:
    name: str
    nodes: list[fx.Node]
    # How often the layers before it call dropout.
    draws_before: int = 0


@dataclass(frozen=True)
class Segment:
    """`module` takes the values named in `inputs`, and returns those named in `outputs`."""

    module: nn.Module
    inputs: list[str]
    outputs: list[str]


class LayerGraph:
    def __init__(
        self, objective: Objective, layers: list[GraphLayer], values: dict[str, Value]
    ) -> None:
        self.objective = objective
        self.layers = layers
        self.values = values
        self.why_not_finer: str | None = None
        self.producer = {
            node.name: position for position, layer in enumerate(layers) for node in layer.nodes
        }

    @classmethod
    def whole(cls, objective: Objective) -> LayerGraph:
        """Returns the model as a single layer, which is all that data parallelism needs."""
        return cls(objective, [GraphLayer("model", [])], {})

    def segment(self, start: int, stop: int) -> Segment:
        if stop - start == len(self.layers):
            return Segment(_Untraced(self.objective), [BATCH], [LOSS])
        nodes = [node for layer in self.layers[start:stop] for node in layer.nodes]
        inside = set(nodes)
        sources = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
        inputs = [each for each in sources if each not in inside and not is_at_hand(each)]
        outputs = [node for node in nodes if not inside.issuperset(node.users)]

        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {each: graph.placeholder(each.name) for each in inputs}

        def copy(node: fx.Node) -> fx.Node:
            if node not in copies and node.target is count_rows:
                copies[node] = graph.call_function(count_rows, (copies[inputs[0]],))
            elif node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        for node in nodes:
            copy(node)
        graph.output(tuple(copies[node] for node in outputs))
        module = fx.GraphModule(nodes[0].graph.owning_module or {}, graph)
        return Segment(module, [each.name for each in inputs], [each.name for each in outputs])


class _Untraced(nn.Module):
    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective

    def forward(self, batch: Any) -> tuple[torch.Tensor]:
        return (self.objective(batch),)
