"""The process that owns one device and trains one job on it."""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from deeppool import discovery, layout, report, wire
from deeppool import messages as m
from deeppool.api import IN_WORKER
from deeppool.errors import BadInput, Disconnected
from deeppool.execution.world import COLLECTIVE_TIMEOUT, World
from deeppool.job import JobRequest
from deeppool.network import Address
from deeppool.training.session import run_job


@dataclass(frozen=True)
class WorkerOptions:
    """A worker's place in an allocation, and its flags."""

    allocation_id: str
    address: str
    device: int
    rank: int
    world_size: int
    store_port: int
    be_batch_size: int
    trace: Path | None


def work(coordinator: Address, options: WorkerOptions) -> None:
    os.environ[IN_WORKER] = "1"
    channel = discovery.dial(coordinator)
    cuda = torch.cuda.is_available()
    store = (
        _store(Address(options.address, options.store_port), options) if options.rank == 0 else None
    )
    store_address = None if store is None else str(Address(options.address, store.port))
    channel.send(
        m.WorkerReady(
            options.allocation_id, options.rank, cuda, options.be_batch_size, store_address
        )
    )
    order = channel.expect(m.Train)
    try:
        _enter_folders(order.request, options)
        device = torch.device("cuda", options.device) if cuda else torch.device("cpu")
        store = store or _store(Address.parse(order.store_address), options)
        world = World.join(order.backend, store, options.rank, options.world_size, device)
        channel.send(_train(order.request, world, options, channel))
    except (Exception, SystemExit) as error:
        failed = wire.as_failure(error)
        print(failed.reason, file=sys.stderr)
        channel.send(failed)
    # Leaving would break the other ranks' collectives, and bury the cause under their errors.
    with contextlib.suppress(Disconnected):
        channel.receive()


def _store(address: Address, options: WorkerOptions) -> Any:
    first = options.rank == 0
    return TCPStore(*address, options.world_size, first, COLLECTIVE_TIMEOUT, wait_for_workers=False)


def _enter_folders(request: JobRequest, options: WorkerOptions) -> None:
    save = request.save if options.rank == 0 else None
    background = request.background_checkpoint if options.rank == options.world_size - 1 else None
    for path in filter(None, (request.checkpoint, background, save)):
        if not layout.refreshed(layout.marker_beside(path)).exists():
            raise BadInput(
                f"This node does not share {Path(path).parent} with the coordinator. "
                f"Keep {Path(path).name} on shared storage, like /home."
            )
    if request.folder is not None and Path(request.folder).is_dir():
        os.chdir(request.folder)


def _train(
    request: JobRequest, world: World, options: WorkerOptions, channel: wire.Channel
) -> m.Completed:
    def tell(message: m.Message) -> None:
        report.show(message)
        if world.rank == 0 or isinstance(message, m.Trouble):
            channel.send(message)

    print(f"Rank {world.rank} of {world.size} trains on {world.device} ({world.backend}).")
    result = run_job(request, world, tell, options.trace)
    print(f"Training job <{result.job.name}> is finished.")
    print(report.timing_line(result))
    return m.Completed(result)
