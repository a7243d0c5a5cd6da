"""The ImageNet loader in one call."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .cuda import default_device
from .errors import ConfigError
from .fields.decoders import (
    CenterCropRGBImageDecoder,
    IntDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizedCropRGBImageDecoder,
)
from .loader import Loader, OrderOption
from .pipeline import _arguments
from .transforms import NormalizeImage, RandomHorizontalFlip, Squeeze, ToDevice, ToTensor, ToTorchImage

__all__ = ["IMAGENET_MEAN", "IMAGENET_STD", "ImageNetLoader", "ProgressiveResolution", "imagenet_loader"]

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406]) * 255
IMAGENET_STD = np.array([0.229, 0.224, 0.225]) * 255
_CENTRE_CROP_RATIO = 224 / 256
_RESOLUTION_STEP = 32


class ImageNetLoader(Loader):
    """What `imagenet_loader` returns: a Loader with a `resolution`."""

    _decoder: ResizedCropRGBImageDecoder

    @property
    def resolution(self) -> int:
        """The side of the images. An assignment takes effect with the next epoch."""
        return self._decoder.output_size[0]

    @resolution.setter
    def resolution(self, side: int) -> None:
        self._decoder.output_size = (_arguments.whole_number(self, "resolution", side, 1),) * 2


def imagenet_loader(
    path: str | os.PathLike[str],
    train: bool = True,
    batch_size: int = 256,
    resolution: int = 224,
    device: torch.device | str | int | None = None,
    *,
    dtype: Any = None,
    interpolation: str = "area",
    **loader_arguments: Any,
) -> ImageNetLoader:
    """Yields normalised channels-last images and int64 labels from a file with the fields `image` and `label`.

    Args:
        train: A random resized crop and a flip, in random order, without a last short batch. Otherwise a centre crop
            of every image, in order.
        device: By default this rank's GPU, or the CPU if there is none.
        dtype: Of the images, float32 by default.
        loader_arguments: Any of Loader's but `pipelines`.
    """
    if "pipelines" in loader_arguments:
        raise ConfigError("imagenet_loader builds the pipelines itself. To give your own, use Loader.")
    device = default_device() if device is None else device
    size = (resolution, resolution)
    decoder: ResizedCropRGBImageDecoder
    if train:
        decoder = RandomResizedCropRGBImageDecoder(size, interpolation=interpolation)
        images, defaults = [decoder, RandomHorizontalFlip()], {"order": OrderOption.RANDOM}
    else:
        decoder = CenterCropRGBImageDecoder(size, _CENTRE_CROP_RATIO, interpolation=interpolation)
        images, defaults = [decoder], {"drop_last": False}
    normalize = NormalizeImage(IMAGENET_MEAN, IMAGENET_STD, dtype or torch.float32)
    pipelines = {
        "image": [*images, ToTensor(), ToDevice(device), ToTorchImage(), normalize],
        "label": [IntDecoder(), ToTensor(), Squeeze(), ToDevice(device)],
    }
    loader = ImageNetLoader(path, batch_size, pipelines=pipelines, **defaults | loader_arguments)
    loader._decoder = decoder
    return loader


@dataclass(frozen=True)
class ProgressiveResolution:
    """Called with an epoch, gives `min_res` up to `start_ramp` and `max_res` from `end_ramp`.

    In between it follows a straight line, rounded to a multiple of 32.
    """

    min_res: int
    max_res: int
    start_ramp: int
    end_ramp: int

    def __post_init__(self) -> None:
        _arguments.whole_number(
            self, "max_res", self.max_res, _arguments.whole_number(self, "min_res", self.min_res, 1)
        )
        _arguments.number(self, "end_ramp", self.end_ramp, _arguments.number(self, "start_ramp", self.start_ramp))

    def __call__(self, epoch: int) -> int:
        if epoch <= self.start_ramp:
            return self.min_res
        if epoch >= self.end_ramp:
            return self.max_res
        rise = (self.max_res - self.min_res) * (epoch - self.start_ramp) / (self.end_ramp - self.start_ramp)
        return max(round((self.min_res + rise) / _RESOLUTION_STEP), 1) * _RESOLUTION_STEP
