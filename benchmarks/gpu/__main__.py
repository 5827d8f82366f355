"""`python -m benchmarks.gpu`. Exits with 1 if a target is missed."""

import argparse
import gc
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.gpu import sharing, steps
from benchmarks.targets import Targets
from deeppool.execution.world import World
from deeppool.launcher.node import worker_environment


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=["vgg16", "resnet50", "gpt-small"])
    add("--batches", nargs="+", type=int, default=[4, 32])
    add("--second", default="resnet50", help="the model of the background recipe")
    add("--seconds", type=float, default=2, help="for which each contender is timed")
    add("--cpu", action="store_true", help="try the benchmark itself, without a GPU")
    options = parser.parse_args(arguments)
    if not (options.cpu or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. For a CPU's figures, run make bench BENCH=deeppool.")

    os.environ.update(worker_environment("127.0.0.1", 1))
    device = torch.device("cpu" if options.cpu else "cuda:0")
    # One rank sends nothing, and gloo is in every build.
    world = World.join("gloo", dist.HashStore(), 0, 1, device)  # type: ignore[attr-defined]
    name = "A CPU, without graphs" if options.cpu else torch.cuda.get_device_name()
    print(f"{name}, PyTorch {torch.__version__}", flush=True)
    targets, step_ms = Targets(), []
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            for batch in options.batches:
                case = steps.Case(model, batch, options.seconds)
                step_ms.append(steps.run(case, world, targets, Path(folder)))
                gc.collect()
                torch.cuda.empty_cache()
        first = steps.Case(options.models[0], options.batches[0], options.seconds)
        sharing.run(first, step_ms[0], options.second, world, targets, Path(folder))
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
