"""Prints each figure against its target."""

import math
import statistics
from collections.abc import Sequence


class Targets:
    def __init__(self) -> None:
        self.missed = 0

    def check(
        self,
        what: str,
        value: float,
        low: float = -math.inf,
        high: float = math.inf,
        note: str = "",
    ) -> None:
        met = low <= value <= high
        self.missed += not met
        bounds = [f"{sign} {b:g}" for sign, b in ((">=", low), ("<=", high)) if math.isfinite(b)]
        verdict = f"target {', '.join(bounds)}: {'met' if met else 'MISSED'}" if bounds else ""
        print(f"{what:<44} {value:7.3f}  {verdict}  {note}".rstrip(), flush=True)

    def check_ratios(
        self,
        what: str,
        above: Sequence[float],
        below: Sequence[float],
        low: float = -math.inf,
        high: float = math.inf,
    ) -> None:
        """Checks the median ratio of times in ms that were taken in turns."""
        ratios = [a / b for a, b in zip(above, below, strict=True)]
        first, median, third = statistics.quantiles(ratios, n=4)
        times = f"{statistics.median(above):.1f} / {statistics.median(below):.1f} ms"
        self.check(what, median, low, high, f"quartiles {first:.2f} to {third:.2f}; {times}")
