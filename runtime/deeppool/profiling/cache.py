"""Keeps a profile for each model and kind of device, and measures only what it lacks."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import platform
import re
import socket
from pathlib import Path
from typing import Callable

import torch

from deeppool import files, layout
from deeppool.errors import BadInput
from deeppool.execution.batch_norm import count_collectives
from deeppool.execution.graph import LayerGraph
from deeppool.execution.shard import mix
from deeppool.execution.world import World
from deeppool.planning import Layer, Profile
from deeppool.planning.samples import candidate_widths, local_batch
from deeppool.profiling.layers import LayerTimer, can_time
from deeppool.profiling.links import measure_link
from deeppool.profiling.memory import device_memory
from deeppool.records import from_json
from deeppool.training.workload import Workload


def cached_profile(
    workload: Workload, graph: LayerGraph, say: Callable[[str], None], folder: Path | None = None
) -> Profile:
    """Returns the model's profile. Every rank calls this, but only rank 0 uses the file."""
    world, batch = workload.world, workload.shard.global_batch
    device = _device_name(world)
    name = re.sub(r"[^\w.-]+", "-", f"{workload.name}-{_fingerprint(workload, graph, device):014x}")
    path = (folder or layout.PROFILES) / f"{name}.json"
    known = _shared_contents(path, world)
    memory = device_memory(workload)
    sizes = {local_batch(batch, width) for width in candidate_widths(world.size, batch)}
    missing = sorted(sizes - set(known.layers[0].batches if known else []))
    if known:
        missing = [rows for rows in missing if can_time(known.layers, rows, memory)]
    link = known.link if known else None
    hosts = _combined(world, socket.gethostname())
    workers = f"{world.size} {world.backend} workers on hosts {hosts:x}"
    new_link = world.size > 1 and (link is None or link.between != workers)
    if known and not missing and not new_link:
        say(f"Using the profile in {path}.")
        return dataclasses.replace(known, memory_bytes=memory)

    say(f"Profiling {len(graph.layers)} layers on {device}, into {path}.")
    timer = LayerTimer(workload, graph)
    layers = known.layers if known else timer.describe(missing.pop(0), memory)
    for rows in missing:
        if can_time(layers, rows, memory) and (times := timer.passes_us(rows)) is not None:
            layers = [_with_time(layer, rows, time) for layer, time in zip(layers, times)]
    link = measure_link(world, workers) if new_link else link
    profile = Profile(workload.name, device, layers, link, memory)
    if world.rank == 0:
        try:
            path.parent.mkdir(exist_ok=True)
            files.write_record(path, profile)
        except OSError as error:
            say(f"Cannot keep the profile: {error}.")
    return profile


def _shared_contents(path: Path, world: World) -> Profile | None:
    text = ""
    if world.rank == 0:
        # A missing or damaged file is measured again.
        with contextlib.suppress(BadInput):
            text = json.dumps(dataclasses.asdict(files.read_record(path, Profile)))
    text = world.share(text)
    return from_json(Profile, json.loads(text)) if text else None


def _with_time(layer: Layer, rows: int, time_us: float) -> Layer:
    batches, times = zip(*sorted([*zip(layer.batches, layer.times_us), (rows, time_us)]))
    return dataclasses.replace(layer, batches=list(batches), times_us=list(times))


def _fingerprint(workload: Workload, graph: LayerGraph, device: str) -> int:
    """Returns a digest of everything that the times depend on."""
    objective = workload.objective
    return mix(
        [(layer.name, [node.name for node in layer.nodes]) for layer in graph.layers],
        list(graph.values.items()),
        [(name, p.shape, p.stride(), p.requires_grad) for name, p in objective.named_parameters()],
        count_collectives(objective),
        type(workload.recipe.optimizer).__name__,
        [group.get("fused") for group in workload.recipe.optimizer.param_groups],
        workload.graphs,
        workload.precision,
        torch.__version__,
        device,
        _combined(workload.world, device),
    )


def _combined(world: World, text: str) -> int:
    """Returns a number that identifies the set of the ranks' texts, ignoring repeats."""
    return mix(sorted(set(world.identify(text)))) % 2**32


def _device_name(world: World) -> str:
    if world.device.type == "cuda":
        return torch.cuda.get_device_name()
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} thread(s)"
