"""The datasets of a run: what they hold, whether that suits the config, and the loaders over them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .. import transforms
from .._utils.credentials import without_credentials
from ..errors import ConfigError, DatasetError
from ..fields import IntField, RGBImageField
from ..loader import OrderOption
from ..pipeline import Operation
from ..presets import ImageNetLoader, imagenet_loader
from ..reader import Reader
from ..traversal_order import RepeatedAugmentation
from .config import Config, Dataset, schedules
from .config.keys import AugmentationSection
from .distributed.ranks import Ranks
from .model.card import normalisation
from .model.classes import match_classes, match_or_none
from .model.weights import classes_of_weights

_TRAIN, _VAL = "data.train_dataset", "data.val_dataset"
_AUTO_STEPS, _AUTO_BATCH_SIZES = 8, (4, 64)
_PLAUSIBLE_CLASSES = 100_000  # More than this, and than there are samples, means that the labels are ids.


@dataclass(frozen=True)
class Datasets:
    num_classes: int
    class_names: list[str] | None
    train_samples: int
    val_samples: int
    chance: float  # The top-1 of always guessing the most common class of the validation set.
    fingerprints: dict[str, Any]  # By config key.
    readers: dict[str, Reader]  # Likewise.
    outputs: tuple[int, ...]  # The model's output for each label. Empty if those are the same numbers.

    def global_batch_size(self, config: Config, ranks: int) -> int:
        """For a new run."""
        if (size := config.training.global_batch_size) != "auto":
            return size or config.training.batch_size * ranks
        share = int(np.clip(self.train_samples // _AUTO_STEPS, *_AUTO_BATCH_SIZES))
        return max(min(share, self.train_samples), ranks)

    def steps_per_epoch(self, global_batch_size: int, config: Config) -> int:
        if self.train_samples < global_batch_size and not config.training.eval_only:
            name = "global_batch_size" if config.training.global_batch_size else "batch_size"
            raise ConfigError(
                f"A step takes {global_batch_size:,} images, but {shown(config.data.train_dataset)} has only "
                f"{self.train_samples:,}. Lower training.{name}, and lr.lr in proportion."
            )
        return self.train_samples // global_batch_size


def inspect_datasets(config: Config) -> Datasets:
    """Open the files that the run needs, and refuse now what would otherwise fail hours into it."""
    _check_settings(config)
    given = {} if config.training.eval_only else {_TRAIN: config.data.train_dataset}
    if config.training.eval_only or config.data.val_dataset is not None:
        given[_VAL] = config.data.val_dataset
    paths = {name: shown(dataset) for name, dataset in given.items()}
    readers = {name: _open(name, dataset, config) for name, dataset in given.items()}
    labels = {name: _labels(reader, paths[name]) for name, reader in readers.items()}
    named = [list(reader.class_names) for reader in readers.values() if reader.class_names]
    outputs: tuple[int, ...] = ()
    if config.training.eval_only and (in_model := classes_of_weights(config, readers[_VAL].class_names)):
        if named and (outputs := match_classes(named[0], in_model, paths[_VAL])):
            labels[_VAL] = np.array(outputs)[labels[_VAL]]
        named = [in_model]
    if len(named) == 2 and named[0] != named[1]:
        raise DatasetError(
            f"{paths[_TRAIN]} and {paths[_VAL]} name different classes ({len(named[0])} and {len(named[1])} of them), "
            "so their labels do not mean the same. Write both from one source."
        )
    found = len(named[0]) if named else max(int(column.max()) for column in labels.values()) + 1
    if not (named or config.model.num_classes) and found > max(_PLAUSIBLE_CLASSES, *map(len, labels.values())):
        name = max(labels, key=lambda name: labels[name].max())
        raise DatasetError(
            f"{paths[name]} has the label {found - 1:,}, but labels must count the classes from 0. Write it again "
            "with such labels. If there really are that many classes, set model.num_classes."
        )
    num_classes = config.model.num_classes or found
    for name, column in labels.items():
        if (largest := int(column.max())) >= num_classes:
            raise ConfigError(
                f"{paths[name]} has labels up to {largest}, but the model has {num_classes} classes. "
                f"Set model.num_classes to at least {largest + 1}."
            )
    return Datasets(
        num_classes,
        class_names=named[0] if named and len(named[0]) == num_classes else None,
        train_samples=len(labels.get(_TRAIN, ())),
        val_samples=len(labels.get(_VAL, ())),
        chance=float(np.bincount(labels[_VAL]).max() / len(labels[_VAL])) if _VAL in labels else 0,
        fingerprints={name: reader.fingerprint for name, reader in readers.items()},
        readers=readers,
        outputs=outputs,
    )


def with_classes_of_weights(datasets: Datasets, config: Config) -> Datasets:
    """For a new run that keeps the head of its starting weights: train the outputs that have the classes' names."""
    names = list(datasets.readers[_TRAIN].class_names or ())
    in_model = classes_of_weights(config, names) if names else None
    if in_model and len(in_model) == datasets.num_classes and (outputs := match_or_none(names, in_model)):
        return replace(datasets, class_names=in_model, outputs=outputs)
    return datasets


