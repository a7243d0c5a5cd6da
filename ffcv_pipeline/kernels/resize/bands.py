"""Resizing to interleaved RGB, from RGB or from planar YCbCr, in bands of 16 output rows.

A band is filtered down the source's columns and transposed, so that one vector holds a column of all 16 rows. The
horizontal filter, the colour conversion and the mirroring are then plain vector arithmetic, done once at output size.
Values carry six bits of fraction after the first filter and five after the second.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..jpeg.idct import Planes
from ..sample import Image
from ..simd import Vector, convert, halves, join, load, multiply_q15, pack_bytes, store, transpose_8x8
from ..simd.bits import prefetch, variable
from .filters import Filter

BAND = 16
_LANES = 16
_FRACTION = 5
_HALF = 1 << _FRACTION - 1
# JFIF's conversion in 15-bit fractions. The two factors above one are kept less one.
RED_CR, GREEN_CB, GREEN_CR, BLUE_CB = (round(32768 * x) for x in (0.402, 0.344136, 0.714136, 0.772))


class Band(NamedTuple):
    rows: Span  # BAND filtered rows, `stride` apart.
    stride: int
    columns: Span  # The same, transposed.
    chroma_columns: Span
    output_columns: Span  # One vector for each byte of an output row.
    output_rows: Span
    output_stride: int


@inline
def carve_band(space: Span, row_bytes: int, out_width: int) -> tuple[Band, Span]:
    # An odd number of cache lines from row to row keeps the rows of a band from evicting each other.
    stride, output_stride = ((row_bytes + 31) // 32 | 1) * 32, ((3 * out_width + 63) // 64 | 1) * 64
    rows, space = carve(space, np.int16, BAND * stride)
    columns, space = carve(space, np.int16, BAND * stride)
    chroma_columns, space = carve(space, np.int16, BAND * stride)
    output_columns, space = carve(space, np.int16, BAND * output_stride)
    output_rows, space = carve(space, np.uint8, BAND * output_stride)
    return Band(rows, stride, columns, chroma_columns, output_columns, output_rows, output_stride), space


@routine
def resize_rgb(
    source: Span, stride: int, width: int, down: Filter, across: Filter, mirror: bool, band: Band, target: Image
) -> None:
    """`source` starts at the crop's corner and the crop is `width` pixels wide."""
    for top in range(0, target.height, BAND):
        _filter_down(source, stride, 3 * width, down, top, band, band.columns)
        for x in range(target.width):
            _prefetch_column(target, top, x)
            at, shares = 3 * across.first[x], across.shares + x * across.steps
            red, green, blue = _column(band.columns, at), _column(band.columns, at + 1), _column(band.columns, at + 2)
            red_sum, green_sum, blue_sum = (red >> 1) + _HALF, (green >> 1) + _HALF, (blue >> 1) + _HALF
            for step in range(across.steps):
                at += 3
                red, red_sum = _add_step(red, red_sum, _column(band.columns, at), shares[step])
                green, green_sum = _add_step(green, green_sum, _column(band.columns, at + 1), shares[step])
                blue, blue_sum = _add_step(blue, blue_sum, _column(band.columns, at + 2), shares[step])
            _put_pixel(band, target.width - 1 - x if mirror else x, red_sum, green_sum, blue_sum)
        _write_band(band, target, top)


@routine
def resize_planes(
    planes: Planes, width: int, chroma_row: int, filters: tuple[Filter, ...], mirror: bool, band: Band, target: Image
) -> None:
    """A row of the planes has `width` bytes of luma and `chroma_row` of chroma, for a whole number of MCUs."""
    down, across, chroma_down, chroma_across = filters
    for top in range(0, target.height, BAND):
        _filter_down(planes.luma, planes.stride, width, down, top, band, band.columns)
        _filter_down(planes.chroma, planes.stride, chroma_row, chroma_down, top, band, band.chroma_columns)
        # The compiler unrolls the filters where it knows their steps. These are the usual ones.
        if across.steps == 1 and chroma_across.steps == 2:
            _convert_across(_with_steps(across, 1), _with_steps(chroma_across, 2), mirror, band, target, top)
        elif across.steps == 2 and chroma_across.steps == 2:
            _convert_across(_with_steps(across, 2), _with_steps(chroma_across, 2), mirror, band, target, top)
        elif across.steps == 3 and chroma_across.steps == 3:
            _convert_across(_with_steps(across, 3), _with_steps(chroma_across, 3), mirror, band, target, top)
        else:
            _convert_across(across, chroma_across, mirror, band, target, top)
        _write_band(band, target, top)


