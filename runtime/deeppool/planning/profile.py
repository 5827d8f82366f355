"""What the planner knows about a model, a kind of device and the links between devices."""

import bisect
import math
from dataclasses import dataclass
from typing import Optional

from deeppool.errors import BadInput


@dataclass(frozen=True)
class Link:
    """Bandwidths are in bytes per microsecond, which is MB/s."""

    latency_us: float
    bandwidth: float
    # Of an all-reduce: its least time, and the rate at which each device sends and adds up.
    reduce_latency_us: float
    reduce_bandwidth: float
    # The workers that it was measured between.
    between: str = ""

    def __post_init__(self) -> None:
        rates = self.bandwidth > 0 and self.reduce_bandwidth > 0
        if not (rates and self.latency_us >= 0 and self.reduce_latency_us >= 0):
            raise BadInput("A link's bandwidth must be above 0, and its latency 0 or more.")


@dataclass(frozen=True)
class Input:
    """What a layer reads from an earlier one, which is given by its position."""

    layer: int
    bytes_per_sample: int


@dataclass(frozen=True)
class Layer:
    name: str
    inputs: list[Input]
    parameter_bytes: int
    # Rising local batch sizes, and the time of the forward and backward pass at each.
    batches: list[int]
    times_us: list[float]
    # The optimizer's work on this layer's parameters.
    update_us: float = 0.0
    # Small all-reduces in each step, for batch norm over the global batch.
    collectives: int = 0
    # Its weights, their gradients, the optimizer's state and their copies in half precision.
    resident_bytes: int = 0
    # What the forward pass keeps for the backward pass.
    saved_bytes_per_sample: int = 0

    def __post_init__(self) -> None:
        if not self.batches or len(self.batches) != len(self.times_us):
            raise BadInput(f"Layer {self.name} needs one time for each batch size.")
        if self.batches != sorted(set(self.batches)) or self.batches[0] < 1:
            raise BadInput(f"The batch sizes of layer {self.name} must rise, from 1 or more.")
        if not all(0 <= time < math.inf for time in [*self.times_us, self.update_us]):
            raise BadInput(f"The times of layer {self.name} must be 0 or more.")
        if min(self.resident_bytes, self.saved_bytes_per_sample) < 0:
            raise BadInput(f"The sizes of layer {self.name} must be 0 or more.")

    def compute_us(self, batch: int) -> float:
        """Interpolates the time for a batch size.

        Above the measured sizes it grows in proportion, and below them it is flat.
        """
        above = bisect.bisect_left(self.batches, batch)
        if above == len(self.batches):
            return self.times_us[-1] * batch / self.batches[-1]
        if above == 0:
            return self.times_us[0]
        low, high = self.batches[above - 1 : above + 1]
        start, end = self.times_us[above - 1 : above + 1]
        return start + (end - start) * (batch - low) / (high - low)


@dataclass(frozen=True)
class Profile:
    model: str
    device: str
    # In the order that they run.
    layers: list[Layer]
    # None if it was measured on a single device.
    link: Optional[Link]
    # What tensors may take on one device. None is no bound.
    memory_bytes: Optional[int] = None

    def __post_init__(self) -> None:
        if not self.layers:
            raise BadInput("A profile needs at least one layer.")
        for position, layer in enumerate(self.layers):
            sources = [each.layer for each in layer.inputs]
            if len(set(sources)) < len(sources) or not all(0 <= s < position for s in sources):
                raise BadInput(f"Layer {layer.name} must read earlier layers, each only once.")
