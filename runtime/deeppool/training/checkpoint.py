"""One file with all that a job needs to go on, under any plan and on any number of workers."""

from __future__ import annotations

import dataclasses
import glob
import os
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from deeppool import files, layout
from deeppool.errors import BadInput, DeepPoolError
from deeppool.recipe import Recipe

VERSION = 1
_KEYS = {"version", "position", "model", "loss", "optimizer", "optimizer_kind"}


@dataclasses.dataclass
class Position:
    global_batch: int
    step: int = 0
    samples: int = 0
    loss_scale: float = 2.0**16
    seed: int = 0


def save(path: Path, recipe: Recipe, position: Position) -> None:
    """Writes a checkpoint. Only rank 0 may call this, since only it has every layer."""
    content = {
        "version": VERSION,
        "position": dataclasses.asdict(position),
        "model": recipe.model.state_dict(),
        "loss": recipe.loss.state_dict() if isinstance(recipe.loss, torch.nn.Module) else {},
        "optimizer": _without_numpy(recipe.optimizer.state_dict()),
        "optimizer_kind": type(recipe.optimizer).__name__,
    }
    for left_by_a_killed_writer in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        left_by_a_killed_writer.unlink(missing_ok=True)
    _write(path, content)


def save_weights(path: Path, model: torch.nn.Module) -> None:
    """Writes a state_dict that the plain model can load, on any device."""
    _write(path, _portable(model.state_dict()))


def restore(path: Path, recipe: Recipe) -> Position | None:
    """Loads the weights and the optimizer's state. Its settings stay the recipe's own."""
    if not layout.refreshed(path).exists():
        return None
    content = _read(path)
    settings = [dict(group) for group in recipe.optimizer.param_groups]
    try:
        recipe.model.load_state_dict(content["model"])
        if isinstance(recipe.loss, torch.nn.Module):
            recipe.loss.load_state_dict(content["loss"])
        if content["optimizer_kind"] != type(recipe.optimizer).__name__:
            raise ValueError(f"its optimizer is {content['optimizer_kind']}.")
        recipe.optimizer.load_state_dict(content["optimizer"])
    except (RuntimeError, ValueError) as error:
        raise BadInput(
            f"The checkpoint {path} does not fit this job: {str(error)[:400]}\n"
            "Name another file to start afresh."
        ) from None
    for group, own in zip(recipe.optimizer.param_groups, settings):
        group.pop("initial_lr", None)
        group.update(own)
    return Position(**content["position"])


def load_weights(path: str | os.PathLike[str]) -> OrderedDict[str, torch.Tensor]:
    """Returns the model's state_dict from a checkpoint."""
    weights: OrderedDict[str, torch.Tensor] = _portable(_read(Path(path).expanduser())["model"])
    return weights


def steps_in(path: Path) -> int:
    return int(_read(layout.refreshed(path))["position"]["step"])


def require_readable(path: Path) -> None:
    try:
        _read(path)
    except BadInput:
        raise DeepPoolError(
            f"The job could never resume from {path}: the state of its model or optimizer holds "
            "objects that do not load safely. Keep only tensors and plain numbers in it."
        ) from None


def _portable(weights: Any) -> Any:
    """Moves a state_dict to the CPU, with channels first again."""
    for name, value in weights.items():
        if isinstance(value, torch.Tensor):
            weights[name] = value.cpu().contiguous() if value.dim() == 4 else value.cpu()
    return weights


def _without_numpy(value: Any) -> Any:
    """Converts numpy's numbers, which schedules often produce and `weights_only` refuses."""
    if isinstance(value, dict):
        return {key: _without_numpy(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    return value.item() if type(value).__module__ == "numpy" and not value.ndim else value


def _write(path: Path, content: object) -> None:
    try:
        with files.replacing(path, durable=True) as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        raise DeepPoolError(f"Cannot write {path} ({error}). Is the disk full?") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except Exception:
        # What torch raises depends on where the file stops making sense.
        content = None
    if not isinstance(content, dict) or not content.keys() >= _KEYS:
        raise BadInput(f"{path} is not a DeepPool checkpoint, or is damaged. Name another file.")
    if content["version"] != VERSION:
        raise BadInput(f"{path} is from a newer runtime (version {content['version']}). Use that.")
    return content
