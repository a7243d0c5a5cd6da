"""Moving and filling rectangles, in images of any type and number of channels."""

import numpy as np

from ..._jit import Span, address_of, copy, inline
from ..sample import DONE, Image, sample_kernel
from ..simd.bits import wrapping_add

# What lies beyond an image's edge. Beside `a b c`, EDGE gives `c c`, REFLECT `b a` and SYMMETRIC `c b`.
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)

# The target's corner in the source. It may lie outside.
WINDOW = np.dtype([(name, np.int64) for name in ("top", "left", "padding_mode")], align=True)
# The caller guarantees that the box lies in the image. It may be empty.
BOX_FIELDS = ("top", "left", "height", "width")
ERASURE = np.dtype([(name, np.int64) for name in (*BOX_FIELDS, "seed", "planes", "is_flat")], align=True)
FLIP = np.dtype([("flip", np.bool_)])
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's 64-bit linear congruential generator.


@inline
def fold(index: int, length: int, padding_mode: int) -> int:
    """The row or column of an image that is repeated at `index`, however far outside that lies."""
    if 0 <= index < length:
        return index
    if padding_mode == EDGE or length == 1:
        return 0 if index < 0 else length - 1
    last = 2 * length - (2 if padding_mode == REFLECT else 1)
    index %= last if padding_mode == REFLECT else last + 1
    return index if index < length else last - index


@sample_kernel(FLIP)
def flip_rows(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    row_size = len(source.data) // source.height
    for y in range(source.height):
        source_y = source.height - 1 - y if parameters.flip else y
        copy(target.data + y * row_size, source.data + source_y * row_size, row_size)
    return DONE


@sample_kernel(WINDOW)
def cut_window(source: Image, target: Image, window: np.record, constants: Span, scratch: Span) -> int:
    """Crop the image as if it were padded without end. The constants are one row of the target in the fill colour."""
    copy_window(source, target, window.top, window.left, window.padding_mode, constants)
    return DONE


@inline
def copy_window(source: Image, target: Image, top: int, left: int, mode: int, fill: Span) -> None:
    pixel_size = len(source.data) // (source.height * source.width)
    source_row_size, row_size = source.width * pixel_size, target.width * pixel_size
    start = min(max(-left, 0), target.width)  # From here to `end`, the target's columns lie in the source.
    end = min(max(source.width - left, start), target.width)
    for y in range(target.height):
        row = target.data + y * row_size
        if mode == CONSTANT and not 0 <= top + y < source.height:
            copy(row, fill, row_size)
            continue
        source_row = source.data + fold(top + y, source.height, mode) * source_row_size
        if start < end:
            copy(row + start * pixel_size, source_row + (left + start) * pixel_size, (end - start) * pixel_size)
        _pad(row, 0, start, source_row, source.width, pixel_size, left, mode, fill)
        _pad(row, end, target.width, source_row, source.width, pixel_size, left, mode, fill)


@inline
def _pad(
    row: Span, start: int, end: int, source_row: Span, width: int, pixel_size: int, left: int, mode: int, fill: Span
) -> None:
    if mode == CONSTANT:
        copy(row + start * pixel_size, fill, (end - start) * pixel_size)
    else:
        for x in range(start, end):
            source_x = fold(left + x, width, mode)
            copy(row + x * pixel_size, source_row + source_x * pixel_size, pixel_size)


@sample_kernel(ERASURE)
def erase(source: Image, target: Image, box: np.record, constants: Span, scratch: Span) -> int:
    """Fill each row of a box from a random place in the constants: a row of pixels at least as wide as the image.

    If `is_flat`, the whole box gets one of those pixels. An image with its channels first has that many `planes`, and
    the constants have a row for each. Any other has 0.
    """
    planes, (height, width) = 1, (source.height, source.width)
    if box.planes:
        planes, height, width = box.planes, source.width, source.channels
    pixel_size, paint_size = len(source.data) // (planes * height * width), len(constants) // planes
    places, state = paint_size // pixel_size - box.width + 1, box.seed
    if address_of(target.data) != address_of(source.data):
        copy(target.data, source.data, len(source.data))
    for plane in range(planes if box.height and box.width else 0):
        paint, corner = (
            constants + plane * paint_size,
            target.data + ((plane * height + box.top) * width + box.left) * pixel_size,
        )
        for y in range(box.height):
            state = wrapping_add(state * _MULTIPLIER, _INCREMENT)
            pixels = paint + ((state >> 33 & 0x7FFFFFFF) * places >> 31) * pixel_size
            if not box.is_flat:
                copy(corner + y * width * pixel_size, pixels, box.width * pixel_size)
            elif y:
                copy(corner + y * width * pixel_size, corner, box.width * pixel_size)
            else:
                for x in range(box.width):
                    copy(corner + x * pixel_size, pixels, pixel_size)
    return DONE
