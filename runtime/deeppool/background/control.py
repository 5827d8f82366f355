"""Switches every rank's background work on and off together, as the governor says."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

import torch

from deeppool import messages as m
from deeppool.background.governor import FIRST_ROUND, Governor, Round
from deeppool.background.process import JobProcess
from deeppool.background.requests import background_request
from deeppool.background.runner import Runner
from deeppool.background.stream import LowPriorityStream
from deeppool.errors import BadInput
from deeppool.execution.executor import Executor
from deeppool.execution.world import World
from deeppool.job import DEFAULT_BE_BATCH_SIZE, BackgroundResult, JobRequest
from deeppool.records import from_json
from deeppool.training.checkpoint import steps_in

# What another process takes of a GPU before its first tensor.
_CONTEXT_BYTES = 2**30
# The share by which the job's own memory may still grow.
_HEADROOM = 0.25


class Background:
    """Controls one rank's background work, once it is started.

    Every rank must make the same calls, except for `held`.
    """

    def __init__(
        self, world: World, request: JobRequest, clock: Callable[[], float], report: m.Report
    ) -> None:
        self._world, self._request, self._clock, self._report = world, request, clock, report
        self._governor = Governor(request.max_slowdown)
        self._runner: Runner | None = None
        self._failure: str | None = None
        self._round, self._step = FIRST_ROUND, 0
        self._started = self._live = self._sharing = self._only_in_gaps = False
        self._counted = 0.0
        self._round_began = self._settled = self._sharing_began = 0.0

    @property
    def slowdown(self) -> float | None:
        return self._governor.slowdown

    def start(self, executor: Executor) -> None:
        """Starts the work that the request asks for, beside the job that `executor` runs."""
        if not self._request.background or self._request.be_batch_size == 0:
            return
        self._started = True
        # A recipe is one job, so it gets the one device that a plan leaves idle most.
        if not self._request.background_recipe or self._world.rank == self._world.size - 1:
            with self._surviving_failure():
                self._runner, self._live = self._make_runner(executor), True
                self._runner.poll()
        self._world.total([0])
        self._round_began = self._clock()

    def after_step(self) -> None:
        if not self._started:
            return
        self._step += 1
        if self._step == self._round.settling:
            self._settled = self._clock()
        elif self._step == self._round.alone:
            self._sharing_began = self._clock()
            self._share(True)
        elif self._step == sum(self._round):
            seconds = self._sharing_began - self._settled, self._clock() - self._round_began
            self._share(False)
            self._poll()
            # Rank 0 runs every layer, so it feels every rank's delays.
            wanted = self._governor.next_round(self._round, *seconds)
            agreed = self._world.total(wanted if self._world.rank == 0 else (0, 0))
            self._round, self._step = Round(*map(int, agreed)), 0
            self._round_began = self._clock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        sharing = self._sharing
        self._share(False)
        yield
        self._share(sharing)

    def samples(self) -> int:
        """Returns the number of samples trained so far, on all ranks."""
        return int(self._totals()[0]) if self._started else 0

    def progress(self, seconds: float) -> m.BackgroundProgress | None:
        """Reports on the `seconds` since the last call."""
        if not self._started:
            return None
        samples, step, loss = self._totals()
        speed, self._counted = (samples - self._counted) / seconds, samples
        if step and loss and self._request.background_recipe:
            return m.BackgroundProgress(speed, int(step), loss)
        return m.BackgroundProgress(speed)

    def finish(self) -> BackgroundResult | None:
        """Lets a recipe write its checkpoint, and returns how far it has come."""
        path = self._request.background_checkpoint
        if path is None:
            return None
        if self._live and self._runner is not None:
            with self._surviving_failure():
                self._runner.finish()
        own = self._runner.result if self._runner else BackgroundResult()
        if own.checkpoint is None and self._world.rank == self._world.size - 1:
            # It has not got going, but an earlier run's work may be there.
            with contextlib.suppress(BadInput):
                own = BackgroundResult(path, steps_in(Path(path)))
        text = json.dumps({**dataclasses.asdict(own), "failure": self._failure})
        shared = self._world.share(text, source=self._world.size - 1)
        return from_json(BackgroundResult, json.loads(shared))

    def close(self) -> None:
        if self._live and self._runner is not None:
            self._live = False
            self._runner.close()

    def _make_runner(self, executor: Executor) -> Runner:
        device, memory = self._world.device, 0
        if device.type == "cuda":
            if not self._request.background_recipe:
                return LowPriorityStream(self._request.be_batch_size or DEFAULT_BE_BATCH_SIZE)
            memory = _spare_gpu_memory(executor)
            # A GPU takes turns between processes, whatever their streams' priorities.
            self._only_in_gaps = executor.has_gaps
            executor.on_gap = self._on_gap
        return JobProcess(background_request(self._request), str(device), memory, self._report)

    def _share(self, sharing: bool) -> None:
        self._sharing = sharing
        self._allow(sharing and not self._only_in_gaps)

    def _on_gap(self, idle: bool) -> None:
        if self._sharing and self._live:
            self._world.wait_for_device()
            self._allow(idle)

    def _allow(self, running: bool) -> None:
        if self._live and self._runner is not None:
            self._runner.allow(running)

    def _poll(self) -> None:
        if self._live and self._runner is not None:
            with self._surviving_failure():
                self._runner.poll()

    def _totals(self) -> list[float]:
        self._poll()
        own = self._runner
        return self._world.total([own.samples, own.step, own.result.loss or 0] if own else [0] * 3)

    @contextlib.contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            self.close()
            self._failure = str(error) or repr(error)
            text = f"Rank {self._world.rank} goes on without background work: {self._failure}"
            self._report(m.Trouble(text))


def _spare_gpu_memory(executor: Executor) -> int:
    # Validation brings back the weights that this rank has dropped.
    kept = _HEADROOM * torch.cuda.memory_reserved() + executor.dropped_bytes + _CONTEXT_BYTES
    spare = int(torch.cuda.mem_get_info()[0] - kept)
    if spare <= 0:
        raise RuntimeError("the job leaves too little of the GPU's memory.")
    return spare
