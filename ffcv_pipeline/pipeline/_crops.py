"""Choosing crops, for a whole batch at once. A crop is (top, left, height, width)."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from ..errors import ConfigError
from ..kernels import filters
from ._draws import Draws

Crops = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

INTERPOLATIONS = {"area": filters.AREA, "bilinear": filters.BILINEAR, "bicubic": filters.BICUBIC}
_TRIES = 10


def random_crops(
    draws: Draws, heights: np.ndarray, widths: np.ndarray, scale: Sequence[float], ratio: Sequence[float]
) -> Crops:
    """As torchvision: the first of ten tries that fits, else the largest central crop with an allowed ratio."""
    areas = (heights * widths)[:, None] * draws.uniform(scale[0], scale[1], _TRIES)
    aspects = np.exp(draws.uniform(math.log(ratio[0]), math.log(ratio[1]), _TRIES))
    tried_heights, tried_widths = np.rint(np.sqrt(areas / aspects)), np.rint(np.sqrt(areas * aspects))
    fits = (tried_heights > 0) & (tried_heights <= heights[:, None])
    fits &= (tried_widths > 0) & (tried_widths <= widths[:, None])
    first = np.arange(len(heights)), fits.argmax(axis=1)
    found = fits[first]

    height = np.where(found, tried_heights[first], np.clip(np.rint(widths / min(ratio)), 1, heights)).astype(np.int64)
    width = np.where(found, tried_widths[first], np.clip(np.rint(heights * max(ratio)), 1, widths)).astype(np.int64)
    top = np.where(found, draws.integers(0, heights - height + 1), (heights - height) // 2)
    left = np.where(found, draws.integers(0, widths - width + 1), (widths - width) // 2)
    return top, left, height, width


def centre_crops(heights: np.ndarray, widths: np.ndarray, ratio: float) -> Crops:
    side = np.maximum((ratio * np.minimum(heights, widths)).astype(np.int64), 1)
    return (heights - side) // 2, (widths - side) // 2, side, side


@numba.njit(nogil=True)
def one_random_crop(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    """For a subclass that builds on `get_crop_generator`."""
    for _ in range(_TRIES):
        area = height * width * np.random.uniform(scale[0], scale[1])
        aspect = np.exp(np.random.uniform(np.log(ratio[0]), np.log(ratio[1])))
        high, wide = round(np.sqrt(area / aspect)), round(np.sqrt(area * aspect))
        if 0 < high <= height and 0 < wide <= width:
            return np.random.randint(0, height - high + 1), np.random.randint(0, width - wide + 1), high, wide
    high, wide = max(min(round(width / ratio[0]), height), 1), max(min(round(height * ratio[1]), width), 1)
    return (height - high) // 2, (width - wide) // 2, high, wide


@numba.njit(nogil=True)
def one_centre_crop(height: int, width: int, scale: Any, ratio: float) -> tuple[int, int, int, int]:
    side = max(int(ratio * min(height, width)), 1)
    return (height - side) // 2, (width - side) // 2, side, side


def interpolation_code(owner: object, interpolation: Any) -> int:
    """Takes a name, or torchvision's `InterpolationMode`."""
    name = getattr(interpolation, "value", interpolation)
    if not isinstance(name, str) or name not in INTERPOLATIONS:
        raise ConfigError(
            f"{type(owner).__name__}: interpolation is {interpolation!r}; use one of {', '.join(INTERPOLATIONS)}."
        )
    return INTERPOLATIONS[name]
