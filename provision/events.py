"""What long work reports. The core never prints: a view turns these into output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from provision.redaction import redact


@dataclass(frozen=True)
class Phase:
    """A new stage of the work began."""

    title: str


@dataclass(frozen=True)
class Step:
    """A part of the current phase began. It matters only to those who keep time."""

    title: str


@dataclass(frozen=True)
class NodeProgress:
    """What one node is doing now."""

    node: str
    text: str
    state: Literal["working", "done", "failed"] = "working"
    detail: str = ""  # Changes often, so only live views show it.

    def __post_init__(self) -> None:
        # A task of the user's own playbook may have a mirror in its name.
        object.__setattr__(self, "text", redact(self.text))
        object.__setattr__(self, "detail", redact(self.detail))


@dataclass(frozen=True)
class Notice:
    """Something that the user should know."""

    text: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", redact(self.text))


Event = Phase | Step | NodeProgress | Notice
# Called from several threads.
Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener that shows nothing."""
