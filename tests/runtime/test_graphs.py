"""The fast path trains as eager passes do, or gives way to them. The graphs are a fake's."""

import pytest
import torch

from deeppool.execution import cuda_graphs
from deeppool.execution.trial import TRIAL_STEPS
from tests.runtime import cases
from tests.runtime.fake_graphs import with_graphs
from tests.runtime.ranks import on_ranks
from tests.runtime.test_executor import assert_same_training, random_jobs
from tests.runtime.test_sessions import notices, run, weights

STEPS = TRIAL_STEPS + 4


def both_ways(size, jobs):
    """Returns each job's result with graphs, once that has proved the same as without."""
    pairs = [job | {"steps": STEPS, "graphs": graphs} for job in jobs for graphs in (False, True)]
    results, _ = on_ranks(size, with_graphs, cases.train_each, pairs)[0]
    for eager, fast in zip(results[::2], results[1::2], strict=True):
        assert_same_training(fast, eager)
    return results[1::2]


def test_graphed_stages_train_as_eager_ones_under_random_plans():
    dropping = random_jobs(3, ["chain", "branching"], arguments={"dropout": 0.3})[::5]
    jobs = [*dropping, random_jobs(3, ["tokens"])[0], {"recipe": "tokens", "batch": 4}]
    # A rank needs two samples for a batch norm of its own.
    results = both_ways(
        3, [job | {"batch": job["batch"] + 4, "batch_norm": "local"} for job in jobs]
    )
    # One of the chain's batch norms reads its count of batches, which no graph can.
    assert [result["graphed"].count(False) for result in results] == [1, 0, 0, 0]
    assert max(len(result["graphed"]) for result in results) >= 3


def test_only_the_stages_that_wait_for_other_ranks_stay_eager():
    (result,) = both_ways(2, [{"recipe": "chain", "batch": 6, "plan": 0.3}])
    assert set(result["graphed"]) == {True, False}
    assert all("--batch-norm local" in line for line in result["said"]) and result["said"]


def test_each_fallback_says_why_and_changes_no_result():
    reasons = [
        ("reading", {}, "not permitted when stream is capturing"),
        ("warming", {}, "changes self.calls"),
        ("gambling", {}, "draws random numbers"),
        ("peeking", {}, "gave other results"),
        ("annealing", {}, "gave other results"),
        ("lengthening", {"after": 1}, "another shape"),
        ("lengthening", {"after": TRIAL_STEPS + 1}, "another shape"),
        ("replacing", {}, "a weight was replaced"),
        ("sparse", {}, "a gradient is sparse"),
    ]
    jobs = [{"recipe": name, "batch": 4, "arguments": given} for name, given, _ in reasons]
    for (_, _, reason), result in zip(reasons, both_ways(1, jobs), strict=True):
        (line,) = result["said"]
        assert line.startswith("Running model eagerly: ") and reason in line
        assert result["graphed"] == [False]


def test_random_numbers_from_another_device_are_refused_before_any_capture():
    with cuda_graphs.rehearsal(torch.device("meta")):
        torch.rand((), device="meta")
        with pytest.raises(RuntimeError, match="draws random numbers"):
            torch.rand(())


def test_a_job_with_graphs_is_profiled_with_them_and_resumes_without(tmp_path):
    job = {"recipe": "scheduled", "global_batch": 6, "steps": 9, "limit": 2.0}
    whole, kept = str(tmp_path / "whole.pt"), str(tmp_path / "job.ckpt")
    fast = job | {"graphs": True, "checkpoint": kept}
    _, replays = on_ranks(1, with_graphs, cases.run_jobs, tmp_path, [fast | {"steps": 1}])[0]
    assert replays > 0, "One step makes no graph, so these are the profiler's."
    on_ranks(1, with_graphs, cases.run_jobs, tmp_path, [fast | {"steps": 6}])
    rest = [fast | {"steps": 7, "graphs": False}, fast, job | {"save": whole}]
    _, (said, _), _ = run(2, tmp_path, *rest)
    assert "The job runs eagerly, since CUDA graphs need a GPU." in notices(said)
    torch.testing.assert_close(weights(kept)["model"], weights(whole))


def layouts_and_optimizers(world):
    found = []
    for name in ("chain", "branching", "replacing"):
        recipe = cases.make(name)
        notices = cases.Workload(recipe, cases.JobRequest(graphs=True), 4, world).notices
        last = [not each.is_contiguous() for each in recipe.model.parameters()]
        found.append((any(last), recipe.optimizer.param_groups[0]["fused"], notices[:-1]))
    return found


def test_channels_last_and_fusing_are_used_where_the_recipe_allows_them():
    plain, viewing, own_optimizer = on_ranks(1, layouts_and_optimizers)[0]
    assert plain == (True, True, []) and own_optimizer == (False, None, [])
    assert viewing[:2] == (False, True) and "does not run channels-last (view size" in viewing[2][0]
