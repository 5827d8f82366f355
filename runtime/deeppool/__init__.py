"""Burst-parallel training of plain PyTorch models on a cluster. See docs/runtime-api.md.

Importing this does not import torch: only workers need it.
"""

from deeppool.api import cancel, follow, jobs, load_weights, submit, train
from deeppool.errors import BadInput, DeepPoolError
from deeppool.job import BackgroundResult, Result, Validation
from deeppool.recipe import Recipe
from deeppool.status import JobStatus

__all__ = [
    "BackgroundResult",
    "BadInput",
    "DeepPoolError",
    "JobStatus",
    "Recipe",
    "Result",
    "Validation",
    "cancel",
    "follow",
    "jobs",
    "load_weights",
    "submit",
    "train",
]
