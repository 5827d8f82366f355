"""A user's requests to the coordinator."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import Callable

from deeppool import autostart, discovery, files, layout, status, wire
from deeppool import messages as m
from deeppool.coordinator import log
from deeppool.errors import BadInput, DeepPoolError, Disconnected
from deeppool.job import JobRequest, Result
from deeppool.network import Address
from deeppool.status import JobStatus

ATTEMPTS = 3
CANCEL_SECONDS = 60

Listener = Callable[[m.Message], None]


def train(request: JobRequest, listener: Listener) -> Result:
    """Run the job, telling `listener` what happens. An interrupt cancels it."""
    channel, job_id = _submit(request, listener, detach=False)
    with contextlib.closing(channel):
        try:
            completed = _follow(channel, listener)
        except KeyboardInterrupt:
            with contextlib.suppress(Disconnected):
                _cancel(channel, job_id)
            raise
        if request.save is not None:
            _collect(layout.weights_file(job_id), Path(request.save))
            listener(m.Notice(f"Saved the weights to {request.save}"))
    listener(completed)
    return completed.result


def submit(request: JobRequest, listener: Listener) -> int:
    channel, job_id = _submit(request, listener, detach=True)
    channel.close()
    return job_id


def follow(job_id: int, listener: Listener) -> Result:
    channel = None if _status_of(job_id).ended else _connect()
    if channel is not None:
        with contextlib.closing(channel), contextlib.suppress(Disconnected):
            channel.send(m.Follow(job_id))
            listener(completed := _follow(channel, listener))
            return completed.result
    last = _status_of(job_id)
    if last.result is None:
        raise DeepPoolError(last.failure or f"Lost the connection, while job {job_id} goes on.")
    listener(m.Completed(last.result))
    return last.result


def cancel(job_id: int) -> None:
    last = _status_of(job_id)
    channel = None if last.ended else _connect()
    if channel is None:
        raise BadInput(f"Job {job_id} has already ended: it is {last.state}.")
    with contextlib.closing(channel), contextlib.suppress(Disconnected):
        _cancel(channel, job_id)


def jobs() -> list[JobStatus]:
    if discovery.find_coordinator() is not None:
        return status.read_all()
    return [status.fail_unless_ended(each) for each in status.read_all()]


def _status_of(job_id: int) -> JobStatus:
    for each in jobs():
        if each.id == job_id:
            return each
    raise BadInput(f"There is no job {job_id}. `clusterClient.py list` shows the jobs.")


def _connect() -> wire.Channel | None:
    listing = discovery.find_coordinator()
    return None if listing is None else discovery.dial(Address.parse(listing.address))


def _submit(request: JobRequest, listener: Listener, *, detach: bool) -> tuple[wire.Channel, int]:
    for path in request.files:
        _require_writable(Path(path))
    submission = m.Submit(request, detach, os.environ.get("SLURM_JOB_NODELIST"))
    # A coordinator may exit for idleness between being found and being asked.
    for _ in range(ATTEMPTS):
        with contextlib.suppress(Disconnected), contextlib.ExitStack() as on_failure:
            channel = _connect()
            if channel is None:
                listener(m.Notice("Starting a coordinator."))
                autostart.start_coordinator()
                channel = _connect()
            if channel is not None:
                on_failure.callback(channel.close)
                channel.send(submission)
                accepted = channel.expect(m.Accepted, wire.CONNECT_SECONDS)
                on_failure.pop_all()
                return channel, accepted.job_id
    raise DeepPoolError(f"No coordinator answers this node. See {layout.log_file(log.ERR)}.")


def _follow(channel: wire.Channel, listener: Listener) -> m.Completed:
    while True:
        message = channel.expect(m.Message)
        if isinstance(message, m.Completed):
            return message
        if isinstance(message, m.Failed):
            raise wire.as_error(message)
        listener(message)


def _cancel(channel: wire.Channel, job_id: int) -> None:
    """Cancels the job, and waits for the coordinator to hang up once the devices are free."""
    channel.send(m.Cancel(job_id))
    while channel.receive(CANCEL_SECONDS) is not None:
        pass


def _require_writable(path: Path) -> None:
    if path.is_dir():
        raise BadInput(f"Cannot save to {path}: it is a folder. Name a file in it.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadInput(f"Cannot save to {path}: {path.parent} is not a folder you can write to.")


def _collect(source: Path, target: Path) -> None:
    """Moves the weights to where the user wants them, since rank 0 may see only the shared home."""
    try:
        try:
            source.replace(target)
        except OSError:
            with source.open("rb") as weights, files.replacing(target, durable=True) as copy:
                shutil.copyfileobj(weights, copy)
    except OSError as error:
        kept = source.with_name(f"unsaved-{source.name}")
        with contextlib.suppress(OSError):
            source.replace(kept)
        where = f" They are in {kept}." if kept.exists() else ""
        raise DeepPoolError(f"Cannot save the weights to {target}: {error}.{where}") from None