@inline
def _with_steps(taps: Filter, steps: int) -> Filter:
    return Filter(taps.first, taps.shares, variable(steps))


@inline
def _convert_across(across: Filter, chroma_across: Filter, mirror: bool, band: Band, target: Image, top: int) -> None:
    to, direction = (target.width - 1, -1) if mirror else (0, 1)
    for x in range(target.width):
        _prefetch_column(target, top, x)
        luma = _luma_across(band.columns, across, x) + _HALF
        cb, cr = _chroma_across(band.chroma_columns, chroma_across, x)
        red = luma + cr + multiply_q15(cr, RED_CR)
        green = luma - multiply_q15(cb, GREEN_CB) - multiply_q15(cr, GREEN_CR)
        blue = luma + cb + multiply_q15(cb, BLUE_CB)
        _put_pixel(band, to + direction * x, red, green, blue)


@inline
def _prefetch_column(target: Image, top: int, x: int) -> None:
    """A batch is not in the cache. So for each column that a band works out, fetch as many bytes of its target."""
    prefetch(target.data, 3 * (top * target.width + x * BAND))


@routine
def resize_grey(
    source: Span, stride: int, width: int, down: Filter, across: Filter, mirror: bool, band: Band, target: Image
) -> None:
    """As `resize_rgb`, from one channel to one or three."""
    for top in range(0, target.height, BAND):
        _filter_down(source, stride, width, down, top, band, band.columns)
        for x in range(target.width):
            luma = _luma_across(band.columns, across, x) + _HALF
            to = target.width - 1 - x if mirror else x
            if target.channels == 1:
                store(band.output_columns, to * BAND, luma >> _FRACTION)
            else:
                _put_pixel(band, to, luma, luma, luma)
        _write_band(band, target, top)


@inline
def _column(columns: Span, x: int) -> Vector:
    return load(columns, x * BAND, BAND)


@inline
def _add_step(previous: Vector, total: Vector, value: Vector, share: int) -> tuple[Vector, Vector]:
    """Shares have 14 bits of fraction, so the total has one bit fewer than the values."""
    return value, total + multiply_q15(value - previous, share)


@inline
def _luma_across(columns: Span, taps: Filter, x: int) -> Vector:
    at, shares = taps.first[x], taps.shares + x * taps.steps
    luma = _column(columns, at)
    total = luma >> 1
    for step in range(taps.steps):
        luma, total = _add_step(luma, total, _column(columns, at + step + 1), shares[step])
    return total


@inline
def _chroma_columns(columns: Span, x: int) -> tuple[Vector, Vector]:
    at = x + (x & -8)  # Cb and Cr take turns of eight.
    return _column(columns, at), _column(columns, at + 8)


@inline
def _chroma_across(columns: Span, taps: Filter, x: int) -> tuple[Vector, Vector]:
    at, shares = taps.first[x], taps.shares + x * taps.steps
    cb, cr = _chroma_columns(columns, at)
    cb_sum, cr_sum = (cb >> 1) - (128 << _FRACTION), (cr >> 1) - (128 << _FRACTION)
    for step in range(taps.steps):
        next_cb, next_cr = _chroma_columns(columns, at + step + 1)
        cb, cb_sum = _add_step(cb, cb_sum, next_cb, shares[step])
        cr, cr_sum = _add_step(cr, cr_sum, next_cr, shares[step])
    return cb_sum, cr_sum


@inline
def _put_pixel(band: Band, x: int, red: Vector, green: Vector, blue: Vector) -> None:
    store(band.output_columns, 3 * x * BAND, red >> _FRACTION)
    store(band.output_columns, (3 * x + 1) * BAND, green >> _FRACTION)
    store(band.output_columns, (3 * x + 2) * BAND, blue >> _FRACTION)


