"""The random numbers that a recipe or a Dataset is likely to draw on the CPU."""

from __future__ import annotations

import random
import sys

import torch

# PyTorch has imported it, if it is installed.
_numpy = sys.modules.get("numpy")


def seed_host(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if _numpy:
        _numpy.random.seed(seed % 2**32)


def host_state() -> object:
    """Returns a value that changes with each draw."""
    _, keys, place, *_ = _numpy.random.get_state() if _numpy else ("", [], 0)
    return random.getstate(), list(keys), place, torch.get_rng_state().tolist()
