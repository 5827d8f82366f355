"""A recipe made ready on this rank's device, before any plan."""

from __future__ import annotations

import contextlib
from collections.abc import Sized
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import IterableDataset, default_collate

from deeppool.errors import BadInput
from deeppool.execution import cuda_graphs
from deeppool.execution.batch_norm import is_plain, use_batch_norm
from deeppool.execution.channels_last import use_channels_last
from deeppool.execution.dropout import use_global_dropout
from deeppool.execution.graph import LayerGraph
from deeppool.execution.linear import GradientBuffers
from deeppool.execution.objective import Batch, Objective
from deeppool.execution.recording import Untraceable, record
from deeppool.execution.shard import Shard
from deeppool.execution.tracing import trace
from deeppool.execution.world import World
from deeppool.job import JobRequest
from deeppool.recipe import Recipe
from deeppool.training.optimizers import fuse, settle_state

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_SAMPLES_COMPARED = 32


def length_of(data: object) -> int | None:
    return len(data) if isinstance(data, Sized) else None


class Workload:
    def __init__(
        self, recipe: Recipe, request: JobRequest, global_batch: int, world: World
    ) -> None:
        self.recipe, self.world = recipe, world
        self.name = recipe.name or type(recipe.model).__name__
        self.shard = Shard(global_batch, world.rank, request.seed)
        self.precision = _choose_precision(request.precision, world)
        self.collate = recipe.collate or default_collate

        collated = self.collate([_first_item(recipe.data)])
        self.objective = Objective(recipe.model, recipe.loss or functional.cross_entropy, collated)
        _require_known_parameters(recipe, self.objective)
        self.objective.to(world.device)
        self.example = self.to_batch(collated)
        for tensor in [*self.objective.parameters(), *self.objective.buffers()]:
            world.copy_from_first(tensor)
        self.graphs = request.graphs
        self.notices: list[str] = []
        use_global_dropout(recipe.model, self.shard)
        obstacle = self._why_not_global_batch_norm() if request.batch_norm == "auto" else None
        self.notices += [obstacle] if obstacle else []
        everywhere = request.batch_norm != "local" and obstacle is None
        use_batch_norm(recipe.model, self.shard, everywhere=everywhere)
        self.gradient_buffers = GradientBuffers(self.shard)
        if world.device.type == "cpu" and self.precision == "fp32":
            self.gradient_buffers.use_in(recipe.model)
        if request.graphs:
            self._take_fast_path()
        settle_state(recipe.optimizer)

    def to_batch(self, collated: Any) -> Batch:
        tensors = self.objective.flatten(collated)
        return tuple(each.to(self.world.device, non_blocking=True) for each in tensors)

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.precision == "fp32":
            return contextlib.nullcontext()
        # A cached cast would join the autograd graphs of stages that share a weight.
        return torch.autocast(self.world.device.type, _TYPES[self.precision], cache_enabled=False)

    def trace(self) -> LayerGraph:
        with self.autocast():
            return trace(self.objective, self.example, self.shard, self._shapes_vary)

    def _take_fast_path(self) -> None:
        fuse(self.recipe.optimizer)
        # Another optimizer may `view` the weights, which only its first step would show.
        if type(self.recipe.optimizer).__module__.startswith("torch.optim.") and (
            obstacle := use_channels_last(self.objective, self.example, self.autocast, self.shard)
        ):
            self.notices.append(f"{self.name} does not run channels-last ({obstacle}).")
        if obstacle := cuda_graphs.why_unavailable(self.world.device):
            self.graphs = False
            self.notices.append(f"The job runs eagerly, since {obstacle}.")

    def _shapes_vary(self) -> bool:
        data = self.recipe.data
        if isinstance(data, IterableDataset):
            # A stream cannot be sampled. Only a `collate` of its own could pad it.
            return self.recipe.collate is not None
        count = length_of(data) or 1
        places = range(0, count, max(1, count // _SAMPLES_COMPARED))
        batches = (self.objective.flatten(self.collate([data[place]])) for place in places)
        return len({tuple(each.shape for each in batch) for batch in batches}) > 1

    def _why_not_global_batch_norm(self) -> str | None:
        """Returns a notice if ranks may take different paths, which hangs global batch norm."""
        if self.world.size > 1 and any(map(is_plain, self.recipe.model.modules())):
            try:
                record(self.objective)
            except Untraceable as error:
                return (
                    f"Batch norm uses each rank's own samples, since {self.name} cannot be traced "
                    f"({error}). If all ranks always run the same layers, use --batch-norm global."
                )
        return None


def _require_known_parameters(recipe: Recipe, objective: Objective) -> None:
    known = set(objective.parameters())
    if not all(known.issuperset(group["params"]) for group in recipe.optimizer.param_groups):
        raise BadInput(
            "The optimizer has a parameter that belongs to neither the model nor the loss. "
            "Register it in the model, or make the loss an nn.Module that holds it."
        )


def _first_item(data: Any) -> Any:
    try:
        return next(iter(data)) if isinstance(data, IterableDataset) else data[0]
    except (StopIteration, IndexError):
        if length_of(data):
            raise
        raise BadInput("The recipe's data is empty.") from None


def _choose_precision(asked: str, world: World) -> str:
    """Chooses by the oldest GPU: bf16 from Ampere on, and fp16 on Volta and Turing."""
    if asked != "auto":
        return asked
    major = torch.cuda.get_device_capability()[0] if world.device.type == "cuda" else 0
    oldest = -world.largest([-major])[0]
    return "bf16" if oldest >= 8 else "fp16" if oldest >= 7 else "fp32"
