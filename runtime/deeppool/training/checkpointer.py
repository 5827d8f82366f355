"""When a running job writes its checkpoint."""

from __future__ import annotations

import time
from pathlib import Path

from deeppool import messages as m
from deeppool.job import JobRequest
from deeppool.training import checkpoint
from deeppool.training.trainer import Trainer

CHECKPOINT_SECONDS = 120


class Checkpointer:
    def __init__(self, trainer: Trainer, request: JobRequest, report: m.Report) -> None:
        self._trainer, self._report = trainer, report
        self._path = request.checkpoint if trainer.workload.world.rank == 0 else None
        self._every = request.checkpoint_every
        self._saved_at = time.monotonic()
        self._has_saved = False

    def is_due(self, *, last: bool) -> bool:
        if self._path is None or last:
            return self._path is not None
        if self._every is None:
            return time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        return self._trainer.position.step % self._every == 0

    def save(self) -> None:
        assert self._path is not None
        recipe, position = self._trainer.workload.recipe, self._trainer.position
        # The last good checkpoint must survive.
        if not all(each.isfinite().all() for each in recipe.model.parameters()):
            raise self._trainer.diverged("the weights are not finite")
        checkpoint.save(Path(self._path), recipe, position)
        if not self._has_saved:
            checkpoint.require_readable(Path(self._path))
        self._has_saved, self._saved_at = True, time.monotonic()
        self._report(m.Checkpointed(position.step))
