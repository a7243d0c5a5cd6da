"""From what an image file holds to 8-bit RGB: transparency goes onto a background, and deep pixels get a scale.

One scale must serve all images of a dataset, or their brightness could not be compared. A file rarely says how much of
its type's range is in use: a camera's 12 bits are usually saved as 16. So the scale is a range of values that the user
gives, or that `fitting_range` chooses from the darkest and brightest value of the whole dataset.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor

from .._utils.changes import remark
from ..errors import ConfigError

_DARKEST_PICTURE = 16  # An image whose brightest pixel is below this looks black.
_FEWEST_LEVELS = 8
_USUAL_BITS = (8, 10, 12, 16, 24, 32)

PixelRange = tuple[float, float]  # the values that become 0 and 255
FLOAT = 0  # in place of a number of bits


class Decoded(NamedTuple):
    """`values` are H x W or H x W x 3. If they are not uint8, they are of a type with `bits` bits."""

    values: np.ndarray
    bits: int = 8
    alpha: np.ndarray | None = None
    white_is_zero: bool = False


class Rendering(NamedTuple):
    """`pixel_range` may be a function that gives it for a number of bits. Without one, the type's range is used."""

    background: tuple[int, ...] | None = (255, 255, 255)
    pixel_range: PixelRange | Callable[[int], PixelRange | None] | None = None


def parse_background(given: str | Sequence[int] | None, option: str) -> tuple[int, ...] | None:
    if given is None or (isinstance(given, str) and given.strip().lower() == "none"):
        return None
    try:
        if isinstance(given, str) and not given.strip()[:1].isdigit():
            return ImageColor.getrgb(given.strip())[:3]
        red, green, blue = bytes(map(int, given.split(",") if isinstance(given, str) else given))
    except (TypeError, ValueError):
        raise ConfigError(f"{option} is {given!r}. Give a colour such as white, #808080 or 0,0,0, or none.") from None
    return red, green, blue


def parse_range(given: str | Sequence[float] | None, option: str) -> PixelRange | None:
    if given is None:
        return None
    try:
        low, high = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise ConfigError(f"{option} is {given!r}. Give the values for black and for white, such as 0,4095.")
    return low, high


def render(decoded: Decoded, rendering: Rendering) -> np.ndarray:
    """H x W x 3 uint8. Raises ValueError for a deep image that needs a range and has none."""
    pixels = decoded.values
    if pixels.dtype != np.uint8:
        given = rendering.pixel_range
        pixels = _to_8_bits(pixels, decoded.bits, given(decoded.bits) if callable(given) else given)
        pixels = 255 - pixels if decoded.white_is_zero else pixels
    if pixels.ndim == 2:
        pixels = pixels[:, :, None].repeat(3, axis=2)
    if decoded.alpha is None or decoded.alpha.min() == 255:
        return pixels
    if rendering.background is None:
        remark("Dropped transparency, which shows whatever colour lay under it")
        return pixels
    remark("Put images with transparency on the background #{:02x}{:02x}{:02x}".format(*rendering.background))
    image = Image.fromarray(pixels)
    background = Image.new("RGB", image.size, rendering.background)
    return np.asarray(Image.composite(image, background, Image.fromarray(decoded.alpha)))


def extremes(values: np.ndarray) -> PixelRange:
    """The darkest and the brightest value that is finite."""
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (values.min().item(), values.max().item()) if values.size else (0, 0)


def fitting_range(bits: int, low: float, high: float) -> PixelRange:
    """The type's range, or else the narrowest usual one, if values from `low` to `high` make a picture in it."""
    if bits == FLOAT:
        tops = [1, 255]
    else:
        tops = [(1 << count) - 1 for count in (bits, *(count for count in _USUAL_BITS if count < bits))]
    for top in tops if low >= 0 else ():
        levels = 256 / (top if bits == FLOAT else top + 1)
        is_a_picture = high * levels >= _DARKEST_PICTURE and (high - low) * levels >= _FEWEST_LEVELS
        if high <= top and (low == high or is_a_picture):
            return 0, top
    return (low, high) if low < high else (low - 1, high + 1)


def _to_8_bits(values: np.ndarray, bits: int, pixel_range: PixelRange | None) -> np.ndarray:
    darkest, brightest = extremes(values)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        remark("Replaced pixels that are NaN or infinite with the image's darkest or brightest value")
        values = np.nan_to_num(values, nan=darkest, neginf=darkest, posinf=brightest)
    low, high = pixel_range or (0, 1 if bits == FLOAT else (1 << bits) - 1)
    if not pixel_range and (darkest < low or brightest > high or 0 < brightest < high * _DARKEST_PICTURE / 256):
        raise ValueError(
            f"its values run from {darkest:g} to {brightest:g}, and its type's from {low} to {high}, so the scale is "
            "not known. Give the dataset's values for black and white, as in pixel_range=(0, 4095) or --pixel-range"
        )
    remark(f"Scaled deep pixels so that {low:g} is black and {high:g} is white")
    if darkest < low or brightest > high:
        remark("Warning: clipped deep pixels outside that range, which --pixel-range or pixel_range changes")
    clipped = np.clip(values.astype(np.float64), low, high)
    if bits != FLOAT and low == 0 and high >= 255 and math.log2(high + 1).is_integer():
        return (clipped * (256 / (high + 1))).astype(np.uint8)  # the highest 8 bits, as image libraries take
    return np.rint((clipped - low) * (255 / (high - low))).astype(np.uint8)
