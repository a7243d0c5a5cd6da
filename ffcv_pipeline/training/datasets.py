"""The datasets of a run: what they hold, and whether that suits the config and the starting weights."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .._utils.credentials import without_credentials
from ..errors import ConfigError, DatasetError
from ..fields import RGBImageField
from ..reader import Reader
from ..sources.opening import is_source
from .config import Config, Dataset
from .model.classes import match_classes, match_or_none
from .model.weights import classes_of_weights
from .splits import Split, open_split

TRAIN, VAL = "data.train_dataset", "data.val_dataset"
_SOURCE_OPTIONS = (
    *("format", "classes", "images", "image_column", "label_column", "split_column", "encoding"),
    *("upright", "background", "pixel_range"),
)
_SPELLINGS = {name: f"--data.{name}=VALUE" for name in _SOURCE_OPTIONS} | {"split": "--data.val_split=NAME"}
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
    splits: dict[str, Split]  # Likewise.
    has_labels: bool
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


def inspect_datasets(
    config: Config, labelling: Literal["required", "optional", "ignored"] = "required", **options: Any
) -> Datasets:
    """Open the datasets that the run needs, and refuse now what would otherwise fail hours into it.

    `options` are those of `write`, and come before the config's.
    """
    _check_settings(config)
    given = {} if config.training.eval_only else {TRAIN: config.data.train_dataset}
    if config.training.eval_only or config.validation_dataset:
        given[VAL] = config.validation_dataset
    paths = {name: shown(dataset) for name, dataset in given.items()}
    splits = {name: _open(name, dataset, config, labelling == "ignored", options) for name, dataset in given.items()}
    readers = {name: split.reader for name, split in splits.items()}
    labels = {}
    for name, split in splits.items():
        _check_images(split.reader, paths[name])
        is_labelled = split.labels is not None and split.labels.max() >= 0  # Test splits often have -1 throughout.
        if labelling == "required" or (labelling == "optional" and is_labelled):
            labels[name] = _labels(split, paths[name])
    named = [list(readers[name].class_names or ()) for name in labels if readers[name].class_names]
    outputs: tuple[int, ...] = ()
    if config.training.eval_only and (in_model := classes_of_weights(config, readers[VAL].class_names)):
        if named and (outputs := match_classes(named[0], in_model, paths[VAL])):
            labels[VAL] = np.array(outputs)[labels[VAL]]
        named = [in_model]
    if len(named) == 2 and named[0] != named[1]:
        raise DatasetError(
            f"{paths[TRAIN]} and {paths[VAL]} name different classes ({len(named[0])} and {len(named[1])} of them), "
            "so their labels do not mean the same. Take both from one source, such as a folder with train/ and val/."
        )
    if not (labels or named or config.model.num_classes):
        raise ConfigError(f"{paths[VAL]} has no labels to count the model's classes by. Pass --model.num_classes.")
    found = len(named[0]) if named else max((int(column.max()) for column in labels.values()), default=0) + 1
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
        train_samples=len(labels.get(TRAIN, ())),
        val_samples=len(labels.get(VAL, ())),
        chance=float(np.unique(labels[VAL], return_counts=True)[1].max() / len(labels[VAL])) if VAL in labels else 0,
        fingerprints={name: reader.fingerprint for name, reader in readers.items()},
        splits=splits,
        has_labels=bool(labels),
        outputs=outputs,
    )


def with_classes_of_weights(datasets: Datasets, config: Config) -> Datasets:
    """For a new run that keeps the head of its starting weights: train the outputs that have the classes' names."""
    names = list(datasets.splits[TRAIN].reader.class_names or ())
    in_model = classes_of_weights(config, names) if names else None
    if in_model and len(in_model) == datasets.num_classes and (outputs := match_or_none(names, in_model)):
        return replace(datasets, class_names=in_model, outputs=outputs)
    return datasets


def shown(dataset: Dataset | None) -> str:
    """A dataset's name in a message."""
    if isinstance(dataset, list):
        return shown(dataset[0]) + (f" (with {len(dataset) - 1:,} more)" if dataset[1:] else "")
    return without_credentials(str(dataset))


def _check_settings(config: Config) -> None:
    """Not among the config's own rules, as a recipe is valid without its datasets."""
    if config.training.eval_only:
        return
    if config.data.val_fraction and config.data.val_dataset:
        raise ConfigError(f"data.val_fraction and {VAL} both say what to validate on. Set one of them to none.")
    if config.data.train_dataset and not config.validation_dataset:
        remedy = f"Pass --data.val_fraction=0.2 or --{VAL}=PATH"
        if config.training.patience:
            raise ConfigError(f"training.patience needs validation. {remedy}, or --training.patience=0.")
        if config.lr.lr_schedule_type == "plateau":
            raise ConfigError(f"The plateau schedule needs validation. {remedy}, or choose another schedule.")
    if config.augmentation.repeats > 1 and config.data.order != "random":
        raise ConfigError(
            "augmentation.repeats needs the random order, but data.order is quasi_random, as it is by default with "
            "data.in_memory=0. Pass --data.order=random or --augmentation.repeats=1."
        )


def _open(name: str, dataset: Dataset | None, config: Config, ignores_labels: bool, given: dict[str, Any]) -> Split:
    if dataset is None:
        raise ConfigError(f"{name} is not set. Pass --{name}=PATH, a folder of images or a converted file.")
    data = config.data
    options: dict[str, Any] = {"cache_dir": data.cache_dir, "cache_dir_bytes": data.cache_dir_bytes}
    # A converted file refuses these options, unless they are meant for the other dataset.
    if is_source(dataset) or not any(map(is_source, filter(None, (data.train_dataset, data.val_dataset)))):
        options |= data.model_dump(include=set(_SOURCE_OPTIONS), exclude_defaults=True)
    if ignores_labels and is_source(dataset):
        options["no_labels"] = True
    default, split = ("train", None) if name == TRAIN else ("val", data.val_split)
    try:
        return open_split(dataset, default, split, data.val_fraction, _SPELLINGS, **options | given)
    except (FileNotFoundError, IsADirectoryError) as error:
        is_folder = isinstance(error, IsADirectoryError)
        what = "a folder of converted files. Name one of them" if is_folder else "missing. Check the path"
        raise DatasetError(f"{name}: {shown(error.filename or dataset)} is {what}.") from None


def _check_images(reader: Reader, path: str) -> None:
    if not isinstance(reader.handlers.get("image"), RGBImageField):
        raise DatasetError(
            f"{path} has the fields {', '.join(reader.field_names)}, but a classifier needs an RGBImageField `image`. "
            "Write it with ffcv-pipeline write."
        )
    if not len(reader):
        raise DatasetError(f"{path} has no samples. Write it again from a source that has some.")


def _labels(split: Split, path: str) -> np.ndarray:
    if (labels := split.labels) is None:
        raise DatasetError(
            f"{path} has the fields {', '.join(split.reader.field_names)}, but a classifier needs an IntField `label`. "
            "Sort the images into a folder for each class, or label them in a table."
        )
    if labels.min() < 0:
        sample = labels.argmin() if split.indices is None else split.indices[labels.argmin()]
        raise DatasetError(
            f"{path}: sample {sample} has the label {labels.min()}. Use a split that has labels, from 0."
        )
    return labels
