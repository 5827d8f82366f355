"""A model and its loss as one module, from a batch to a number."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import torch
from torch import Tensor, nn

from deeppool.errors import BadInput

# The tensors of the inputs, and then those of the targets.
Batch = tuple[Tensor, ...]
Autocast = Callable[[], contextlib.AbstractContextManager[Any]]


class Structure:
    """The shape of a sample's input or target: a tensor, or a tuple or a dict of tensors."""

    def __init__(self, example: Any) -> None:
        self._keys = list(example) if isinstance(example, dict) else None
        self._several = isinstance(example, (tuple, list))
        self.count = len(self.flatten(example))

    def flatten(self, value: Any) -> list[Tensor]:
        if self._keys is not None:
            return [value[key] for key in self._keys]
        return list(value) if self._several else [value]

    def rebuild(self, tensors: Sequence[Tensor]) -> Any:
        if self._keys is not None:
            return dict(zip(self._keys, tensors))
        return tuple(tensors) if self._several else tensors[0]


class Loss(nn.Module):
    """Wraps the loss function so that it is never traced into, and so may be any function."""

    def __init__(self, function: Callable[[Any, Any], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, output: Any, target: Any) -> Tensor:
        loss = self.function(output, target)
        if not isinstance(loss, Tensor) or loss.dim():
            raise BadInput("The recipe's loss must return one number: its mean over the batch.")
        return loss


class Objective(nn.Module):
    def __init__(self, model: nn.Module, loss: Callable[[Any, Any], Tensor], collated: Any) -> None:
        """`collated` is an example of what the data loader gives."""
        super().__init__()
        if not isinstance(collated, (tuple, list)) or len(collated) != 2:
            raise BadInput("Each item of the recipe's data must be a pair: (input, target).")
        self.model = model
        self.loss = Loss(loss)
        self._input, self._target = map(Structure, collated)
        if not all(isinstance(each, Tensor) for each in self.flatten(collated)):
            raise BadInput(
                "An input or a target must be a tensor, an array or a number, or a flat tuple or "
                "dict of those. Convert images and text in the Dataset."
            )

    def flatten(self, collated: Any) -> Batch:
        return (*self._input.flatten(collated[0]), *self._target.flatten(collated[1]))

    def predict(self, batch: Batch) -> tuple[Any, Any]:
        """Returns the model's output and the target."""
        # Indexed one by one, since a traced tuple has no length.
        tensors = [batch[place] for place in range(self._input.count + self._target.count)]
        given = self._input.rebuild(tensors[: self._input.count])
        if isinstance(given, dict):
            output = self.model(**given)
        else:
            output = self.model(*given) if isinstance(given, tuple) else self.model(given)
        return output, self._target.rebuild(tensors[self._input.count :])

    def forward(self, batch: Batch) -> Tensor:
        loss: Tensor = self.loss(*self.predict(batch))
        return loss


def resized(batch: Batch, rows: int) -> Batch:
    """Returns a batch of another size, made by repeating this one's samples."""
    return tuple(each[torch.arange(rows) % len(each)] for each in batch)


@contextlib.contextmanager
def buffers_kept(module: nn.Module) -> Iterator[None]:
    """Restores the model's buffers afterwards, since trial runs change running statistics."""
    before = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, value in before:
            buffer.data.copy_(value)


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        # One by one, since a recipe may keep some parts frozen in eval mode.
        for each, training in modes.items():
            each.training = training
