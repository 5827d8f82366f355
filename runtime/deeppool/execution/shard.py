"""The part of the global batch that the running layer sees. Batch norm and dropout ask it."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from deeppool.planning.samples import local_batch


def mix(*parts: object) -> int:
    """Returns a seed that depends on all of `parts`, and is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest(), "big")


class Shard:
    def __init__(self, global_batch: int, rank: int, seed: int) -> None:
        self.global_batch = global_batch
        self.rank = rank
        self.seed = seed
        self.step = 0
        self.width = 1
        # None at a width above 1 rehearses the work without the other ranks.
        self.group: Any = None
        # How often `enter` has been called.
        self.runs = 0
        # While a graph is made, dropout's masks by their numbers. They are drawn outside it.
        self.masks: dict[int, Any] | None = None
        self._origin = 0

    @property
    def rows(self) -> int:
        return local_batch(self.global_batch, self.width, self.rank)

    def enter(self, width: int, group: Any = None, layer: int = 0, draws_before: int = 0) -> None:
        """Prepares for a run of layers, whose own random numbers differ from rank to rank."""
        self.width, self.group = width, group
        self.runs += 1
        self._origin = mix(self.seed, self.step, self.rank, layer)
        torch.default_generator.manual_seed(self._origin + draws_before)

    def seed_device(self, device: torch.device) -> None:
        """Seeds a GPU's own random numbers for this step."""
        if device.type == "cuda":
            torch.cuda.manual_seed(mix(self.seed, self.step, self.rank))

    @property
    def draws(self) -> int:
        """Counts the dropout calls so far in this step, on whichever ranks they ran."""
        return torch.initial_seed() - self._origin

    def draw(self) -> int:
        """Returns the number of the next dropout mask, which is the same on every rank."""
        number = self.draws
        torch.default_generator.manual_seed(self._origin + number + 1)
        return number
