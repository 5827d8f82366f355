"""A recipe in the background trains as it would alone, and cannot harm the job."""

import json
import os
import re
import signal

import pytest
import torch

import deeppool
from deeppool import messages as m
from deeppool.background import process
from deeppool.job import JobRequest
from deeppool.training.checkpoint import Position
from deeppool.training.trainer import Trainer
from deeppool.training.workload import Workload
from tests.runtime import cases
from tests.runtime.harness import wait_until
from tests.runtime.ranks import on_ranks
from tests.runtime.test_sessions import notices, run, weights

JOB = {"recipe": "chain", "global_batch": 4, "steps": 12}
PAUSING = {"recipe": "pausing"}


def beside(recipe, folder, **options):
    file = cases.module_of(recipe).__file__
    checkpoint = str(folder / "second.ckpt")
    return JOB | {"background": f"{file}:{recipe}", "background_checkpoint": checkpoint} | options


def alone(folder, recipe, **options):
    run(1, folder, {"recipe": recipe, "save": str(folder / "alone.pt"), **options})
    return weights(folder / "alone.pt")


def test_it_reaches_the_weights_that_it_would_alone_across_a_killed_worker(cluster):
    (gate := cluster.folder / "gate").touch()
    size = (2, 6, "--steps=6", "--set=gate=gate", "--set=at=5", "--seed=3")
    second = ("--background=recipes.py:scheduled", "--background-steps=10000", "--be_batch_size=5")
    client = cluster.train("gated", *size, *second, "--checkpoint=job.ckpt", "--checkpoint-every=4")
    # The job halts in the first step that it shares.
    kept, status = cluster.folder / "job.background.ckpt", cluster.root / "run/jobs/1.json"
    client.read_until("step 4/6")
    wait_until(kept.exists, "a checkpoint from the background")
    (pid,) = cluster.processes("deeppool.background.main")
    assert os.sched_getscheduler(pid) == os.SCHED_IDLE
    os.kill(*cluster.processes("--rank=1"), signal.SIGKILL)
    client.read_until("Rank 1 on gpu-2 was killed")
    gate.unlink()
    output = client.finish()

    resumed = int(re.search(r"Background: Resumed from step (\d+)", output)[1])
    steps = int(re.search(rf"The background job has (\d+) steps in {kept}, at loss", output)[1])
    assert 0 < resumed < steps
    assert json.loads(status.read_text())["JobStatus"]["result"]["background"]["steps"] == steps
    expected = alone(cluster.folder, "scheduled", steps=steps, global_batch=5, seed=3)
    torch.testing.assert_close(deeppool.load_weights(kept), expected, rtol=0, atol=0)
    assert cluster.processes("deeppool.background") == []


def test_its_failure_changes_nothing_in_the_job(tmp_path):
    crashing = beside("failing", tmp_path, background_arguments={"how": "crash", "at": 1})
    (_, plain), (_, result) = run(2, tmp_path, JOB, crashing)
    assert (result.loss, result.validation) == (plain.loss, plain.validation)
    assert result.background == deeppool.BackgroundResult(
        failure="its process was ended by signal 11 (Segmentation fault)."
    )


def test_a_job_with_nothing_left_to_do_still_names_the_backgrounds_work(tmp_path):
    job = beside("tokens", tmp_path, steps=1)
    earlier = {"recipe": "tokens", "steps": 2, "checkpoint": job["background_checkpoint"]}
    (_, first), _, (_, again) = run(1, tmp_path, job, earlier, job)
    assert first.background == deeppool.BackgroundResult()
    assert again.background == deeppool.BackgroundResult(earlier["checkpoint"], 2)


def impatiently(world, folder, jobs):
    process.START_SECONDS, process.FINISH_SECONDS = 15, 2
    return cases.run_jobs(world, folder, jobs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "at", "failure", "steps"),
    [
        ("raise", 0, "ZeroDivisionError", 0),
        ("raise", 3, "ZeroDivisionError", 2),
        ("misname", 0, "cannot be of type int", 0),
        ("exit", 3, "exited with status 0", 2),
        ("hang", 0, "not finished its first step", 0),
        ("hang", 2, "did not finish its step", 1),
    ],
)
def test_each_failure_is_named_and_the_last_checkpoint_stays(tmp_path, how, at, failure, steps):
    arguments = {"how": how, "at": at}
    job = beside("failing", tmp_path, background_arguments=arguments) | PAUSING
    job |= {"checkpoint": str(tmp_path / "job.ckpt"), "checkpoint_every": 1}
    ((said, result),) = on_ranks(1, impatiently, tmp_path, [job])[0]
    assert failure in result.background.failure and failure in notices(said)
    assert result.background.steps == steps and result.loss > 0
    assert (tmp_path / "second.ckpt").exists() == bool(steps)


@pytest.mark.slow
def test_it_stops_at_its_own_length_reports_its_loss_and_needs_one_for_a_schedule(tmp_path):
    job = beside("scheduled", tmp_path) | PAUSING
    (_, endless), (said, result) = run(1, tmp_path, job, job | {"background_steps": 5})
    assert "Give --background-steps" in endless.background.failure
    last = [each for each in said if isinstance(each, m.Progress)][-1].background
    assert (last.step, last.loss) == (5, result.background.loss) and last.loss > 0
    assert (result.background.steps, result.background.validation.step) == (5, 5)
    expected = alone(tmp_path, "scheduled", steps=5)
    torch.testing.assert_close(deeppool.load_weights(result.background.checkpoint), expected)


@pytest.mark.slow
def test_the_demonstration_changes_no_result_and_keeps_nothing(tmp_path):
    shared = JOB | PAUSING | {"background": True, "be_batch_size": 2}
    (_, plain), (_, result) = run(2, tmp_path, JOB, shared)
    assert plain.loss == result.loss and plain.slowdown is None and result.slowdown is not None
    assert result.background_images_per_second > 0 and result.background is None


def gaps(world, widths):
    workload = Workload(cases.make("single_precision"), JobRequest(), 4, world)
    trainer = Trainer(workload, workload.trace(), widths, Position(4), print)
    events = []
    trainer.executor.on_gap = events.append
    trainer.step()
    return trainer.executor.has_gaps, events


def test_a_rank_announces_each_wait_for_layers_that_it_skips():
    first, second = on_ranks(2, gaps, [1, 2, 1])
    assert first == (False, []) and second == (True, [True, False] * 3)
