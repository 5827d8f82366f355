"""What a user asks for, and the complete job that it becomes once the workers are known."""

import math
import os
from dataclasses import dataclass, field
from typing import Any, Optional, Union

from deeppool.errors import BadInput
from deeppool.planning.search import DEFAULT_LIMIT, require_limit

EXAMPLE_RECIPE = "deeppool.classifier:recipe"
GPT_RECIPE = "deeppool.language_model:recipe"
LARGEST_SEED = 2**32 - 1
PRECISIONS = ("auto", "fp32", "bf16", "fp16")
BATCH_NORMS = ("auto", "global", "local")
DEFAULT_BE_BATCH_SIZE = 16


@dataclass(frozen=True)
class Job:
    name: str
    description: str
    devices: int
    global_batch: int
    steps: int
    tokens_per_sample: Optional[float] = None


@dataclass(frozen=True)
class JobRequest:
    """docs/runtime-api.md describes each field. A size left as None is chosen to fit."""

    devices: Optional[int] = None
    global_batch: Optional[int] = None
    recipe: str = EXAMPLE_RECIPE
    arguments: dict[str, Any] = field(default_factory=dict)
    steps: Optional[int] = None
    epochs: Optional[float] = None
    # The amplification limit. None is data parallelism.
    limit: Optional[float] = None
    seed: int = 0
    precision: str = "auto"
    batch_norm: str = "auto"
    validate_every: Optional[int] = None
    graphs: bool = False
    # A recipe, or True for the demonstration.
    background: Union[bool, str] = False
    background_arguments: dict[str, Any] = field(default_factory=dict)
    background_steps: Optional[int] = None
    background_checkpoint: Optional[str] = None
    # None leaves it to the recipe's checkpoint or, for the demonstration, to the coordinator.
    be_batch_size: Optional[int] = None
    max_slowdown: float = 0.1
    checkpoint: Optional[str] = None
    checkpoint_every: Optional[int] = None
    restarts: int = 3
    save: Optional[str] = None
    # Where the workers run the recipe, if they can see it.
    folder: Optional[str] = None

    def __post_init__(self) -> None:
        _require_at_least("The number of GPUs", self.devices, 1)
        _require_at_least("The global batch", self.global_batch, 1)
        _require_at_least("The number of steps", self.steps, 1)
        _require_at_least("The steps between validations", self.validate_every, 1)
        _require_at_least("The steps between checkpoints", self.checkpoint_every, 1)
        _require_at_least("The background batch size", self.be_batch_size, 0)
        _require_at_least("The number of background steps", self.background_steps, 1)
        _require_at_least("The number of restarts", self.restarts, 0)
        _require_one_of("precision", self.precision, PRECISIONS)
        _require_one_of("batch norm", self.batch_norm, BATCH_NORMS)
        if self.devices is not None:
            self._require_a_sample_for_each(self.devices, self.global_batch)
        if self.limit is not None:
            require_limit(self.limit)
        if self.epochs is not None and not (self.steps is None and 0 < self.epochs < math.inf):
            raise BadInput("Give either steps or epochs, and above 0.")
        if not 0 <= self.seed <= LARGEST_SEED:
            raise BadInput(f"The seed must be from 0 to {LARGEST_SEED}, not {self.seed}.")
        if not 0 < self.max_slowdown <= 1:
            raise BadInput("The largest slowdown is a share above 0 and up to 1: 0.1 is 10%.")
        if self.checkpoint_every is not None and not (self.checkpoint or self.background_recipe):
            raise BadInput("Name the checkpoint's file too, with --checkpoint.")
        if len(set(map(os.path.realpath, self.files))) < len(self.files):
            raise BadInput("The saved weights and each checkpoint need a file of their own.")
        if self.background_recipe and self.background_checkpoint is None:
            raise BadInput("A background recipe needs a background_checkpoint.")
        if not self.background_recipe and (
            self.background_arguments or self.background_steps or self.background_checkpoint
        ):
            raise BadInput("Name the background job's recipe too: --background FILE.py:FUNCTION.")

    @property
    def background_recipe(self) -> Optional[str]:
        return self.background if isinstance(self.background, str) else None

    @property
    def files(self) -> list[str]:
        """Returns the files that the job writes."""
        return [path for path in (self.checkpoint, self.background_checkpoint, self.save) if path]

    def batch_for(self, devices: int, *, cuda: bool, earlier: Optional[int] = None) -> int:
        """Chooses the global batch.

        `earlier` is a checkpoint's, which is kept on any number of devices.
        """
        batch = self.global_batch or earlier or (32 * devices if cuda else max(32, 4 * devices))
        self._require_a_sample_for_each(devices, batch)
        return batch

    def steps_for(self, global_batch: int, samples: Optional[int], *, cuda: bool) -> int:
        if self.epochs is None:
            return self.steps or (200 if cuda else 40)
        if samples is None:
            raise BadInput("The data has no length, so it has no epochs. Give steps instead.")
        return math.ceil(self.epochs * samples / global_batch)

    def name_for(self, model: str, devices: int, global_batch: int) -> str:
        """Names the job as DeepPool does, where even a data-parallel job shows a limit."""
        marks = "_DP" if self.limit is None else ""
        if self.background:
            marks += "_BE"
        return f"{model}_{devices}_{global_batch}_{float(self.limit or DEFAULT_LIMIT)}{marks}"

    def _require_a_sample_for_each(self, devices: int, global_batch: Optional[int]) -> None:
        if global_batch is not None and global_batch < devices:
            raise BadInput(
                f"A global batch of {global_batch} cannot be split over {devices} devices. "
                f"Use a batch of {devices} or more, or fewer devices."
            )


@dataclass(frozen=True)
class Validation:
    step: int
    loss: float
    # None where the targets are not class labels and the recipe has no `correct`.
    accuracy: Optional[float]


@dataclass(frozen=True)
class BackgroundResult:
    """How far a background recipe has come."""

    # None if it has written none yet.
    checkpoint: Optional[str] = None
    # Those that the checkpoint holds.
    steps: int = 0
    loss: Optional[float] = None
    # Only if it has done all its steps.
    validation: Optional[Validation] = None
    failure: Optional[str] = None


@dataclass(frozen=True)
class Result:
    """What a finished job reports. Speeds leave out warm-up, validation and checkpoints."""

    job: Job
    step_ms: float
    loss: Optional[float] = None
    validation: Optional[Validation] = None
    # From the plan, so None for a data-parallel job.
    predicted_ms: Optional[float] = None
    idle_share: float = 0.0
    background_images_per_second: float = 0.0
    # What background work added to the step time, as a share.
    slowdown: Optional[float] = None
    background: Optional[BackgroundResult] = None

    @property
    def samples_per_second(self) -> float:
        return 1000 * self.job.global_batch / self.step_ms if self.step_ms else 0.0


def _require_at_least(what: str, value: Optional[int], least: int) -> None:
    if value is not None and value < least:
        raise BadInput(f"{what} must be at least {least}, not {value}.")


def _require_one_of(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BadInput(f"There is no {what} {value!r}. Choose from {', '.join(choices)}.")
