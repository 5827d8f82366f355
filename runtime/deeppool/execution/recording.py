"""Records a forward pass with torch.fx, and notices what such a record would leave out."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from torch import fx, nn

from deeppool.execution.objective import Loss, Objective, buffers_kept
from deeppool.host_random import host_state


class Untraceable(Exception):
    """The model cannot be traced. The message says why, in one line."""

    @classmethod
    def because_of(cls, error: Exception) -> Untraceable:
        return cls(first_line(error))


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or repr(error)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, Loss) or super().is_leaf_module(m, module_qualified_name)


def record(objective: Objective) -> fx.GraphModule:
    with without_side_effects(objective.model):
        graph = _Tracer().trace(objective)
    return fx.GraphModule(objective, graph)


@contextlib.contextmanager
def without_side_effects(module: nn.Module) -> Iterator[None]:
    """Refuses a forward pass that has any, and leaves the module as it was even if it fails."""
    before = host_state()
    try:
        with buffers_kept(module), attributes_kept(module) as changed:
            yield
    except Exception as error:
        # Tracing runs the user's code on stand-ins for tensors, so anything may be raised.
        raise Untraceable.because_of(error) from error
    if changed:
        raise Untraceable(f"its forward pass changes self.{changed[0]}")
    if host_state() != before:
        raise Untraceable("its forward pass draws random numbers that a record would freeze")


@contextlib.contextmanager
def attributes_kept(model: nn.Module) -> Iterator[list[str]]:
    """Restores changed attributes afterwards, and adds their names to the list that it yields."""
    holders: list[tuple[str, Any]] = []
    for module in model.modules():
        attributes = vars(module)
        holders.append(("", attributes))
        holders += [item for item in attributes.items() if isinstance(item[1], (list, dict))]
    before = [copy.copy(holder) for _, holder in holders]
    changed: list[str] = []
    try:
        yield changed
    finally:
        for (name, holder), old in zip(holders, before):
            now, then = (dict(enumerate(x)) if isinstance(x, list) else x for x in (holder, old))
            keys = [k for k in {**then, **now} if now.get(k, now) is not then.get(k, then)]
            if keys:
                changed.append(keys[0] if name in ("", "_buffers") else name)
                holder.clear()
                (holder.extend if isinstance(holder, list) else holder.update)(old)
