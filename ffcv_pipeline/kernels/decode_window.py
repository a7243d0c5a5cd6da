"""The decoding kernel for what `decode_image` does not do: padding, and one channel of luma."""

import numpy as np

from .._jit import Span, carve, copy, inline, routine, span_at
from .augment.regions import copy_window
from .decode import STORED_IMAGE, decode_rgb, decode_under, make_filters
from .resize.bands import carve_band, resize_grey
from .sample import DONE, Image, sample_kernel

# The crop is resized to this size, and the target is a window of that, as in `regions.cut_window`.
_WINDOW_MEMBERS = ("resized_height", "resized_width", "window_top", "window_left", "padding_mode")
# They come first, because Numba warns of a record that starts as another one does.
STORED_WINDOW = np.dtype([*((name, np.int64) for name in _WINDOW_MEMBERS), *STORED_IMAGE.descr], align=True)
# JFIF's luma, in 16-bit fractions.
_RED, _GREEN, _BLUE = 19595, 38470, 7471


@sample_kernel(STORED_WINDOW)
def decode_window(source: Image, target: Image, stored: np.record, fill: Span, space: Span) -> int:
    """The target has one channel or three. The constants are one row of it in the fill colour."""
    height, width, top = stored.resized_height, stored.resized_width, stored.window_top
    left = width - target.width - stored.window_left if stored.mirror else stored.window_left
    is_whole = top == 0 and left == 0 and height == target.height and width == target.width
    room, space = carve(space, np.uint8, 0 if is_whole else height * width * target.channels)
    if len(space) < 0:
        return len(space)
    resized = target if is_whole else Image(room, height, width, target.channels)
    image = Image(span_at(stored.address, np.uint8, stored.size), stored.image_height, stored.image_width, 3)
    if target.channels == 3:
        result = decode_rgb(image, resized, stored, space)
    elif stored.is_raw:
        result = _luma_of_raw(image, resized, stored, space)
    else:
        result = _luma_of_jpeg(image, resized, stored, space)
    if result == DONE and not is_whole:
        copy_window(resized, target, top, left, stored.padding_mode, fill)
    return result


@inline
def _luma_of_raw(image: Image, target: Image, crop: np.record, space: Span) -> int:
    luma, space = carve(space, np.uint8, crop.height * crop.width)
    if len(space) < 0:
        return len(space)
    for y in range(crop.height):
        row, out = image.data + 3 * ((crop.top + y) * image.width + crop.left), luma + y * crop.width
        for x in range(crop.width):
            out[x] = _RED * row[3 * x] + _GREEN * row[3 * x + 1] + _BLUE * row[3 * x + 2] + (1 << 15) >> 16
    return _resize_luma(luma, crop.width, target, crop, space)


@inline
def _luma_of_jpeg(jpeg: Image, target: Image, crop: np.record, space: Span) -> int:
    result, planes, top, left, space = decode_under(jpeg, crop, False, space)
    if result != DONE:
        return result
    return _resize_luma(planes.luma + (top * planes.stride + left), planes.stride, target, crop, space)


@routine
def _resize_luma(corner: Span, stride: int, target: Image, crop: np.record, space: Span) -> int:
    if crop.height == target.height and crop.width == target.width and not crop.mirror:
        for y in range(target.height):
            copy(target.data + y * target.width, corner + y * stride, target.width)
        return DONE
    down, across, space = make_filters(crop, 0, 0, target, space)
    band, space = carve_band(space, crop.width, target.width)
    if len(space) < 0:
        return len(space)
    resize_grey(corner, stride, crop.width, down, across, crop.mirror != 0, band, target)
    return DONE
