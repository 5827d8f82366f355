"""Training steps of one workload under one plan."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from deeppool import messages as m
from deeppool.errors import DeepPoolError
from deeppool.execution.executor import Executor
from deeppool.execution.graph import LayerGraph
from deeppool.execution.trial import TRIAL_STEPS
from deeppool.training.checkpoint import Position
from deeppool.training.feed import training_batches
from deeppool.training.workload import Workload

_STEPS_BEFORE_SCALING_UP = 2000


class Trainer:
    def __init__(
        self,
        workload: Workload,
        graph: LayerGraph,
        widths: Sequence[int],
        position: Position,
        report: m.Report,
    ) -> None:
        self.workload, self.position, self._report = workload, position, report
        self.executor = Executor(graph, widths, workload.shard, workload.world, workload.autocast)
        self._steps_to_warm = TRIAL_STEPS + 1 if workload.graphs else 1
        self._has_updated = False
        for stage in self.executor.stages if workload.graphs else []:
            stage.use_graphs()
        self._optimizer = workload.recipe.optimizer
        for parameter in [each for each in self._optimizer.state if not self.executor.holds(each)]:
            del self._optimizer.state[parameter]
        self._parameters = list(workload.objective.parameters())
        self._precise = torch.promote_types(self._parameters[0].dtype, torch.float32)
        self._batches = training_batches(workload, widths[0], position.samples)
        self._scheduler: torch.optim.lr_scheduler.LRScheduler | None = None

    @property
    def is_warm(self) -> bool:
        """Tells whether it has chosen its kernels, made its graphs and taken all its memory."""
        return self._has_updated and self._steps_to_warm <= 0

    def follow_schedule(self, steps: int) -> None:
        """Replays the schedule up to now, so that a checkpoint need not hold one."""
        if self.workload.recipe.schedule is not None:
            # A rank that holds no weights, or skips an overflow, advances it all the same.
            warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
            self._scheduler = self.workload.recipe.schedule(self._optimizer, steps)
            for _ in range(self.position.step):
                self._scheduler.step()

    def step(self) -> Tensor:
        """Trains on one global batch, and returns this rank's part of its mean loss."""
        shard, position = self.workload.shard, self.position
        shard.step = position.step
        shard.seed_device(self.workload.world.device)
        scale = position.loss_scale if self.workload.precision == "fp16" else 1.0
        loss = self.executor.run(next(self._batches), scale)
        if self._condition_gradients(scale):
            self._optimizer.step()
            self._has_updated = True
        self._steps_to_warm -= 1
        for parameter in self._parameters:
            parameter.grad = None
        if self._scheduler is not None:
            self._scheduler.step()
        position.step += 1
        position.samples += shard.global_batch
        for stage in self.executor.stages:
            if reason := stage.review_graphs():
                self._report(m.Trouble(f"Running {stage.name} eagerly: {reason}."))
        return loss

    def require_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise self.diverged(f"the loss is {loss}")
        return loss

    def diverged(self, sign: str) -> DeepPoolError:
        step = self.position.step
        return DeepPoolError(f"Training diverged: {sign} by step {step}. Lower the learning rate.")

    def _condition_gradients(self, scale: float) -> bool:
        """Unscales and clips the gradients. It returns False if fp16 overflowed."""
        clip_norm, scaled = self.workload.recipe.clip_norm, self.workload.precision == "fp16"
        if clip_norm is None and not scaled:
            return True
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        norm = self._norm(gradients) / scale
        if scaled and not norm.isfinite():
            self.position.loss_scale /= 2
            return False
        if scaled and (self.position.step + 1) % _STEPS_BEFORE_SCALING_UP == 0:
            self.position.loss_scale *= 2
        if gradients:
            factor = ((clip_norm or math.inf) / (norm + 1e-6)).clamp(max=1) / scale
            torch._foreach_mul_(gradients, factor)
        return True

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        """It stays on the device, since reading it would leave a GPU waiting for its next work."""
        world = self.workload.world
        norm = torch.zeros((), dtype=self._precise, device=world.device)
        # Only rank 0 has them all.
        if world.rank == 0:
            norm += torch.stack(torch._foreach_norm([g.to_dense() for g in gradients])).norm()
        world.copy_from_first(norm)
        return norm
