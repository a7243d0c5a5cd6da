"""The loader that the command profiles."""

from typing import Any

import torch

from ..cuda import default_device
from ..errors import ConfigError
from ..fields import RGBImageField
from ..fields.decoders import RandomResizedCropRGBImageDecoder
from ..loader import Loader, OrderOption
from ..presets import IMAGENET_MEAN, IMAGENET_STD
from ..reader import Reader
from ..storage.names import Names
from ..transforms import NormalizeImage, RandomHorizontalFlip, ToDevice, ToTensor, ToTorchImage


def standard_loader(
    path: Names, resolution: int, batch_size: int, workers: int | None, decode_on: str = "cpu"
) -> Loader:
    """Images go through the trainer's pipeline, and any other field through its default decoder."""
    device = default_device()
    if decode_on == "gpu" and device.type != "cuda":
        raise ConfigError("--decode-on gpu was asked for, but torch finds no CUDA GPU. Use cpu or auto.")
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    pipelines: dict[str, list[Any]] = {}
    reader = Reader(path)
    for name, field in reader.handlers.items():
        pipelines[name] = [ToTensor(), ToDevice(device)]
        if isinstance(field, RGBImageField):
            start = RandomResizedCropRGBImageDecoder((resolution, resolution)), RandomHorizontalFlip()
            end = ToTorchImage(), NormalizeImage(IMAGENET_MEAN, IMAGENET_STD, dtype)
            pipelines[name] = [*start, *pipelines[name], *end]
    order = (
        OrderOption.QUASI_RANDOM if reader.dataset.storage and reader.dataset.storage.is_remote else OrderOption.RANDOM
    )
    return Loader(reader, batch_size, workers or -1, order=order, pipelines=pipelines, decode_on=decode_on)
