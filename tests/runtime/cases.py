"""What the ranks of `on_ranks` run, and the plain training that it is compared with."""

import itertools
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset, default_collate

from deeppool import layout
from deeppool.execution import dropout, linear
from deeppool.execution.graph import LayerGraph
from deeppool.execution.shard import Shard, mix
from deeppool.job import JobRequest
from deeppool.training.checkpoint import Position
from deeppool.training.session import run_job
from deeppool.training.trainer import Trainer
from deeppool.training.validation import validate
from deeppool.training.workload import Workload
from tests.runtime import awkward_recipes, recipes, transformer_recipes

STEPS = 4


def module_of(name):
    return next(m for m in (recipes, transformer_recipes, awkward_recipes) if hasattr(m, name))


def make(name, **arguments):
    torch.manual_seed(0)
    return getattr(module_of(name), name)(**arguments)


def plain_batches(data, batch, seed=0):
    def epoch(number):
        generator = torch.Generator().manual_seed(mix(seed, "epoch", number))
        return torch.randperm(len(data), generator=generator).tolist()

    order = itertools.chain.from_iterable(map(epoch, itertools.count()))
    while True:
        yield default_collate([data[index] for index in itertools.islice(order, batch)])


def train_plainly(name, batch):
    recipe, losses = make(name), []
    model, loss_of = recipe.model, recipe.loss or functional.cross_entropy
    for inputs, targets in itertools.islice(plain_batches(recipe.data, batch), STEPS):
        recipe.optimizer.zero_grad()
        loss = loss_of(model(**inputs) if isinstance(inputs, dict) else model(inputs), targets)
        loss.backward()
        if recipe.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_norm)
        recipe.optimizer.step()
        losses.append(loss.item())
    result = {"losses": losses, "weights": model.state_dict()}
    if isinstance(recipe.validation, TensorDataset):
        inputs, targets = recipe.validation.tensors
        scores = model.eval()(inputs)
        right = (scores.argmax(1) == targets).double().mean()
        result["validation"] = loss_of(scores, targets).item(), right.item()
    return result


def train_each(world, jobs, whole_batch_values=2**20):
    dropout._WHOLE_BATCH_VALUES["cpu"] = whole_batch_values
    return [train(world, **job) for job in jobs]


def train(world, recipe, batch, plan=None, arguments=None, loss_scale=1.0, steps=STEPS, **options):
    """`plan` seeds random widths; None is data parallelism."""
    request = JobRequest(**{"precision": "fp32", **options})
    workload = Workload(make(recipe, **arguments or {}), request, batch, world)
    graph, widths = LayerGraph.whole(workload.objective), [world.size]
    if plan is not None:
        graph, draw = workload.trace(), random.Random(plan)
        widths = [draw.randint(1, world.size) for _ in graph.layers]
    said = []
    trainer = Trainer(workload, graph, widths, Position(batch, loss_scale=loss_scale), said.append)
    trainer.follow_schedule(steps)
    losses = world.total([float(trainer.step()) for _ in range(steps)])
    weights = {name: each.cpu() for name, each in workload.recipe.model.state_dict().items()}
    return {
        "losses": losses,
        "weights": weights,
        "widths": widths,
        "loss_scale": trainer.position.loss_scale,
        "said": [*workload.notices, *(each.text for each in said)],
        "graphed": [
            getattr(each.passes, "graphed", None) is not None for each in trainer.executor.stages
        ],
    }


def with_gradient_buffers(world, jobs):
    linear._LARGE_BYTES = 0
    workload = Workload(make("chain"), JobRequest(), 4, world)
    trainer = Trainer(workload, LayerGraph.whole(workload.objective), [2], Position(4), print)
    layer, reused = workload.recipe.model[-1], []
    buffers = workload.gradient_buffers._buffers
    layer.weight.register_post_accumulate_grad_hook(
        lambda weight: reused.append(weight.grad.data_ptr() == buffers[layer].data_ptr())
    )
    trainer.step()
    trainer.step()
    return reused, train_each(world, jobs)


def narrow_tail(world):
    workload = Workload(make("chain"), JobRequest(), 5, world)
    graph = workload.trace()
    trainer = Trainer(workload, graph, [2] + [1] * (len(graph.layers) - 1), Position(5), print)
    for _ in range(STEPS):
        validate(trainer)
        trainer.step()
    validation = validate(trainer)
    held = {name for name, each in workload.recipe.model.named_parameters() if each.numel()}
    return {"held": held, "validation": validation}


def order_of_events(world):
    model = nn.Sequential(nn.Linear(2, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 1024))
    data = TensorDataset(torch.randn(4, 2).double(), torch.arange(4))
    workload = Workload(recipes.sgd(model, data), JobRequest(), 4, world)
    trainer = Trainer(workload, LayerGraph.whole(workload.objective), [2], Position(4), print)
    # Only the first step asks how many terms a plain loss has.
    trainer.step()
    events, all_reduce = [], dist.all_reduce
    model[0].weight.register_hook(lambda _: events.append("first layer's gradient"))

    def noting(*arguments, **options):
        events.append("all-reduce")
        return all_reduce(*arguments, **options)

    dist.all_reduce = noting
    trainer.step()
    return events


def dropout_masks(world):
    layer, shard, ones = nn.Dropout(0.75), Shard(100, 0, seed=0), torch.ones(100, 100)
    dropout.use_global_dropout(layer, shard)
    shard.enter(1)
    first, second = layer(ones), layer(ones)
    shard.step += 1
    shard.enter(1)
    return first, second, layer(ones)


def run_jobs(world, folder, jobs):
    """Whole jobs, as a worker runs them. Returns each one's messages, and its result or error."""
    layout.PROFILES = folder / "profiles"
    outcomes = []
    for job in jobs:
        said = []
        module = module_of(job["recipe"])
        request = JobRequest(**{**job, "recipe": f"{module.__name__}:{job['recipe']}"})
        try:
            outcomes.append((said, run_job(request, world, said.append)))
        except Exception as error:
            outcomes.append((said, error))
    return outcomes
