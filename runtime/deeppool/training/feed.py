"""The order of the samples, which depends on the seed alone, and a rank's part of it.

Shuffled epochs follow each other in one endless stream, so every step has a whole batch and no
sample is dropped. A position in that stream is all that a checkpoint needs.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from deeppool.errors import BadInput
from deeppool.execution.objective import Batch
from deeppool.execution.shard import mix
from deeppool.host_random import seed_host
from deeppool.training.workload import Workload

_MOST_LOADER_WORKERS = 8

# An index into the data, and the seed for that sample's augmentation.
Key = tuple[int, int]


def training_batches(workload: Workload, width: int, position: int) -> Iterator[Batch | None]:
    """Yields this rank's samples for a first layer of this width, from `position` on."""
    data: Any = workload.recipe.data
    shard = workload.shard
    if shard.rank >= width:
        return itertools.repeat(None)
    if isinstance(data, IterableDataset):
        stream = itertools.islice(_repeated(data, shard.seed), position, None)
        return _collated(workload, _rows(stream, shard.global_batch, shard.rank, width))
    starts = itertools.count(position, shard.global_batch)
    places = (range(start + shard.rank, start + shard.global_batch, width) for start in starts)
    keys = ([_key(place, len(data), shard.seed) for place in batch] for batch in places)
    return _loaded(workload, data, keys)


def validation_batches(workload: Workload) -> Iterator[Batch]:
    """Yields this rank's part of one pass over the data, in order."""
    data: Any = workload.recipe.validation
    shard, width = workload.shard, workload.world.size
    if isinstance(data, IterableDataset):
        return _collated(workload, _rows(iter(data), shard.global_batch, shard.rank, width))
    keys = ((index, mix(shard.seed, "validation", index)) for index in range(len(data)))
    return _loaded(workload, data, _rows(keys, shard.global_batch, shard.rank, width))


def _key(place: int, length: int, seed: int) -> Key:
    epoch, offset = divmod(place, length)
    return int(_shuffled(length, seed, epoch)[offset]), mix(seed, "sample", place)


@functools.lru_cache(maxsize=1)
def _shuffled(length: int, seed: int, epoch: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(mix(seed, "epoch", epoch))
    return torch.randperm(length, generator=generator)


def _rows(stream: Iterator[Any], global_batch: int, rank: int, width: int) -> Iterator[list[Any]]:
    while own := list(itertools.islice(stream, global_batch))[rank::width]:
        yield own


def _repeated(data: Iterable[Any], seed: int) -> Iterator[Any]:
    """Repeats a stream for ever. Every rank reads all of it, with the same random numbers."""
    items: Iterator[Any] = iter(())
    for place in itertools.count():
        seed_host(mix(seed, "sample", place))
        item = next(items, None)
        if item is None:
            items = iter(data)
            item = next(items, None)
        if item is None:
            raise BadInput("The recipe's data ran out. Its __iter__ must start again each time.")
        yield item


def _collated(workload: Workload, batches: Iterator[list[Any]]) -> Iterator[Batch]:
    return (workload.to_batch(workload.collate(items)) for items in batches)


class _Seeded(Dataset[Any]):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, key: Key) -> Any:
        seed_host(key[1])
        return self._data[key[0]]


def _loaded(workload: Workload, data: Any, keys: Iterator[list[Key]]) -> Iterator[Batch]:
    cuda = workload.world.device.type == "cuda"
    workers = workload.recipe.loader_workers
    if workers is None:
        cpus = int(os.environ.get("DEEPPOOL_CPUS", "2"))
        workers = min(max(1, cpus - 1), _MOST_LOADER_WORKERS) if cuda else 0
    loader = DataLoader(
        _Seeded(data),
        batch_sampler=keys,
        num_workers=workers,
        collate_fn=workload.collate,
        pin_memory=cuda and workers > 0,
        multiprocessing_context="fork" if workers else None,
    )
    return map(workload.to_batch, loader)
