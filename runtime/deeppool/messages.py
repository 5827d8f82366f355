"""Everything that clients, the coordinator, launchers and workers say to each other."""

from dataclasses import dataclass
from typing import Callable, Optional

from deeppool.job import Job, JobRequest, Result, Validation
from deeppool.planning.plan import Plan

# Raise it whenever a message, or a record inside one, changes.
VERSION = 3


class Message:
    """Each subclass is one kind of message, sent under its class name."""


Report = Callable[[Message], None]


# From a client to the coordinator.


@dataclass(frozen=True)
class Ping(Message):
    """Checks that the coordinator is alive. It answers with a Ping."""


@dataclass(frozen=True)
class Retire(Message):
    """Asks the coordinator to exit as soon as no job is left. It answers with a Ping."""


@dataclass(frozen=True)
class Submit(Message):
    request: JobRequest
    # Otherwise the job ends when this connection does.
    detach: bool
    # The hostlist of the Slurm job that the client itself runs in.
    own_job_nodes: Optional[str]


@dataclass(frozen=True)
class Follow(Message):
    job_id: int


@dataclass(frozen=True)
class Cancel(Message):
    """Asks to cancel a job. The coordinator hangs up once the job has ended."""

    job_id: int


# From the coordinator to a client. Some are rank 0's, passed on.


@dataclass(frozen=True)
class Accepted(Message):
    job_id: int


@dataclass(frozen=True)
class Notice(Message):
    text: str


@dataclass(frozen=True)
class Started(Message):
    job: Job
    nodes: list[str]
    backend: str
    cuda: bool
    precision: str


@dataclass(frozen=True)
class Planned(Message):
    plan: Plan


@dataclass(frozen=True)
class BackgroundProgress:
    samples_per_second: float
    # A recipe's, once it has trained.
    step: Optional[int] = None
    loss: Optional[float] = None


@dataclass(frozen=True)
class Progress(Message):
    """Loss and speeds are means over the steps since the last report."""

    step: int
    steps: int
    loss: float
    samples_per_second: float
    tokens_per_sample: Optional[float] = None
    background: Optional[BackgroundProgress] = None


@dataclass(frozen=True)
class Validated(Message):
    validation: Validation


@dataclass(frozen=True)
class Completed(Message):
    """A job has finished. Each worker also sends one to the coordinator."""

    result: Result


@dataclass(frozen=True)
class Failed(Message):
    """A request was refused or a job has ended badly. Workers send it too."""

    reason: str
    exit_status: int = 1


# Between the coordinator and each node's launcher.


@dataclass(frozen=True)
class Offer(Message):
    """A runtime that was started by hand asks for work. Answered with an Assignment or a Ping."""

    rank: int


@dataclass(frozen=True)
class Assignment(Message):
    allocation_id: str
    node: str


@dataclass(frozen=True)
class NodeReady(Message):
    allocation_id: str
    node: str
    gpus: int


@dataclass(frozen=True)
class Launch(Message):
    # None leaves it to the node.
    address: Optional[str]
    ranks: list[int]
    devices: list[int]
    world_size: int
    # More of runtime.py's flags.
    flags: list[str]
    log_folder: Optional[str]


@dataclass(frozen=True)
class Output(Message):
    """What a worker printed, on a host that may share no folder with the coordinator."""

    rank: int
    is_error: bool
    text: str


@dataclass(frozen=True)
class WorkerDied(Message):
    rank: int
    reason: str


@dataclass(frozen=True)
class Stop(Message):
    """Tells a launcher to end its workers and exit."""


# Between the coordinator and each worker.


@dataclass(frozen=True)
class WorkerReady(Message):
    allocation_id: str
    rank: int
    cuda: bool
    be_batch_size: int
    # The HOST:PORT where the ranks meet, from rank 0 only.
    store_address: Optional[str]


@dataclass(frozen=True)
class Train(Message):
    request: JobRequest
    backend: str
    store_address: str


@dataclass(frozen=True)
class Prepared(Message):
    job: Job
    precision: str


@dataclass(frozen=True)
class Checkpointed(Message):
    step: int


@dataclass(frozen=True)
class Trouble(Message):
    """A notice that any rank may send."""

    text: str
