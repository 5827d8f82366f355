"""The command line of examples/gpt.py."""

from __future__ import annotations

import argparse
from pathlib import Path

from deeppool.catalog import CPU_GPT, GPT_LEARNING_RATE, GPTS, GPU_GPT
from deeppool.cli import job_options
from deeppool.errors import BadInput
from deeppool.job import GPT_RECIPE

_LONGEST_CONTEXT = 8192


def main() -> None:
    parser = argparse.ArgumentParser(
        usage=f"%(prog)s {job_options.SIZE} [options]",
        description="Train a GPT to predict the next byte. With no arguments, run a short "
        "data-parallel job on all of the cluster's devices, on synthetic text. Ctrl-C cancels it.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--model", choices=GPTS, help=f"{GPU_GPT} on GPUs, else {CPU_GPT}")
    add("--context", type=int, metavar="BYTES", help="a sample's length (default: the model's)")
    add("--data", type=Path, metavar="FILE", help="text, whose last twentieth is held out")
    add("--lr", type=float, default=GPT_LEARNING_RATE, help="learning rate (%(default)s)")
    job_options.add_job_options(parser)
    options = parser.parse_intermixed_args()

    job_options.require_learning_rate(options.lr)
    if options.context is not None and not 1 <= options.context <= _LONGEST_CONTEXT:
        raise BadInput(f"The context must be from 1 to {_LONGEST_CONTEXT}, not {options.context}.")
    arguments = {key: vars(options)[key] for key in ("model", "context", "lr")}
    arguments["data"] = options.data and options.data.expanduser().absolute()
    request = job_options.request_from(options, GPT_RECIPE, arguments)
    job_options.run(request, detach=options.detach, drawing=options.draw, keep=bool(options.size))
