"""The command line of examples/vgg.py, resnet.py and inception.py."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path

from deeppool.catalog import DEFAULT_LEARNING_RATE, FAMILIES
from deeppool.cli import job_options
from deeppool.errors import BadInput
from deeppool.job import EXAMPLE_RECIPE, JobRequest
from deeppool.planning.search import DEFAULT_LIMIT

# DeepPool took these to choose a stored profile. Here the cluster's own is measured.
_SWEEP_WORDS = (["V100"], ["A100"])
_SWEEP_DEVICES = (1, 2, 4, 8)
_SWEEP_BATCH = 16


def main(family: str) -> None:
    options = _parser(family).parse_intermixed_args()
    if [word.upper() for word in options.size] in _SWEEP_WORDS:
        options.size = ["1", str(_SWEEP_BATCH), str(DEFAULT_LIMIT)]
        _sweep(_request(family, options), options.detach)
        return
    request = _request(family, options)
    job_options.run(request, detach=options.detach, drawing=options.draw, keep=bool(options.size))


def parse_arguments(family: str, words: list[str]) -> JobRequest:
    return _request(family, _parser(family).parse_intermixed_args(words))


def _sweep(request: JobRequest, detach: bool) -> None:
    if request.checkpoint is not None:
        raise BadInput("A sweep's jobs cannot share a checkpoint. Leave --checkpoint out.")
    for devices in _SWEEP_DEVICES:
        try:
            job_options.run(dataclasses.replace(request, devices=devices), detach=detach, keep=True)
        except BadInput as refusal:
            if devices == 1:
                raise
            print(f"The sweep ends here. {refusal}")
            return


def _parser(family: str) -> argparse.ArgumentParser:
    known = FAMILIES[family]
    parser = argparse.ArgumentParser(
        usage=f"%(prog)s {job_options.SIZE} [options]",
        description=f"Train {known.title}. With no arguments, run a short data-parallel job on "
        "all of the cluster's devices, on synthetic images. Ctrl-C cancels the job.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--model", choices=known.models, help=f"{known.gpu_model} on GPUs, else {known.models[0]}")
    sizes = f"{known.gpu_image} on GPUs, else {known.smallest_image}"
    add("--image-size", type=int, metavar="PIXELS", help=sizes)
    add("--data", type=Path, metavar="FOLDER", help="image folders, or CIFAR-10's binary files")
    add("--augment", action="store_true", help="shift and mirror its training images at random")
    add("--lr", type=float, default=DEFAULT_LEARNING_RATE, help="learning rate (%(default)s)")
    job_options.add_job_options(parser)
    return parser


def _request(family: str, options: argparse.Namespace) -> JobRequest:
    FAMILIES[family].choose(options.model, options.image_size, cuda=False)
    job_options.require_learning_rate(options.lr)
    if options.augment and options.data is None:
        raise BadInput("--augment is for real images. Name them with --data.")
    arguments = {key: vars(options)[key] for key in ("model", "image_size", "augment", "lr")}
    data = options.data and options.data.expanduser().absolute()
    return job_options.request_from(
        options, EXAMPLE_RECIPE, dict(arguments, family=family, data=data)
    )
