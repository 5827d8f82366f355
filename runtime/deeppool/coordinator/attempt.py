"""Makes one attempt at a job on one allocation: book, launch, train, release."""

from __future__ import annotations

import asyncio
import dataclasses
from typing import Callable

from deeppool import messages as m
from deeppool import slurm
from deeppool.coordinator.allocators import Allocator
from deeppool.coordinator.allocators.base import DeviceRequest
from deeppool.coordinator.inbox import Abort, CommandEnded, Event, Inbox
from deeppool.coordinator.placement import describe_left_out
from deeppool.coordinator.settings import Settings
from deeppool.coordinator.worker_group import WorkerGroup
from deeppool.job import JobRequest, Result

QUEUE_POLL_SECONDS = 2
# A dead worker's peers complain about it at once; its launcher's report takes a little longer.
CAUSE_SECONDS = 1
CLEAN_EXIT_SECONDS = 5

_PASSED_ON = (m.Notice, m.Trouble, m.Planned, m.Progress, m.Validated, m.Checkpointed)


class Aborted(Exception):
    """The job was cancelled or the coordinator is stopping.

    The caller of `abort` has the reason.
    """


class Attempt:
    def __init__(
        self, settings: Settings, allocator: Allocator, publish: Callable[[m.Message], None]
    ):
        self.inbox = Inbox()
        self.group: WorkerGroup | None = None
        self._settings, self._allocator, self._publish = settings, allocator, publish

    async def run(self, request: JobRequest, wanted: DeviceRequest) -> Result:
        """Books devices and trains on them. The caller must call `release`, however this ends."""
        group = await self._book(wanted)
        group.launch(self._settings.worker_flags, self._settings.log_folder)
        while len(group.workers) < group.allocation.placement.devices:
            await self._poll(group)
        return await self._train(group, request)

    async def release(self) -> None:
        if self.group is not None:
            group, self.group = self.group, None
            await group.stop(CLEAN_EXIT_SECONDS)

    async def _book(self, wanted: DeviceRequest) -> WorkerGroup:
        """Requests nodes, and waits until a launcher runs on each of them."""
        group = await self._request(wanted)
        while not group.has_all_launchers:
            if await self._poll(group, QUEUE_POLL_SECONDS) is not None:
                continue
            try:
                if why := await group.allocation.why_waiting():
                    self._publish(m.Notice(why))
                request_again = await group.allocation.should_request_again()
            except slurm.SlurmError as error:
                # A resize restarts Slurm's controller, which keeps its queue.
                self._publish(m.Notice(f"Waiting for Slurm to answer. {error}"))
                continue
            if request_again:
                await self.release()
                group = await self._request(wanted)
        return group

    async def _request(self, wanted: DeviceRequest) -> WorkerGroup:
        allocation = await self._allocator.request(
            wanted, lambda: self.inbox.put(Event(CommandEnded()))
        )
        self.group = WorkerGroup(allocation)
        if allocation.placement.left_out:
            self._publish(
                m.Notice(f"Leaving out {describe_left_out(allocation.placement.left_out)}.")
            )
        return self.group

    async def _train(self, group: WorkerGroup, request: JobRequest) -> Result:
        ready = list(group.workers.values())
        backend = group.backend(self._settings.backend)
        store = next(each.store_address for each in ready if each.store_address)
        request = self._with_background_size(request, min(each.be_batch_size for each in ready))
        for peer in group.workers:
            peer.send(m.Train(request, backend, store))

        results: dict[int, Result] = {}
        while len(results) < len(ready):
            what, sender = await self._poll(group) or (None, None)
            if isinstance(what, m.Prepared):
                nodes = group.allocation.placement.nodes
                self._publish(m.Started(what.job, nodes, backend, ready[0].cuda, what.precision))
            elif isinstance(what, _PASSED_ON):
                self._publish(what)
            elif isinstance(what, m.Completed) and sender is not None:
                results[group.workers[sender].rank] = what.result
        return results[0]

    def _with_background_size(self, request: JobRequest, offered: int) -> JobRequest:
        if request.background and not (offered and self._settings.be_batch_size):
            self._publish(m.Notice("Background training is off, by the pool's --be_batch_size=0."))
            return dataclasses.replace(request, be_batch_size=0)
        if request.be_batch_size is None and not request.background_recipe:
            return dataclasses.replace(request, be_batch_size=offered)
        return request

    async def _poll(self, group: WorkerGroup, timeout: float | None = None) -> Event | None:
        """Returns the next event, or raises if that event ends the attempt."""
        event = await self.inbox.get(timeout)
        if event is None:
            return None
        if isinstance(event.what, Abort):
            raise Aborted
        if cause := group.first_cause([event]):
            await asyncio.sleep(CAUSE_SECONDS)
            raise group.first_cause([event, *self.inbox.drain()]) or cause
        return event
