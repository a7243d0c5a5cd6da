"""Choosing crops, for a whole batch at once. A crop is (top, left, height, width)."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike

from ..errors import ConfigError
from ..kernels.random import fill_crops, random_crop
from ..kernels.resize import filters
from .draws import Draws

Crops = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_RANDOM = -1
INTERPOLATIONS = {
    "area": filters.AREA,
    "bilinear": filters.BILINEAR,
    "bicubic": filters.BICUBIC,
    "lanczos": filters.LANCZOS,
    "random": _RANDOM,
}


def random_crops(
    draws: Draws, heights: np.ndarray, widths: np.ndarray, scale: Sequence[float], ratio: Sequence[float]
) -> Crops:
    streams, limits = draws.bits(), np.array([*scale, *ratio], np.float64)
    crops = np.empty((4, len(streams)), np.int64)
    crops[2], crops[3] = heights, widths
    fill_crops(streams.ctypes.data, len(streams), limits.ctypes.data, crops.ctypes.data)
    return crops[0], crops[1], crops[2], crops[3]


def centre_crops(heights: np.ndarray, widths: np.ndarray, ratio: float, size: tuple[int, int]) -> Crops:
    """`ratio` of the largest crop that has the proportions of `size`."""
    largest = np.minimum(heights, widths * size[0] / size[1]), np.minimum(widths, heights * size[1] / size[0])
    rows, columns = (np.maximum((ratio * side).astype(np.int64), 1) for side in largest)
    return (heights - rows) // 2, (widths - columns) // 2, rows, columns


@numba.njit(nogil=True)
def _crop_from(stream: int, height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    return random_crop(stream, height, width, scale, ratio)


@numba.extending.register_jitable
def get_random_crop(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    """One (top, left, height, width) in an image of `height` x `width`, drawn from `np.random` as by torchvision.

    `scale` bounds its share of the area and `ratio` its shape. It can be called from Python and from Numba.
    """
    limits = (float(scale[0]), float(scale[1])), (float(ratio[0]), float(ratio[1]))
    return _crop_from(np.random.randint(1 << 62), height, width, limits[0], limits[1])


@numba.extending.register_jitable
def get_center_crop(height: int, width: int, scale: Any, ratio: float) -> tuple[int, int, int, int]:
    """The (top, left, height, width) of the central square with `ratio` of the shorter of `height` and `width`.

    `scale` is not used. It can be called from Python and from Numba.
    """
    side = max(int(ratio * min(height, width)), 1)
    return (height - side) // 2, (width - side) // 2, side, side


# Compiled, it draws from Numba's generator, which the loader seeds for each sample.
compiled_random_crop = numba.njit(nogil=True)(get_random_crop)


@functools.lru_cache(16)
def compiled_center_crop(size: tuple[int, int]) -> Any:
    """`centre_crops` for one image, with the arguments of `get_center_crop`."""
    out_height, out_width = size

    def crop(height: int, width: int, scale: Any, ratio: float) -> tuple[int, int, int, int]:
        rows = max(int(ratio * min(height, width * out_height / out_width)), 1)
        columns = max(int(ratio * min(width, height * out_width / out_height)), 1)
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    return numba.njit(nogil=True)(crop)


def interpolation_code(owner: object, interpolation: Any) -> int:
    """Takes a name, or torchvision's `InterpolationMode`."""
    name = getattr(interpolation, "value", interpolation)
    if not isinstance(name, str) or name not in INTERPOLATIONS:
        raise ConfigError(
            f"{type(owner).__name__}: interpolation is {interpolation!r}; use one of {', '.join(INTERPOLATIONS)}."
        )
    return INTERPOLATIONS[name]


def draw_interpolation(code: int, draws: Draws) -> np.ndarray | int:
    """Each sample's filter. "random" is bilinear or bicubic, as in timm."""
    if code != _RANDOM:
        return code
    return np.where(draws.nested("interpolation").chance(0.5), filters.BILINEAR, filters.BICUBIC)


class RandomWindow(NamedTuple):
    """A crop of `size` from a random place in a padded image. `fill` is one row of it in the padding's colour."""

    size: tuple[int, int]
    before: np.ndarray  # The padding, down and across.
    after: np.ndarray
    padding_mode: int
    fill: np.ndarray

    def missing(self, lengths: ArrayLike) -> np.ndarray:
        """What a padded image lacks of the crop's size. Both of its ends are padded by that much more."""
        return np.maximum(self.size - (self.before + lengths + self.after), 0)

    def describe_misfit(self, lengths: ArrayLike) -> str:
        padded = self.before + lengths + self.after
        return (
            f"a crop of {self.size[0]} x {self.size[1]} does not fit in {padded[0]} x {padded[1]}, padding included. "
            "Lower size, or give pad_if_needed=True"
        )

    def corners(self, draws: Draws, lengths: ArrayLike) -> np.ndarray:
        """Each sample's (top, left), given one (height, width) or one for each."""
        missing = self.missing(lengths)
        return draws.integers(-self.before - missing, self.after + lengths + missing - self.size + 1, 2)
