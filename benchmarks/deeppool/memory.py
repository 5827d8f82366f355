"""Each contender's peak memory, in worker processes of its own."""

import re
from pathlib import Path

import torch

from benchmarks.deeppool import contenders
from benchmarks.deeppool.contenders import BURST, DDP, OURS, WARM_UP_STEPS, Setting
from benchmarks.deeppool.workers import on_workers
from benchmarks.targets import Targets
from deeppool.execution.world import World


def run(setting: Setting, workers: int, targets: Targets, profiles: Path) -> None:
    theirs = on_workers(workers, _peak_mib, setting, DDP, profiles)
    for name in (OURS, BURST):
        ours = on_workers(workers, _peak_mib, setting, name, profiles)
        note = f"MiB by rank: {ours} against {theirs}"
        targets.check(f"{name} / DDP, peak memory", max(ours) / max(theirs), high=1, note=note)


def _peak_mib(world: World, setting: Setting, name: str, profiles: Path) -> int:
    """Returns a contender's peak memory. A burst job's includes its tracing and profiling."""
    step = contenders.make(name, setting, world, profiles)
    for _ in range(WARM_UP_STEPS + 1):
        step()
    if world.device.type == "cuda":
        return torch.cuda.max_memory_allocated() >> 20
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10
