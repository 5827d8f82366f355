"""The example networks, as plain modules that know nothing of DeepPool."""

from torch import nn

from deeppool.models.gpt import GPT
from deeppool.models.inception import InceptionV3
from deeppool.models.resnet import ResNet
from deeppool.models.vgg import VGG

__all__ = ["GPT", "VGG", "InceptionV3", "ResNet", "build"]


def build(name: str, image_size: int, classes: int) -> nn.Module:
    if name.startswith("vgg"):
        return VGG(name, image_size, classes)
    return InceptionV3(classes) if name == "inception3" else ResNet(name, classes)
