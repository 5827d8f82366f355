"""The number of terms in a mean cross entropy, by which the ranks' losses must be weighted.

Where labels are padded or masked, or classes are weighted, it is not the number of samples.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deeppool.execution.graph import count_rows

_aten = torch.ops.aten
_LOSSES = {
    functional.cross_entropy,
    functional.nll_loss,
    _aten.cross_entropy_loss.default,
    _aten.nll_loss_nd.default,
}
_ARGUMENTS = ("input", "target", "weight", "reduction", "ignore_index")
_DEFAULTS = {"weight": None, "reduction": "mean", "ignore_index": -100}
# ATen's name for it is 1.
_MEAN = ("mean", 1)


class Terms(TorchFunctionMode):
    """Watches a forward pass, wherever in the model or the loss the cross entropy is called."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Tensor, dict[str, Any]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _LOSSES:
            self._calls.append(
                (result, {**_DEFAULTS, **dict(zip(_ARGUMENTS, args)), **(kwargs or {})})
            )
        return result

    def of(self, loss: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        """Returns the loss's number of terms, and whether that may be other than `rows`."""
        for result, call in self._calls:
            labels, weights = call["target"], call["weight"]
            if result is not loss or call["reduction"] not in _MEAN or labels.is_floating_point():
                continue
            counted = labels != call["ignore_index"]
            terms = counted if weights is None else weights[labels * counted] * counted
            plain = weights is None and call["ignore_index"] < 0 and labels.numel() == rows
            return terms.sum(dtype=_precise(loss)), ~counted.all() | (not plain)
        return loss.new_full((), rows, dtype=_precise(loss)), loss.new_zeros((), dtype=torch.bool)


class WithTerms(nn.Module):
    """The last layers. While `needed`, they give Terms' two figures too, as one tensor."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers
        self.needed = True

    def forward(self, *inputs: Any) -> Any:
        if not self.needed:
            return self.layers(*inputs)
        with Terms() as terms:
            (loss,) = self.layers(*inputs)
        return loss, torch.stack(terms.of(loss, count_rows(inputs[0])))


def _precise(loss: Tensor) -> torch.dtype:
    return torch.promote_types(loss.dtype, torch.float32)
