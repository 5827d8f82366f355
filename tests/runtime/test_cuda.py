"""What only a GPU can show. `pytest tests/runtime -m cuda` runs these."""

import pytest
import torch

from deeppool.background.stream import LowPriorityStream
from tests.runtime import cases
from tests.runtime.harness import wait_until
from tests.runtime.ranks import on_ranks

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]


def require_gpus(count):
    if torch.cuda.device_count() < count:
        pytest.skip(f"needs {count} GPUs")


@pytest.mark.parametrize(("size", "backend"), [(1, "nccl"), (3, "gloo"), (2, "nccl"), (3, "nccl")])
def test_random_plans_match_one_process(size, backend):
    # gloo lets ranks share a GPU. NCCL gets a second communicator only from three GPUs on.
    require_gpus(size if backend == "nccl" else 1)
    names = ("chain", "branching", "tokens")
    jobs = [{"recipe": name, "batch": 7, "plan": seed} for name in names for seed in range(3)]
    results = on_ranks(size, cases.train_each, jobs, backend=backend, device="cuda")[0]
    for job, result in zip(jobs, results, strict=True):
        torch.testing.assert_close(
            result["weights"], cases.train_plainly(job["recipe"], 7)["weights"]
        )


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_mixed_precision_follows_single_precision(precision):
    job = {"recipe": "single_precision", "batch": 7, "plan": 0.1}
    jobs = [job, {**job, "precision": precision}]
    full, mixed = on_ranks(2, cases.train_each, jobs, device="cuda")[0]
    torch.testing.assert_close(mixed["weights"], full["weights"], rtol=0.05, atol=0.01)


@pytest.mark.parametrize(("size", "backend"), [(1, "nccl"), (2, "gloo"), (2, "nccl")])
def test_graphs_are_trusted_and_train_as_eager_passes_do(size, backend):
    require_gpus(size if backend == "nccl" else 1)
    job = {"batch": 8, "plan": 0.1, "steps": 7, "batch_norm": "local"}
    job |= {"recipe": "branching", "arguments": {"dropout": 0.3}}
    jobs = [job, job | {"graphs": True}]
    eager, fast = on_ranks(size, cases.train_each, jobs, backend=backend, device="cuda")[0]
    assert all(fast["graphed"]), fast["said"]
    torch.testing.assert_close(fast["weights"], eager["weights"])


def test_one_stages_fallback_leaves_the_others_graphs_whole():
    job = {"recipe": "chain", "batch": 8, "plan": 0.3, "steps": 12, "batch_norm": "local"}
    eager, fast = on_ranks(2, cases.train_each, [job, job | {"graphs": True}], device="cuda")[0]
    assert set(fast["graphed"]) == {True, False}
    torch.testing.assert_close(fast["weights"], eager["weights"])


@pytest.mark.parametrize("recipe", ["reading", "querying"])
def test_a_job_goes_on_eagerly_after_a_refused_or_broken_capture(recipe):
    job = {"recipe": recipe, "batch": 4, "steps": 7}
    eager, fast = on_ranks(1, cases.train_each, [job, job | {"graphs": True}], device="cuda")[0]
    assert fast["graphed"] == [False]
    torch.testing.assert_close(fast["weights"], eager["weights"])


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_gpt_replays_graphs_beside_a_recipe(make_cluster, gpus):
    require_gpus(gpus)
    second = "--background=recipes.py:single_precision"
    script = make_cluster(gpus, first_gpu=0).start(
        "examples/gpt.py", gpus, 8, 2, "--graphs", second
    )
    output = script.finish()
    assert "eagerly" not in output and "without background work" not in output
    assert "The background job has " in output and "left no checkpoint" not in output


def test_replayed_graphs_train_the_background_model():
    runner = LowPriorityStream(2)
    before = runner.work.model.head[-1].weight.clone()
    runner.allow(True)
    wait_until(lambda: runner.samples >= 6, "three background steps")
    runner.close()
    after = runner.work.model.head[-1].weight
    assert after.isfinite().all() and not after.equal(before)


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_burst_job_with_background_work_runs_through_the_scripts(make_cluster, gpus):
    require_gpus(gpus)
    cluster = make_cluster(gpus, first_gpu=0)
    output = cluster.vgg(gpus, 8, 2, 1, "--steps=100", "--checkpoint=job.ckpt").finish()
    assert "gpu-1 (nccl)" in output and "Foreground " in output
    assert "without background work" not in output
