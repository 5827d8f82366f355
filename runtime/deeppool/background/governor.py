"""Decides in how many of the job's steps background work may run.

Training goes in rounds: some steps alone, then some shared. Comparing the two shows what sharing
costs, and the next round shares only as many steps as the limit pays for.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

ROUND_STEPS = 24
_LEAST_ALONE = 4
_ROUNDS_REMEMBERED = 4
# The measurements are noisy, so it aims below the limit.
_AIM = 0.7


class Round(NamedTuple):
    alone: int
    shared: int

    @property
    def settling(self) -> int:
        """These first steps are no baseline: a GPU finishes what a paused job has launched."""
        return self.alone // 2


FIRST_ROUND = Round(alone=3, shared=2)


class Governor:
    def __init__(self, max_slowdown: float) -> None:
        self._allowed = _AIM * max_slowdown
        self._recent: deque[tuple[int, float]] = deque(maxlen=_ROUNDS_REMEMBERED)
        self._spent = self._needed = 0.0

    @property
    def slowdown(self) -> float | None:
        """Returns how much slower the finished rounds were than without background work."""
        return self._spent / self._needed - 1 if self._needed else None

    def next_round(self, finished: Round, baseline_seconds: float, seconds: float) -> Round:
        """Takes the time of the steps alone after the settling ones, and of the whole round."""
        step_alone = baseline_seconds / (finished.alone - finished.settling)
        self._spent += seconds
        self._needed += step_alone * sum(finished)
        self._recent.append((finished.shared, seconds / step_alone - finished.alone))
        shared_steps, worth_in_steps = map(sum, zip(*self._recent))
        cost = worth_in_steps / shared_steps - 1

        share = min(1.0, self._allowed / cost) if cost > 0 else 1.0
        # One step is always shared, or it would never learn that sharing has become cheap.
        length = max(ROUND_STEPS, math.ceil(1 / share))
        shared = min(max(1, int(share * length)), length - _LEAST_ALONE)
        return Round(length - shared, shared)
