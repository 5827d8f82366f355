"""A plan as text."""

from __future__ import annotations

import itertools

from deeppool.planning.memory import as_text
from deeppool.planning.plan import Plan, PlannedLayer
from deeppool.planning.samples import local_batch

_HEADINGS = ["layer", "GPUs", "batch", "compute ms", "move ms", "sync ms", "amplification"]


def tabulate(plan: Plan, *, brief: bool = False) -> str:
    """Returns a table with a row for each layer or, if `brief`, each run of one width."""
    if brief:
        runs = [list(run) for _, run in itertools.groupby(plan.layers, lambda each: each.width)]
    else:
        runs = [[layer] for layer in plan.layers]
    rows = [_HEADINGS, *(_row(run, plan.global_batch) for run in runs)]
    first, *others = (max(map(len, column)) for column in zip(*rows))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]
    if plan.limit is not None and plan.amplification > plan.limit:
        lines.append(f"No plan within the limit of {plan.limit:g} fits in memory. This one does.")
    return "\n".join([*lines, summary(plan)])


def summary(plan: Plan) -> str:
    memory = f", {as_text(plan.memory_bytes)} on rank 0" if plan.memory_bytes else ""
    return (
        f"Predicted: {plan.step_ms:.2f} ms per step, {plan.gpu_ms:.2f} GPU-ms, "
        f"{plan.idle_share:.0%} idle{memory}."
    )


def _row(run: list[PlannedLayer], global_batch: int) -> list[str]:
    times = zip(*((layer.compute_us, layer.move_us, layer.sync_us) for layer in run))
    return [
        run[0].name if len(run) == 1 else f"{run[0].name} .. {run[-1].name}",
        str(run[0].width),
        str(local_batch(global_batch, run[0].width)),
        *(f"{sum(column) / 1000:.3f}" for column in times),
        f"{max(layer.amplification for layer in run):.2f}",
    ]
