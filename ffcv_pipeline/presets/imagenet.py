"""The ImageNet loader in one call."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..cuda import default_device
from ..errors import ConfigError, DatasetError, PipelineError
from ..fields import IntField, RGBImageField
from ..fields.decoders import (
    CenterCropRGBImageDecoder,
    IntDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizedCropRGBImageDecoder,
)
from ..loader import Loader, OrderOption
from ..loader.graph import EXAMPLE_HEADING
from ..pipeline import Operation, arguments
from ..pipeline.dtypes import as_torch
from ..reader import Reader, open_for_preset
from ..transforms import (
    ImageMixupOrCutMix,
    LabelMixupOrCutMix,
    MixupToOneHot,
    NormalizeImage,
    RandomHorizontalFlip,
    ToDevice,
    ToTensor,
    ToTorchImage,
)
from .outputs import ordered_outputs, plain_pipeline
from .user_transforms import with_ending

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406]) * 255
IMAGENET_STD = np.array([0.229, 0.224, 0.225]) * 255
_RESOLUTION_STEP = 32


class ImageNetLoader(Loader):
    """What `imagenet_loader` returns: a Loader with a `resolution`."""

    @property
    def _decoder(self) -> ResizedCropRGBImageDecoder:
        return next(iter(self.pipelines.values()))[0]

    @property
    def resolution(self) -> int:
        """The side of the images. An assignment takes effect with the next epoch."""
        return self._decoder.output_size[0]

    @resolution.setter
    def resolution(self, side: int) -> None:
        self._decoder.output_size = (arguments.whole_number(self, "resolution", side, 1),) * 2

    def filter(self, field_name: str, condition: Callable[[Any], bool]) -> Self:
        """As `Loader.filter`, by `field_name` and `condition`. The result has a resolution of its own."""
        filtered = super().filter(field_name, condition)
        filtered.replace_stage(self._decoder, copy.copy(self._decoder))
        return filtered


def imagenet_loader(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Reader,
    train: bool = True,
    batch_size: int = 256,
    resolution: int = 224,
    device: torch.device | str | int | None = None,
    *,
    dtype: Any = None,
    interpolation: str = "area",
    transforms: Sequence[Operation] = (),
    mixup_alpha: float = 0.0,
    cutmix_alpha: float = 0.0,
    num_classes: int | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    scale: Sequence[float] | None = None,
    ratio: Sequence[float] | None = None,
    flip: bool | None = None,
    crop_ratio: float | None = None,
    image_field: str = "image",
    label_field: str | None = "label",
    extra_fields: Sequence[str] = (),
    **loader_arguments: Any,
) -> ImageNetLoader:
    """Yields normalised channels-last images, then their labels, then any `extra_fields`.

    The file's other fields are left out. A field of single numbers gives a batch of shape (batch,). An argument
    that would have no effect, such as `crop_ratio` for training, is refused.

    Args:
        path: The dataset: a file, a folder of images, a URL, a pattern, a list of those, or an open Reader. Of a source
            that has both splits, `train` chooses one.
        batch_size: For one rank.
        resolution: The side of the images.
        interpolation: As for the decoders: "area", "bilinear", "bicubic", "lanczos" or "random".
        train: A random resized crop and a flip, in random order, without a last short batch. Otherwise a centre crop
            of every image exactly once, in order.
        device: By default this rank's GPU, or the CPU if there is none. With `distributed="auto"` it is found as each
            epoch starts.
        dtype: Of the images, float32 by default.
        transforms: For training: stages that are placed after the flip, and get and give uint8 pixels. For
            torchvision's, start with ToTensor() and ToTorchImage().
        mixup_alpha, cutmix_alpha: For training: above 0, mix each batch that way, or with both either way with equal
            chances. The labels are then float32 of shape (batch, num_classes).
        num_classes: For mixing. By default the number of the file's class names, or else its largest label + 1.
        mean, std: On the scale of 0 to 255: one number, or one for each channel. ImageNet's by default.
        scale, ratio: For training: the bounds of the crop's share of the image's area, and of its width over height.
            By default (0.08, 1) and (3/4, 4/3).
        flip: For training: whether to mirror half of the images, as it does by default.
        crop_ratio: For validation: the crop's side over the image's shorter side, by default 224/256.
        image_field: The name of the images' field.
        label_field: The name of the labels' field, which may hold arrays. None is for data without labels.
        extra_fields: The names of other fields to pass on, in this order.
        loader_arguments: Any of Loader's but `pipelines`, and Reader's options for a source, such as `val_fraction`.
    """
    if "pipelines" in loader_arguments:
        raise ConfigError("imagenet_loader builds the pipelines itself. To give your own, use Loader.")
    if not isinstance(transforms, Sequence) or isinstance(transforms, str):
        raise ConfigError(f"imagenet_loader: transforms is {transforms!r:.80}; give a list, such as [RandAugment()].")
    mixer = ImageMixupOrCutMix(mixup_alpha, cutmix_alpha)
    is_mixed = mixup_alpha > 0 or cutmix_alpha > 0
    if flip is not None and (not isinstance(flip, int | np.bool_) or flip not in (0, 1)):
        raise arguments.refuse("imagenet_loader", "flip", flip, "True or False")
    if crop_ratio is not None and not arguments.number("imagenet_loader", "crop_ratio", crop_ratio, 0, 1) > 0:
        raise arguments.refuse("imagenet_loader", "crop_ratio", crop_ratio, "a number above 0, such as 224 / 256")
    if train:
        _refuse_unused({"crop_ratio": crop_ratio is not None}, "it is for train=False, and `scale` sizes this crop")
    else:
        given = {"transforms": bool(transforms), "mixup_alpha": mixup_alpha > 0, "cutmix_alpha": cutmix_alpha > 0}
        given |= {"scale": scale is not None, "ratio": ratio is not None, "flip": bool(flip)}
        _refuse_unused(given, "that is for training, and train=False only takes a centre crop")
    _refuse_unused({"num_classes": num_classes is not None and not is_mixed}, "only mixed labels need it")
    if device is None:
        device = "auto" if loader_arguments.get("distributed") == "auto" else default_device()
    size = (resolution, resolution)
    images: list[Operation]
    defaults: dict[str, Any]
    if train:
        bounds: dict[str, Any] = {name: one for name, one in (("scale", scale), ("ratio", ratio)) if one is not None}
        images = [RandomResizedCropRGBImageDecoder(size, **bounds, interpolation=interpolation)]
        if flip is None or flip:
            images.append(RandomHorizontalFlip())
        defaults = {"order": OrderOption.RANDOM}
    else:
        images = [CenterCropRGBImageDecoder(size, crop_ratio or 224 / 256, interpolation=interpolation)]
        defaults = {"drop_last": False, "pad": False}
    reader = open_for_preset(path, train, loader_arguments)
    others = {
        name: plain_pipeline(reader, name, device)
        for name in _other_fields(reader, image_field, label_field, extra_fields)
    }
    images += with_ending(transforms, needs_arrays=is_mixed)
    if is_mixed:
        if label_field is None or not isinstance(reader.handlers[label_field], IntField):
            raise ConfigError(
                f"imagenet_loader: mixup_alpha and cutmix_alpha need class numbers, but label_field={label_field!r} "
                "is no IntField. Leave them out, and mix in your training step."
            )
        images.append(mixer)
        soft = MixupToOneHot(_count_classes(reader, label_field, num_classes))
        mixed = LabelMixupOrCutMix(mixup_alpha, cutmix_alpha)
        others[label_field] = [IntDecoder(), mixed, ToTensor(), soft, ToDevice(device)]
    images += [ToTensor(), ToDevice(device), ToTorchImage(), _normalize_stage(mean, std, dtype)]
    pipelines = ordered_outputs(reader, {image_field: images, **others})
    try:
        return ImageNetLoader(reader, batch_size, pipelines=pipelines, **defaults | loader_arguments)
    except PipelineError as error:  # The example that it ends with is for Loader's `pipelines`, which is refused here.
        raise type(error)(str(error).partition(EXAMPLE_HEADING)[0].strip()) from None


def _refuse_unused(given: dict[str, bool], reason: str) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ConfigError(f"imagenet_loader: {' and '.join(names)} would have no effect: {reason}. Leave that out.")


def _normalize_stage(mean: ArrayLike | None, std: ArrayLike | None, dtype: Any) -> NormalizeImage:
    stage = NormalizeImage(
        IMAGENET_MEAN if mean is None else mean, IMAGENET_STD if std is None else std, dtype or torch.float32
    )
    if not as_torch(stage.dtype).is_floating_point:
        raise ConfigError(
            f"imagenet_loader: dtype is {dtype}, but normalised images need a floating-point type. For the pixels "
            "themselves, build the pipelines with Loader."
        )
    for name, given, values in (("mean", mean, stage.mean), ("std", std, stage.std)):
        if 0 < values.max() < 1:
            scaled = tuple(np.round(values * 255, 3).tolist())
            raise ConfigError(
                f"imagenet_loader: {name} is {given!r:.80}, which is on the scale of 0 to 1, but these pixels run from "
                f"0 to 255. Multiply it by 255: {name}={scaled}."
            )
    if not stage.mean.any() and (stage.std == 1).all():
        warnings.warn(
            "imagenet_loader: mean=0 with std=1 leaves the pixels running from 0 to 255. For 0 to 1, give std=255.",
            stacklevel=3,
        )
    return stage


def _other_fields(reader: Reader, image_field: str, label_field: str | None, extra_fields: Sequence[str]) -> list[str]:
    """The names of the fields that follow the images in a batch."""
    if isinstance(extra_fields, str) or not isinstance(extra_fields, Sequence):
        raise arguments.refuse("imagenet_loader", "extra_fields", extra_fields, "a list of names, such as ['mask']")
    names = [image_field, *([] if label_field is None else [label_field]), *extra_fields]
    if any(name not in reader.field_names for name in names) or not isinstance(
        reader.handlers[image_field], RGBImageField
    ):
        wanted = ", ".join([f"{image_field!r} (RGBImageField)", *map(repr, names[1:])])
        fields = ", ".join(f"{name!r} ({type(field).__name__})" for name, field in reader.handlers.items())
        raise DatasetError(
            f"imagenet_loader needs the fields {wanted}, but {reader.path} has {fields}. Name the file's own with "
            "image_field, label_field (None if there are no labels) and extra_fields, or use Loader."
        )
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(
            f"imagenet_loader: {twice[0]!r} stands twice among image_field, label_field and extra_fields. Name it once."
        )
    return names[1:]


def _count_classes(reader: Reader, label_field: str, num_classes: int | None) -> int:
    labels = reader.columns[label_field].metadata
    lowest, highest = int(labels.min(initial=0)), int(labels.max(initial=0))
    if num_classes is None:
        num_classes = len(reader.class_names or ()) or highest + 1
    num_classes = MixupToOneHot(num_classes).num_classes
    if lowest < 0 or highest >= num_classes:
        raise ConfigError(
            f"imagenet_loader: {reader.path} has the label {lowest if lowest < 0 else highest}, but soft labels for "
            f"{num_classes} classes need labels from 0 to {num_classes - 1}. Correct num_classes, or do not mix."
        )
    return num_classes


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
        arguments.whole_number(self, "max_res", self.max_res, arguments.whole_number(self, "min_res", self.min_res, 1))
        arguments.number(self, "end_ramp", self.end_ramp, arguments.number(self, "start_ramp", self.start_ramp))

    def __call__(self, epoch: int) -> int:
        if epoch <= self.start_ramp:
            return self.min_res
        if epoch >= self.end_ramp:
            return self.max_res
        rise = (self.max_res - self.min_res) * (epoch - self.start_ramp) / (self.end_ramp - self.start_ramp)
        return max(round((self.min_res + rise) / _RESOLUTION_STEP), 1) * _RESOLUTION_STEP
