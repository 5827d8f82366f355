"""The arguments that train.py and the examples share, and running the job that they describe."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from deeppool import client, files, layout, report
from deeppool import messages as m
from deeppool.api import make_request
from deeppool.errors import BadInput
from deeppool.job import BATCH_NORMS, PRECISIONS, JobRequest
from deeppool.planning import draw

SIZE = "[GPUS GLOBAL_BATCH [DP|LIMIT] [0|1]]"
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "size",
        nargs="*",
        metavar="GPUS GLOBAL_BATCH ...",
        help="the devices, and the samples per step over all of them; then DP for data "
        "parallelism, or a limit on GPU-time amplification, like 2, for a burst-parallel plan; "
        "then 1 for the demonstration of background training",
    )
    add("--steps", type=int, metavar="N", help="default: 200 on GPUs, 40 on CPUs")
    add("--epochs", type=float, metavar="N", help="in place of --steps")
    add("--seed", type=int, help="for weights, data order and dropout (0)")
    add("--precision", choices=PRECISIONS, help="auto is mixed on GPUs from Volta on")
    add("--batch-norm", choices=BATCH_NORMS, help="auto is global if the model can be traced")
    add("--validate-every", type=int, metavar="STEPS", help="default: at the end")
    add("--save", metavar="FILE", help="write the final state_dict here")
    add("--checkpoint", metavar="FILE", help="keep a checkpoint here, and resume from it")
    add("--checkpoint-every", type=int, metavar="STEPS", help="default: every two minutes")
    add("--restarts", type=int, metavar="N", help="losses to resume from between checkpoints (3)")
    add(
        "--graphs", action="store_true", help="use CUDA graphs, channels-last and a fused optimizer"
    )
    add("--background", metavar="FILE.py:FUNCTION", help="train this recipe too, in the gaps")
    add("--background-set", action="append", metavar="NAME=VALUE", help="an argument for it")
    add("--background-steps", type=int, metavar="N", help="default: until the job ends")
    add("--background-checkpoint", metavar="FILE", help="default: beside --checkpoint, or here")
    add("--be_batch_size", type=int, metavar="N", help="train in the background at this batch size")
    add("--max-slowdown", type=float, metavar="SHARE", help="that background work may cause (0.1)")
    add("--draw", type=Path, metavar="FILE.svg", help="draw the burst-parallel plan")
    add("--detach", action="store_true", help="queue the job and exit")


def request_from(options: argparse.Namespace, recipe: str, arguments: dict[str, Any]) -> JobRequest:
    names = {field.name for field in dataclasses.fields(JobRequest)} - {"recipe", "arguments"}
    given = {
        key: value for key, value in vars(options).items() if key in names and value is not None
    }
    given.update(_parse_size(options.size))
    if options.background is not None:
        given["background"] = options.background
    elif options.be_batch_size is not None:
        given["background"] = options.be_batch_size > 0
    given["background_arguments"] = parse_settings("--background-set", options.background_set)
    if options.draw is not None and (options.detach or given.get("limit") is None):
        raise BadInput("--draw needs a LIMIT, as in `2 32 2.0`, and cannot go with --detach.")
    return make_request(recipe, arguments=arguments, **given)


def run(
    request: JobRequest, *, detach: bool, drawing: Path | None = None, keep: bool = False
) -> None:
    """Runs the job. With `keep`, it is also saved as NAME.json for clusterClient.py."""

    def listen(message: m.Message) -> None:
        report.show(message)
        if isinstance(message, m.Planned) and drawing is not None:
            _save_drawing(drawing, draw(message.plan))
        elif isinstance(message, m.Started) and keep:
            # A folder that cannot be written to is no reason to stop training.
            with contextlib.suppress(OSError):
                files.write_record(Path(f"{message.job.name}.json"), request)

    if not detach:
        client.train(request, listen)
        return
    job_id = client.submit(request, listen)
    print(f"Queued job {job_id}. Follow it: python3 {layout.ROOT}/clusterClient.py follow {job_id}")


def _save_drawing(path: Path, svg: str) -> None:
    try:
        path.expanduser().write_text(svg, encoding="utf-8")
    except OSError as error:
        print(f"Cannot draw the plan in {path}: {error.strerror}.")


def _parse_size(words: list[str]) -> dict[str, Any]:
    if not words:
        return {}
    if not 2 <= len(words) <= 4 or not (words[0].isdecimal() and words[1].isdecimal()):
        raise BadInput(
            "Give GPUS and GLOBAL_BATCH as two whole numbers, like `2 32`, "
            f"or give neither; got `{' '.join(words)}`."
        )
    mode, background = [*words[2:], *["DP", "0"][len(words) - 2 :]]
    if background not in ("0", "1"):
        raise BadInput(f"The fourth argument is 1 for background training or 0; got {background}.")
    return {
        "devices": int(words[0]),
        "global_batch": int(words[1]),
        "limit": parse_limit(mode),
        "background": background == "1",
    }


def parse_settings(flag: str, settings: list[str] | None) -> dict[str, Any]:
    """Reads a recipe's arguments. Each value is JSON, or else text."""
    arguments = {}
    for text in settings or []:
        name, equals, value = text.partition("=")
        if not (equals and name.isidentifier()):
            raise BadInput(f"{flag} takes NAME=VALUE, like lr=0.01; got {text}.")
        try:
            arguments[name] = json.loads(value)
        except ValueError:
            arguments[name] = _PYTHON_WORDS.get(value, value)
    return arguments


def require_learning_rate(rate: float) -> None:
    if not 0 < rate < math.inf:
        raise BadInput(f"The learning rate must be above 0, not {rate}.")


def parse_limit(word: str) -> float | None:
    try:
        return None if word.upper() == "DP" else float(word)
    except ValueError:
        raise BadInput(f"Give DP, or an amplification limit like 1.5; got {word}.") from None
