"""Loss and accuracy on held-out data: the plain model in eval mode, on every rank."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from deeppool.errors import BadInput
from deeppool.execution.objective import evaluating
from deeppool.execution.terms import Terms
from deeppool.job import Validation
from deeppool.training.feed import validation_batches
from deeppool.training.trainer import Trainer


def validate(trainer: Trainer) -> Validation:
    workload = trainer.workload
    objective, correct = workload.objective, workload.recipe.correct or _top_one
    loss = terms = right = 0.0
    judged = 0
    with trainer.executor.whole_model(), evaluating(objective), workload.autocast():
        for batch in validation_batches(workload):
            with Terms() as watched:
                output, target = objective.predict(batch)
                mean = objective.loss(output, target)
            if count := float(watched.of(mean, len(batch[0]))[0]):
                loss, terms = loss + float(mean) * count, terms + count
            if (verdicts := correct(output, target)) is not None:
                right += float(verdicts.sum())
                judged += verdicts.numel()

    loss, terms, right, all_judged = workload.world.total([loss, terms, right, judged])
    if not terms:
        raise BadInput("The recipe's validation data is empty, or all its labels are ignored.")
    accuracy = right / all_judged if all_judged else None
    return Validation(trainer.position.step, loss / terms, accuracy)


def _top_one(output: Any, target: Any) -> Tensor | None:
    if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
        return None
    if target.is_floating_point() or output.dim() != 2 or target.dim() != 1:
        return None
    return output.argmax(dim=1) == target
