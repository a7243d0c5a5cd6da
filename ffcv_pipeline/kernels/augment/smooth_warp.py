"""The bilinear and bicubic affine warps of Pillow's `Image.transform`.

A pixel whose centre comes from outside the image gets the fill colour. Any other is interpolated in the image alone,
with its edge repeated. The image is first copied at four bytes a pixel, so that a row of a 4 x 4 neighbourhood is one
vector. Weights have 14 bits of fraction.
"""

import numpy as np

from ..._jit import Span, carve, copy, inline, routine, view
from ..sample import DONE, Image
from ..simd import Vector, convert, halves, load, multiply_q15, splat, store
from ..simd.lanes import lane_numbers, maximum, minimum, where_equal
from .warp import Affine

_LANES = 16
_PIXEL = 4
_TAPS = 4
_MARGIN = 2
_PHASE_BITS = 9  # Places between two pixels that have their own weights. Rounding to them costs under a grey level.
_PHASES = 1 << _PHASE_BITS
_FRACTION = 5  # Of the result.
_SLACK = 4  # Pillow rounds down. This much keeps rounding errors from darkening a flat area.


@routine
def warp_smoothly(source: Span, target: Image, affine: Affine, is_cubic: bool, fill: int, space: Span) -> int:
    """The arguments are those of `warp`."""
    height, width = target.height, target.width
    stride, outside = width + 2 * _MARGIN, height + 2 * _MARGIN
    framed, space = carve(space, np.uint32, stride * (outside + _TAPS))
    weights, space = carve(space, np.int16, _PHASES * _LANES)
    places, space = carve(space, np.int32, width + _LANES)
    across, space = carve(space, np.int32, width + _LANES)
    down, space = carve(space, np.int32, width + _LANES)
    row, space = carve(space, np.uint8, 3 * width + 1)
    if len(space) < 0:
        return len(space)
    _frame(source, height, width, fill, row, framed)
    _fill_weights(weights, is_cubic)

    pixels, fill_place = view(framed, np.uint8), splat(outside * stride, np.int32, _LANES)
    for y in range(height):
        for x in range(0, width, _LANES):
            xs = lane_numbers(np.float32, _LANES) + x
            from_x, from_y = xs * affine.xx + (affine.xy * y + affine.x0), xs * affine.yx + (affine.yy * y + affine.y0)
            (inside_x, columns), (inside_y, rows) = _locate(from_x, width), _locate(from_y, height)
            place = (rows >> _PHASE_BITS) * stride + (columns >> _PHASE_BITS)
            place = where_equal(inside_y, from_y, where_equal(inside_x, from_x, place, fill_place), fill_place)
            store(places, x, place * _PIXEL)
            store(across, x, (columns & _PHASES - 1) * _LANES)
            store(down, x, (rows & _PHASES - 1) * _LANES)
        for x in range(width):
            at, shares = places[x], weights + down[x]
            upper = _weighted(pixels, at, shares[0]) + _weighted(pixels, at + _PIXEL * stride, shares[_PIXEL])
            at += 2 * _PIXEL * stride
            lower = _weighted(pixels, at, shares[2 * _PIXEL]) + _weighted(
                pixels, at + _PIXEL * stride, shares[3 * _PIXEL]
            )
            left, right = halves(multiply_q15(upper + lower, load(weights, across[x], _LANES)))
            first, second = halves(left + right)
            store(row, 3 * x, convert(minimum(maximum(first + second + _SLACK >> _FRACTION, 0), 255), np.uint8))
        copy(target.data + 3 * y * width, row, 3 * width)
    return DONE


@inline
def _locate(coordinates: Vector, length: int) -> tuple[Vector, Vector]:
    """The coordinates moved into the image, and the first tap's place in the frame, with the phase as its fraction."""
    inside = minimum(maximum(coordinates, -0.5), length - 0.5 - length * 2.0**-22)
    return inside, convert((inside + (_MARGIN - 1)) * _PHASES + 0.5, np.int32)


@inline
def _weighted(pixels: Span, at: int, weight: int) -> Vector:
    return multiply_q15(convert(load(pixels, at, _LANES), np.int16) << 7, weight)


@routine
def _frame(source: Span, height: int, width: int, fill: int, row: Span, framed: Span) -> None:
    """The image with its edge repeated all round, and below that a block of the fill colour."""
    stride = width + 2 * _MARGIN
    for y in range(height + 2 * _MARGIN):
        line = framed + y * stride
        middle = view(line + _MARGIN, np.uint8)
        copy(row, source + 3 * width * min(max(y - _MARGIN, 0), height - 1), 3 * width)  # It has a byte to spare.
        for x in range(width):
            store(middle, _PIXEL * x, load(row, 3 * x, _PIXEL))
        for x in range(_MARGIN):
            line[x], line[_MARGIN + width + x] = line[_MARGIN], line[_MARGIN + width - 1]
    for y in range(_TAPS):
        store(framed, (height + 2 * _MARGIN + y) * stride, splat(fill, np.uint32, _TAPS))


@routine
def _fill_weights(weights: Span, is_cubic: bool) -> None:
    """For each phase, each tap's weight once for every byte of a pixel. Pillow warps with Keys's cubic at a = -1."""
    for phase in range(_PHASES):
        t = phase / _PHASES
        before = int(-t * (1 - t) * (1 - t) * 16384) if is_cubic else 0
        after = int(-t * t * (1 - t) * 16384) if is_cubic else 0
        right = int((t * (1 + t - t * t) if is_cubic else t) * 16384)
        taps = before, 16384 - before - right - after, right, after
        for tap in range(_TAPS):
            store(weights, phase * _LANES + tap * _PIXEL, splat(taps[tap], np.int16, _PIXEL))
