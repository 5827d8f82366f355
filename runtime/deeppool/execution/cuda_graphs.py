"""CUDA graphs: kernels that are recorded once, and then launched together, on the same memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Replay = Callable[[], None]
_cuda: Any = torch.cuda


def why_unavailable(device: torch.device) -> str | None:
    return None if device.type == "cuda" else "CUDA graphs need a GPU"


def capture(*calls: Callable[[], None]) -> list[Replay]:
    """Records the calls without running their kernels. They must be replayed in this order."""
    # cuBLAS must get a workspace in these graphs' own memory. PyTorch frees the stream's usual one
    # with any graph that is dropped.
    torch._C._cuda_clearCublasWorkspaces()
    # While it captures, the allocator cannot give back what it has cached.
    _cuda.empty_cache()
    pool = _cuda.graph_pool_handle()
    try:
        return [_capture(call, pool) for call in calls]
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def _capture(call: Callable[[], None], pool: Any) -> Replay:
    graph = _cuda.CUDAGraph()
    # On the job's own stream. NCCL's watchdog and the loader make CUDA calls from other threads.
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        call()
    except BaseException:
        with contextlib.suppress(RuntimeError):
            _end(graph, pool)
        raise
    _end(graph, pool)
    replay: Replay = graph.replay
    return replay


def _end(graph: Any, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # Older PyTorch then leaves its allocator and its generator capturing, and eager steps fail.
        for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
            with contextlib.suppress(AttributeError, RuntimeError):
                getattr(torch._C, name)(_cuda.current_device(), pool)
        trivial = _cuda.CUDAGraph()
        trivial.capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device="cuda")
        trivial.capture_end()
        raise


@contextlib.contextmanager
def rehearsal(device: torch.device) -> Iterator[None]:
    """Raises at whatever a capture would break on or leave out, while that still does no harm."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.callback(_cuda.set_sync_debug_mode, _cuda.get_sync_debug_mode())
            _cuda.set_sync_debug_mode("error")
        stack.enter_context(_Watch(device))
        yield


class _Watch(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in func.namespace:
            raise RuntimeError(
                "its passes wait for other ranks, as batch norm does without --batch-norm local"
            )
        result = func(*args, **kwargs or {})
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and isinstance(result, torch.Tensor) and result.device != self._device:
            raise RuntimeError("its forward pass draws random numbers that a record would freeze")
        return result
