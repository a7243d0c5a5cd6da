"""Dequantisation and the inverse DCT (A.3.3) of one unit, two blocks at a time in 16-bit lanes.

The factorisation is Arai, Agui and Nakajima's. With five bits of fraction it stays within one level of the exact
transform. Damaged coefficients only make lanes wrap around.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, inline, routine, view
from ..simd import (
    Vector,
    even_and_odd,
    halves,
    load,
    multiply_q15,
    pack_bytes,
    splat,
    split,
    store,
    swap_middle_quarters,
    transpose_8x8,
)
from ..simd.bits import variable
from .header import Header
from .sampling import COLUMN, COMPONENT, ROW, SLOTS, YUV444, Frame

PAIR = 128  # A pair of blocks is eight vectors, each holding one column of both.
FRACTION = 5

# Figure A.6: natural positions in the order in which they are coded.
ZIGZAG = np.array(sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8)))
CODED_AT = np.argsort(ZIGZAG).reshape(8, 8)  # By row and column.
_PAIRED_SLOTS = np.array([range(SLOTS), [0, 3, 1, 2, 4, 5]])  # Two by two. The second row is for 4:4:4.
# The lane of coefficient n of each block of a unit, in the order of `_PAIRED_SLOTS`.
_LANES = np.array([block // 2 * PAIR + block % 2 * 8 + ZIGZAG % 8 * 16 + ZIGZAG // 8 for block in range(SLOTS)])
# Where it is kept until then, by slot: in the lower half of an int32, because AMD's cores take twice as long to store
# 16 bits. A vector's even lanes come before its odd ones.
PLACES = (_LANES // 16 * 16 + _LANES % 2 * 8 + _LANES % 16 // 2)[np.argsort(_PAIRED_SLOTS)]
DISCARD = SLOTS * 64  # The place after a unit's, for what is not a coefficient.
_LEFT, _RIGHT, _LEFT_OFFSET, _RIGHT_OFFSET, _IS_CHROMA, _PLAN = range(6)

_AXIS_SCALE = np.array([1, *(np.sqrt(2) * np.cos(np.arange(1, 8) * np.pi / 16))])
# The factorisation's scale for each place, doubled because the steps carry only four of the bits of fraction.
BLOCK_SCALE = np.rint(np.outer(_AXIS_SCALE, _AXIS_SCALE) / 8 * 2 * 32768).astype(np.int16)
_SCALE = np.tile(BLOCK_SCALE, 2).ravel()
ROOT2_MINUS_1, TWO_MINUS_1_848, FRACTION_OF_1_082, FRACTION_OF_2_613 = (
    round(32768 * x) for x in (0.414213562, 0.152240935, 0.082392200, 0.613125930)
)


class Planes(NamedTuple):
    """Decoded samples. A chroma row holds Cb and Cr in turns of eight. `chroma` is empty if only luma is wanted."""

    luma: Span
    chroma: Span
    stride: int


class Transform(NamedTuple):
    steps: Span  # The quantiser steps by lane, for a pair of luma and then for Cb with Cr.
    scale: Span
    halfway: Span  # A unit between the two passes.
    plans: Span  # For each pair: its slots, their offsets in the plane, and which plane that is.


@inline
def carve_transform(space: Span) -> tuple[Transform, Span]:
    steps, space = carve(space, np.int16, 2 * PAIR)
    scale, space = carve(space, np.int16, PAIR)
    plans, space = carve(space, np.int64, SLOTS // 2 * _PLAN)
    halfway, space = carve(space, np.int16, SLOTS * 64)
    return Transform(steps, scale, halfway, plans), space


@inline
def set_transform(transform: Transform, header: Header, sampling: int, stride: int) -> None:
    tables, quantisers, steps = header.tables, header.quantisers, transform.steps
    luma, blue, red = tables + quantisers[0], tables + quantisers[1], tables + quantisers[2]
    for n in range(64):
        left, right = _LANES[0, n], _LANES[1, n]
        steps[left] = steps[right] = luma[n] << FRACTION - 1
        steps[PAIR + left], steps[PAIR + right] = blue[n] << FRACTION - 1, red[n] << FRACTION - 1
    for i in range(PAIR):
        transform.scale[i] = _SCALE[i]
    for i in range(SLOTS):
        plan, slot = transform.plans + i // 2 * _PLAN, _PAIRED_SLOTS[int(sampling == YUV444), i]
        plan[_LEFT + i % 2], plan[_LEFT_OFFSET + i % 2] = slot, ROW[sampling, slot] * stride + COLUMN[sampling, slot]
        plan[_IS_CHROMA] = COMPONENT[sampling, slot] != 0


@routine
def reconstruct(
    unit: Span, first_slot: int, transform: Transform, frame: Frame, planes: Planes, row: int, column: int
) -> None:
    """Write the unit that starts at that row and column (counted in MCUs) of the planes, and zero its coefficients.

    The two passes have a loop each. Their chains of dependent instructions are then short enough for a core to overlap.
    """
    for pair in range(SLOTS // 2):
        plan = transform.plans + pair * _PLAN
        if plan[_RIGHT] >= first_slot:
            steps = transform.steps + PAIR * plan[_IS_CHROMA]
            halfway = _first_pass(_dequantise(unit + pair * PAIR, steps, transform.scale))
            for i in range(8):
                store(transform.halfway, pair * PAIR + 16 * i, halfway[i])
    stride = planes.stride
    luma, chroma = row * frame.mcu_height * stride + column * frame.mcu_width, row * 8 * stride + column * 16
    for pair in range(SLOTS // 2):
        plan = transform.plans + pair * _PLAN
        plane, corner = (planes.chroma, chroma) if plan[_IS_CHROMA] else (planes.luma, luma)
        if plan[_RIGHT] >= first_slot and len(plane):
            # An unused left block is written where the right one then overwrites it.
            left, right = plan[_LEFT_OFFSET if plan[_LEFT] >= first_slot else _RIGHT_OFFSET], plan[_RIGHT_OFFSET]
            rows = _second_pass(split(load(transform.halfway, pair * PAIR, 128), 8))
            _store_rows(plane + (corner + left), right - left, stride, rows)


@inline
def _dequantise(pair: Span, steps: Span, scale: Span) -> tuple[Vector, ...]:
    return (
        _take_column(pair, steps, scale, variable(0)),
        _take_column(pair, steps, scale, variable(1)),
        _take_column(pair, steps, scale, variable(2)),
        _take_column(pair, steps, scale, variable(3)),
        _take_column(pair, steps, scale, variable(4)),
        _take_column(pair, steps, scale, variable(5)),
        _take_column(pair, steps, scale, variable(6)),
        _take_column(pair, steps, scale, variable(7)),
    )


@inline
def _take_column(pair: Span, steps: Span, scale: Span, column: int) -> Vector:
    at, words = 16 * column, view(pair, np.int16)
    # Loaded one word early, the lower halves of int32 lie in the odd lanes.
    coefficients = even_and_odd(load(words, 2 * at, 16), load(words, 2 * at + 15, 16))
    store(pair, at, splat(0, np.int32, 16))
    return multiply_q15(coefficients * load(steps, at, 16), load(scale, at, 16))


@inline
def _store_rows(left: Span, to_right: int, stride: int, rows: tuple[Vector, ...]) -> None:
    """The right block goes `to_right` bytes after the left one."""
    if to_right == 8:
        for y in range(0, 8, 2):
            upper, lower = halves(swap_middle_quarters(pack_bytes(rows[y] >> FRACTION, rows[y + 1] >> FRACTION)))
            store(left, y * stride, upper)
            store(left, (y + 1) * stride, lower)
        return
    for y in range(0, 8, 2):
        eights = split(pack_bytes(rows[y] >> FRACTION, rows[y + 1] >> FRACTION), 4)
        for i in range(4):
            store(left, (y + i % 2) * stride + i // 2 * to_right, eights[i])


@inline
def transform_blocks(columns: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """From the columns of dequantised blocks that lie side by side to their rows of samples, still with FRACTION."""
    return _second_pass(_first_pass(columns))


@inline
def _first_pass(columns: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return transpose_8x8(_transform(columns, variable(0)))


@inline
def _second_pass(halfway: tuple[Vector, ...]) -> tuple[Vector, ...]:
    level_shift_and_rounding = (128 << FRACTION) + (1 << FRACTION - 1)
    return _transform(halfway, level_shift_and_rounding)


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
