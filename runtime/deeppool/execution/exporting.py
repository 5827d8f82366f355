"""Records a transformer with torch.export, which sees into what torch.fx cannot.

The record looks like one of torch.fx: it takes a batch, uses the model's own weights and dropout
modules, and ends in the loss. It holds for any number of samples, but only for one shape of them.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from deeppool.errors import BadInput
from deeppool.execution.batch_norm import is_plain
from deeppool.execution.graph import BATCH, count_rows
from deeppool.execution.objective import Batch, Objective, resized
from deeppool.execution.recording import Untraceable, first_line, without_side_effects

BLOCK = "block"  # In a node's `meta`: the name of the block that it is in, or "".

_aten = torch.ops.aten
_CAUSAL_HINTS = {nn.TransformerEncoder: "is_causal", nn.TransformerDecoder: "tgt_is_causal"}


def hides_blocks(model: nn.Module) -> bool:
    """Tells whether torch.fx would take a whole stack of blocks for one operation."""
    return any(isinstance(module, tuple(_CAUSAL_HINTS)) for module in model.modules())


def blocks_of(objective: Objective) -> list[str]:
    """Returns the names of the members of each outermost nn.ModuleList."""
    found: list[str] = []
    for name, module in objective.model.named_modules(prefix="model"):
        if isinstance(module, nn.ModuleList) and not _block_of(name, found):
            found += [f"{name}.{child}" for child, _ in module.named_children()]
    return found


def export(objective: Objective, example: Batch, global_batch: int) -> fx.GraphModule:
    if any(map(is_plain, objective.modules())):
        raise Untraceable("an export would keep its batch norm to each rank's own samples")
    prediction = _Prediction(objective)
    rows = torch.export.Dim("rows", min=1, max=max(global_batch, 3))
    # Export would hide a side effect by undoing it. It does record PyTorch's random numbers.
    with without_side_effects(objective.model), torch.random.fork_rng([]), torch.no_grad():
        objective.predict(resized(example, 2))
    try:
        with _exportable(objective.model):
            program = torch.export.export(
                prediction,
                (resized(example, 2),),
                dynamic_shapes=(tuple({0: rows} for _ in example),),
                strict=False,
            )
        return _Translation(objective, program, example).finish(prediction)
    except Exception as error:
        reason = f"PyTorch {torch.__version__} cannot export it: {first_line(error)}"
        raise Untraceable(reason) from error


class _Prediction(nn.Module):
    """All but the loss, which may be any function. It returns tensors alone, as export needs."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.model = objective.model
        self.predict = objective.predict
        # Export restores attributes, but not what a function has closed over.
        layouts: list[Any] = []
        self.note_layout, self.layout = layouts.append, layouts.pop

    def forward(self, batch: Batch) -> list[Tensor | None]:
        leaves, layout = pytree.tree_flatten(
            self.predict(batch), lambda part: not isinstance(part, (tuple, list, dict))
        )
        self.note_layout(layout)
        # This drops a cache of keys and values, which training does not use.
        return [leaf if isinstance(leaf, Tensor) else None for leaf in leaves]


class _Unflatten(nn.Module):
    def __init__(self, layout: Any) -> None:
        super().__init__()
        self._layout = layout

    def forward(self, *leaves: Any) -> Any:
        return pytree.tree_unflatten(leaves, self._layout)


def require_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape[1:] != shape:
        raise BadInput(
            f"A transformer's plan needs samples of one shape, but a tensor that was {list(shape)} "
            f"is now {list(tensor.shape[1:])}. Pad the samples to a fixed size, or train "
            "data-parallel."
        )
    return tensor


