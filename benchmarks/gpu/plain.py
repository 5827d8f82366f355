"""Training steps as one would write them without DeepPool. Their batches are on the device."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from deeppool.execution.objective import Autocast
from deeppool.recipe import Recipe

_BATCHES = 4
_WARM_UP_STEPS = 3


def eager(recipe: Recipe, batch: int, device: torch.device, cast: Autocast) -> Callable[[], None]:
    recipe.model.to(device)
    batches = _batches(recipe, batch, device)

    def step() -> None:
        recipe.optimizer.zero_grad()
        _train(recipe, cast, *next(batches))

    return step


def graphed(recipe: Recipe, batch: int, device: torch.device, cast: Autocast) -> Callable[[], None]:
    """With channels last and a fused optimizer, all in one CUDA graph. A CPU has no graph."""
    model: Any = recipe.model
    model.to(device, memory_format=torch.channels_last)
    cuda = device.type == "cuda"
    for group in recipe.optimizer.param_groups:
        group.update(fused=True, capturable=cuda)
    batches = _batches(recipe, batch, device)
    static = [each.clone() for each in next(batches)]
    if static[0].dim() == 4:
        static[0] = static[0].contiguous(memory_format=torch.channels_last)

    def whole() -> None:
        recipe.optimizer.zero_grad()
        _train(recipe, cast, *static)

    for _ in range(_WARM_UP_STEPS):
        whole()
    launch = whole
    if cuda:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            whole()
        launch = graph.replay

    def step() -> None:
        for place, tensor in zip(static, next(batches), strict=True):
            place.copy_(tensor)
        launch()

    # A graph does not keep alive the weights that it works on.
    step.recipe = recipe  # type: ignore[attr-defined]
    return step


def _batches(recipe: Recipe, batch: int, device: torch.device) -> Iterator[list[Tensor]]:
    def collated(start: int) -> list[Tensor]:
        items = [recipe.data[index] for index in range(start, start + batch)]
        return [each.to(device) for each in default_collate(items)]

    return itertools.cycle([collated(start) for start in range(_BATCHES)])


def _train(recipe: Recipe, cast: Autocast, inputs: Tensor, targets: Tensor) -> None:
    with cast():
        loss = (recipe.loss or functional.cross_entropy)(recipe.model(inputs), targets)
    torch.autograd.backward(loss)
    recipe.optimizer.step()
