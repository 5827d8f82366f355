"""Training steps as one would write them without DeepPool. Their batches are on the device."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from deeppool.recipe import Recipe
from deeppool.training.workload import Workload

_BATCHES = 4
_WARM_UP_STEPS = 3


def eager(recipe: Recipe, like: Workload) -> Callable[[], None]:
    """It has the device, batch size and precision of `like`."""
    recipe.model.to(like.world.device)
    batches, train = _batches(recipe, like), _training(recipe, like)
    return lambda: train(*next(batches))


def graphed(recipe: Recipe, like: Workload) -> Callable[[], None]:
    """With channels last and a fused optimizer, all in one CUDA graph. A CPU has no graph."""
    model: Any = recipe.model
    model.to(like.world.device, memory_format=torch.channels_last)
    kind: Any = type(recipe.optimizer)
    cuda = like.world.device.type == "cuda"
    settings = recipe.optimizer.defaults | {"fused": True, "capturable": cuda}
    known = settings.keys() & inspect.signature(kind).parameters
    recipe.optimizer = kind(model.parameters(), **{key: settings[key] for key in known})
    batches, train = _batches(recipe, like), _training(recipe, like)
    static = [each.clone() for each in next(batches)]
    if static[0].dim() == 4:
        static[0] = static[0].contiguous(memory_format=torch.channels_last)

    for _ in range(_WARM_UP_STEPS):
        train(*static)
    if cuda:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            train(*static)

    def step() -> None:
        for place, tensor in zip(static, next(batches), strict=True):
            place.copy_(tensor)
        # Naming `train` here also keeps alive the weights that the graph works on.
        if cuda:
            graph.replay()
        else:
            train(*static)

    return step


def _batches(recipe: Recipe, like: Workload) -> Iterator[list[Tensor]]:
    def collated(start: int) -> list[Tensor]:
        items = [recipe.data[start + row] for row in range(like.shard.global_batch)]
        return [each.to(like.world.device) for each in default_collate(items)]

    return itertools.cycle([collated(start) for start in range(_BATCHES)])


def _training(recipe: Recipe, like: Workload) -> Callable[[Tensor, Tensor], None]:
    scaler = torch.GradScaler(like.world.device.type, enabled=like.precision == "fp16")

    def train(inputs: Tensor, targets: Tensor) -> None:
        recipe.optimizer.zero_grad()
        with like.autocast():
            loss = (recipe.loss or functional.cross_entropy)(recipe.model(inputs), targets)
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(recipe.optimizer)
        scaler.update()

    return train
