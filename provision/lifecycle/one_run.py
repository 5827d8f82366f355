"""A cluster for one piece of work: made if need be, and destroyed once the results are home."""

from collections.abc import Callable, Sequence

from provision.clouds import open_cloud
from provision.errors import ClusterNotFoundError, NotRunningError, ProvisionError
from provision.events import Emit, Notice
from provision.jobs import fit
from provision.jobs.logs import Follower
from provision.jobs.order import Order
from provision.jobs.records import JobRecord
from provision.jobs.results import collect, collect_elsewhere, require_named_results
from provision.jobs.workspace import Workspace, jobs_using
from provision.lifecycle.converge import converge
from provision.lifecycle.destroy import Destruction, destroy
from provision.lifecycle.locate import locate
from provision.lifecycle.plan import Plan, alive, node_names
from provision.lifecycle.reach import reach
from provision.lifecycle.state import Record
from provision.lifecycle.validate import validate
from provision.remote.agent import Agent, Session
from provision.remote.selection import some
from provision.spec import ClusterSpec, SpecSource, node_name


def find_existing(source: SpecSource, cluster_id: str | None, emit: Emit) -> Record | None:
    """None unless it has machines, which may hold someone's files."""
    try:
        record = locate(source, cluster_id, emit)
    except ClusterNotFoundError:
        return None
    return record if alive(open_cloud(record.spec.cloud).machines(record.identity)) else None


def make_ready(
    source: SpecSource,
    existing: Record | None,
    order: Order,
    confirm: Callable[[Plan], bool],
    again: str,
    emit: Emit,
) -> Record:
    """Refuses a job that the cluster could not run before anything is paid for."""
    spec, _ = validate(source)
    if existing and _is_ready(existing, spec):
        return existing

    def consider(plan: Plan) -> bool:
        nodes = _planned_nodes(spec, plan)
        if misfit := fit.misfit(order.suited_to(nodes).request, nodes):
            raise misfit
        return confirm(plan)

    cluster_id = existing.id if existing else None
    return converge(
        source, cluster_id=cluster_id, with_setup=True, confirm=consider, emit=emit, again=again
    ).record


def _is_ready(record: Record, spec: ClusterSpec) -> bool:
    if not record.proven or record.spec != spec.model_copy(update={"cloud": record.spec.cloud}):
        return False
    machines = open_cloud(record.spec.cloud).machines(record.identity)
    return {m.node for m in machines if m.state == "running"} >= set(node_names(spec))


def _planned_nodes(spec: ClusterSpec, plan: Plan) -> list[fit.Node]:
    nodes = []
    for name, group in spec.compute.items():
        gpus = plan.changes.offer.shapes[name].gpus
        model, count = (gpus.model, gpus.count) if gpus else (None, 0)
        nodes += [fit.Node(node_name(name, n + 1), model, count) for n in range(group.max_count)]
    return nodes


def make_safe_to_destroy(record: Record, jobs: Sequence[JobRecord], emit: Emit) -> None:
    """Raises if destroying the cluster would end a job or lose a result.

    `jobs` are those whose files outside their folders count too.
    """
    with Session(lambda: reach(record), emit) as session:
        try:
            session.do(lambda agent: _secure(agent, Workspace(record.folder, emit), jobs))
        except ProvisionError as error:
            error.add_note("So the cluster was not destroyed.")
            raise


def abandon(record: Record, emit: Emit) -> Destruction:
    """The end of a `with` block: cancels all jobs, and saves what ours have made."""
    jobs = Workspace(record.folder, emit).records.all()
    if not jobs:
        return destroy(record, lambda what: True, emit)
    try:
        with Session(lambda: reach(record), emit) as session:
            if live := session.do(lambda agent: jobs_using(agent, "/")):
                emit(Notice(f"Cancelling job {some(live)}, since the block has ended."))
                session.do(lambda agent: agent.run("sudo", "scancel", *live))
            for job in live:
                stub = JobRecord(int(job), "", "", "")
                Follower(session, stub, lambda *_: None, {}).follow(lambda now: now.has_ended)
    except NotRunningError:
        if not all(job.is_home for job in jobs):
            raise
        return destroy(record, lambda what: True, emit)
    make_safe_to_destroy(record, jobs, emit)
    return destroy(record, lambda what: True, emit)


def _secure(agent: Agent, workspace: Workspace, jobs: Sequence[JobRecord]) -> None:
    if live := jobs_using(agent, "/"):
        raise ProvisionError(f"Job {some(live)} has not ended.", "Wait for it, or cancel it.")
    late = [job for job in workspace.records.all() if not job.is_home]
    for job in late:
        collect(agent, workspace, job)
    ours = [job for job in (*jobs, *late) if job.local_folder]
    for job in ours:
        require_named_results(agent, workspace, job)
    if open_ended := [job for job in ours if not job.results]:
        collect_elsewhere(agent, workspace, min(open_ended, key=lambda job: job.started_ns))
