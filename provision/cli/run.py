"""`run` and `wait`: from a script on this computer to its results."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from provision.cli import options
from provision.cli.jobs import JobWords, job_data, output_for
from provision.cli.output import ask, print_json, working
from provision.cli.words import cluster_and_job, is_spec
from provision.errors import DeclinedError, InputError, JobFailedError
from provision.events import Notice

if TYPE_CHECKING:
    from provision.job import Job
    from provision.jobs.order import Order
    from provision.lifecycle.state import Record

# Longer than an elastic group rests between two tries for capacity.
_NODE_SECONDS = 30 * 60

Down = Annotated[
    bool, typer.Option("--down", help="Destroy the cluster once the results are safely home.")
]


def run(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(metavar="[NAME] [SBATCH OPTIONS] SCRIPT [ARGUMENTS]", show_default=False),
    ],
    gpus: Annotated[
        str | None,
        typer.Option(
            "--gpus", metavar="[MODEL:]N", help="On each node for a .py file; else as in sbatch."
        ),
    ] = None,
    nodes: Annotated[str | None, typer.Option("--nodes", metavar="N", help="As in sbatch.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once it is submitted.")] = False,
    down: Down = False,
    results: Annotated[
        list[str] | None,
        typer.Option("--results", metavar="PATH", help="Fetch only this, and logs. Repeatable."),
    ] = None,
    folder: Annotated[
        str | None, typer.Option("--folder", metavar="PATH", help="Send this, not the current one.")
    ] = None,
    yes: options.Yes = False,
    cluster_id: options.Id = None,
    as_json: options.Json = False,
) -> None:
    """Send this folder, run a job script or a .py file, and bring the results back.

    NAME may be a spec, whose cluster is made if need be. Words after `--` go to the script
    whatever they are. The exit status is the job's.
    """
    from provision.job import Job
    from provision.jobs import submitting
    from provision.jobs.order import make_order
    from provision.lifecycle import billing
    from provision.lifecycle.destroy import destroy
    from provision.lifecycle.reach import reach
    from provision.remote.agent import Session

    if down and detach:
        cure = "Use --detach now, and `provision wait --down` later."
        raise InputError("--down needs this computer to wait for the results.", cure)
    if len(words) == 1 and is_spec(words[0]):
        raise InputError("run needs a script.", f"Like: provision run {words[0]} train.sbatch")
    order = make_order(
        words[-1],
        context.obj.command,
        gpus=gpus,
        nodes=nodes,
        sbatch=context.obj.sbatch,
        folder=folder,
        results=results or (),
    )
    with working() as emit:
        submitting.files_of(order, emit)
    again = shlex.join(["provision", *context.obj.typed])
    cluster = words[0] if len(words) > 1 else None
    record, is_new = _cluster_for(cluster, cluster_id, order, again, down=down, yes=yes)

    with working() as emit, billing.saying_what_bills(record):
        try:
            with Session(lambda: reach(record), emit) as session:
                chosen = submitting.files_of(order)  # Making a cluster leaves time for edits.
                job = Job(record, submitting.submit(session, record.folder, order, chosen))
        except InputError as refusal:
            if down and is_new:
                destroy(record, lambda what: True, emit)
                refusal.add_note("Nothing ran on the new cluster, so it was destroyed.")
            raise
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("`provision status` shows whether the job was submitted.")
            raise
    if not detach:
        _see_through(record, job, down=down, as_json=as_json)
    if as_json:
        print_json(job_data(record, job))
    else:
        print(job.id)
    print(_ways_on(record, job, down=False), billing.what_bills(record), sep="\n", file=sys.stderr)


def wait(
    words: JobWords = None,
    down: Down = False,
    yes: options.Yes = False,
    cluster_id: options.Id = None,
    as_json: options.Json = False,
) -> None:
    """Carry on where `run` left off: the rest of the log, the results and the exit status."""
    from provision.api import Cluster
    from provision.lifecycle.locate import locate

    cluster, job_id = cluster_and_job(words)
    with working() as emit:
        record = locate(cluster, cluster_id, emit)
        job = Cluster(record).job(job_id)
    if down:
        if job.local_folder is None:
            raise InputError(
                f"Job {job.id} was not submitted from here, so its results are unknown.",
                "Use `provision pull`, and then `provision destroy`.",
            )
        _ask_to_destroy(record, yes)
    _see_through(record, job, down=down, as_json=as_json)


def _cluster_for(
    cluster: str | None, cluster_id: str | None, order: "Order", again: str, down: bool, yes: bool
) -> tuple["Record", bool]:
    """Also whether this command made it."""
    from provision.cli.lifecycle import consent
    from provision.lifecycle import one_run
    from provision.lifecycle.locate import locate

    if cluster is None or not is_spec(cluster):
        with working() as emit:
            record = locate(cluster, cluster_id, emit)
        if down:
            _ask_to_destroy(record, yes)
        return record, False
    with working() as emit:
        existing = one_run.find_existing(cluster, cluster_id, emit)
    if existing and down:
        _ask_to_destroy(existing, yes)
    with working() as emit:
        return one_run.make_ready(cluster, existing, order, consent(yes), again, emit), not existing


def _ask_to_destroy(record: "Record", yes: bool) -> None:
    lost = "all its files but the kept /home" if record.spec.home.keep else "all its other files"
    warning = (
        f"This command did not make the cluster {record.spec.name!r}. Once the results are home, "
        f"--down destroys it with {lost}."
    )
    if not ask(warning, "Go ahead?", yes=yes):
        raise DeclinedError("Nothing was changed.")


def _see_through(record: "Record", job: "Job", *, down: bool, as_json: bool) -> NoReturn:
    from provision.jobs.records import JobRecords
    from provision.lifecycle import billing, one_run
    from provision.lifecycle.destroy import destroy
    from provision.lifecycle.locate import destroy_command
    from provision.views.plans import destroyed_text

    with working() as emit, billing.saying_what_bills(record):
        try:
            try:
                limit = _NODE_SECONDS if down else None
                result = job.wait(node_timeout=limit, on_output=output_for(as_json), on_event=emit)
            except JobFailedError as stuck:  # It cannot start, and nobody may be watching.
                if not down:
                    raise
                emit(Notice(f"{stuck.message} Cancelling it."))
                job.cancel()
                result = job.wait(on_output=output_for(as_json), on_event=emit)
            if down:
                ours = [found for found in JobRecords(record.folder).all() if found.id == job.id]
                one_run.make_safe_to_destroy(record, ours, emit)
        except BaseException as error:
            error.add_note(_ways_on(record, job, down))
            raise
        done = destroy(record, lambda what: True, emit) if down else None
    if done:
        how = f"{destroy_command(record.spec.name, record.spec.cloud)} --delete-home"
        print(destroyed_text(done, how), file=sys.stderr)
    else:
        print(billing.what_bills(record), file=sys.stderr)
    if as_json:
        outcome = {"results": result.files, "conflicts": result.conflicts, "destroyed": down}
        print_json(job_data(record, job, result.status) | outcome)
    raise typer.Exit(result.returncode or 0)


def _ways_on(record: "Record", job: "Job", down: bool) -> str:
    from provision.lifecycle.state import handle

    which = f"{handle(record)} {job.id}"
    return (
        f"  For its log and results: provision wait {which}{' --down' * down}\n"
        f"  To cancel it:            provision cancel {which}"
    )
