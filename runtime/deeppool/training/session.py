"""One job on one rank, from its request to its result."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

import torch

from deeppool import messages as m
from deeppool.errors import BadInput, DeepPoolError
from deeppool.execution.graph import LayerGraph
from deeppool.execution.recording import Untraceable
from deeppool.execution.world import World
from deeppool.host_random import seed_host
from deeppool.job import Job, JobRequest, Result
from deeppool.planning import Plan, best_plan
from deeppool.profiling import cached_profile
from deeppool.recipe import load_recipe
from deeppool.records import from_json
from deeppool.training import checkpoint
from deeppool.training.loop import Loop
from deeppool.training.trainer import Trainer
from deeppool.training.workload import Workload, length_of

_TRACED_STEPS = 3


def run_job(
    request: JobRequest, world: World, report: m.Report, trace: Path | None = None
) -> Result:
    """Runs a job on this rank. `trace` is a file for a timeline of a few steps."""
    trainer, job, plan = prepare(request, world, report)
    trainer.follow_schedule(job.steps)
    with _timeline(trace) as after_step:
        result = Loop(trainer, job, request, report).run(after_step)
    if plan is None:
        return result
    return dataclasses.replace(result, predicted_ms=plan.step_ms, idle_share=plan.idle_share)


def prepare(
    request: JobRequest, world: World, report: m.Report
) -> tuple[Trainer, Job, Plan | None]:
    """Loads the recipe and any checkpoint, and plans the job."""
    torch.manual_seed(request.seed)
    seed_host(request.seed)
    recipe = load_recipe(request.recipe, request.arguments)
    resumed = checkpoint.restore(Path(request.checkpoint), recipe) if request.checkpoint else None
    _require_agreement(world, 0 if resumed is None else resumed.step)

    cuda = world.device.type == "cuda"
    earlier = resumed.global_batch if resumed else None
    batch = request.batch_for(world.size, cuda=cuda, earlier=earlier)
    position = _starting_position(request, batch, resumed)
    workload = Workload(recipe, request, batch, world)
    job = Job(
        name=request.name_for(workload.name, world.size, batch),
        description=recipe.description or workload.name,
        devices=world.size,
        global_batch=batch,
        steps=request.steps_for(batch, length_of(recipe.data), cuda=cuda),
        tokens_per_sample=float(recipe.tokens_per_sample or 0) or None,
    )
    report(m.Prepared(job, workload.precision))
    for notice in workload.notices:
        report(m.Notice(notice))
    if resumed is not None:
        report(m.Notice(f"Resumed from step {resumed.step} of {request.checkpoint}."))

    graph, plan = _plan(workload, request.limit, report)
    widths = plan.widths if plan else [world.size]
    return Trainer(workload, graph, widths, position, report), job, plan


def _starting_position(
    request: JobRequest, batch: int, resumed: checkpoint.Position | None
) -> checkpoint.Position:
    if resumed is None:
        return checkpoint.Position(batch, seed=request.seed)
    if resumed.seed != request.seed:
        # Another seed would reorder the samples, and could mix a random split's two halves.
        raise BadInput(f"{request.checkpoint} was trained with seed {resumed.seed}. Use that seed.")
    step = resumed.step
    if request.epochs is not None and batch != resumed.global_batch:
        step = resumed.samples // batch
    return dataclasses.replace(resumed, global_batch=batch, step=step)


def _plan(
    workload: Workload, limit: float | None, report: m.Report
) -> tuple[LayerGraph, Plan | None]:
    world, whole = workload.world, LayerGraph.whole(workload.objective)
    if limit is None:
        return whole, None
    graph, reason = None, "it fails on another rank"
    try:
        graph = workload.trace()
    except Untraceable as error:
        reason = str(error)
    if world.total([graph is None])[0] or graph is None:
        report(
            m.Notice(f"{workload.name} cannot be traced ({reason}), so it trains data-parallel.")
        )
        return whole, None

    if coarse := _too_coarse(graph):
        report(m.Notice(f"{workload.name} {coarse}"))
    profile = cached_profile(workload, graph, lambda text: report(m.Notice(text)))
    # Every rank plans, so that all raise if nothing fits. Rank 0's plan counts.
    plan = best_plan(profile, world.size, workload.shard.global_batch, limit)
    plan = from_json(Plan, json.loads(world.share(json.dumps(dataclasses.asdict(plan)))))
    report(m.Planned(plan))
    return graph, plan


def _too_coarse(graph: LayerGraph) -> str | None:
    def matrices(module: torch.nn.Module) -> int:
        return sum(each.dim() > 1 for each in module.parameters())

    counts = [matrices(graph.segment(at, at + 1).module) for at in range(len(graph.layers))]
    most, total = max(counts), matrices(graph.objective)
    if not graph.why_not_finer and (most == 1 or 2 * most <= total):
        return None
    return (
        f"has {most} of its {total} weight matrices in the layer "
        f"{graph.layers[counts.index(most)].name}, which a plan cannot split "
        f"({graph.why_not_finer or 'it is one block, or its parts share what cannot move'})."
    )


def _require_agreement(world: World, step: int) -> None:
    highest, lowest_negated = world.largest([step, -step])
    if highest != -lowest_negated:
        raise DeepPoolError("The nodes see different checkpoints. Keep it on storage they share.")


@contextlib.contextmanager
def _timeline(path: Path | None) -> Iterator[Callable[[], None]]:
    if path is None:
        yield lambda: None
        return
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=_TRACED_STEPS, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(path)),
    ) as profiler:
        yield profiler.step
