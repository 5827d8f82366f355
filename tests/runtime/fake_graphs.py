"""CUDA graphs on the CPU, as PyTorch's and NVIDIA's manuals describe them.

A capture runs the Python once, and leaves memory as it was. A replay runs no Python: only the same
operations, with the same numbers as arguments, on the same memory. Reading a tensor's value during
a capture is an error, and so is using another generator than the default one.
"""

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from deeppool.execution import cuda_graphs

aten = torch.ops.aten
WAITING = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
replays = 0


def tensors_in(tree):
    return [each for each in pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def by_address(tree):
    """A graph knows memory, and not the tensors that now or later stand for it."""
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def written_by(func, args, kwargs):
    given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
    return tensors_in(
        [
            given.get(each.name)
            for each in func._schema.arguments
            if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
        ]
    )


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten, self.made = [], [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in WAITING or "c10d" in func.namespace:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if kwargs.get("generator") is not None:
            raise RuntimeError("Attempt to increase offset for a generator not in capture mode")
        written = written_by(func, args, kwargs)
        self.overwritten += [(each.detach(), each.detach().clone()) for each in written]
        given = by_address((args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            known = {memory_of(each) for each in tensors_in(given)}
            made = [None if memory_of(x) in known else x.detach() for x in tensors_in(result)]
            self.operations.append((func, *given, made))
            self.made += [each for each in made if each is not None]
        return result

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)
        for tensor in self.made:
            if tensor.is_floating_point():
                tensor.data.fill_(torch.nan)

    def replay(self):
        global replays
        replays += 1
        for func, args, kwargs, made in self.operations:
            with torch.no_grad():
                for place, result in zip(made, tensors_in(func(*args, **kwargs)), strict=True):
                    if place is not None:
                        place.data.copy_(result)


def memory_of(tensor):
    return tensor.untyped_storage().data_ptr()


def capture(*calls):
    graphs = [Graph() for _ in calls]
    try:
        for graph, call in zip(graphs, calls, strict=True):
            with graph:
                call()
    finally:
        for graph in reversed(graphs):
            graph.undo()
    return [graph.replay for graph in graphs]


def with_graphs(world, function, *arguments):
    """Calls `function` on a rank whose device has graphs. Returns its result, and the replays."""
    cuda_graphs.capture, cuda_graphs.why_unavailable = capture, lambda device: None
    return function(world, *arguments), replays