@contextlib.contextmanager
def _exportable(model: nn.Module) -> Iterator[None]:
    def give_hint(hint: str, module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Without the hint, PyTorch branches on the mask's values. The result is the same."""
        given = inspect.signature(module.forward).bind(*arguments, **keywords).arguments
        return (), {**given, hint: bool(given.get(hint))}

    with contextlib.ExitStack() as undo:
        for module in model.modules():
            if type(module) in _CAUSAL_HINTS:
                hook = functools.partial(give_hint, _CAUSAL_HINTS[type(module)])
                undo.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
            elif type(module) in (nn.Dropout, nn.Linear) and "forward" in vars(module):
                # Ours, which seed generators and reuse memory, cannot be exported.
                undo.callback(setattr, module, "forward", vars(module).pop("forward"))
        yield


def _block_of(module: str, blocks: list[str]) -> str:
    return next((block for block in blocks if f"{module}.".startswith(f"{block}.")), "")


class _Translation:
    """Copies an exported program, node by node."""

    def __init__(self, objective: Objective, program: Any, example: Batch) -> None:
        self._program, self._example = program, example
        self._dropouts = {n for n, each in objective.named_modules() if type(each) is nn.Dropout}
        self._root = nn.ModuleDict({"model": objective.model, "loss": objective.loss})
        self._blocks = blocks_of(objective)
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._movable: dict[fx.Node, fx.Node] = {}
        self._batch = self._graph.placeholder(BATCH)
        self._rows = self._graph.call_function(count_rows, (self._batch,))
        self._row_symbol = ""

    def finish(self, prediction: _Prediction) -> fx.GraphModule:
        *nodes, output = self._program.graph.nodes
        self._copy_inputs(nodes)
        for node in nodes:
            if node.op == "get_attr":  # The body of a `with torch.no_grad()` or the like.
                self._keep(node, getattr(self._program.graph_module, node.target))
            elif node.op == "call_function" and "._assert_" not in str(node.target):
                self._copy_operation(node)
        leaves = fx.map_arg(output.args[0], lambda source: self._read(source, ""))
        self._root["unflatten"] = _Unflatten(prediction.layout())
        pair = self._graph.call_module("unflatten", tuple(leaves))
        parts = (self._graph.call_function(operator.getitem, (pair, place)) for place in (0, 1))
        self._graph.output(self._graph.call_module("loss", tuple(parts)))
        return fx.GraphModule(self._root, self._graph)

    def _copy_inputs(self, nodes: list[fx.Node]) -> None:
        given = enumerate(self._example)
        for node, spec in zip(nodes, self._program.graph_signature.input_specs):
            if spec.kind.name == "USER_INPUT":
                place, tensor = next(given)
                part = self._graph.call_function(operator.getitem, (self._batch, place))
                shape = tuple(tensor.shape[1:])
                self._copies[node] = self._graph.call_function(require_shape, (part, shape))
                self._row_symbol = str(node.meta["val"].shape[0])
            elif spec.kind.name in ("PARAMETER", "BUFFER"):
                self._copies[node] = self._graph.create_node("get_attr", spec.target)
            else:
                self._keep(node, self._program.constants[spec.target])

    def _keep(self, node: fx.Node, constant: object) -> None:
        setattr(self._root, node.name, constant)
        self._copies[node] = self._graph.create_node("get_attr", node.name)

    def _copy_operation(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt) and str(value) == self._row_symbol:
            self._copies[node] = self._rows
            return
        module, block = self._place_of(node)
        copy = self._graph.node_copy(node, lambda source: self._read(source, block))
        copy.meta = {BLOCK: block}
        if node.target is _aten.view.default:
            copy.target = _aten.reshape.default  # Rows that have moved may lie otherwise.
        elif module in self._dropouts:
            copy.op, copy.target, copy.args = "call_module", module, copy.args[:1]
        self._copies[node] = copy
        # Only rows can move between ranks, and PyTorch's blocks put the sequence first.
        leaves_block = any(self._place_of(user)[1] != block for user in node.users)
        if leaves_block and (dimension := self._batch_dimension(node)):
            self._movable[node] = self._move(copy, dimension, 0, block)

    def _read(self, source: fx.Node, block: str) -> fx.Node:
        if source in self._movable and self._place_of(source)[1] != block:
            return self._move(self._movable[source], 0, self._batch_dimension(source), block)
        return self._copies[source]

    def _move(self, node: fx.Node, source: int, destination: int, block: str) -> fx.Node:
        moved = self._graph.call_function(torch.movedim, (node, source, destination))
        moved.meta[BLOCK] = block
        return moved

    def _batch_dimension(self, node: fx.Node) -> int:
        sizes = list(map(str, getattr(node.meta.get("val"), "shape", ())))
        return sizes.index(self._row_symbol) if self._row_symbol in sizes else 0

    def _place_of(self, node: fx.Node) -> tuple[str, str]:
        """Returns the innermost module that ran an operation, and its block."""
        modules = [name for name, _ in node.meta.get("nn_module_stack", {}).values()] or [""]
        blocks = (_block_of(name, self._blocks) for name in modules)
        return modules[-1], next(filter(None, blocks), "")
