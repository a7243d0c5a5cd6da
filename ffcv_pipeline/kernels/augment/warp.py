"""The affine warp of an RGB image.

The image is first copied into a frame of the fill colour, and coordinates are clamped to that frame, so no pixel needs
a test. Coordinates are worked out in vectors, a row at a time, and pixels fetched one by one: gathers are no faster.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..sample import DONE, Image
from ..simd import Vector, convert, load, store
from ..simd.lanes import lane_numbers, maximum, minimum

_LANES = 16
_PIXEL = 4  # Pixels move as four bytes. The spare one is overwritten or ignored.
_FRAME = 3  # One pixel before the image and two after it, as the bilinear filter reads one further.


class Affine(NamedTuple):
    """The target's pixel (x, y) comes from (xx * x + xy * y + x0, yx * x + yy * y + y0). Centres are whole numbers."""

    xx: float
    xy: float
    x0: float
    yx: float
    yy: float
    y0: float


@routine
def warp(source: Span, target: Image, affine: Affine, bilinear: bool, fill: int, space: Span) -> int:
    """The source has the target's shape, and may be the target. `fill` is red + 256 x green + 65536 x blue."""
    height, width = target.height, target.width
    stride = width + _FRAME
    framed, space = carve(space, np.uint8, 3 * stride * (height + _FRAME) + 1)
    places, space = carve(space, np.uint32, width + _LANES)
    across, space = carve(space, np.float32, width + _LANES)
    down, space = carve(space, np.float32, width + _LANES)
    row, space = carve(space, np.uint8, 3 * stride + 1)
    if len(space) < 0:
        return len(space)
    for at in range(3 * stride):
        row[at] = fill >> at % 3 * 8
    for y in range(height + _FRAME):
        copy(framed + 3 * y * stride, row, 3 * stride)
        if 0 < y <= height:
            copy(framed + 3 * (y * stride + 1), source + 3 * (y - 1) * width, 3 * width)

    shift = 1.0 if bilinear else 1.5  # Into the frame, and for the nearest pixel half a step more before truncating.
    for y in range(height):
        for x in range(0, width, _LANES):
            xs = lane_numbers(np.float32, _LANES) + x
            columns, rest_across = _locate(xs * affine.xx + (affine.xy * y + affine.x0 + shift), width)
            rows, rest_down = _locate(xs * affine.yx + (affine.yy * y + affine.y0 + shift), height)
            store(places, x, convert(rows * stride + columns, np.uint32))
            store(across, x, rest_across)
            store(down, x, rest_down)
        if bilinear:
            for x in range(width):
                upper = _between(framed, 3 * places[x], across[x])
                lower = _between(framed, 3 * (places[x] + stride), across[x])
                store(row, 3 * x, convert(convert(upper + (lower - upper) * down[x] + 0.5, np.int32), np.uint8))
        else:
            for x in range(width):
                store(row, 3 * x, load(framed, 3 * places[x], _PIXEL))
        copy(target.data + 3 * y * width, row, 3 * width)
    return DONE


@inline
def _locate(coordinates: Vector, length: int) -> tuple[Vector, Vector]:
    """The whole part and the rest."""
    coordinates = minimum(maximum(coordinates, 0), length + 1)
    whole = convert(coordinates, np.int32)
    return whole, coordinates - convert(whole, np.float32)


@inline
def _between(framed: Span, at: int, share: float) -> Vector:
    left, right = convert(load(framed, at, _PIXEL), np.float32), convert(load(framed, at + 3, _PIXEL), np.float32)
    return left + (right - left) * share
