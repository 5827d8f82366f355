"""The demonstration on a GPU: CUDA graphs, replayed one at a time on a low-priority stream.

A running kernel is never interrupted, so the job waits for at most what one piece has launched.
"""

from __future__ import annotations

import threading
from typing import Any

import torch

from deeppool.background.runner import Runner
from deeppool.background.work import PiecewiseStep
from deeppool.catalog import IMAGENET_IMAGE

_WARM_UP_STEPS = 3
_HEADROOM = 1.25
_cuda: Any = torch.cuda


class LowPriorityStream(Runner):
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._device = torch.device("cuda", _cuda.current_device())
        # Between steps the job's activations are free, and must not be taken from it.
        needed = int(_HEADROOM * _cuda.max_memory_allocated()) - _cuda.memory_allocated()
        ballast = torch.empty(needed, dtype=torch.uint8, device=self._device)
        # 0 is the lowest priority; the job's own stream has -1.
        self._stream = _cuda.Stream(priority=0)
        with _cuda.stream(self._stream):
            bf16 = _cuda.get_device_capability()[0] >= 8
            self.work = PiecewiseStep(batch_size, IMAGENET_IMAGE, self._device, bf16)
            # cuDNN must choose its kernels, and SGD make its buffers, before the capture.
            for piece in self.work.pieces * _WARM_UP_STEPS:
                piece()
        self._graphs = self._capture()
        del ballast
        self._allowed = threading.Event()
        self._closing = False
        self._failure: RuntimeError | None = None
        self._thread = threading.Thread(target=self._replay, daemon=True)
        self._thread.start()

    def allow(self, running: bool) -> None:
        (self._allowed.set if running else self._allowed.clear)()

    def poll(self) -> None:
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._closing = True
        self._allowed.set()
        self._thread.join()

    def _capture(self) -> list[Any]:
        """Records the pieces as CUDA graphs, which share memory since they replay in this order."""
        pool, graphs = _cuda.graph_pool_handle(), []
        for piece in self.work.pieces:
            graphs.append(_cuda.CUDAGraph())
            # NCCL's watchdog and the data loader make CUDA calls from their own threads.
            with _cuda.graph(graphs[-1], pool, self._stream, capture_error_mode="thread_local"):
                piece()
        return graphs

    def _replay(self) -> None:
        _cuda.set_device(self._device)
        # Waiting on a blocking event frees both the CPU and the interpreter lock.
        done = _cuda.Event(blocking=True)
        try:
            with _cuda.stream(self._stream):
                while True:
                    for graph in self._graphs:
                        self._allowed.wait()
                        if self._closing:
                            return
                        graph.replay()
                        done.record()
                        done.synchronize()
                    self.samples += self._batch_size
        except RuntimeError as error:
            self._failure = error