@routine
def _filter_down(source: Span, stride: int, row_bytes: int, taps: Filter, top: int, band: Band, columns: Span) -> None:
    """Filter the band that starts at output row `top` and leave it in `columns`."""
    if taps.steps == 1:
        _filter_rows(source, stride, row_bytes, _with_steps(taps, 1), top, band)
    elif taps.steps == 2:
        _filter_rows(source, stride, row_bytes, _with_steps(taps, 2), top, band)
    elif taps.steps == 3:
        _filter_rows(source, stride, row_bytes, _with_steps(taps, 3), top, band)
    else:
        _filter_rows(source, stride, row_bytes, taps, top, band)
    for x in range(0, row_bytes, 8):
        rows = band.rows + x
        tile = transpose_8x8(
            (
                _row_pair(rows, band.stride, 0),
                _row_pair(rows, band.stride, 1),
                _row_pair(rows, band.stride, 2),
                _row_pair(rows, band.stride, 3),
                _row_pair(rows, band.stride, 4),
                _row_pair(rows, band.stride, 5),
                _row_pair(rows, band.stride, 6),
                _row_pair(rows, band.stride, 7),
            )
        )
        for i in range(8):
            store(columns, (x + i) * BAND, tile[i])


@inline
def _filter_rows(source: Span, stride: int, row_bytes: int, taps: Filter, top: int, band: Band) -> None:
    for y in range(top, min(top + BAND, len(taps.first))):
        rows, shares = source + taps.first[y] * stride, taps.shares + y * taps.steps
        _filter_row(rows, stride, row_bytes, shares, taps.steps, band.rows + (y - top) * band.stride)


@inline
def _row_pair(rows: Span, stride: int, y: int) -> Vector:
    return join(load(rows, y * stride, 8), load(rows, (y + 8) * stride, 8))


@inline
def _widen(source: Span, at: int) -> Vector:
    return convert(load(source, at, _LANES), np.int16)


@inline
def _filter_row(source: Span, stride: int, row_bytes: int, shares: Span, steps: int, target: Span) -> None:
    """Reads only the crop's own bytes: the last vectors overlap those before them."""
    if row_bytes < 2 * _LANES:
        for x in range(row_bytes):
            total = source[x] << 6
            for step in range(steps):
                total += (source[x + (step + 1) * stride] - source[x + step * stride]) * shares[step] + 128 >> 8
            target[x] = total
        return
    for unclamped in range(0, row_bytes, 2 * _LANES):
        at = x = min(unclamped, row_bytes - 2 * _LANES)
        left, right = _widen(source, at), _widen(source, at + _LANES)
        left_sum, right_sum = left << 6, right << 6
        for step in range(steps):
            at += stride
            next_left, next_right = _widen(source, at), _widen(source, at + _LANES)
            left_sum += multiply_q15(next_left - left << 7, shares[step])
            right_sum += multiply_q15(next_right - right << 7, shares[step])
            left, right = next_left, next_right
        store(target, x, left_sum)
        store(target, x + _LANES, right_sum)


@inline
def _output_tile(columns: Span, x: int) -> tuple[Vector, ...]:
    return transpose_8x8(
        (
            _column(columns, x),
            _column(columns, x + 1),
            _column(columns, x + 2),
            _column(columns, x + 3),
            _column(columns, x + 4),
            _column(columns, x + 5),
            _column(columns, x + 6),
            _column(columns, x + 7),
        )
    )


@routine
def _write_band(band: Band, target: Image, top: int) -> None:
    row_bytes, stride = target.channels * target.width, band.output_stride
    for x in range(0, row_bytes, 16):
        left, right = _output_tile(band.output_columns, x), _output_tile(band.output_columns, x + 8)
        for y in range(8):
            upper, lower = halves(pack_bytes(left[y], right[y]))
            store(band.output_rows, y * stride + x, upper)
            store(band.output_rows, (y + 8) * stride + x, lower)
    for y in range(min(BAND, target.height - top)):
        copy(target.data + (top + y) * row_bytes, band.output_rows + y * stride, row_bytes)
