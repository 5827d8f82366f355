"""A whole job, alone and beside each kind of background work."""

import dataclasses
import gc
from pathlib import Path

from benchmarks.deeppool.contenders import example
from benchmarks.gpu.steps import Case
from benchmarks.targets import Targets
from deeppool import messages as m
from deeppool.execution.world import World
from deeppool.job import DEFAULT_BE_BATCH_SIZE, JobRequest, Result
from deeppool.report import show
from deeppool.training.session import run_job

# Sharing takes some rounds to settle, so it is timed for longer than a step is.
_LONGER = 7
_LEAST_STEPS = 10


def run(
    case: Case, step_ms: float, second: str, world: World, targets: Targets, folder: Path
) -> None:
    recipe, arguments = example(case.model, None)
    steps = max(_LEAST_STEPS, round(1000 * _LONGER * case.seconds / step_ms))
    job = JobRequest(1, case.batch, recipe, arguments, steps, graphs=True)
    recipe, arguments = example(second, None)
    shared = {
        "the demonstration": dataclasses.replace(job, background=True),
        f"a recipe, {second}": dataclasses.replace(
            job,
            background=recipe,
            background_arguments=arguments,
            background_checkpoint=str(folder / "second.ckpt"),
            be_batch_size=DEFAULT_BE_BATCH_SIZE,
        ),
    }
    alone = _run(job, world)
    print(f"\n{case.model}, batch {case.batch}, alone: {alone.samples_per_second:.1f} samples/s")
    for name, request in shared.items():
        result = _run(request, world)
        print(f"beside {name}: {result.samples_per_second:.1f} samples/s")
        targets.check("step time with / without it", result.step_ms / alone.step_ms, high=1.1)
        targets.check("its own samples/s", result.background_images_per_second, 0.01)


def _run(request: JobRequest, world: World) -> Result:
    gc.collect()
    return run_job(request, world, lambda said: show(said) if isinstance(said, m.Trouble) else None)
