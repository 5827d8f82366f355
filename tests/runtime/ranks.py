"""Runs a function on each rank of a fresh world. The ranks fork from a server that has torch."""

import multiprocessing
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

from deeppool.execution.world import World

multiprocessing.set_forkserver_preload(["torch", "torch._dynamo"])


def on_ranks(size, function, *arguments, backend="gloo", device="cpu"):
    """Calls `function(world, *arguments)`, and returns each rank's result."""
    with tempfile.TemporaryDirectory() as folder:
        setting = size, Path(folder), backend, device, function, arguments
        torch.multiprocessing.start_processes(_rank, setting, size, start_method="forkserver")
        return [torch.load(Path(folder, str(rank)), weights_only=False) for rank in range(size)]


def _rank(rank, size, folder, backend, device, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    # As under the launcher. The kernel then ranks idle work within the session alone.
    os.setsid()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    place = torch.device("cuda", rank % torch.cuda.device_count()) if device == "cuda" else device
    store = dist.FileStore(str(folder / "store"), size)
    world = World.join(backend, store, rank, size, torch.device(place))
    torch.save(function(world, *arguments), folder / str(rank))
    world.total([0])
    # Workers are killed too: PyTorch 2.3 can hang while it takes gloo down.
    os._exit(0)
