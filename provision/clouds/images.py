"""Choosing and refusing images, alike for both vendors."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from provision.clouds.base import Offer
from provision.errors import Problem, SpecError
from provision.events import Emit, Notice

T = TypeVar("T")


def image_to_launch(find: Callable[[str], T], offer: Offer, group: str, emit: Emit) -> T:
    """`find` raises `bad_image` for an id that cannot be used."""
    if baked := offer.baked.get(group):
        with suppress(SpecError):
            return find(baked)
        emit(Notice(f"The baked image {baked} is gone, so new nodes install their software."))
    return find(offer.image_id)


def bad_image(message: str, cure: str) -> SpecError:
    return SpecError([Problem(("image",), message, cure)])