def shown(dataset: Dataset | None) -> str:
    """A dataset's name in a message."""
    if isinstance(dataset, list):
        return shown(dataset[0]) + (f" (with {len(dataset) - 1:,} more)" if dataset[1:] else "")
    return without_credentials(str(dataset))


def build_train_loader(
    config: Config, ranks: Ranks, dtype: torch.dtype, global_batch_size: int, num_classes: int
) -> ImageNetLoader:
    dataset: Any = config.data.train_dataset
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
        transforms=list(transforms_for(config.augmentation, normalisation(config)["mean"])),
        mixup_alpha=config.augmentation.mixup_alpha,
        cutmix_alpha=config.augmentation.cutmix_alpha,
        num_classes=num_classes if config.augmentation.mixup_alpha or config.augmentation.cutmix_alpha else None,
        **order,
        **_common_arguments(config, ranks, dtype),
    )


def build_val_loader(config: Config, ranks: Ranks, dtype: torch.dtype) -> ImageNetLoader:
    dataset: Any = config.data.val_dataset
    return imagenet_loader(
        dataset,
        train=False,
        batch_size=config.validation.batch_size,
        resolution=config.validation.resolution,
        crop_ratio=config.validation.crop_ratio,
        pad=False,
        with_indices=True,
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


def _check_settings(config: Config) -> None:
    """Not among the config's own rules, as a recipe is valid without its datasets."""
    if config.training.eval_only:
        return
    if config.data.train_dataset and config.data.val_dataset is None:
        if config.training.patience:
            raise ConfigError(f"training.patience needs validation. Pass --{_VAL}=FILE or --training.patience=0.")
        if config.lr.lr_schedule_type == "plateau":
            raise ConfigError(f"The plateau schedule needs validation. Pass --{_VAL}=FILE, or choose another schedule.")
    if config.augmentation.repeats > 1 and config.data.order != "random":
        raise ConfigError(
            "augmentation.repeats needs the random order, but data.order is quasi_random, as it is by default with "
            "data.in_memory=0. Pass --data.order=random or --augmentation.repeats=1."
        )


def _open(name: str, dataset: Dataset | None, config: Config) -> Reader:
    if dataset is None:
        raise ConfigError(f"{name} is not set. Pass --{name}=FILE, a file that write_dataset.sh made.")
    try:
        return Reader(dataset, cache_dir=config.data.cache_dir, cache_dir_bytes=config.data.cache_dir_bytes)
    except (FileNotFoundError, IsADirectoryError) as error:
        what = "a folder" if isinstance(error, IsADirectoryError) else "missing"
        raise DatasetError(
            f"{name}: {shown(error.filename or dataset)} is {what}. It should be a file that write_dataset.sh made."
        ) from None


def _labels(reader: Reader, path: str) -> np.ndarray:
    image, label = reader.handlers.get("image"), reader.handlers.get("label")
    if not (isinstance(image, RGBImageField) and isinstance(label, IntField)):
        raise DatasetError(
            f"{path} has the fields {', '.join(reader.field_names)}, but a classifier needs an RGBImageField `image` "
            "and an IntField `label`. Write it with ffcv-pipeline write."
        )
    labels = reader.columns["label"].metadata
    if not len(labels):
        raise DatasetError(f"{path} has no samples. Write it again from a source that has some.")
    if labels.min() < 0:
        raise DatasetError(
            f"{path}: sample {labels.argmin()} has the label {labels.min()}. Use a split that has labels, from 0."
        )
    return labels


_BLUR_KERNEL = 13  # Three of the largest sigma to each side.


def transforms_for(settings: AugmentationSection, mean: ArrayLike) -> Iterator[Operation]:
    if settings.crop_padding:  # The same as RandomCrop with padding, at whatever resolution an epoch has.
        yield transforms.RandomTranslate(settings.crop_padding)
    if settings.vertical_flip:
        yield transforms.RandomVerticalFlip(settings.vertical_flip)
    if settings.policy == "randaugment":
        yield transforms.RandAugment(settings.num_ops, settings.magnitude, interpolation=settings.policy_interpolation)
    elif settings.policy == "trivialaugment":
        yield transforms.TrivialAugmentWide(interpolation=settings.policy_interpolation)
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
        yield transforms.RandomErasing(settings.random_erasing, value=np.clip(mean, 0, 255).round().tolist())
