"""The decoding kernel for what `decode_image` does not do: padding, and one channel of luma."""

import numpy as np

from .._jit import Span, carve, inline
from .augment.regions import copy_window
from .decode import STORED_IMAGE, Crop, crop_of, decode_jpeg, resize_raw, stored_image
from .sample import DONE, Image, sample_kernel

# The crop is resized to this size, and the target is a window of that, as in `regions.cut_window`.
_WINDOW_MEMBERS = ("resized_height", "resized_width", "window_top", "window_left", "padding_mode")
# They come first, because Numba warns of a record that starts as another one does.
STORED_WINDOW = np.dtype([*((name, np.int64) for name in _WINDOW_MEMBERS), *STORED_IMAGE.descr], align=True)
# JFIF's luma, in 16-bit fractions.
_RED, _GREEN, _BLUE = 19595, 38470, 7471


@sample_kernel(STORED_WINDOW)
def decode_window(
    source: Image, target: Image, stored: np.record, fill: Span, space: Span, workspace: np.record
) -> int:
    """The target has one channel or three. The constants are one row of it in the fill colour."""
    height, width, top = stored.resized_height, stored.resized_width, stored.window_top
    left = width - target.width - stored.window_left if stored.mirror else stored.window_left
    is_whole = top == 0 and left == 0 and height == target.height and width == target.width
    room, space = carve(space, np.uint8, 0 if is_whole else height * width * target.channels)
    if len(space) < 0:
        return len(space)
    resized = target if is_whole else Image(room, height, width, target.channels)
    if not stored.is_raw:
        result = decode_jpeg(stored, resized, space, workspace)
    elif target.channels == 3:
        result = resize_raw(stored_image(stored), resized, crop_of(stored), space)
    else:
        result = _luma_of_raw(stored_image(stored), resized, crop_of(stored), space)
    if result == DONE and not is_whole:
        copy_window(resized, target, top, left, stored.padding_mode, fill)
    return result


@inline
def _luma_of_raw(image: Image, target: Image, crop: Crop, space: Span) -> int:
    luma, space = carve(space, np.uint8, crop.height * crop.width)
    if len(space) < 0:
        return len(space)
    for y in range(crop.height):
        row, out = image.data + 3 * ((crop.top + y) * image.width + crop.left), luma + y * crop.width
        for x in range(crop.width):
            out[x] = _RED * row[3 * x] + _GREEN * row[3 * x + 1] + _BLUE * row[3 * x + 2] + (1 << 15) >> 16
    whole = Crop(np.int64(0), np.int64(0), crop.height, crop.width, crop.interpolation, crop.mirror)
    return resize_raw(Image(luma, crop.height, crop.width, target.channels), target, whole, space)
