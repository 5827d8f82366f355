"""What to train, and how workers find the function that says so."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from deeppool.errors import BadInput

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler
    from torch.utils.data import Dataset


@dataclass
class Recipe:
    """What a job trains. Every worker builds its own, from the same random seed."""

    model: nn.Module
    # Its items are (input, target).
    data: Dataset[Any]
    optimizer: Optimizer
    # From (output, target) to the batch's mean loss. None is cross entropy.
    loss: Callable[[Any, Any], Tensor] | None = None
    validation: Dataset[Any] | None = None
    # From (output, target) to whether each sample is right. None is top-1, for class labels.
    correct: Callable[[Any, Any], Tensor] | None = None
    # From (optimizer, the job's steps) to a scheduler, which is advanced after every step.
    schedule: Callable[[Optimizer, int], LRScheduler] | None = None
    clip_norm: float | None = None
    # From a list of items to (inputs, targets). None is PyTorch's default.
    collate: Callable[[list[Any]], Any] | None = None
    # Processes that load data for each device. None is up to 8 on GPUs, and 0 on CPUs.
    loader_workers: int | None = None
    name: str | None = None
    description: str | None = None
    # With it, speeds are reported in tokens.
    tokens_per_sample: float | None = None


def reference_to(recipe: str | Callable[..., Recipe]) -> str:
    """Names a recipe as `FILE.py:FUNCTION`, with an absolute path, or as `MODULE:FUNCTION`."""
    if not isinstance(recipe, str):
        if not inspect.isfunction(recipe) or "<" in recipe.__qualname__:
            raise BadInput("The recipe must be a function at the top level of a .py file.")
        file = recipe.__globals__.get("__file__")
        if file is None:
            raise BadInput(
                "Workers cannot see a notebook's functions. Put the recipe in a .py file."
            )
        recipe = f"{file}:{recipe.__name__}"
    source, _, function = recipe.rpartition(":")
    if not source or not function.isidentifier():
        raise BadInput(f"Name the recipe as FILE.py:FUNCTION, like net.py:recipe; got {recipe!r}.")
    if not source.endswith(".py"):
        return recipe
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise BadInput(f"There is no file {path}.")
    return f"{path}:{function}"


def load_recipe(reference: str, arguments: Mapping[str, Any]) -> Recipe:
    source, _, name = reference.rpartition(":")
    module = (
        _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    )
    function = getattr(module, name, None)
    if not callable(function):
        raise BadInput(f"{source} has no function {name}.")
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise BadInput(f"The arguments do not fit {reference}: {error}.") from None
    recipe = function(**arguments)
    if not isinstance(recipe, Recipe):
        raise BadInput(f"{reference} must return a deeppool.Recipe, not {type(recipe).__name__}.")
    return recipe


def _import_file(path: Path) -> Any:
    """Imports a file under its name in its package, so that it can import its neighbours."""
    if not path.is_file():
        raise BadInput(f"The nodes cannot see {path}. Keep it under /home, which they share.")
    names, root = [path.stem], path.parent
    while (root / "__init__.py").exists():
        names, root = [root.name, *names], root.parent
    sys.path[:0] = dict.fromkeys([str(root), str(path.parent)])
    module = importlib.import_module(".".join(names))
    if getattr(module, "__file__", None) != str(path):
        raise BadInput(f"Python has another module named {module.__name__}. Rename {path}.")
    return module
