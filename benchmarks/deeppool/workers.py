"""Fresh worker processes, set up as the launcher would, each on its own cores or GPU."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

from benchmarks.deeppool import slow_link
from deeppool.execution.world import World
from deeppool.launcher.node import worker_environment


def on_workers(
    size: int, function: Callable[..., object], *arguments: object, link: str | None = None
) -> list[Any]:
    """Returns each rank's `function(world, *arguments)`, which must be JSON.

    `link` is the rate, in tc's words, of the link between two workers.
    """
    os.environ.update(worker_environment("127.0.0.1", size))
    with tempfile.TemporaryDirectory() as folder:
        start_processes(_work, (size, Path(folder), link, function, arguments), size)  # type: ignore[no-untyped-call]
        return [json.loads(Path(folder, str(rank)).read_text()) for rank in range(size)]


def _work(
    rank: int, size: int, folder: Path, link: str | None, function: Any, arguments: Any
) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[rank::size] or cores)
    cuda = torch.cuda.is_available()
    store = dist.FileStore(str(folder / "store"), size)  # type: ignore[attr-defined]
    device = torch.device("cuda", rank) if cuda else torch.device("cpu")
    if link:
        slow_link.join(rank, store, link)
    # NCCL would go round the link.
    world = World.join("nccl" if cuda and not link else "gloo", store, rank, size, device)
    (folder / str(rank)).write_text(json.dumps(function(world, *arguments)))
    world.total([0])
    dist.destroy_process_group()
