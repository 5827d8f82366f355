"""The background job's own process. It is an ordinary job on one device, until it gets SIGTERM."""

from __future__ import annotations

import contextlib
import functools
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

from deeppool import messages as m
from deeppool import wire
from deeppool.background.process import DONE
from deeppool.background.requests import ENDLESS
from deeppool.errors import BadInput
from deeppool.execution.world import World
from deeppool.job import Job, JobRequest
from deeppool.records import from_json
from deeppool.training.checkpointer import Checkpointer
from deeppool.training.session import prepare
from deeppool.training.trainer import Trainer
from deeppool.training.validation import validate

_REPORT_SECONDS = 0.1


def main() -> None:
    # If memory runs out, this process should go, and not the job.
    Path("/proc/self/oom_score_adj").write_text("1000")
    pipe, device, memory = int(sys.argv[1]), torch.device(sys.argv[2]), int(sys.argv[3])
    report = functools.partial(_send, pipe)
    try:
        request = from_json(JobRequest, json.load(sys.stdin))
        if request.folder is not None:
            os.chdir(request.folder)
        world = World.join("gloo", dist.HashStore(), 0, 1, device)  # type: ignore[attr-defined]
        if device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(memory / torch.cuda.mem_get_info()[1])
        _run(request, world, report)
    except (Exception, SystemExit) as error:
        report(wire.as_failure(error))
    # PyTorch 2.3 can hang while it takes gloo down.
    for loader in multiprocessing.active_children():
        loader.kill()
    os._exit(DONE)


def _send(pipe: int, message: m.Message) -> None:
    with open(pipe, "wb", closefd=False) as worker:
        worker.write(wire.encode(message))


def _run(request: JobRequest, world: World, report: m.Report) -> None:
    trainer, job, _ = prepare(request, world, report)
    if trainer.position.step:
        report(m.Checkpointed(trainer.position.step))
    if job.steps == ENDLESS and trainer.workload.recipe.schedule is not None:
        raise BadInput("Its recipe has a schedule, which needs a length. Give --background-steps.")
    trainer.follow_schedule(job.steps)
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    checkpointer = Checkpointer(trainer, request, report)
    _train(trainer, job, checkpointer, ending, report)


def _become_idle() -> None:
    """From now on the kernel runs this process and its loaders only when nothing else wants to."""
    for process in [os.getpid(), *(each.pid for each in multiprocessing.active_children())]:
        for thread in Path(f"/proc/{process}/task").glob("*"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))


def _train(
    trainer: Trainer,
    job: Job,
    checkpointer: Checkpointer,
    ending: threading.Event,
    report: m.Report,
) -> None:
    position, losses, reported_at = trainer.position, [], time.monotonic()
    first, last = position.step + 1, position.step >= job.steps
    while not last:
        # Reading each loss keeps the GPU's queue short, so that a pause takes effect soon.
        losses.append(trainer.require_finite(float(trainer.step())))
        last = position.step == job.steps or ending.is_set()
        saving, seconds = checkpointer.is_due(last=last), time.monotonic() - reported_at
        if position.step == first:
            # Until now the job has waited, so that this one could load and choose its kernels.
            _become_idle()
        if saving or position.step == first or seconds >= _REPORT_SECONDS:
            speed = len(losses) * job.global_batch / seconds
            report(m.Progress(position.step, job.steps, sum(losses) / len(losses), speed))
            losses, reported_at = [], time.monotonic()
        if saving:
            checkpointer.save()
    if position.step >= job.steps and trainer.workload.recipe.validation is not None:
        report(m.Validated(validate(trainer)))


if __name__ == "__main__":
    main()
