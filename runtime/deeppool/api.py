"""The functions that a researcher's script calls, on any node of the cluster."""

from __future__ import annotations

import json
import os
import secrets
import time
from pathlib import Path
from typing import Any, Callable

from deeppool import client, report
from deeppool.errors import BadInput, ProtocolError
from deeppool.job import JobRequest, Result
from deeppool.recipe import Recipe, reference_to
from deeppool.records import from_json
from deeppool.status import JobStatus

# Set in workers, which import the script that holds the recipe.
IN_WORKER = "DEEPPOOL_WORKER"


def train(recipe: str | Callable[..., Recipe], *, quiet: bool = False, **options: Any) -> Result:
    """Runs a job to its end, printing its progress. It is cancelled if this process ends.

    `recipe` is a function that returns a Recipe, or its name as "FILE.py:FUNCTION".
    `options` are the fields of JobRequest. Raises DeepPoolError if the job fails.
    """
    return client.train(make_request(recipe, **options), _listener(quiet))


def submit(recipe: str | Callable[..., Recipe], **options: Any) -> int:
    """Queues a job that goes on without this process, and returns its id."""
    return client.submit(make_request(recipe, **options), _listener(quiet=True))


def follow(job_id: int, *, quiet: bool = False) -> Result:
    """Waits for a job to end, printing its progress. An interrupt leaves the job running."""
    return client.follow(job_id, _listener(quiet))


def cancel(job_id: int) -> None:
    """Cancels a job, and returns once its devices are free."""
    client.cancel(job_id)


def jobs() -> list[JobStatus]:
    """Returns the waiting, running and recent jobs, oldest first."""
    return client.jobs()


def load_weights(checkpoint: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the state_dict in a checkpoint, which the plain model can load."""
    from deeppool.training.checkpoint import load_weights as load

    return load(checkpoint)


def make_request(recipe: str | Callable[..., Recipe], **options: Any) -> JobRequest:
    if IN_WORKER in os.environ:
        raise BadInput(
            "Importing the recipe's file started another job. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    fields = {"folder": str(Path.cwd()), **options, "recipe": reference_to(recipe)}
    if (background := fields.pop("background", None)) is True:
        fields["background"] = True
    elif background is not None and background is not False:
        fields["background"] = reference_to(background)
        if fields.get("background_checkpoint") is None:
            fields["background_checkpoint"] = _background_checkpoint(fields.get("checkpoint"))
    for key in ("checkpoint", "background_checkpoint", "save"):
        if fields.get(key) is not None:
            fields[key] = Path(str(fields[key])).expanduser().absolute()
    try:
        return from_json(JobRequest, json.loads(json.dumps(fields, default=_plain)))
    except ProtocolError as error:
        raise BadInput(str(error)) from None


def _background_checkpoint(foreground: object) -> Path:
    """Names a file that is resumed along with the job's own checkpoint, or else a new one."""
    if foreground is None:
        return Path(f"background-{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(2)}.ckpt")
    path = Path(str(foreground))
    return path.parent / f"{path.stem}.background{path.suffix}"


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise BadInput(
        f"A job's options travel as JSON, which has no {type(value).__name__}. "
        "Make that object inside the recipe."
    )


def _listener(quiet: bool) -> client.Listener:
    return (lambda message: None) if quiet else report.show
