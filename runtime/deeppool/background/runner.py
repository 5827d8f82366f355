"""Background work on one device."""

from __future__ import annotations

from abc import ABC, abstractmethod

from deeppool.job import BackgroundResult


class Runner(ABC):
    """It is paused at first. `poll` and `finish` raise RuntimeError if the work has failed."""

    # Trained since it was started.
    samples = 0
    step = 0
    result = BackgroundResult()

    @abstractmethod
    def allow(self, running: bool) -> None: ...

    @abstractmethod
    def poll(self) -> None:
        """Brings the figures up to date."""

    @abstractmethod
    def close(self) -> None: ...

    def finish(self) -> None:
        """Lets the work keep what it has learned."""
        self.poll()
