"""Finds, lists and deletes the images that `bake` made."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from provision.clouds import Cloud, Offer, open_cloud
from provision.clouds.base import BakedImage
from provision.clouds.search import search_clouds
from provision.configure.digests import software_key
from provision.errors import InputError, NotAllowedError
from provision.events import Emit
from provision.spec import ClusterSpec


def keys_by_group(spec: ClusterSpec, offer: Offer) -> dict[str, str]:
    return {
        group: software_key(spec, group, shape.image, shape.user, shape.gpus)
        for group, shape in offer.shapes.items()
    }


def with_images(cloud: Cloud, spec: ClusterSpec, offer: Offer) -> Offer:
    """The offer, with each group starting from a baked image if one has its software."""
    find = cache(cloud.images.find)
    try:
        found = {group: find(key) for group, key in keys_by_group(spec, offer).items()}
    except NotAllowedError:  # An image only saves time.
        return offer
    baked = {
        group: image.id
        for group, image in found.items()
        if image and image.disk_gb <= offer.shapes[group].disk_gb
    }
    return replace(offer, baked=baked)


def list_images(kind: str | None, project: str | None, emit: Emit) -> list[BakedImage]:
    return search_clouds(lambda cloud: cloud.images.survey(everywhere=True), kind, project, emit)


def choose(images: Sequence[BakedImage], names: Sequence[str]) -> list[BakedImage]:
    """A name is an image's id, or a key, which stands for its image in every place."""
    for name in names:
        if not any(name in (image.id, image.key) for image in images):
            raise InputError(f"You have no image {name!r}.", "`provision images` lists yours.")
    return [image for image in images if image.id in names or image.key in names]


def delete_image(image: BakedImage, emit: Emit) -> None:
    open_cloud(image.settings, emit).images.delete(image)
