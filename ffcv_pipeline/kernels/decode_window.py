"""The decoding kernel for what `decode_image` does not do: a window of the resized crop, and one channel of luma."""

import math
from typing import NamedTuple

import numpy as np

from .._jit import Span, carve, inline
from .augment.regions import CONSTANT, copy_window
from .decode import STORED_IMAGE, Crop, decode_jpeg, resize_raw, stored_image
from .resize.filters import AREA
from .sample import DONE, Image, sample_kernel
from .simd.bits import variable

# The crop is resized to this size, and the target is a window of that, as in `regions.cut_window`.
_WINDOW_MEMBERS = ("resized_height", "resized_width", "window_top", "window_left", "padding_mode")
# They come first, because Numba warns of a record that starts as another one does.
STORED_WINDOW = np.dtype([*((name, np.int64) for name in _WINDOW_MEMBERS), *STORED_IMAGE.descr], align=True)
# JFIF's luma, in 16-bit fractions.
_RED, _GREEN, _BLUE = 19595, 38470, 7471


class _Part(NamedTuple):
    """On one axis, the crop's `length` pixels from `start` give `outputs`. The target begins at `window` of those."""

    start: int
    length: int
    margins: tuple[float, float]
    outputs: int
    window: int


@sample_kernel(STORED_WINDOW)
def decode_window(
    source: Image, target: Image, stored: np.record, fill: Span, space: Span, workspace: np.record
) -> int:
    """The target has one channel or three. The constants are one row of it in the fill colour."""
    kind, mode = stored.interpolation, stored.padding_mode
    rows = _visible(stored.height, stored.resized_height, stored.window_top, target.height, kind, mode)
    columns = _visible(stored.width, stored.resized_width, stored.window_left, target.width, kind, mode)
    y, x, mirror = stored.top + rows.start, stored.left + columns.start, stored.mirror != 0
    crop = Crop(y, x, rows.length, columns.length, kind, mirror, rows.margins, columns.margins)
    height, width, top = rows.outputs, columns.outputs, rows.window
    left = width - target.width - columns.window if mirror else columns.window
    is_whole = top == 0 and left == 0 and height == target.height and width == target.width
    room, space = carve(space, np.uint8, 0 if is_whole else height * width * target.channels)
    if len(space) < 0:
        return len(space)
    resized = target if is_whole else Image(room, height, width, target.channels)
    if not stored.is_raw:
        result = decode_jpeg(stored, crop, resized, space, workspace)
    elif target.channels == 3:
        result = resize_raw(stored_image(stored), resized, crop, space)
    else:
        result = _luma_of_raw(stored_image(stored), resized, crop, space)
    if result == DONE and not is_whole:
        copy_window(resized, target, top, left, mode, fill)
    return result


@inline
def _visible(length: int, resized: int, window: int, size: int, interpolation: int, mode: int) -> _Part:
    """The part of the crop that the window shows, such that each pixel is as if all of the crop had been resized."""
    first = min(max(window, 0), resized - 1)
    end = min(max(window + size, first + 1), resized)
    # Padding that repeats pixels may show any of them, and the area filter takes no margins.
    if (mode != CONSTANT and not 0 <= window <= resized - size) or (interpolation == AREA and length != resized):
        first, end = 0, resized
    low, high = first * length / resized, end * length / resized
    reach = 0.0 if length == resized else interpolation * max(length / resized, 1.0)
    start, stop = max(math.floor(low - reach), 0), min(math.ceil(high + reach), length)
    return _Part(start, stop - start, (low - start, stop - high), end - first, window - first)


@inline
def _luma_of_raw(image: Image, target: Image, crop: Crop, space: Span) -> int:
    luma, space = carve(space, np.uint8, crop.height * crop.width)
    if len(space) < 0:
        return len(space)
    for y in range(crop.height):
        row, out = image.data + 3 * ((crop.top + y) * image.width + crop.left), luma + y * crop.width
        for x in range(crop.width):
            out[x] = _RED * row[3 * x] + _GREEN * row[3 * x + 1] + _BLUE * row[3 * x + 2] + (1 << 15) >> 16
    whole = Crop(variable(0), variable(0), *crop[2:])
    return resize_raw(Image(luma, crop.height, crop.width, target.channels), target, whole, space)
