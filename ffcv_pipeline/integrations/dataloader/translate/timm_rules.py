"""The rules for what timm's `create_transform` builds."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import transforms as T
from ....pipeline import Draws
from ....transforms.policies.timm import SCALES, Operation, TimmPolicy
from ....transforms.resize import Sizer
from .builder import Builder, Mismatch, Rule, convert

_Picker = Callable[[Draws], np.ndarray]
_SKIPPED = Operation("Invert", 0, 0)


class _Policy(TimmPolicy):
    """From the operations that one of timm's objects holds."""

    def __init__(self, given: Sequence[Any], pick: _Picker) -> None:
        self._operations, self._pick = [*map(_operation, given), _SKIPPED], pick
        if not given or any(one.kwargs != given[0].kwargs for one in given):
            raise Mismatch("has no operations, or some with other fill colours or filters than the rest")
        super().__init__(_filter(given[0].kwargs["resample"]), given[0].kwargs["fillcolor"])

    def choices(self) -> tuple[Sequence[Operation], _Picker]:
        return self._operations, self._pick


def _operation(given: Any) -> Operation:
    timm, name = sys.modules["timm.data.auto_augment"], getattr(given, "name", type(given).__name__)
    is_known = type(given) is timm.AugmentOp and name in SCALES
    if not is_known or given.aug_fn is not timm.NAME_TO_OP[name] or given.level_fn is not timm.LEVEL_TO_ARG[name]:
        raise Mismatch(f"has the operation {name}, which is not supported")
    shifts = given.hparams.get("translate_pct", 0.45), given.hparams.get("translate_const", 0)
    return Operation(name, given.prob, given.magnitude, max(given.magnitude_std, 0), given.magnitude_max or 10, *shifts)


def _filter(interpolation: Any) -> Any:
    if not isinstance(interpolation, list | tuple):
        return interpolation
    if {getattr(one, "value", one) for one in interpolation} not in ({2, 3}, {"bilinear", "bicubic"}):
        raise Mismatch("draws from other filters than bilinear and bicubic")
    return "random"


def _add_policy(builder: Builder, operations: Sequence[Any], pick: _Picker) -> None:
    if not builder.is_pil:
        raise Mismatch("gets a tensor, and takes only PIL images")
    builder.move(_Policy(operations, pick))


def _rand_augment(builder: Builder, given: Any) -> None:
    count, layers, weights = len(given.ops), given.num_layers, given.choice_weights
    if weights is not None and np.count_nonzero(weights) < layers:
        raise Mismatch("has fewer operations than layers")

    def pick(draws: Draws) -> np.ndarray:
        if weights is None:
            return draws.integers(0, count, layers)
        # By weight and without replacement: the first to finish in a race of exponential times.
        return (np.divide(weights, np.log(draws.uniform(1e-300, 1, count)))).argsort(axis=1)[:, :layers]

    _add_policy(builder, given.ops, pick)


def _auto_augment(builder: Builder, given: Any) -> None:
    lengths = np.array([len(operations) for operations in given.policy], np.int64)[:, None]
    places = np.arange(lengths.max(initial=0))
    rows = np.where(places < lengths, lengths.cumsum(axis=0) - lengths + places, -1)  # The last one is _SKIPPED.
    operations = [operation for operations in given.policy for operation in operations]
    _add_policy(builder, operations, lambda draws: rows[draws.integers(0, len(rows))])


def _random_resized_crop(builder: Builder, given: Any) -> None:
    interpolation = builder.resize_filter(_filter(given.interpolation))
    builder.move(
        T.RandomResizedCrop(size=given.size, scale=given.scale, ratio=given.ratio, interpolation=interpolation)
    )


class _ResizeKeepRatio(T.Resize):
    """To cover `box`, to fit inside it if `longest` is 1, or something between."""

    def __init__(self, box: Sequence[int], longest: float, interpolation: Any) -> None:
        self._box, self._longest = box, longest
        super().__init__(None, interpolation)

    def sizer(self) -> Sizer:
        def sizes(heights: Any, widths: Any) -> tuple[Any, Any]:
            ratios = heights / self._box[0], widths / self._box[1]
            ratio = np.maximum(*ratios) * self._longest + np.minimum(*ratios) * (1 - self._longest)
            rows, columns = (np.maximum(np.rint(side / ratio), 1).astype(np.int64) for side in (heights, widths))
            return rows, columns

        return sizes


def _resize_keep_ratio(builder: Builder, given: Any) -> None:
    if given.random_scale_prob or given.random_aspect_prob:
        raise Mismatch("draws a scale or an aspect ratio, which is not supported")
    builder.move(_ResizeKeepRatio(given.size, given.longest, builder.resize_filter(_filter(given.interpolation))))


def _center_crop_or_pad(builder: Builder, given: Any) -> None:
    if given.padding_mode != "constant":
        raise Mismatch(f"pads in the mode {given.padding_mode!r}, which is not supported")
    builder.move(T.CenterCrop(given.size, fill=builder.fill(given.fill)))


def _erasing(builder: Builder, given: Any) -> None:
    if builder.is_pil:
        raise Mismatch("gets a PIL image, and takes only tensors")
    value: Any = "random" if given.per_pixel else "random_color" if given.rand_color else 0
    scale, ratio = (given.min_area, given.max_area), tuple(np.exp(given.log_aspect_ratio))
    builder.erase(T.RandomErasing(given.probability, scale, ratio, value, count=(given.min_count, given.max_count)))


RULES: dict[str, dict[str, Rule]] = {
    "timm.data.transforms": {
        "RandomResizedCropAndInterpolation": _random_resized_crop,
        "ResizeKeepRatio": _resize_keep_ratio,
        "CenterCropOrPad": _center_crop_or_pad,
        **dict.fromkeys(("ToNumpy", "ToTensor", "MaybeToTensor", "MaybePILToTensor"), convert),
    },
    "timm.data.auto_augment": {"RandAugment": _rand_augment, "AutoAugment": _auto_augment},
    "timm.data.random_erasing": {"RandomErasing": _erasing},
}
