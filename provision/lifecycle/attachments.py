"""What this computer remembers of the clusters that someone else runs."""

import shlex
import shutil
from pathlib import Path

from pydantic import BaseModel

from provision.errors import InputError
from provision.events import Emit, ignore
from provision.files import state_home, write_private
from provision.lifecycle.stored import read_all
from provision.remote.login import Login

ATTACHMENT_VERSION = 1
_FILE = "attachment.json"


class Attachment(BaseModel):
    """One attached cluster's `attachment.json`. This is a stored format."""

    version: int = ATTACHMENT_VERSION
    id: str
    name: str
    host: str
    remote_folder: str = ""

    @property
    def folder(self) -> Path:
        return state_home() / "attached" / f"{self.name}-{self.id}"

    @property
    def is_saved(self) -> bool:
        return (self.folder / _FILE).exists()

    @property
    def place(self) -> str:
        return self.host

    def login(self) -> Login:
        command = shlex.join(["provision", "attach", self.name, self.host])
        return Login(self.host, self.remote_folder, self.folder, command)

    def refusal(self, command: str) -> InputError:
        """Returns the error for a command that only the cluster's owner may give."""
        return InputError(
            f"{command} is only for clusters that you made, and {self.name!r} is attached.",
            f"`provision detach {self.name}` makes this computer forget it.",
        )

    def save(self) -> None:
        write_private(self.folder / _FILE, self.model_dump_json(indent=2) + "\n")

    def reloaded(self) -> "Attachment":
        return next((known for known in attachments() if known.id == self.id), self)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def attachments(emit: Emit = ignore) -> list[Attachment]:
    cure = "Delete it, and attach again."
    return read_all(Attachment, f"attached/*/{_FILE}", ATTACHMENT_VERSION, cure, emit)
