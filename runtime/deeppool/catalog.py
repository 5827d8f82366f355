"""The example networks' names and sizes, for scripts that must not wait for torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from deeppool.errors import BadInput

IMAGENET_IMAGE = 224
DEFAULT_LEARNING_RATE = 0.003
GPT_LEARNING_RATE = 0.0006


@dataclass(frozen=True)
class Family:
    title: str
    # The first is the default on CPUs.
    models: tuple[str, ...]
    gpu_model: str
    smallest_image: int = 32
    gpu_image: int = IMAGENET_IMAGE

    def choose(self, model: str | None, image_size: int | None, *, cuda: bool) -> tuple[str, int]:
        if model is not None and model not in self.models:
            raise BadInput(f"There is no model {model!r}. Choose from {', '.join(self.models)}.")
        if image_size is not None and image_size < self.smallest_image:
            raise BadInput(
                f"The image size must be at least {self.smallest_image}, not {image_size}."
            )
        if cuda:
            return model or self.gpu_model, image_size or self.gpu_image
        return model or self.models[0], image_size or self.smallest_image


FAMILIES = {
    "vgg": Family("VGG", ("vgg11", "vgg13", "vgg16", "vgg19"), "vgg16"),
    "resnet": Family("ResNet", ("resnet50", "wideresnet101"), "resnet50"),
    "inception": Family("Inception-v3", ("inception3",), "inception3", 75, 299),
}


class GptSize(NamedTuple):
    blocks: int
    width: int
    heads: int
    context: int


CPU_GPT, GPU_GPT = "gpt-tiny", "gpt-small"
GPTS = {CPU_GPT: GptSize(4, 128, 4, 64), GPU_GPT: GptSize(12, 768, 12, 256)}
