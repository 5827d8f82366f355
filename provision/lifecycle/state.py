"""What this computer remembers of its clusters: a cache plus keys. The cloud is the truth."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from provision.clouds import Identity
from provision.errors import ProvisionError
from provision.events import Emit, ignore
from provision.files import state_home, write_private
from provision.lifecycle.attachments import Attachment, attachments
from provision.lifecycle.stored import read_all
from provision.remote import Keys
from provision.spec import ClusterSpec

STATE_VERSION = 1
_FILE = "cluster.json"


class Record(BaseModel):
    """One cluster's `cluster.json`. This is a stored format."""

    model_config = ConfigDict(hide_input_in_errors=True)

    version: int = STATE_VERSION
    id: str
    owner: str
    spec: ClusterSpec
    # What the nodes were last set up with, for as long as `spec` is still to be applied to them.
    spec_on_nodes: ClusterSpec | None = None
    # All its machines have run together, so they may hold data, and their zone is final.
    established: bool = False
    wants_setup: bool = False  # False after nothing but `--no-setup`.
    was_set_up: bool = False
    # Machines that have run the trial job since Ansible last changed them.
    proven: set[str] = set()
    # The public key with which the frontend logs in to nodes, once it has an autoscaler.
    autoscaler_key: str | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def place(self) -> str:
        return self.spec.cloud.place

    @property
    def identity(self) -> Identity:
        return Identity(self.spec.name, self.id, self.owner)

    @property
    def folder(self) -> Path:
        return state_home() / "clusters" / f"{self.spec.name}-{self.id}"

    @property
    def is_saved(self) -> bool:
        return (self.folder / _FILE).exists()

    @property
    def keys(self) -> Keys:
        return Keys(self.folder)

    def save(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(self.folder / _FILE, self.model_dump_json(indent=2) + "\n")

    def reloaded(self) -> "Record":
        """Returns the record as it is on disk now, since another command may have saved it."""
        return next((record for record in records() if record.id == self.id), self)

    @classmethod
    def new(cls, owner: str, spec: ClusterSpec) -> "Record":
        return cls(id=secrets.token_hex(4), owner=owner, spec=spec)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


AnyCluster = Record | Attachment  # Jobs run on both.


def records(emit: Emit = ignore) -> list[Record]:
    cure = "`up` and `destroy` can use the spec."
    return read_all(Record, f"clusters/*/{_FILE}", STATE_VERSION, cure, emit)


def all_clusters(emit: Emit = ignore) -> list[AnyCluster]:
    return [*records(emit), *attachments(emit)]


def own(cluster: AnyCluster, command: str) -> Record:
    """Returns the record of a cluster that this user made, and refuses `command` on any other."""
    if isinstance(cluster, Attachment):
        raise cluster.refusal(command)
    return cluster


def handle(record: AnyCluster) -> str:
    """Returns what to type on the command line to mean this cluster."""
    name = record.name
    has_namesake = any(other.name == name and other.id != record.id for other in all_clusters())
    return f"{name} --id {record.id}" if has_namesake else name


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps two commands on this computer from changing clusters of one name at once."""
    folder = state_home() / "locks"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / f"{name}.lock").acquire(blocking=False)
    except Timeout:
        message = f"Another command is changing the cluster {name!r}."
        raise ProvisionError(message, "Wait for it to end, or stop it.") from None
    except OSError as error:
        message = f"Cannot keep state in {state_home()}: {error.strerror}."
        raise ProvisionError(
            message, "Set PROVISION_HOME to a folder that you can write."
        ) from None
    with held:
        yield
