"""Publishes a job's messages to the clients that follow it, to the log and to its status file."""

from __future__ import annotations

import dataclasses
import time
from pathlib import PurePath
from typing import Any

from deeppool import layout, report, status
from deeppool import messages as m
from deeppool.coordinator import log
from deeppool.coordinator.peer import Peer
from deeppool.job import EXAMPLE_RECIPE, GPT_RECIPE, JobRequest


class Publisher:
    def __init__(self, job_id: int, request: JobRequest) -> None:
        self.status = status.JobStatus(
            job_id, _provisional_name(request), status.QUEUED, time.time()
        )
        self._followers: set[Peer] = set()
        # The last of each kind, for those who come late.
        self._latest: dict[type, m.Message] = {}
        self.update()

    def subscribe(self, follower: Peer) -> None:
        self._followers.add(follower)
        for message in self._latest.values():
            follower.send(message)

    def unsubscribe(self, follower: Peer) -> None:
        self._followers.discard(follower)

    def update(self, **changes: Any) -> None:
        self.status = dataclasses.replace(self.status, **changes)
        try:
            status.write(self.status)
        except OSError as error:
            log.problem(f"Cannot record the status of job {self.status.id}: {error}.")

    def publish(self, message: m.Message) -> None:
        is_repeat = message == self._latest.pop(type(message), None)
        self._latest[type(message)] = message
        if is_repeat and isinstance(message, (m.Notice, m.Trouble)):
            return
        self._note(message)
        for follower in self._followers:
            follower.send(message)

    def _note(self, message: m.Message) -> None:
        if isinstance(message, (m.Notice, m.Trouble)):
            log.say(message.text)
        elif isinstance(message, m.Started):
            job = message.job
            log.say(f"Started {job.name} on {', '.join(message.nodes)} ({message.backend}).")
            self._latest.pop(m.Notice, None)
            self.update(name=job.name, state=status.RUNNING, steps=job.steps)
        elif isinstance(message, m.Progress):
            self.update(step=message.step, loss=message.loss)
        elif isinstance(message, m.Checkpointed):
            self.update(checkpointed=message.step)
        elif isinstance(message, m.Completed):
            log.say(report.completion_line(message.result.job))
            self.update(state=status.COMPLETED, result=message.result)
            _add_result(report.result_row(message.result))
        elif isinstance(message, m.Failed):
            log.problem(message.reason)
            cancelled = self.status.state == status.CANCELLED
            self.update(
                state=status.CANCELLED if cancelled else status.FAILED, failure=message.reason
            )


def _provisional_name(request: JobRequest) -> str:
    """Names a job until the workers have run its recipe and know its real name."""
    if request.recipe == EXAMPLE_RECIPE:
        return str(request.arguments.get("model") or request.arguments.get("family", "vgg"))
    if request.recipe == GPT_RECIPE:
        return str(request.arguments.get("model") or "gpt")
    return PurePath(request.recipe).name


def _add_result(row: str) -> None:
    try:
        with layout.RESULTS.open("a") as results:
            print(row, file=results)
    except OSError as error:
        log.problem(f"Cannot add to {layout.RESULTS}: {error.strerror}.")
