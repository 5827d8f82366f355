"""A transformer's blocks are its layers, and any plan of them trains as one process does."""

import pytest
import torch
from torch.nn import functional
from torch.utils.data import default_collate

from deeppool import messages as m
from deeppool.errors import BadInput
from deeppool.execution.graph import BATCH
from deeppool.execution.objective import Objective
from deeppool.execution.recording import Untraceable
from deeppool.execution.shard import Shard
from deeppool.execution.tracing import trace
from tests.runtime import cases
from tests.runtime.ranks import on_ranks
from tests.runtime.test_executor import PLANS, assert_same_training, random_jobs
from tests.runtime.test_sessions import notices, run
from tests.runtime.transformer_recipes import LENGTH, Adversarial

MODELS = ["encoder", "sequence_first", "translator", "gpt2", "bert", "vit"]


@pytest.mark.parametrize(
    ("size", "names", "plans"),
    [
        (2, ["gpt2"], 1),
        *(pytest.param(size, MODELS, 3, marks=pytest.mark.slow) for size in (2, 3)),
    ],
)
def test_random_plans_match_one_process(size, names, plans):
    jobs = [job for at, job in enumerate(random_jobs(size, names)) if at % PLANS < plans]
    results = on_ranks(size, cases.train_each, jobs)[0]
    for job, result in zip(jobs, results, strict=True):
        assert len(result["widths"]) == (7 if job["recipe"] == "translator" else 5)
        assert_same_training(result, cases.train_plainly(job["recipe"], job["batch"]))
    assert sum(len(set(result["widths"])) > 1 for result in results) >= 2 * len(jobs) / 3


@pytest.mark.parametrize(
    "names", [["masked", "smoothed"], pytest.param(["own_loss"], marks=pytest.mark.slow)]
)
def test_ignored_labels_and_class_weights_count_as_in_one_process(names):
    jobs = [{"recipe": name, "batch": 4, "plan": plan} for name in names for plan in (None, 0.0)]
    results = on_ranks(3, cases.train_each, jobs[:3])[0]
    for job, result in zip(jobs, results, strict=False):
        assert result["widths"][-1] > 1
        # Hugging Face works its loss out in single precision.
        tolerance = {"rtol": 1e-5, "atol": 1e-6} if job["recipe"] == "own_loss" else {}
        assert_same_training(result, cases.train_plainly(job["recipe"], 4), **tolerance)


def test_the_held_out_loss_is_the_mean_over_the_labels_that_count(tmp_path):
    saved = tmp_path / "weights.pt"
    job = {"recipe": "masked", "global_batch": 2, "steps": 1, "save": str(saved)}
    ((_, result),) = run(2, tmp_path, job)
    recipe = cases.make("masked")
    recipe.model.load_state_dict(torch.load(saved))
    words, labels = default_collate(recipe.validation)
    assert result.validation.loss == pytest.approx(recipe.loss(recipe.model(words), labels).item())


@pytest.mark.parametrize(
    ("how", "blocks"), [("function", False), ("function", True), ("hook", True), ("no_grad", False)]
)
def test_no_trace_loses_what_a_model_does_to_its_gradients(how, blocks):
    batch = torch.randn(2, LENGTH), torch.arange(2)
    objective = Objective(Adversarial(how, blocks), functional.cross_entropy, batch)
    with pytest.raises(Untraceable):
        trace(objective, batch, Shard(2, 0, 0))


def test_a_blocks_dropout_does_not_depend_on_the_plan():
    job = {"recipe": "encoder", "batch": 5, "arguments": {"dropout": 0.3}}
    whole, planned = on_ranks(2, cases.train_each, [job, job | {"plan": 0.1}])[0]
    assert len(set(planned["widths"])) == 2
    assert_same_training(planned, whole)
    assert whole["losses"] != pytest.approx(cases.train_plainly("encoder", 5)["losses"])


def test_a_job_is_planned_by_block_or_says_why_not(tmp_path):
    names = ["gpt2", "checkpointed", "ragged", "folded"]
    jobs = [{"recipe": name, "global_batch": 4, "steps": 2, "limit": 2.0} for name in names]
    (said, result), *others = run(2, tmp_path, *jobs)
    (plan,) = [each.plan for each in said if isinstance(each, m.Planned)]
    blocks = [f"transformer.h.{number}" for number in range(3)]
    assert [layer.name for layer in plan.layers] == ["embedding", *blocks, "head"]
    assert "cannot" not in notices(said)
    reasons = ["activation checkpointing", "pad them to a fixed size", "13 of its 13 weight"]
    for (said, other), reason in zip(others, reasons, strict=True):
        assert reason in notices(said) and other.loss > 0
    assert others[0][1].loss == pytest.approx(result.loss)


def test_a_sample_of_another_length_is_refused():
    recipe = cases.make("encoder")
    batch = tuple(default_collate(recipe.data[:2]))
    graph = trace(Objective(recipe.model, recipe.loss, batch), batch, Shard(2, 0, 0))
    first = graph.segment(0, 1)
    assert first.inputs == [BATCH]
    with pytest.raises(BadInput, match=r"was \[6\] is now \[1\]"):
        first.module(tuple(torch.narrow_copy(each, 1, 0, 1) for each in batch))
