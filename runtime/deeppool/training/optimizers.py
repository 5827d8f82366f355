"""Makes a recipe's optimizer fit its parameters, and a single kernel where PyTorch has one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer


def fuse(optimizer: Optimizer) -> None:
    """Fuses the parameter groups for which the recipe has not chosen an implementation."""
    if type(optimizer) not in (SGD, Adam, AdamW):
        return
    for group in filter(_can_fuse, optimizer.param_groups):
        group["fused"] = True
    optimizer.register_step_pre_hook(_even_out)


def settle_state(optimizer: Optimizer) -> None:
    """Gives the state its parameter's device and layout, whatever they were in a checkpoint."""
    optimizer.load_state_dict(optimizer.state_dict())
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.dim() == 4 and value.shape == parameter.shape:
                state[name] = _laid_out_like(parameter, value)


def _can_fuse(group: dict[str, Any]) -> bool:
    unchosen = group["fused"] is group["foreach"] is None
    plain = not any(map(group.get, ("differentiable", "capturable", "dampening")))
    return (
        unchosen
        and plain
        and all(
            each.dtype in (torch.float32, torch.float64)
            and (each.is_cuda or torch.__version__ >= "2.5")
            for each in group["params"]
        )
    )


def _even_out(optimizer: Optimizer, *_: object) -> None:
    """A fused kernel walks all its tensors alike, and SGD's needs momentum for all or for none."""
    for group in optimizer.param_groups:
        for parameter in group["params"] if group["fused"] else []:
            if parameter.grad is None:
                continue
            parameter.grad = _laid_out_like(parameter, parameter.grad)
            if group.get("momentum") and optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _laid_out_like(parameter: Tensor, tensor: Tensor) -> Tensor:
    if not tensor.is_sparse and tensor.stride() == parameter.stride():
        return tensor
    return torch.empty_like(parameter, dtype=tensor.dtype).copy_(tensor.to_dense())
