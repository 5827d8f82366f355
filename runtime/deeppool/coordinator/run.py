"""Takes one job from submission to its end, with a new attempt after each lost worker."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
import traceback
from collections.abc import Iterator

from deeppool import layout, status
from deeppool import messages as m
from deeppool.coordinator import log
from deeppool.coordinator.allocators import Allocator
from deeppool.coordinator.allocators.base import DeviceRequest
from deeppool.coordinator.attempt import Aborted, Attempt
from deeppool.coordinator.inbox import Abort, Event
from deeppool.coordinator.placement import NoDevices
from deeppool.coordinator.publisher import Publisher
from deeppool.coordinator.settings import Settings
from deeppool.coordinator.worker_group import WorkerLost
from deeppool.errors import BadInput, DeepPoolError
from deeppool.job import JobRequest, Result

REPLACEMENT_SECONDS = 30 * 60
RETRY_SECONDS = 2


class Run:
    def __init__(self, job_id: int, submission: m.Submit, settings: Settings, allocator: Allocator):
        self.id = job_id
        self.publisher = Publisher(job_id, submission.request)
        self.turn = asyncio.Event()
        self.ended = asyncio.Event()
        self._settings, self._allocator = settings, allocator
        self.attempt = Attempt(settings, allocator, self._publish)
        self._request = submission.request
        if self._request.save is not None and not submission.detach:
            # The client will move them from there.
            self._request = dataclasses.replace(
                self._request, save=str(layout.weights_file(job_id))
            )
        self._wanted = DeviceRequest(self._request.devices, submission.own_job_nodes)
        self._abort_reason: str | None = None
        self._losses_in_a_row = 0

    def abort(self, reason: str) -> None:
        self._abort_reason = self._abort_reason or reason
        self.turn.set()
        self.attempt.inbox.put(Event(Abort()))

    async def execute(self) -> None:
        """Waits for the job's turn and runs it. Its devices are released however it ends."""
        try:
            await self.turn.wait()
            if self._abort_reason is not None:
                raise Aborted
            with _markers(self._request):
                result = await self._try_until_done()
            await self.attempt.release()
            self.publisher.publish(m.Completed(result))
        except Aborted:
            await self.attempt.release()
            self.publisher.update(state=status.CANCELLED)
            self.publisher.publish(m.Failed(str(self._abort_reason)))
        except DeepPoolError as error:
            # At once, since letting go of a dead node takes a while.
            self.publisher.publish(m.Failed(str(error), error.exit_status))
        except Exception as error:
            # A fault of ours in one job must not take the queue with it.
            log.problem(traceback.format_exc())
            self.publisher.publish(
                m.Failed(f"The coordinator failed: {error!r}. See logs/{log.ERR}.")
            )
        finally:
            await self.attempt.release()
            self.ended.set()

    async def _try_until_done(self) -> Result:
        give_up_at = 0.0
        while self._abort_reason is None:
            self.publisher.update(state=status.STARTING)
            try:
                return await self.attempt.run(self._request, self._wanted)
            except WorkerLost as loss:
                self._losses_in_a_row += 1
                if (
                    self._request.checkpoint is None
                    or self._losses_in_a_row > self._request.restarts
                ):
                    raise
                self._publish(m.Notice(f"{loss}\nRestarting from the last checkpoint."))
                give_up_at = time.monotonic() + REPLACEMENT_SECONDS
            except NoDevices as lack:
                if time.monotonic() > give_up_at:
                    raise
                self._publish(m.Notice(f"Waiting for a node to resume on. {lack}"))
                await asyncio.sleep(RETRY_SECONDS)
            await self.attempt.release()
            self.attempt = Attempt(self._settings, self._allocator, self._publish)
        raise Aborted

    def _publish(self, message: m.Message) -> None:
        if isinstance(message, m.Started) and not self._wanted.or_fewer:
            # Whatever devices are left after a loss, it must stay the same job.
            job = message.job
            self._request = dataclasses.replace(self._request, global_batch=job.global_batch)
            self._wanted = dataclasses.replace(self._wanted, devices=job.devices, or_fewer=True)
        elif isinstance(message, m.Checkpointed):
            self._losses_in_a_row = 0
        self.publisher.publish(message)


@contextlib.contextmanager
def _markers(request: JobRequest) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for marker in map(layout.marker_beside, request.files):
            try:
                marker.touch()
            except OSError as error:
                raise BadInput(
                    f"The coordinator cannot write in {marker.parent}: {error.strerror}. "
                    "Use a folder that the nodes share, like /home."
                ) from None
            stack.callback(marker.unlink, missing_ok=True)
        yield
