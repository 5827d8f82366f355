"""The memory that a device has, and that each layer takes."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deeppool.execution.graph import BATCH, Segment
from deeppool.execution.objective import buffers_kept, resized
from deeppool.training.workload import Workload

# The rest is for fragmentation, and the workspaces of cuDNN and NCCL.
_USABLE = 0.9


def device_memory(workload: Workload) -> int:
    """Returns the bytes that tensors may take on the smallest device, those already there too."""
    world = workload.world
    if world.device.type == "cuda":
        own = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    else:
        state = workload.recipe.optimizer.state
        held = sum(each.nbytes + bytes_in(state.get(each, {})) for each in _weights(workload))
        hosts = world.identify(socket.gethostname())
        own = held + _free_host_memory(hosts.count(hosts[world.rank]))
    return int(_USABLE * -world.largest([-own])[0])


def saved_bytes(workload: Workload, segments: list[Segment]) -> list[tuple[int, int]]:
    """Returns what each layer keeps for the backward pass: a fixed part, and a sample's."""
    with buffers_kept(workload.objective):
        two, three = (_saved_with(rows, workload, segments) for rows in (2, 3))
    return [(max(0, 3 * a - 2 * b), max(0, b - a)) for a, b in zip(two, three)]


def bytes_in(state: dict[str, Any]) -> int:
    return sum(each.nbytes for each in state.values() if isinstance(each, Tensor))


def _weights(workload: Workload) -> list[Tensor]:
    return [*workload.objective.parameters(), *workload.objective.buffers()]


def _saved_with(rows: int, workload: Workload, segments: list[Segment]) -> list[int]:
    # The tensors are held on to, so that no address comes up twice.
    seen = {each.untyped_storage().data_ptr(): each for each in _weights(workload)}
    sizes: list[int] = []

    def count(tensor: Tensor) -> None:
        if not tensor.is_sparse and (storage := tensor.untyped_storage()).data_ptr() not in seen:
            seen[storage.data_ptr()] = tensor.detach()
            sizes[-1] += storage.nbytes()

    values: dict[str, Any] = {BATCH: resized(workload.example, rows)}
    workload.shard.enter(1)
    with workload.autocast(), torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
        for segment in segments:
            sizes.append(0)
            outputs = segment.module(*(values[name] for name in segment.inputs))
            values.update(zip(segment.outputs, outputs))
    return sizes


def _free_host_memory(workers: int) -> int:
    """Returns one worker's share of what the host has free, and of what Slurm has booked."""
    free = _kib("/proc/meminfo", "MemAvailable") // workers
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    booked_mib = int(
        os.environ.get("SLURM_MEM_PER_NODE") or cpus * int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    )
    if booked_mib:
        free = min(free, 1024 * booked_mib // workers - _kib("/proc/self/status", "RssAnon"))
    return 1024 * free


def _kib(file: str, key: str) -> int:
    return int(re.findall(rf"^{key}:\s*(\d+)", Path(file).read_text(), re.MULTILINE)[0])
