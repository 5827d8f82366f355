"""Step times, taken in turns in the same worker processes."""

import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.deeppool import contenders
from benchmarks.deeppool.contenders import BURST, DDP, OURS, WARM_UP_STEPS, Setting, Step
from benchmarks.deeppool.workers import on_workers
from benchmarks.targets import Targets
from deeppool.background import Background
from deeppool.execution.world import World
from deeppool.job import JobRequest
from deeppool.planning import tabulate
from deeppool.report import show

SHARED = "burst with background"


def run(setting: Setting, workers: int, rounds: int, targets: Targets, profiles: Path) -> None:
    race = on_workers(workers, _race, setting, rounds, profiles)[0]
    times = race["times"]
    print(race["plan"])
    for name, each in times.items():
        low, median, high = statistics.quantiles(each, n=4)
        print(f"{name:<22} {median:8.1f} ms per step (quartiles {low:.1f} to {high:.1f})")

    for name, least in ((OURS, 0.95), (BURST, 1.25)):
        targets.check_ratios(f"{name} / DDP, throughput", times[DDP], times[name], least)
    alone = statistics.median(a / b for a, b in zip(times[OURS], times[BURST], strict=True))
    print(f"{'burst / our data-parallel, throughput':<44} {alone:7.3f}")
    targets.check(
        "predicted / measured step time",
        race["predicted"] / statistics.median(times[BURST]),
        0.8,
        1.2,
    )
    # Of totals, since a median would hide the steps that background work does delay.
    note = f"background {1000 * race['samples'] / sum(times[SHARED]):.1f} samples/s"
    targets.check(
        "step time with / without background",
        sum(times[SHARED]) / sum(times[BURST]),
        high=1.1,
        note=note,
    )
    targets.check("background samples trained", race["samples"], 1)


def duel(world: World, setting: Setting, names: list[str], rounds: int, profiles: Path) -> Any:
    """Returns the step times of each of two contenders."""
    steps = [contenders.make(name, setting, world, profiles) for name in names]
    for step in steps * WARM_UP_STEPS:
        step()
    times: list[list[float]] = [[], []]
    for turn in range(rounds):
        for place in (turn % 2, 1 - turn % 2):
            times[place].append(_timed_ms(steps[place], world))
    return times


def _race(world: World, setting: Setting, rounds: int, profiles: Path) -> dict[str, Any]:
    trainer, plan = contenders.burst(setting, world, profiles)
    steps = {
        DDP: contenders.ddp(setting, world),
        OURS: contenders.data_parallel(setting, world),
        BURST: trainer.step,
    }
    for step in [*steps.values()] * WARM_UP_STEPS:
        step()
    times: dict[str, list[float]] = {name: [] for name in (*steps, SHARED)}
    # The governor's clock runs only during its own contender's steps.
    background = Background(world, JobRequest(background=True), lambda: sum(times[SHARED]), show)
    background.start(trainer.executor)
    for turn in range(rounds):
        with background.held():
            names = list(steps)
            for name in names[turn % 3 :] + names[: turn % 3]:
                times[name].append(_timed_ms(steps[name], world))
        times[SHARED].append(_timed_ms(trainer.step, world))
        background.after_step()
        if world.rank == 0:
            latest = ", ".join(f"{name} {each[-1]:.0f}" for name, each in times.items())
            print(f"turn {turn + 1}/{rounds}, ms: {latest}", flush=True)
    samples = background.samples()
    background.close()
    return {
        "times": times,
        "samples": samples,
        "predicted": plan.step_ms,
        "plan": tabulate(plan, brief=True),
    }


def _timed_ms(step: Step, world: World) -> float:
    """Times from when all ranks are ready until all are done."""
    world.total([0])
    start = time.perf_counter()
    step()
    world.total([0])
    return 1000 * (time.perf_counter() - start)
