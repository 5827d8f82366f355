"""Brings a job's results home: all that has changed in its folder since it was submitted."""

import glob
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from provision.errors import JobFailedError, TransferError
from provision.events import Notice
from provision.html_cards import card
from provision.jobs.logs import logs_of
from provision.jobs.records import JobRecord
from provision.jobs.states import JobStatus, job_status
from provision.jobs.workspace import Workspace
from provision.remote.agent import Agent
from provision.remote.fetching import Fetcher
from provision.remote.selection import size_text, some
from provision.remote.transfer import amount

_MOST_ELSEWHERE = 1_000_000_000
_SCRATCH = "/scratch"


@dataclass(frozen=True)
class JobResult:
    """How a job ended, and what came home."""

    status: JobStatus
    files: list[Path] = field(default_factory=list)
    # Files that you changed meanwhile, each with the job's version of it.
    conflicts: dict[str, Path] = field(default_factory=dict)

    @property
    def state(self) -> str:
        return self.status.state

    @property
    def returncode(self) -> int | None:
        return self.status.returncode

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    def check(self) -> "JobResult":
        """Raises `JobFailedError` unless the job completed."""
        if not self.ok:
            raise JobFailedError(str(self.status))
        return self

    def __str__(self) -> str:
        return str(self.status)

    def _repr_html_(self) -> str:
        rows = [[str(file)] for file in self.files]
        return card(f"Job {self.status.id}: {self.status.name}", [str(self)], (["Results"], rows))


def collect(agent: Agent, workspace: Workspace, record: JobRecord) -> JobResult:
    """While the job runs, this fetches what there is so far."""
    status = job_status(agent, record.id, record.name, record.is_array)
    if record.local_folder is None:
        return JobResult(status)
    root = record.remote_folder
    wanted = {path for path in _changed(agent, root, record) if _is_result(path, record)}
    wanted -= _as_pushed(agent, workspace, wanted, but_from=record.local_folder)
    logs = agent.call("find", patterns=[log.pattern for log in logs_of(record, status, agent.user)])
    wanted.update(*[_behind(agent, record, name, wanted) for name in record.results])
    result = _fetch(agent, workspace, record, status, {*wanted, *logs})
    if status.has_ended:
        record.is_home = True
        workspace.records.save(record)
        for warning in _gpu_warnings(result.files, status):
            workspace.emit(Notice(warning))
    return result


def _gpu_warnings(files: list[Path], status: JobStatus) -> list[str]:
    """An idle GPU bills like a busy one, and few people open the statistics."""
    ids = "|".join(str(task.id) for task in status.tasks)
    warnings = [
        f"On {match[1]}, {line.removeprefix('WARNING: ')}"
        for file in files
        if (match := re.fullmatch(rf"dcgm-gpu-stats-(.+)-(?:{ids})\.out", file.name))
        for line in file.read_text(errors="replace").splitlines()
        if line.startswith("WARNING: ")
    ]
    return list(dict.fromkeys(warnings))[:8]


def require_named_results(agent: Agent, workspace: Workspace, record: JobRecord) -> None:
    """A slip in `--results` must not pass for a job that made nothing."""
    changed = _changed(agent, record.remote_folder, record) if record.results else {}
    missing = [name for name in record.results if not _behind(agent, record, name, changed)]
    if missing:
        message = f"Job {record.id} made no {some(missing)}, which --results named."
        if job_status(agent, record.id, record.name, record.is_array).returncode == 0:
            raise TransferError(message, f"See what it made in {record.remote_folder}.")
        workspace.emit(Notice(message))


