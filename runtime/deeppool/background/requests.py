"""The job that a background process runs."""

from __future__ import annotations

from pathlib import Path

from deeppool.job import DEFAULT_BE_BATCH_SIZE, JobRequest

ENDLESS = 2**62
# At 224 pixels, one step on a CPU would outlast the gaps of most jobs.
_DEMONSTRATION = {"family": "resnet", "model": "resnet50", "image_size": 64, "lr": 1e-4}


def background_request(foreground: JobRequest) -> JobRequest:
    if foreground.background_recipe is None:
        batch = foreground.be_batch_size or DEFAULT_BE_BATCH_SIZE
        return JobRequest(1, batch, arguments=_DEMONSTRATION, steps=ENDLESS)
    return JobRequest(
        devices=1,
        global_batch=foreground.be_batch_size,
        recipe=foreground.background_recipe,
        arguments=foreground.background_arguments,
        steps=foreground.background_steps or ENDLESS,
        seed=foreground.seed,
        precision=foreground.precision,
        checkpoint=foreground.background_checkpoint,
        checkpoint_every=foreground.checkpoint_every,
        folder=str(Path.cwd()),
    )
