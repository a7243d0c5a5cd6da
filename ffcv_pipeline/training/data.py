"""The loaders that a config describes, with their augmentation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .. import transforms
from ..loader import OrderOption
from ..pipeline import Operation
from ..presets import ImageNetLoader, imagenet_loader
from ..traversal_order import RepeatedAugmentation
from .config import Config, schedules
from .config.keys import AugmentationSection
from .datasets import TRAIN, VAL, Datasets
from .distributed.ranks import Ranks
from .model.card import normalisation

_BLUR_KERNEL = 13  # Three of the largest sigma to each side.


def build_train_loader(
    config: Config, datasets: Datasets, ranks: Ranks, dtype: torch.dtype, global_batch_size: int
) -> ImageNetLoader:
    dataset: Any = datasets.splits[TRAIN].reader
    is_mixed = config.augmentation.mixup_alpha or config.augmentation.cutmix_alpha
    order: dict[str, Any] = {"order": OrderOption[config.data.order.upper()]}
    if config.augmentation.repeats > 1:
        order = {"order": RepeatedAugmentation, "order_kwargs": {"repeats": config.augmentation.repeats}}
    return imagenet_loader(
        dataset,
        train=True,
        batch_size=config.training.batch_size,
        resolution=schedules.resolution(config, 0),
        scale=config.augmentation.crop_scale,
        flip=config.augmentation.horizontal_flip,
        global_batch_size=global_batch_size,
        transforms=list(transforms_for(config.augmentation, normalisation(config)["mean"], config.data.interpolation)),
        mixup_alpha=config.augmentation.mixup_alpha,
        cutmix_alpha=config.augmentation.cutmix_alpha,
        num_classes=datasets.num_classes if is_mixed else None,
        indices=datasets.splits[TRAIN].indices,
        skip_bad=config.data.skip_bad,
        **order,
        **_common_arguments(config, ranks, dtype),
    )


def build_val_loader(config: Config, datasets: Datasets, ranks: Ranks, dtype: torch.dtype) -> ImageNetLoader:
    dataset: Any = datasets.splits[VAL].reader
    return imagenet_loader(
        dataset,
        train=False,
        batch_size=config.validation.batch_size,
        resolution=config.validation.resolution,
        crop_ratio=config.validation.crop_ratio,
        pad=False,
        with_indices=True,
        indices=datasets.splits[VAL].indices,
        label_field="label" if datasets.has_labels else None,
        **_common_arguments(config, ranks, dtype),
    )


def _common_arguments(config: Config, ranks: Ranks, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "device": ranks.device,
        "dtype": dtype if ranks.device.type == "cuda" else torch.float32,
        "interpolation": config.data.interpolation,
        **normalisation(config),
        "decode_on": config.data.decode_on,
        "cache_dir": config.data.cache_dir,
        "cache_dir_bytes": config.data.cache_dir_bytes,
        "verify": config.data.verify,
        "num_workers": config.data.num_workers,
        "os_cache": config.data.in_memory,
        "seed": config.training.seed,
        "distributed": ranks.count > 1,
        "rank": ranks.rank,
        "world_size": ranks.count,
    }


def transforms_for(settings: AugmentationSection, mean: ArrayLike, interpolation: str) -> Iterator[Operation]:
    mean_colour = np.clip(mean, 0, 255).round().tolist()
    if settings.crop_padding:  # The same as RandomCrop with padding, at whatever resolution an epoch has.
        yield transforms.RandomTranslate(settings.crop_padding)
    if settings.vertical_flip:
        yield transforms.RandomVerticalFlip(settings.vertical_flip)
    if settings.policy == "randaugment":
        yield transforms.RandAugment(settings.num_ops, settings.magnitude, interpolation=settings.policy_interpolation)
    elif settings.policy == "trivialaugment":
        yield transforms.TrivialAugmentWide(interpolation=settings.policy_interpolation)
    elif settings.policy == "timm":
        warps = "random" if interpolation == "area" else interpolation
        yield transforms.TimmRandAugment(settings.timm_policy, warps, mean_colour)
    if settings.color_jitter or settings.hue:
        strength = settings.color_jitter
        yield transforms.ColorJitter(strength, strength, strength, settings.hue, p=settings.color_jitter_p)
    if settings.grayscale:
        yield transforms.RandomGrayscale(settings.grayscale)
    if settings.blur:
        yield transforms.GaussianBlur(_BLUR_KERNEL, p=settings.blur)
    if settings.solarize:
        yield transforms.RandomSolarize(128, settings.solarize)
    if settings.random_erasing:
        yield transforms.RandomErasing(settings.random_erasing, value=mean_colour)