def _behind(agent: Agent, record: JobRecord, name: str, changed: Iterable[str]) -> set[str]:
    """The files that a named result stands for. A link such as `last.ckpt` holds nothing."""
    is_absolute = name.startswith(("/", "~/"))
    start = agent.home if name.startswith("~/") else record.remote_folder
    whole = posixpath.join(start, name.removeprefix("~/"))
    patterns = [whole, glob.escape(whole)]
    patterns += [glob.escape(path) for path in changed if _matches(path, name, record)]
    paths = agent.call("resolve", patterns=patterns, since=0 if is_absolute else record.started_ns)
    for known in (record.remote_folder, _SCRATCH):  # Back to the names that the user knows.
        real = agent.run("realpath", "-m", known).stdout.removesuffix("\n")
        paths = [known + p.removeprefix(real) if p.startswith(f"{real}/") else p for p in paths]
    return set(paths)


def collect_elsewhere(agent: Agent, workspace: Workspace, record: JobRecord) -> JobResult:
    """Before a cluster is destroyed: what the job wrote to the rest of /home, or to scratch."""
    status = job_status(agent, record.id, record.name, record.is_array)
    found: dict[str, int] = {}
    for place in (agent.home, _SCRATCH):
        found |= agent.call("walk", root=place, since=record.started_ns, hidden=False)
    folders = [f"{other.remote_folder}/" for other in workspace.records.all()]
    ours = (*folders, f"{agent.home}/DeepPoolRuntime/clusterConfig.json")
    sent = _as_pushed(agent, workspace, set(found))
    found = {p: size for p, size in found.items() if not p.startswith(ours) and p not in sent}
    if sum(found.values()) > _MOST_ELSEWHERE:
        names = some(sorted(found, key=lambda path: -found[path]), 3)
        raise TransferError(
            f"Job {record.id} left {amount(len(found), sum(found.values()))} outside its folder, "
            f"and only {size_text(_MOST_ELSEWHERE)} is fetched from there unasked: {names}.",
            "`provision pull` what you need. Next time, name the results with --results.",
        )
    return _fetch(agent, workspace, record, status, set(found))


def _changed(agent: Agent, root: str, record: JobRecord) -> dict[str, int]:
    return dict(agent.call("walk", root=root, since=record.started_ns))


def _as_pushed(agent: Agent, workspace: Workspace, paths: set[str], but_from: str = "") -> set[str]:
    """Those that still hold what this computer sent, and so are no results."""
    sent = {
        old.remote: [old.remote_stamp, old.digest]
        for old in workspace.ledger.under("").values()
        if old.remote in paths
        and old.origin == "local"
        and not (but_from and old.local.startswith(f"{but_from}/"))
    }
    now = agent.call("look", paths=sent)
    return {path for path, entry in now.items() if entry["digest"] == sent[path][1]}


def _is_result(path: str, record: JobRecord) -> bool:
    return not record.results or any(_matches(path, name, record) for name in record.results)


def _matches(path: str, name: str, record: JobRecord) -> bool:
    inside = Path(path).relative_to(record.remote_folder)
    parts = [str(part) for part in (inside, *inside.parents)]
    return any(part == name or fnmatchcase(part, name) for part in parts)


def _fetch(
    agent: Agent, workspace: Workspace, record: JobRecord, status: JobStatus, paths: set[str]
) -> JobResult:
    assert record.local_folder is not None or not paths
    home, label = Path(record.local_folder or ""), f"job-{record.id}"
    inside = {path for path in paths if path.startswith(f"{record.remote_folder}/")}
    result = JobResult(status)
    for remote, local, part in (
        (record.remote_folder, home, inside),
        ("", home / f"{label}-elsewhere", paths - inside),
    ):
        if not part:
            continue
        fetcher = Fetcher(agent, workspace.ledger, remote, local, label, workspace.emit)
        done = fetcher.fetch(part, must_be_whole=status.has_ended)
        if done.copied:
            workspace.emit(Notice(f"{done}: {some(done.copied)}."))
        result.conflicts.update({name: Path(path) for name, path in done.conflicts.items()})
        names = sorted(path.removeprefix(f"{remote}/") for path in part)
        files = [Path(done.conflicts.get(name) or local / name) for name in names]
        result.files.extend(file for file in files if file.exists())
    return result
