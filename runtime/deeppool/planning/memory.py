"""The memory model, in bytes. It is of rank 0, which runs every layer and has the most samples."""

from __future__ import annotations

from collections.abc import Sequence

from deeppool.planning.profile import Input, Layer
from deeppool.planning.samples import local_batch

# A layer's backward pass holds the gradients of its output and its input, beside what it saved.
_WORKING_COPIES = 2


def saved(layer: Layer, width: int, global_batch: int) -> int:
    return layer.saved_bytes_per_sample * local_batch(global_batch, width)


def moved(source: Input, before: int, after: int, global_batch: int) -> int:
    """A tensor that moves is there at both widths."""
    if before == after:
        return 0
    rows = local_batch(global_batch, before) + local_batch(global_batch, after)
    return source.bytes_per_sample * rows


def peak(layers: Sequence[Layer], widths: Sequence[int], global_batch: int) -> int:
    resident = sum(layer.resident_bytes for layer in layers)
    kept = [saved(layer, width, global_batch) for layer, width in zip(layers, widths)]
    if not (resident or any(kept)):
        return 0
    copies = sum(
        moved(source, widths[source.layer], width, global_batch)
        for layer, width in zip(layers, widths)
        for source in layer.inputs
    )
    passes = sum(kept) + copies + _WORKING_COPIES * max(kept)
    # After the passes, an optimizer such as Adam makes a temporary the size of the weights.
    return resident + max(passes, sum(layer.parameter_bytes for layer in layers))


def as_text(size: float) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
