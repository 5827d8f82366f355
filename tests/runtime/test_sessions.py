"""Whole jobs on workers, without a coordinator: profiles, checkpoints and background work."""

import os

import pytest
import torch

import deeppool
from deeppool import files
from deeppool import messages as m
from deeppool.planning import Profile
from tests.runtime import cases
from tests.runtime.ranks import on_ranks


def run(size, folder, *jobs):
    return on_ranks(size, cases.run_jobs, folder, jobs)[0]


def notices(said):
    return "\n".join(each.text for each in said if isinstance(each, (m.Notice, m.Trouble)))


def weights(path):
    return torch.load(path, weights_only=True)


def test_a_burst_job_profiles_once_and_is_not_changed_by_profiling(tmp_path):
    job = {"recipe": "branching", "global_batch": 7, "steps": cases.STEPS, "limit": 2.0}
    saved = str(tmp_path / "weights.pt")
    first, again, larger = run(3, tmp_path, {**job, "save": saved}, job, {**job, "global_batch": 9})

    assert [notices(said).split()[0] for said, _ in (first, again, larger)] == [
        "Profiling",
        "Using",
        "Profiling",
    ]
    (file,) = (tmp_path / "profiles").iterdir()
    profile = files.read_record(file, Profile)
    assert {tuple(layer.batches) for layer in profile.layers} == {(3, 4, 5, 7, 9)}
    assert profile.link.latency_us > 0 and all(min(layer.times_us) > 0 for layer in profile.layers)
    (plan,) = [each.plan for each in first[0] if isinstance(each, m.Planned)]
    assert first[1].predicted_ms == plan.step_ms
    torch.testing.assert_close(weights(saved), cases.train_plainly("branching", 7)["weights"])


def test_a_model_that_cannot_be_traced_trains_data_parallel_with_a_notice(tmp_path):
    job = {"recipe": "untraceable", "global_batch": 5, "steps": 3}
    (said, result), (_, plain) = run(2, tmp_path, {**job, "limit": 2.0}, job)
    assert "Moody cannot be traced (symbolically traced variables cannot be used" in notices(said)
    assert (result.loss, result.predicted_ms) == (plain.loss, None)


@pytest.mark.parametrize("data", ["noisy", "stream"])
def test_a_checkpoint_resumes_exactly_on_another_number_of_workers(tmp_path, data):
    job = {"recipe": "scheduled", "arguments": {"data": data}, "global_batch": 7, "steps": 7}
    whole, kept = str(tmp_path / "whole.pt"), str(tmp_path / "job.ckpt")
    run(1, tmp_path, {**job, "save": whole})
    run(3, tmp_path, {**job, "steps": 3, "checkpoint": kept, "limit": 9.0})
    rest = {**job, "global_batch": None, "checkpoint": kept, "limit": 2.0}
    rest["arguments"] = {"data": data, "loader_workers": 1}
    (said, result), (_, nothing_left) = run(2, tmp_path, rest, rest)

    assert "Resumed from step 3" in notices(said)
    assert (result.job.global_batch, nothing_left.validation) == (7, result.validation)
    torch.testing.assert_close(deeppool.load_weights(kept), weights(whole), rtol=1e-7, atol=1e-9)
    cases.make("scheduled").model.load_state_dict(deeppool.load_weights(kept))


def test_ranks_that_skip_layers_at_random_get_local_batch_norm(tmp_path):
    job = {"recipe": "repeating", "arguments": {"at_random": True}, "global_batch": 8, "steps": 8}
    (said, result), (_, refusal) = run(2, tmp_path, job, {**job, "arguments": {"at_random": False}})
    assert "Batch norm uses each rank's own samples" in notices(said) and result.loss > 0
    assert "use_reentrant=False" in str(refusal)


def test_a_resume_keeps_the_losss_weights_the_seed_and_the_number_of_epochs(tmp_path):
    job = {"recipe": "tempered", "global_batch": 4, "checkpoint": str(tmp_path / "job.ckpt")}
    whole, _, resumed, doubled, reseeded, stray = run(
        1,
        tmp_path,
        {**job, "steps": 12, "checkpoint": None},
        {**job, "steps": 6},
        {**job, "steps": 12},
        {**job, "epochs": 4, "global_batch": 8},
        {**job, "seed": 1},
        {**job, "checkpoint": None, "arguments": {"registered": False}},
    )
    assert resumed[1].validation == whole[1].validation
    assert [each.step for each in doubled[0] if isinstance(each, m.Progress)] == [*range(7, 13)]
    assert "was trained with seed 0" in str(reseeded[1])
    assert "neither the model nor the loss" in str(stray[1])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_wrong_checkpoint_is_refused_and_left_alone(tmp_path):
    good = tmp_path / "good"
    run(1, tmp_path, {"recipe": "tokens", "steps": 1, "checkpoint": str(good)})
    (tmp_path / "cut").write_bytes(good.read_bytes()[:-100])
    torch.save({**weights(good), "version": 2}, tmp_path / "newer")
    torch.save({**weights(good), "model": Trap(str(tmp_path / "sprung"))}, tmp_path / "code")
    complaints = {"good": "does not fit", "cut": "damaged", "newer": "newer", "code": "damaged"}
    before = {name: (tmp_path / name).read_bytes() for name in complaints}

    jobs = [{"recipe": "chain", "checkpoint": str(tmp_path / name)} for name in complaints]
    for name, (_, error) in zip(complaints, run(1, tmp_path, *jobs), strict=True):
        assert isinstance(error, deeppool.BadInput) and complaints[name] in str(error)
        assert (tmp_path / name).read_bytes() == before[name]
    assert not (tmp_path / "sprung").exists()


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "job.ckpt"
    path.write_text("old")
    with pytest.raises(OSError), files.replacing(path) as file:
        file.write(b"half")
        raise OSError
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_diverged_job_fails_and_keeps_its_last_good_checkpoint(tmp_path):
    kept = str(tmp_path / "job.ckpt")
    job = {"recipe": "single_precision", "arguments": {"lr": 1e6}, "steps": 400}
    ((_, error),) = run(1, tmp_path, {**job, "checkpoint": kept, "checkpoint_every": 1})
    assert "Training diverged" in str(error)
    assert all(each.isfinite().all() for each in deeppool.load_weights(kept).values())
