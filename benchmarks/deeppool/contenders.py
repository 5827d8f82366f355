"""The ways to take a training step. All get the same model, data and optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import default_collate

from deeppool.catalog import FAMILIES, GPTS
from deeppool.execution.graph import LayerGraph
from deeppool.execution.world import World
from deeppool.job import EXAMPLE_RECIPE, GPT_RECIPE, JobRequest
from deeppool.planning import Plan, best_plan
from deeppool.profiling import cached_profile
from deeppool.recipe import Recipe, load_recipe
from deeppool.report import show
from deeppool.training.checkpoint import Position
from deeppool.training.trainer import Trainer
from deeppool.training.workload import Workload, length_of

DDP, OURS, BURST = "DDP", "data-parallel", "burst"
# DDP rearranges its buckets in its second step.
WARM_UP_STEPS = 2

Step = Callable[[], object]


@dataclass(frozen=True)
class Setting:
    model: str
    image_size: int
    batch: int
    limit: float


def make(name: str, setting: Setting, world: World, profiles: Path) -> Step:
    if name == BURST:
        return burst(setting, world, profiles)[0].step
    return (ddp if name == DDP else data_parallel)(setting, world)


def ddp(setting: Setting, world: World) -> Step:
    recipe = _recipe(setting)
    model = recipe.model.to(world.device)
    replica = DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
    loss_of = recipe.loss or functional.cross_entropy

    def step() -> None:
        rows = len(range(world.rank, setting.batch, world.size))
        picks = torch.randint(length_of(recipe.data) or 1, (rows,)).tolist()
        inputs, targets = default_collate([recipe.data[pick] for pick in picks])
        loss = loss_of(replica(inputs.to(world.device)), targets.to(world.device))
        torch.autograd.backward(loss)
        recipe.optimizer.step()
        recipe.optimizer.zero_grad(set_to_none=True)

    return step


def data_parallel(setting: Setting, world: World) -> Step:
    workload = _workload(setting, world)
    graph = LayerGraph.whole(workload.objective)
    return Trainer(workload, graph, [world.size], Position(setting.batch), show).step


def burst(setting: Setting, world: World, profiles: Path) -> tuple[Trainer, Plan]:
    workload = _workload(setting, world)
    graph = workload.trace()
    profile = cached_profile(workload, graph, lambda _: None, profiles)
    plan = best_plan(profile, world.size, setting.batch, setting.limit)
    return Trainer(workload, graph, plan.widths, Position(setting.batch), show), plan


def _workload(setting: Setting, world: World) -> Workload:
    # As in DDP.
    request = JobRequest(precision="fp32", batch_norm="local")
    return Workload(_recipe(setting), request, setting.batch, world)


def example(model: str, image_size: int | None) -> tuple[str, dict[str, Any]]:
    """Returns a shipped example's recipe and arguments."""
    # A rate too low to diverge at any batch size, since NaNs would change the timing.
    arguments = {"model": model, "lr": 1e-5}
    if model in GPTS:
        return GPT_RECIPE, arguments
    (family,) = [name for name, each in FAMILIES.items() if model in each.models]
    return EXAMPLE_RECIPE, {**arguments, "family": family, "image_size": image_size}


def _recipe(setting: Setting) -> Recipe:
    torch.manual_seed(0)
    return load_recipe(*example(setting.model, setting.image_size))
