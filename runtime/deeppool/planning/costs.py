"""The cost model: what a layer takes at a width, in microseconds. Nothing overlaps in it."""

from __future__ import annotations

from collections.abc import Sequence

from deeppool.planning.plan import PlannedLayer
from deeppool.planning.profile import Input, Layer, Link
from deeppool.planning.samples import local_batch, samples_moved

BUCKET_BYTES = 16 * 2**20
# A layer this quick on one GPU wastes too little to be worth moving its samples for.
NEGLIGIBLE_US = 300


class Costs:
    def __init__(self, link: Link, global_batch: int) -> None:
        self._link = link
        self.global_batch = global_batch

    def compute(self, layer: Layer, width: int) -> float:
        return layer.compute_us(local_batch(self.global_batch, width)) + layer.update_us

    def sync(self, layer: Layer, width: int) -> float:
        """Estimates a ring all-reduce of the gradients. Layers in one bucket share its latency."""
        if width == 1:
            return 0.0
        sent = 2 * (width - 1) / width * layer.parameter_bytes
        messages = min(layer.parameter_bytes / BUCKET_BYTES, 1) + layer.collectives
        return sent / self._link.reduce_bandwidth + messages * self._link.reduce_latency_us

    def move(self, source: Input, before: int, after: int) -> float:
        """Estimates the time to send activations one way, and their gradients back."""
        if before == after:
            return 0.0
        size = samples_moved(self.global_batch, before, after) * source.bytes_per_sample
        return 2 * (size / self._link.bandwidth + self._link.latency_us)

    def amplification(self, layer: Layer, width: int, time_us: float) -> float:
        """Returns the GPU time spent on the layer, relative to one GPU doing the whole batch."""
        alone = self.compute(layer, 1)
        return width * time_us / alone if alone > NEGLIGIBLE_US else 1.0

    def price(self, layer: Layer, width: int, input_widths: Sequence[int]) -> PlannedLayer:
        compute, sync = self.compute(layer, width), self.sync(layer, width)
        move = sum(self.move(*source, width) for source in zip(layer.inputs, input_widths))
        amplification = self.amplification(layer, width, compute + sync + move)
        return PlannedLayer(layer.name, width, compute, move, sync, amplification)
