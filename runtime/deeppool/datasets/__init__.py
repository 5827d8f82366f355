"""The examples' data. Images come as (image, label), with channels first and values near 0."""

from deeppool.datasets.cifar import Cifar10
from deeppool.datasets.opening import open_images
from deeppool.datasets.synthetic import SyntheticImages
from deeppool.datasets.text import open_text, synthetic_text

__all__ = ["Cifar10", "SyntheticImages", "open_images", "open_text", "synthetic_text"]
