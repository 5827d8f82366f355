"""Reads the versioned files that this computer keeps, one for each cluster."""

import json
from typing import TypeVar

from pydantic import BaseModel

from provision.events import Emit, Notice
from provision.files import state_home

Stored = TypeVar("Stored", bound=BaseModel)


def read_all(kind: type[Stored], pattern: str, newest: int, cure: str, emit: Emit) -> list[Stored]:
    """An unreadable file is reported, with the `cure` for damage, and the others are still used."""
    found = []
    for file in sorted(state_home().glob(pattern)):
        try:
            data = json.loads(file.read_bytes())
            if data["version"] > newest:
                emit(Notice(f"Skipping {file}: a newer provision wrote it. Upgrade to use it."))
            else:
                found.append(kind.model_validate(data))
        except (OSError, ValueError, KeyError, TypeError):
            emit(Notice(f"Skipping {file}: it is damaged. {cure}"))
    return found
