"""Where each layer runs, and what that is predicted to cost."""

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class PlannedLayer:
    name: str
    # It runs on ranks 0 to width - 1.
    width: int
    compute_us: float
    move_us: float
    sync_us: float
    amplification: float

    @property
    def time_us(self) -> float:
        return self.compute_us + self.sync_us + self.move_us


@dataclass(frozen=True)
class Plan:
    model: str
    devices: int
    global_batch: int
    # None where the widths were given, as in data parallelism.
    limit: Optional[float]
    layers: list[PlannedLayer]
    # The peak of rank 0, which needs the most. It is 0 if the profile has no sizes.
    memory_bytes: int = 0

    @property
    def widths(self) -> list[int]:
        return [layer.width for layer in self.layers]

    @property
    def amplification(self) -> float:
        return max(layer.amplification for layer in self.layers)

    @property
    def step_ms(self) -> float:
        return sum(layer.time_us for layer in self.layers) / 1000

    @property
    def gpu_ms(self) -> float:
        return sum(layer.width * layer.time_us for layer in self.layers) / 1000

    @property
    def idle_share(self) -> float:
        """Returns the share of all the devices' time that is left for background work."""
        booked = self.devices * self.step_ms
        return max(0.0, 1 - self.gpu_ms / booked) if booked else 0.0
