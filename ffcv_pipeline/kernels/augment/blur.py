"""Gaussian blur of bytes with any number of channels, whose edges are reflected.

Each row is filtered along its length into a ring of rows, and the ring is filtered downwards. Both passes work on int16
with six bits of fraction. They add weighted differences from the centre, so a flat area stays exactly as it is.
"""

import math

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..sample import DONE, Image, sample_kernel
from ..simd import Vector, convert, halves, join, load, multiply_q15, store
from ..simd.lanes import load_within, maximum, minimum, store_within
from .regions import REFLECT, fold

# A sigma of 0 leaves the image as it is. The radii are the kernel's, before negligible taps are dropped.
BLUR = np.dtype([("sigma", np.float64), ("radius_across", np.int64), ("radius_down", np.int64)], align=True)
_LANES = 32
_FRACTION = 6
_NEGLIGIBLE = 0.1 / 255  # The weight that a pass may leave out: a tenth of a grey level at the very worst.


@sample_kernel(BLUR)
def blur(source: Image, target: Image, parameters: np.record, constants: Span, scratch: Span) -> int:
    across, space = carve(scratch, np.int16, parameters.radius_across)
    down, space = carve(space, np.int16, parameters.radius_down)
    if len(space) < 0:
        return len(space)
    reach_across, reach_down = _fill_weights(across, parameters.sigma), _fill_weights(down, parameters.sigma)
    if reach_across == 0 and reach_down == 0:
        copy(target.data, source.data, len(source.data))
        return DONE

    row_size, margin = source.width * source.channels, reach_across * source.channels
    stride, ring_height = (row_size + _LANES - 1) // _LANES * _LANES, 2 * reach_down + 1
    line, space = carve(space, np.int16, stride + 2 * margin)
    ring, space = carve(space, np.int16, ring_height * stride)
    columns, space = carve(space, np.int64, 2 * reach_across + 1)
    rows, space = carve(space, np.int64, ring_height)
    if len(space) < 0:
        return len(space)
    for tap in range(len(columns)):
        columns[tap] = tap * source.channels
    for tap in range(ring_height):
        rows[tap] = tap * stride

    for y in range(-reach_down, source.height + reach_down):
        newest = rows[0]  # The oldest row makes way.
        for tap in range(ring_height - 1):
            rows[tap] = rows[tap + 1]
        rows[ring_height - 1] = newest
        _widen_row(source, fold(y, source.height, REFLECT), reach_across, line)
        for x in range(0, row_size, _LANES):
            store(ring, newest + x, _filter(line + x, columns, across))
        if y >= reach_down:
            row = target.data + (y - reach_down) * row_size
            for x in range(0, row_size, _LANES):  # What spills past the row's end is overwritten by the next row.
                levels = _filter(ring + x, rows, down) + (1 << _FRACTION - 1) >> _FRACTION
                store_within(row, x, convert(minimum(maximum(levels, 0), 255), np.uint8))
    return DONE


@routine
def _fill_weights(weights: Span, sigma: float) -> int:
    """The 15-bit weight of each distance from 1 up. Returns the last distance that matters."""
    if sigma == 0:
        return 0
    total = 1.0
    for distance in range(1, len(weights) + 1):
        total += 2 * _bell(distance / sigma)
    reach, left_out = 0, total - 1
    while reach < len(weights) and left_out > _NEGLIGIBLE * total:
        weight = _bell((reach + 1) / sigma)
        weights[reach] = int(weight / total * 32768 + 0.5)
        reach, left_out = reach + 1, left_out - 2 * weight
    return reach


@inline
def _bell(x: float) -> float:
    return math.exp(-0.5 * x * x)


@routine
def _widen_row(source: Image, y: int, reach: int, line: Span) -> None:
    """Row `y`, with `reach` reflected pixels before and after it."""
    channels, row_size = source.channels, source.width * source.channels
    row, middle = source.data + y * row_size, line + reach * channels
    for x in range(0, row_size, _LANES):
        store(middle, x, convert(load_within(row, x, _LANES), np.int16) << _FRACTION)
    for x in range(reach):
        before, after = fold(x - reach, source.width, REFLECT), fold(source.width + x, source.width, REFLECT)
        for channel in range(channels):
            line[x * channels + channel] = row[before * channels + channel] << _FRACTION
            middle[row_size + x * channels + channel] = row[after * channels + channel] << _FRACTION


@inline
def _filter(values: Span, taps: Span, weights: Span) -> Vector:
    """`taps` holds where each one lies in `values`, in order."""
    reach = len(taps) >> 1
    total = load(values, taps[reach], _LANES)
    twice = total + total
    for index in range(reach):
        pair = load(values, taps[reach - 1 - index], _LANES) + load(values, taps[reach + 1 + index], _LANES)
        left, right = halves(pair - twice)
        total += join(multiply_q15(left, weights[index]), multiply_q15(right, weights[index]))
    return total
