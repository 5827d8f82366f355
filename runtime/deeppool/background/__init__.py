"""Trains a second job in the time that the first leaves: a recipe, or a demonstration."""

from deeppool.background.control import Background

__all__ = ["Background"]
