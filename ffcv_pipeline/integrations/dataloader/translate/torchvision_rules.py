"""The rules for torchvision's transforms. v1 and v2 keep their arguments under the same names, with two exceptions."""

import math
import sys
from typing import Any

import torch

from .... import transforms as T
from .builder import Builder, Mismatch, Rule, convert


def _compose(builder: Builder, given: Any) -> None:
    for transform in given.transforms:
        builder.add(transform)


def _resize(builder: Builder, given: Any) -> None:
    builder.move(T.Resize(given.size, builder.resize_filter(given.interpolation, given.antialias), given.max_size))


def _random_crop(builder: Builder, given: Any, padding: Any) -> None:
    fills = given.padding_mode == "constant" and (padding or given.pad_if_needed)
    fill = builder.fill(given.fill) if fills else 0
    builder.move(T.RandomCrop(given.size, padding, given.pad_if_needed, fill, given.padding_mode))


def _random_crop_v2(builder: Builder, given: Any) -> None:
    left, right, top, bottom = given.padding or (0, 0, 0, 0)
    _random_crop(builder, given, given.padding and (left, top, right, bottom))


def _random_resized_crop(builder: Builder, given: Any) -> None:
    interpolation = builder.resize_filter(given.interpolation, given.antialias)
    builder.move(
        T.RandomResizedCrop(size=given.size, scale=given.scale, ratio=given.ratio, interpolation=interpolation)
    )


def _grayscale(builder: Builder, given: Any) -> None:
    builder.recolour(T.Grayscale(3))
    _set_channels(builder, T.Grayscale(given.num_output_channels).num_output_channels)


def _set_channels(builder: Builder, count: int) -> None:
    if count != len(builder.table()):
        mode, kind = "L" if count == 1 else "RGB", type(builder.ramp)
        builder.convert(lambda ramp: ramp.convert(mode) if builder.is_pil else ramp[[0] * count].as_subclass(kind))


def _solarize(builder: Builder, given: Any) -> None:
    threshold = math.ceil(given.threshold if builder.is_uint8 else given.threshold * 255 - 1e-4)
    builder.recolour(T.RandomSolarize(min(max(threshold, 0), 255), given.p if threshold <= 255 else 0))


def _warping(builder: Builder, given: Any) -> dict[str, Any]:
    return {"interpolation": builder.warp_filter(given.interpolation), "fill": builder.fill(given.fill)}


def _rotation(builder: Builder, given: Any) -> None:
    builder.move(T.RandomRotation(given.degrees, expand=given.expand, center=given.center, **_warping(builder, given)))


def _affine(builder: Builder, given: Any) -> None:
    ranges = given.degrees, given.translate, given.scale, given.shear
    builder.move(T.RandomAffine(*ranges, center=given.center, **_warping(builder, given)))


def _rand_augment(builder: Builder, given: Any) -> None:
    builder.on_uint8(
        T.RandAugment(given.num_ops, given.magnitude, given.num_magnitude_bins, **_warping(builder, given))
    )


def _erasing(builder: Builder, given: Any) -> None:
    if builder.is_pil and not hasattr(given, "make_params"):
        raise Mismatch("gets a PIL image, which only its v2 takes")
    value = "random" if given.value is None else given.value  # v2 keeps "random" as None.
    builder.erase(T.RandomErasing(given.p, given.scale, given.ratio, value))


def _choice(builder: Builder, given: Any) -> None:
    builder.move(T.RandomChoice([builder.branch([transform]) for transform in given.transforms], given.p))


def _to_pil(builder: Builder, given: Any) -> None:
    if given.mode is not None or not builder.is_uint8:
        raise Mismatch("is supported only on uint8 tensors, without a mode")
    builder.convert(given)


def _weights_preset(builder: Builder, given: Any) -> None:
    """What `transforms()` of a classifier's pretrained weights gives."""
    v1 = sys.modules["torchvision.transforms"]
    builder.move(T.Resize(given.resize_size, builder.resize_filter(given.interpolation, given.antialias)))
    builder.move(T.CenterCrop(given.crop_size, fill=builder.fill(0)))
    if builder.is_pil:
        builder.convert(v1.PILToTensor())
    builder.convert(v1.Compose([v1.ConvertImageDtype(torch.float32), v1.Normalize(given.mean, given.std)]))


_BOTH: dict[str, Rule] = {
    "Compose": _compose,
    "RandomApply": lambda builder, given: builder.move(T.RandomApply(builder.branch(given.transforms), given.p)),
    "RandomChoice": _choice,
    "Resize": _resize,
    "CenterCrop": lambda builder, given: builder.move(T.CenterCrop(given.size, fill=builder.fill(0))),
    "RandomResizedCrop": _random_resized_crop,
    "RandomHorizontalFlip": lambda builder, given: builder.move(T.RandomHorizontalFlip(given.p)),
    "RandomVerticalFlip": lambda builder, given: builder.move(T.RandomVerticalFlip(given.p)),
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "GaussianBlur": lambda builder, given: builder.move(T.GaussianBlur(given.kernel_size, given.sigma)),
    "ColorJitter": lambda builder, given: builder.recolour(
        T.ColorJitter(given.brightness, given.contrast, given.saturation, given.hue)
    ),
    "Grayscale": _grayscale,
    "RandomGrayscale": lambda builder, given: builder.recolour(T.RandomGrayscale(given.p)),
    "RandomSolarize": _solarize,
    "RandAugment": _rand_augment,
    "TrivialAugmentWide": lambda builder, given: builder.on_uint8(
        T.TrivialAugmentWide(given.num_magnitude_bins, **_warping(builder, given))
    ),
    "RandomErasing": _erasing,
    "ToPILImage": _to_pil,
    **dict.fromkeys(("ToTensor", "PILToTensor", "ConvertImageDtype", "Normalize"), convert),
}
RULES: dict[str, dict[str, Rule]] = {
    "torchvision.transforms": {
        **_BOTH,
        "RandomCrop": lambda builder, given: _random_crop(builder, given, given.padding),
        "AutoAugment": lambda builder, given: builder.on_uint8(
            T.AutoAugment(given.policies, **_warping(builder, given))
        ),
    },
    "torchvision.transforms._presets": {"ImageClassification": _weights_preset},
    "torchvision.transforms.v2": {
        **_BOTH,
        "RandomCrop": _random_crop_v2,
        "AutoAugment": lambda builder, given: builder.on_uint8(T.AutoAugment(given.policy, **_warping(builder, given))),
        "RGB": lambda builder, given: _set_channels(builder, 3),
        "Identity": lambda builder, given: None,
        **dict.fromkeys(("ToImage", "ToDtype", "ToPureTensor"), convert),
    },
}
