"""The step that applies drawn operations, and the arguments of every stage that warps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...kernels.augment import policy
from ...pipeline import Draws, State, arguments, fills, geometry
from ...pipeline.context import Context
from ...pipeline.steps import KernelStep, Step
from ..color_jitter import pack_operations

# torchvision's "bilinear" blends an image's outline with the fill colour on tensors, and does not on PIL images. The
# first is what the name means here. This stands for the second.
PILLOW_BILINEAR = "bilinear, as in Pillow"
# Pillow's numbers for the filters are accepted too, as in torchvision.
_FILTERS = {"nearest": policy.NEAREST, "bilinear": policy.BLENDED_BILINEAR, "bicubic": policy.BICUBIC}
_FILTERS_BY_NUMBER = {0: "nearest", 2: "bilinear", 3: "bicubic"}

# Draws operations, amounts and filters: each with a row for each sample and a column for each of its operations.
Chooser = Callable[[Draws], tuple[np.ndarray, np.ndarray, np.ndarray | int]]


def filter_name(interpolation: Any) -> Any:
    """From a name, torchvision's InterpolationMode or Pillow's number."""
    name = getattr(interpolation, "value", interpolation)
    return _FILTERS_BY_NUMBER.get(name) if isinstance(name, int) else name


def warp_filter(owner: object, interpolation: Any) -> int:
    name = filter_name(interpolation)
    if not isinstance(name, str) or name not in (*_FILTERS, PILLOW_BILINEAR):
        raise arguments.refuse(owner, "interpolation", interpolation, '"nearest", "bilinear" or "bicubic"')
    return _FILTERS.get(name, policy.BILINEAR)


def packed_fill(owner: object, fill: Any) -> int:
    """The colour in the form that the warps take."""
    values = fills.checked(owner, "fill", fill)
    if values.size not in (1, 3) or values.min() < 0 or values.max() > 255:
        raise arguments.refuse(owner, "fill", fill, "one or three numbers from 0 to 255")
    return int.from_bytes(np.resize(values, 3).round().astype(np.uint8).tobytes(), "little")


def policy_step(state: State, choose: Chooser, fill: int) -> Step:
    size = state.shape[0], state.shape[1]

    def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
        operations, amounts, filters = choose(context.draws)
        parameters["fill_colour"] = fill
        return pack_operations(parameters, operations + filters * policy.OPERATION_COUNT, amounts)

    motion = geometry.Motion(lambda context: geometry.warps(size, _affines(*choose(context.draws)[:2], size)), size)
    return KernelStep(state, policy.augment, draw, motion=motion)


def _affines(operations: np.ndarray, amounts: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The matrix that takes a point of the input to the output. It is the inverse of what the kernel samples with."""
    shear_x, shear_y, shift_x, shift_y, degrees = (
        np.where(operations == operation, amounts, 0)
        for operation in (policy.SHEAR_X, policy.SHEAR_Y, policy.TRANSLATE_X, policy.TRANSLATE_Y, policy.ROTATE)
    )
    cos, sin, zero, (y, x) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0 * amounts, np.divide(size, 2)
    across = cos, sin - shear_x, shift_x + (x - cos * x - sin * y)
    down = -sin - shear_y, cos, shift_y + (y + sin * x - cos * y)
    return np.stack([*across, *down, zero, zero, zero + 1], axis=-1).reshape(*operations.shape, 3, 3)
