"""Dequantisation and the inverse DCT (A.3.3) of one MCU, two blocks at a time in 16-bit lanes.

The factorisation is Arai, Agui and Nakajima's. With five bits of fraction it stays within one level of the exact
transform. Damaged coefficients only make lanes wrap around.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, clear, inline, routine
from ..simd import (
    Vector,
    halves,
    interleave_low_halves,
    load,
    multiply_q15,
    pack_bytes,
    splat,
    store,
    swap_middle_quarters,
    transpose_8x8,
)

MCU_SIZE = 16
PAIR = 128
MCU_COEFFICIENTS = 3 * PAIR  # The upper luma blocks, the lower ones, then Cb with Cr.
STEPS = 2 * PAIR  # For a luma pair, then for the chroma pair.
FRACTION = 5

# Figure A.6: natural positions in the order in which they are coded.
ZIGZAG = np.array(sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8)))
# The lane of coefficient n of a block. A pair is eight vectors, each holding one column of both blocks.
_LANES = np.array([block // 2 * PAIR + block % 2 * 8 + ZIGZAG % 8 * 16 + ZIGZAG // 8 for block in range(6)])
# Where it is kept until then: in the lower half of an int32, because AMD's cores take twice as long to store 16 bits.
# A vector's even lanes come before its odd ones.
PLACES = _LANES // 16 * 16 + _LANES % 2 * 8 + _LANES % 16 // 2

_AXIS_SCALE = np.array([1, *(np.sqrt(2) * np.cos(np.arange(1, 8) * np.pi / 16))])
# The factorisation's scale for each place, doubled because the steps carry only four of the bits of fraction.
BLOCK_SCALE = np.rint(np.outer(_AXIS_SCALE, _AXIS_SCALE) / 8 * 2 * 32768).astype(np.int16)
_SCALE = np.tile(BLOCK_SCALE, 2).ravel()
ROOT2_MINUS_1, TWO_MINUS_1_848, FRACTION_OF_1_082, FRACTION_OF_2_613 = (
    round(32768 * x) for x in (0.414213562, 0.152240935, 0.082392200, 0.613125930)
)


class McuRange(NamedTuple):
    """A rectangle of MCUs, without its bottom row and right column."""

    top: int
    left: int
    bottom: int
    right: int


class Planes(NamedTuple):
    """Decoded samples. A chroma row holds Cb and Cr in turns of eight, so it is as long as a luma row.

    `chroma` is empty if only luma is wanted.
    """

    luma: Span
    chroma: Span
    stride: int


@inline
def next_mcu(at: tuple[int, int], columns: int) -> tuple[int, int]:
    """The row and column of the MCU that follows, in rows of `columns` MCUs."""
    row, column = at
    return (row, column + 1) if column + 1 < columns else (row + 1, 0)


@inline
def mcu_corners(planes: Planes, at: tuple[int, int]) -> tuple[Span, int]:
    """The luma from the corner of the MCU at a row and column, and the offset of its chroma, which may be absent."""
    row, column = at
    return planes.luma + (row * planes.stride + column) * MCU_SIZE, row * 8 * planes.stride + column * MCU_SIZE


@inline
def set_steps(steps: Span, scale: Span, luma: Span, blue: Span, red: Span) -> None:
    """Lay the components' quantiser steps (in coded order) and the fixed scale out by lane."""
    for n in range(64):
        left, right = _LANES[0, n], _LANES[1, n]
        steps[left] = steps[right] = luma[n] << FRACTION - 1
        steps[PAIR + left], steps[PAIR + right] = blue[n] << FRACTION - 1, red[n] << FRACTION - 1
    for i in range(PAIR):
        scale[i] = _SCALE[i]


@routine
def reconstruct(coefficients: Span, steps: Span, scale: Span, planes: Planes, row: int, column: int) -> None:
    """Write the MCU at that row and column (counted in MCUs) of the planes, and zero its coefficients."""
    stride, (luma, chroma) = planes.stride, mcu_corners(planes, (row, column))
    _reconstruct_pair(coefficients, steps, scale, luma, stride)
    _reconstruct_pair(coefficients + PAIR, steps, scale, luma + 8 * stride, stride)
    if len(planes.chroma):
        _reconstruct_pair(coefficients + 2 * PAIR, steps + PAIR, scale, planes.chroma + chroma, stride)
    else:
        clear(coefficients + 2 * PAIR, PAIR)


@inline
def _reconstruct_pair(pair: Span, steps: Span, scale: Span, target: Span, stride: int) -> None:
    columns = (
        _dequantise(pair, steps, scale, 0),
        _dequantise(pair, steps, scale, 1),
        _dequantise(pair, steps, scale, 2),
        _dequantise(pair, steps, scale, 3),
        _dequantise(pair, steps, scale, 4),
        _dequantise(pair, steps, scale, 5),
        _dequantise(pair, steps, scale, 6),
        _dequantise(pair, steps, scale, 7),
    )
    rows = transform_blocks(columns)
    _store_rows(target, stride, rows[0], rows[1])
    _store_rows(target + 2 * stride, stride, rows[2], rows[3])
    _store_rows(target + 4 * stride, stride, rows[4], rows[5])
    _store_rows(target + 6 * stride, stride, rows[6], rows[7])


@inline
def _dequantise(pair: Span, steps: Span, scale: Span, column: int) -> Vector:
    at = 16 * column
    coefficients = interleave_low_halves(load(pair, at, 8), load(pair, at + 8, 8))
    store(pair, at, splat(0, np.int32, 16))
    return multiply_q15(coefficients * load(steps, at, 16), load(scale, at, 16))


@inline
def transform_blocks(columns: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """From the columns of dequantised blocks that lie side by side to their rows of samples, still with FRACTION."""
    level_shift_and_rounding = (128 << FRACTION) + (1 << FRACTION - 1)
    return _transform(transpose_8x8(_transform(columns, 0)), level_shift_and_rounding)


@inline
def _transform(v: tuple[Vector, ...], offset: int) -> tuple[Vector, ...]:
    """The one-dimensional transform across eight vectors, with `offset` added to every result."""
    base = v[0] + offset
    sum04, difference04, sum26, difference26 = base + v[4], base - v[4], v[2] + v[6], v[2] - v[6]
    rotated26 = difference26 + multiply_q15(difference26, ROOT2_MINUS_1) - sum26
    even0, even1, even2, even3 = sum04 + sum26, difference04 + rotated26, difference04 - rotated26, sum04 - sum26

    sum53, difference53, sum17, difference17 = v[5] + v[3], v[5] - v[3], v[1] + v[7], v[1] - v[7]
    both, across = difference53 + difference17, sum17 - sum53
    shared = both + both - multiply_q15(both, TWO_MINUS_1_848)
    odd0 = sum17 + sum53
    odd1 = shared - (difference53 + difference53 + multiply_q15(difference53, FRACTION_OF_2_613)) - odd0
    odd2 = across + multiply_q15(across, ROOT2_MINUS_1) - odd1
    odd3 = shared - (difference17 + multiply_q15(difference17, FRACTION_OF_1_082)) - odd2
    upper = even0 + odd0, even1 + odd1, even2 + odd2, even3 + odd3
    lower = even3 - odd3, even2 - odd2, even1 - odd1, even0 - odd0
    return upper + lower


@inline
def _store_rows(target: Span, stride: int, first: Vector, second: Vector) -> None:
    upper, lower = halves(swap_middle_quarters(pack_bytes(first >> FRACTION, second >> FRACTION)))
    store(target, 0, upper)
    store(target, stride, lower)
