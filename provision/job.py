"""A job, for programs and notebooks."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from provision.errors import JobFailedError, ProvisionError
from provision.events import Emit, Notice, ignore
from provision.html_cards import card
from provision.jobs.logs import Follower, Output, Stream
from provision.jobs.records import JobRecord, JobRecords
from provision.jobs.results import JobResult, collect
from provision.jobs.states import JobStatus, job_status
from provision.jobs.workspace import Workspace
from provision.lifecycle.reach import reach
from provision.lifecycle.state import Record
from provision.remote.agent import Agent, Session
from provision.views.notebook import job_html, listening

_REQUEUE_SECONDS = 150
_PATIENCE_SECONDS = 12 * 3600  # A night without a network.


def show(text: str, stream: Stream) -> None:
    file = sys.stdout if stream == "stdout" else sys.stderr
    encoding = file.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="", file=file, flush=True)


class Job:
    """A handle on a job, from `Cluster.submit` or `Cluster.job`. It keeps no connection open."""

    def __init__(self, cluster: Record, record: JobRecord) -> None:
        self._cluster, self._record = cluster, record
        self._result: JobResult | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id} ({self.name}) on {self._cluster.spec.name}>"

    def _repr_html_(self) -> str:
        try:
            return job_html(self.status(), self.folder)
        except ProvisionError as error:
            return card(f"Job {self.id}: {self.name}", [error.message])

    @property
    def id(self) -> int:
        return self._record.id

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def folder(self) -> str:
        """Where it runs on the cluster."""
        return self._record.remote_folder

    @property
    def local_folder(self) -> Path | None:
        """Where its results go. None if it was submitted on the cluster itself."""
        return Path(self._record.local_folder) if self._record.local_folder else None

    @property
    def is_home(self) -> bool:
        """Whether it has ended, and its results were fetched and checked."""
        return self._record.is_home

    def status(self) -> JobStatus:
        if self._result and not self._cluster.is_saved:  # The cluster has been destroyed.
            return self._result.status
        with self._session(ignore) as session:
            return session.do(self._status)

    def wait(
        self,
        *,
        timeout: float | None = None,
        node_timeout: float | None = None,
        check: bool = False,
        pull: bool = True,
        on_output: Output = show,
        on_event: Emit | None = None,
    ) -> JobResult:
        """Shows the log from where the last `wait` left off, and then brings the results home.

        `check` raises if the job failed. After `TimeoutError` or an interrupt, the job goes on.
        `node_timeout` bounds only a wait for nodes that are down.
        """
        records = JobRecords(self._cluster.folder)
        deadline = None if timeout is None else time.monotonic() + timeout
        with listening(on_event) as emit, self._session(emit) as session:
            shown = records.cursors(self.id)
            follower = Follower(
                session, self._record, on_output, shown, lambda c: records.save_cursors(self.id, c)
            )
            with self._going_on():
                status = follower.follow(_until(deadline, node_timeout))
                while follower.saw_it_live and self._is_requeued(session, status):
                    status = follower.follow(_until(deadline, node_timeout))
            if obstacle := status.obstacle():
                cure = "It is still queued. Cancel it, or change it with `scontrol update`."
                raise JobFailedError(f"Job {self.id} can never start: {obstacle}.", cure)
            if node_timeout is not None and status.lacks_nodes():
                message = f"Job {self.id} has not started, because its nodes stay down."
                raise JobFailedError(message, "`provision doctor` says why.")
            if not status.has_ended:
                raise TimeoutError(
                    f"Job {self.id} is not done after {timeout} seconds, and goes on."
                )
            emit(Notice(str(status)))
            self._result = self._collect(session) if pull else JobResult(status)
        return self._result.check() if check else self._result

    def logs(self) -> str:
        """All that it has printed so far."""
        parts: list[str] = []
        self.show_logs(follow=False, on_output=lambda text, _: parts.append(text), on_event=ignore)
        return "".join(parts)

    def show_logs(
        self, *, follow: bool = True, on_output: Output = show, on_event: Emit | None = None
    ) -> JobStatus:
        """Shows the log from its start, and fetches nothing."""
        with listening(on_event) as emit, self._session(emit) as session:
            follower = Follower(session, self._record, on_output, {})
            status = follower.follow(_until(None)) if follow else session.do(follower.look)
            if status.has_ended:
                emit(Notice(str(status)))
            return status

    def pull(self, *, on_event: Emit | None = None) -> JobResult:
        """Fetches its results, or what there is of them so far."""
        with listening(on_event) as emit, self._session(emit) as session:
            return self._collect(session)

    def cancel(self) -> JobStatus:
        """Returns once it has ended."""
        with self._session(ignore) as session:
            if not session.do(self._status).has_ended:
                session.do(lambda agent: agent.run("scancel", str(self.id)).check())
            while not (status := session.do(self._status)).has_ended:
                time.sleep(0.3)
            return status

    def _status(self, agent: Agent) -> JobStatus:
        return job_status(agent, self.id, self.name, self._record.is_array)

    def _is_requeued(self, session: Session, status: JobStatus) -> bool:
        """A job can fail of a preemption before the frontend learns of it, and requeues the job."""
        failed = {task.nodes for task in status.tasks if task.state == "FAILED" and task.nodes}
        has_spot = any(group.spot for group in self._cluster.spec.compute.values())
        if not (status.has_ended and failed and has_spot):
            return False

        def lost_a_node(agent: Agent) -> bool:
            names = agent.run("scontrol", "show", "hostnames", ",".join(failed)).stdout.split()
            return not agent.connections.targets.keys() >= set(names)

        session.close()  # Connecting anew asks the cloud which nodes run.
        if not session.do(lost_a_node):
            return False
        session.emit(Notice(f"A node of job {self.id} has gone. Waiting to see it requeued."))
        for _ in range(_REQUEUE_SECONDS // 2):
            if not session.do(self._status).has_ended:
                return True
            time.sleep(2)
        return False

    def _collect(self, session: Session) -> JobResult:
        workspace = Workspace(self._cluster.folder, session.emit)
        return session.do(lambda agent: collect(agent, workspace, self._record))

    def _session(self, emit: Emit) -> Session:
        return Session(lambda: reach(self._cluster), emit, _PATIENCE_SECONDS)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"Job {self.id} was not cancelled. It goes on without this computer."
            )
            raise


def _until(
    deadline: float | None, node_timeout: float | None = None
) -> Callable[[JobStatus], bool]:
    had_hope = time.monotonic()

    def is_over(status: JobStatus) -> bool:
        nonlocal had_hope
        now = time.monotonic()
        had_hope = had_hope if status.lacks_nodes() else now
        is_stranded = node_timeout is not None and now - had_hope > node_timeout
        is_late = deadline is not None and now >= deadline
        return status.has_ended or is_late or is_stranded or status.obstacle() is not None

    return is_over
