"""A background job in a process of its own, as the worker sees it.

In a thread, a recipe would share the job's random numbers, and its crash would be the job's.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import select
import signal
import subprocess
import sys
import time
from typing import Any

from deeppool import layout, wire
from deeppool import messages as m
from deeppool.background.runner import Runner
from deeppool.errors import DeepPoolError
from deeppool.job import JobRequest
from deeppool.processes import describe_exit, on_parent_death

# The most that the job's devices wait for it.
START_SECONDS = 60
FINISH_SECONDS = 120
_POLL_SECONDS = 0.05
# Its exit status once it has said all. A recipe that exits is not likely to choose this one.
DONE = 86


class JobProcess(Runner):
    def __init__(self, request: JobRequest, device: str, memory: int, report: m.Report) -> None:
        """`memory` is the most bytes that it may take on a GPU."""
        self._request, self._report = request, report
        self._batch_size = 0
        self._unread = b""
        self._running = True
        self._pipe, theirs = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-um", "deeppool.background.main", str(theirs), device, str(memory)],
            cwd=layout.ROOT,
            stdin=subprocess.PIPE,
            pass_fds=[theirs],
            preexec_fn=on_parent_death(signal.SIGKILL),
        )
        os.close(theirs)
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as order:
            order.write(json.dumps(dataclasses.asdict(request)).encode())
        deadline = time.monotonic() + START_SECONDS
        while self._is_starting() and time.monotonic() < deadline:
            self._read(_POLL_SECONDS)
        self.allow(False)
        self.samples = 0

    def allow(self, running: bool) -> None:
        if running != self._running:
            self._running = running
            self._process.send_signal(signal.SIGCONT if running else signal.SIGSTOP)

    def poll(self) -> None:
        status = self._process.poll()
        self._read()
        if self.result.failure is not None:
            raise RuntimeError(self.result.failure)
        if status not in (None, DONE):
            raise RuntimeError(f"its process {describe_exit(status)}.")

    def finish(self) -> None:
        self.poll()
        if self._request.checkpoint is None:
            return
        if self._is_starting():
            raise RuntimeError("it had not finished its first step when the job ended.")
        self._process.terminate()
        self.allow(True)
        deadline = time.monotonic() + FINISH_SECONDS
        while self._process.poll() is None:
            if time.monotonic() > deadline:
                raise RuntimeError(f"it did not finish its step in {FINISH_SECONDS} seconds.")
            self._read(_POLL_SECONDS)
        self.poll()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._pipe)

    def _is_starting(self) -> bool:
        signs = self.result.loss, self.result.failure, self._process.poll()
        return all(sign is None for sign in signs)

    def _read(self, seconds: float = 0) -> None:
        while select.select([self._pipe], [], [], seconds)[0]:
            if not (chunk := os.read(self._pipe, 2**16)):
                time.sleep(seconds)
                return
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            for line in lines:
                try:
                    self._note(wire.decode(line))
                except DeepPoolError as error:
                    self._note(m.Failed(str(error)))
            seconds = 0

    def _note(self, message: m.Message) -> None:
        changes: dict[str, Any] = {}
        if isinstance(message, m.Prepared):
            self._batch_size = message.job.global_batch
        elif isinstance(message, m.Progress):
            self.samples += (message.step - self.step) * self._batch_size
            self.step, changes["loss"] = message.step, message.loss
        elif isinstance(message, m.Checkpointed):
            self.step = message.step
            changes.update(checkpoint=self._request.checkpoint, steps=message.step)
        elif isinstance(message, m.Validated):
            changes["validation"] = message.validation
        elif isinstance(message, m.Failed):
            changes["failure"] = message.reason
        elif isinstance(message, m.Notice):
            self._report(m.Trouble(f"Background: {message.text}"))
        self.result = dataclasses.replace(self.result, **changes)
