"""Choosing crops, for a whole batch at once. A crop is (top, left, height, width)."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from ..errors import ConfigError
from ..kernels import filters
from ..kernels.random import fill_crops, random_crop
from ._draws import Draws

Crops = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

INTERPOLATIONS = {"area": filters.AREA, "bilinear": filters.BILINEAR, "bicubic": filters.BICUBIC}


def random_crops(
    draws: Draws, heights: np.ndarray, widths: np.ndarray, scale: Sequence[float], ratio: Sequence[float]
) -> Crops:
    streams, limits = draws.bits(), np.array([*scale, *ratio], np.float64)
    crops = np.empty((4, len(streams)), np.int64)
    crops[2], crops[3] = heights, widths
    fill_crops(streams.ctypes.data, len(streams), limits.ctypes.data, crops.ctypes.data)
    return crops[0], crops[1], crops[2], crops[3]


def centre_crops(heights: np.ndarray, widths: np.ndarray, ratio: float) -> Crops:
    side = np.maximum((ratio * np.minimum(heights, widths)).astype(np.int64), 1)
    return (heights - side) // 2, (widths - side) // 2, side, side


@numba.njit(nogil=True)
def one_random_crop(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    """For a subclass that builds on `get_crop_generator`."""
    return random_crop(np.random.randint(1 << 62), height, width, (scale[0], scale[1]), (ratio[0], ratio[1]))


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
