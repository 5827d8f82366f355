"""Runs a job's steps, with its reports, validation, checkpoints and background work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

import torch

from deeppool import messages as m
from deeppool.background import Background
from deeppool.job import Job, JobRequest, Result, Validation
from deeppool.training.checkpoint import save_weights
from deeppool.training.checkpointer import Checkpointer
from deeppool.training.stopwatch import Stopwatch
from deeppool.training.trainer import Trainer
from deeppool.training.validation import validate


class Loop:
    def __init__(self, trainer: Trainer, job: Job, request: JobRequest, report: m.Report) -> None:
        self._trainer, self._job, self._request, self._report = trainer, job, request, report
        self._world = trainer.workload.world
        self._clock = Stopwatch(self._world)
        self._background = Background(self._world, request, self._clock.read, report)
        self._checkpointer = Checkpointer(trainer, request, report)
        self._losses: list[torch.Tensor] = []
        self._loss: float | None = None
        self._validation: Validation | None = None
        self._reported_at = self._clock.read()
        if self._world.device.type == "cuda":
            # Background work leaves room for a step's peak, which profiling may have exceeded.
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def run(self, after_step: Callable[[], None] = lambda: None) -> Result:
        with contextlib.closing(self._background):
            timed_steps, seconds = self._train(after_step)
            samples = self._background.samples()
            if self._request.save is not None and self._world.rank == 0:
                save_weights(Path(self._request.save), self._trainer.workload.recipe.model)
            background = self._background.finish()
        self._validate_if(True)
        return Result(
            job=self._job,
            step_ms=1000 * seconds / timed_steps if timed_steps else 0.0,
            loss=self._loss,
            validation=self._validation,
            background_images_per_second=samples / seconds if samples else 0.0,
            slowdown=self._background.slowdown,
            background=background,
        )

    def _train(self, after_step: Callable[[], None]) -> tuple[int, float]:
        """Returns the number of steps after the warm-up, and their seconds."""
        done, steps = self._trainer.position.step, self._job.steps
        report_every = min(max(steps // 8, 1), 50)
        validate_every = self._request.validate_every or steps
        untimed, began = done, self._reported_at
        for step in range(done + 1, steps + 1):
            self._losses.append(self._trainer.step())
            self._background.after_step()
            after_step()
            has_warmed = untimed == done and self._trainer.is_warm
            if has_warmed or step in (done + 1, steps) or step % report_every == 0:
                self._report_progress()
            if has_warmed and step < steps:
                # Only now, so that it gets the memory that the job has left.
                self._background.start(self._trainer.executor)
                self._reported_at = self._clock.read()
                untimed, began = step, self._reported_at
            self._validate_if(step < steps and step % validate_every == 0)
            if self._checkpointer.is_due(last=step == steps):
                with self._interlude():
                    self._checkpointer.save()
        return max(0, steps - untimed), self._clock.read() - began

    def _report_progress(self) -> None:
        # Reading the loss waits for the GPU, so it is done only here.
        (loss,) = self._world.total([float(torch.stack(self._losses).mean())])
        self._loss = self._trainer.require_finite(loss)
        seconds = self._clock.read() - self._reported_at
        self._report(
            m.Progress(
                self._trainer.position.step,
                self._job.steps,
                self._loss,
                len(self._losses) * self._job.global_batch / seconds,
                self._job.tokens_per_sample,
                self._background.progress(seconds),
            )
        )
        self._losses.clear()
        self._reported_at += seconds

    def _validate_if(self, due: bool) -> None:
        if due and self._trainer.workload.recipe.validation is not None:
            with self._interlude():
                self._validation = validate(self._trainer)
            self._report(m.Validated(self._validation))

    @contextlib.contextmanager
    def _interlude(self) -> Iterator[None]:
        with self._clock.stopped(), self._background.held():
            yield
