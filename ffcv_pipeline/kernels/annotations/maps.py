"""The record that says where one stage moves one sample's pixels. Masks, boxes and keypoints follow a row of them."""

import numpy as np

from ..._jit import Span, address_of, inline, record_at

# Coordinates run from the image's corner, so that the first pixel's centre is (0.5, 0.5).
# Unless `is_warp`, a map cuts a rectangle out of its input, resizes that, takes a window of the result (which may reach
# beyond it, as in `regions.cut_window`), and then flips the window. With `needs_centre`, a box is lost unless its
# centre lies inside the rectangle.
_WHOLE_NUMBERS = (
    *("top", "left", "height", "width"),
    *("resized_height", "resized_width"),
    *("window_top", "window_left", "padding_mode", "out_height", "out_width"),
    *("mirror", "upside_down", "is_warp", "needs_centre"),
)
# Any map takes the point (x, y) to (xx * x + xy * y + x0, yx * x + yy * y + y0).
MATRIX = ("xx", "xy", "x0", "yx", "yy", "y0")
MAP = np.dtype([*((name, np.int64) for name in _WHOLE_NUMBERS), *((name, np.float64) for name in MATRIX)], align=True)
_MAP_SIZE = MAP.itemsize


@inline
def map_at(maps: Span, index: int) -> np.record:
    return record_at(address_of(maps + index * _MAP_SIZE), MAP)
