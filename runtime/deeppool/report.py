"""The lines that users read and that their scripts search for."""

from __future__ import annotations

from collections.abc import Iterator

from deeppool import messages as m
from deeppool.job import Job, Result, Validation
from deeppool.planning import tabulate

_MOST_PLAN_ROWS = 24


def show(message: m.Message) -> None:
    if (text := describe(message)) is not None:
        print(text, flush=True)


def describe(message: m.Message) -> str | None:
    if isinstance(message, (m.Notice, m.Trouble)):
        return message.text
    if isinstance(message, m.Started):
        return _start_lines(message)
    if isinstance(message, m.Planned):
        return tabulate(message.plan, brief=len(message.plan.layers) > _MOST_PLAN_ROWS)
    if isinstance(message, m.Progress):
        return _progress_line(message)
    if isinstance(message, m.Validated):
        return _validation_line(message.validation)
    if isinstance(message, m.Completed):
        result = message.result
        return "\n".join(
            [*_background_lines(result), timing_line(result), completion_line(result.job)]
        )
    return None


def timing_line(result: Result) -> str:
    job, rate = result.job, 1000 / result.step_ms if result.step_ms else 0
    return (
        f"A training job {job.name} is completed ({job.steps} iters, {result.step_ms:.2f} ms/iter, "
        f"{rate:.2f} iter/s, {result.background_images_per_second:.2f} be img/s, "
        f"{job.global_batch} globalBatchSize)."
    )


def completion_line(job: Job) -> str:
    return f"Training for {job.name} is completed entirely."


def result_row(result: Result) -> str:
    """Returns a row for runtimeResult.data, in DeepPool's columns."""
    job, step_ms = result.job, result.step_ms
    figures = (
        step_ms,
        step_ms * job.devices * (1 - result.idle_share),
        step_ms * result.background_images_per_second / 1000,
        step_ms * job.devices * result.idle_share,
    )
    return " ".join([str(job.global_batch), str(job.devices), *(f"{each:.2f}" for each in figures)])


def _start_lines(started: m.Started) -> str:
    job = started.job
    devices = f"{job.devices} device{'' if job.devices == 1 else 's'}"
    kind = "GPUs" if started.cuda else "CPUs (no CUDA found)"
    precision = "" if started.precision == "fp32" else f", mixed precision ({started.precision})"
    return (
        f"Training {job.name} on {devices}: {', '.join(started.nodes)} ({started.backend})\n"
        f"{job.description}, global batch {job.global_batch}, on {kind}{precision}"
    )


def _progress_line(progress: m.Progress) -> str:
    speed = _speed(progress.samples_per_second, progress.tokens_per_sample)
    line = f"step {progress.step}/{progress.steps}  loss {progress.loss:.4f}  {speed}"
    if (background := progress.background) is None:
        return line
    state = ""
    if background.loss is not None:
        state = f"step {background.step}  loss {background.loss:.4f}  "
    return f"{line}  background {state}{_speed(background.samples_per_second)}"


def _speed(samples_per_second: float, tokens_per_sample: float | None = None) -> str:
    if tokens_per_sample is None:
        return f"{samples_per_second:.1f} samples/s"
    return f"{samples_per_second * tokens_per_sample:.0f} tokens/s"


def _validation_line(validation: Validation) -> str:
    accuracy = "" if validation.accuracy is None else f"  accuracy {validation.accuracy:.2%}"
    return f"validation at step {validation.step}  loss {validation.loss:.4f}{accuracy}"


def _background_lines(result: Result) -> Iterator[str]:
    if result.slowdown is not None:
        yield (
            f"Foreground {_speed(result.samples_per_second, result.job.tokens_per_sample)}, "
            f"background {_speed(result.background_images_per_second)}; "
            f"step time {result.slowdown:+.1%}."
        )
    if (background := result.background) is None:
        return
    if background.validation is not None:
        yield f"background {_validation_line(background.validation)}"
    if background.failure is not None:
        yield f"The background job failed: {background.failure.splitlines()[-1]}"
    if background.checkpoint is None:
        yield "The background job has left no checkpoint."
    else:
        loss = "" if background.loss is None else f", at loss {background.loss:.4f}"
        yield f"The background job has {background.steps} steps in {background.checkpoint}{loss}."
