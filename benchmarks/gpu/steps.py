"""Our step beside the plain ones, and beside what the planner predicts."""

import math
import statistics
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.deeppool.contenders import example
from benchmarks.gpu import plain
from benchmarks.targets import Targets
from deeppool.execution.trial import TRIAL_STEPS
from deeppool.execution.world import World
from deeppool.job import JobRequest
from deeppool.planning import best_plan
from deeppool.profiling import cached_profile
from deeppool.profiling.timing import timed_us
from deeppool.recipe import Recipe, load_recipe
from deeppool.report import show
from deeppool.training.checkpoint import Position
from deeppool.training.trainer import Trainer
from deeppool.training.workload import Workload

ROUNDS = 5
# At this local batch, launches count most, and the target holds.
SMALL_BATCH = 4


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    seconds: float

    def recipe(self) -> Recipe:
        torch.manual_seed(0)
        return load_recipe(*example(self.model, None))


def run(case: Case, world: World, targets: Targets, profiles: Path) -> float:
    """Returns the ms of our step."""
    workload = Workload(case.recipe(), JobRequest(graphs=True), case.batch, world)
    print(f"\n{case.model}, batch {case.batch}, {workload.precision}", *workload.notices, sep="\n")
    graph = workload.trace()
    plan = best_plan(cached_profile(workload, graph, lambda _: None, profiles), 1, case.batch)
    trainer = Trainer(workload, graph, plan.widths, Position(case.batch), show)
    for step in range(TRIAL_STEPS):
        trainer.step()
        # The second step is eager, and past cuDNN's trials.
        if world.device.type == "cuda" and step == 0:
            torch.cuda.reset_peak_memory_stats()
        elif world.device.type == "cuda" and step == 1:
            ratio = plan.memory_bytes / torch.cuda.max_memory_allocated()
            targets.check("predicted / measured memory", ratio, 0.9)

    steps = [trainer.step, *(way(case.recipe(), workload) for way in (plain.eager, plain.graphed))]
    # The first two steps of each choose kernels.
    slowest_us = max([timed_us(step, world) for step in steps * 3][-len(steps) :])
    calls = math.ceil(1e6 * case.seconds / ROUNDS / slowest_us)
    turns = [[timed_us(step, world, calls) / 1000 for step in steps] for _ in range(ROUNDS)]
    ours, eager, graphed = zip(*turns, strict=True)

    targets.check_ratios("ours / plain eager, step time", ours, eager)
    most = 1.15 if case.batch == SMALL_BATCH else math.inf
    targets.check_ratios("ours / plain graphed, step time", ours, graphed, high=most)
    step_ms: float = statistics.median(ours)
    targets.check("predicted / measured step time", plan.step_ms / step_ms)
    return step_ms
