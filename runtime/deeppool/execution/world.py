"""A job's workers, as one of them sees them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# Dead workers are found by the coordinator. This has to outlast profiling and slow checkpoints.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)


class World:
    """Wraps the default process group. Every rank must make the same calls, in the same order."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self.backend = str(dist.get_backend())
        # gloo reduces CUDA tensors, but cannot send them.
        self.wire = device if self.backend == "nccl" else torch.device("cpu")
        self._groups: dict[int, Any] = {1: None, self.size: dist.group.WORLD}
        # NCCL lets some ranks exchange tensors only after all of them have met once.
        self.total([0])

    @classmethod
    def join(cls, backend: str, store: Any, rank: int, size: int, device: torch.device) -> World:
        if device.type == "cuda":
            torch.cuda.set_device(device)
            # Ahead of background work, whose stream has the default priority.
            torch.cuda.set_stream(torch.cuda.Stream(priority=-1))  # type: ignore[no-untyped-call]
            torch.backends.cudnn.benchmark = True
        dist.init_process_group(
            backend, store=store, rank=rank, world_size=size, **_tuning(backend)
        )
        return cls(device)

    def group(self, width: int) -> Any:
        """Returns the process group of ranks 0 to `width` - 1, or None if `width` is 1."""
        if width not in self._groups:
            self._groups[width] = dist.new_group(list(range(width)), **_tuning(self.backend))
        return self._groups[width] if width > 1 else None

    def total(self, numbers: Sequence[float]) -> list[float]:
        return self._reduce(numbers, dist.ReduceOp.SUM)

    def largest(self, numbers: Sequence[float]) -> list[float]:
        return self._reduce(numbers, dist.ReduceOp.MAX)

    def identify(self, text: str) -> list[float]:
        """Returns a number for each rank, which is the same where their texts are."""
        numbers = [0] * self.size
        numbers[self.rank] = zlib.crc32(text.encode())
        return self.total(numbers)

    def share(self, text: str, source: int = 0) -> str:
        """Broadcasts one rank's text, without the unpickling that torch's own broadcast does."""
        content = list(text.encode()) if self.rank == source else []
        length = int(self.total([len(content)])[0])
        buffer = torch.tensor(content or [0] * length, dtype=torch.uint8, device=self.wire)
        if length:
            dist.broadcast(buffer, source)
        return bytes(buffer.tolist()).decode()

    def copy_from_first(self, tensor: torch.Tensor) -> None:
        """Overwrites the tensor with rank 0's."""
        if self.size > 1 and tensor.numel():
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, 0)
            tensor.detach().copy_(dense)

    def wait_for_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()

    def _reduce(self, numbers: Sequence[float], operation: Any) -> list[float]:
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.wire)
        dist.all_reduce(tensor, operation)
        return tensor.tolist()


def _tuning(backend: str) -> dict[str, Any]:
    if backend != "nccl":
        return {"timeout": COLLECTIVE_TIMEOUT}
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    return {"timeout": COLLECTIVE_TIMEOUT, "pg_options": options}
