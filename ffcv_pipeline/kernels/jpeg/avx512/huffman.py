"""Huffman decoding of 32 MCUs at once, one in each vector lane, for JPEGs with a marker after every MCU.

It covers what photos need and gives up on the rest, be that rare or damaged. `huffman` then decodes and judges it.
"""

from typing import NamedTuple

import numpy as np

from ...._jit import Span, carve, inline, routine
from ...simd import Vector, splat
from ...simd.bits import count_ones
from ...simd.lanes import maximum
from ...simd.masked import at_least, below, bswap, expand, gather, mask_bits, scatter, shift_in, shift_zeros_in, where
from ..codes import LARGEST_VALUE_BITS, LONGEST_CODE, advance_and_size
from ..header import Header

_LANES = 16
MCU_COEFFICIENTS = 6 * 64
SPARE_JOBS = _LANES + 1
# Coefficients are int16 in coded order. A scatter writes 32 bits, so it also zeroes the next, which is yet to come.
MCU_STRIDE = MCU_COEFFICIENTS + 32
READS_PAST_END = 4 * MCU_COEFFICIENTS + 4  # The most that a damaged MCU can take. It covers `_unstuff` too.
_FIRST_CHROMA = 4 * 64
_SYMBOLS_PER_REFILL = 3

# A table is indexed by the next 10 bits or, if those start with seven ones, by the next 16. That tells all the standard
# codes apart. An entry has a byte each for the code's length, the value's bits, their sum and the zeros to pass.
_SHORT_BITS, _FIRST_LONG = 10, 0xFE00
_LONG_OFFSET = _FIRST_LONG - (_FIRST_LONG >> LONGEST_CODE - _SHORT_BITS)
_TABLE = (1 << LONGEST_CODE) - _LONG_OFFSET
_NO_SYMBOL = 0xFF << 16  # It needs more bits than a lane ever has.


class Jobs(NamedTuple):
    entries: Span  # The tables for luma's DC and AC, then chroma's.
    starts: Span  # Of each MCU in `stream`, in bits. SPARE_JOBS more follow, all at the end of the last.
    places: Span  # Of each MCU in `coefficients`, with as many spare.
    coefficients: Span  # Zero beforehand.
    stream: Span


@inline
def carve_jobs(space: Span, mcus: int, stream_size: int) -> tuple[Jobs, Span]:
    entries, space = carve(space, np.int32, 4 * _TABLE)
    starts, space = carve(space, np.int32, mcus + SPARE_JOBS)
    places, space = carve(space, np.int32, mcus + SPARE_JOBS)
    coefficients, space = carve(space, np.int16, mcus * MCU_STRIDE)
    stream, space = carve(space, np.uint8, stream_size + READS_PAST_END)
    return Jobs(entries, starts, places, coefficients, stream), space


@routine
def build_entries(header: Header, entries: Span) -> bool:
    """False if Cb and Cr have different tables."""
    for component in range(2):
        for is_ac in range(2):
            table = header.ac_table[component] if is_ac else header.dc_table[component]
            _build_table(header.tables + header.huffman[table], table, entries + (2 * component + is_ac) * _TABLE)
    return header.dc_table[1] == header.dc_table[2] and header.ac_table[1] == header.ac_table[2]


@inline
def _index(fraction: int) -> int:
    return max(fraction >> LONGEST_CODE - _SHORT_BITS, fraction - _LONG_OFFSET)


@inline
def _build_table(definition: Span, table: int, entries: Span) -> None:
    fraction = index = 0
    for length in range(1, LONGEST_CODE + 1):
        for _ in range(definition[length - 1]):
            advance, size = advance_and_size(table, definition[LONGEST_CODE + index])
            is_known = size <= LARGEST_VALUE_BITS and (length <= _SHORT_BITS or fraction >= _FIRST_LONG)
            entry = advance - 1 << 24 | length + size << 16 | size << 8 | length if is_known else _NO_SYMBOL
            after = fraction + (1 << LONGEST_CODE - length)
            for at in range(_index(fraction), _index(after)):
                entries[at] = entry
            fraction, index = after, index + 1
    for at in range(_index(fraction), _TABLE):
        entries[at] = _NO_SYMBOL


class _Lanes(NamedTuple):
    position: Vector
    end: Vector
    place: Vector
    passed: Vector  # Coefficients of the MCU. A lane that has passed them all is idle.


class _Window(NamedTuple):
    bits: Vector  # The next ones of the stream, from the top down.
    left: Vector  # How many. Once a symbol does not fit, this is negative and the lane waits for a refill.


@routine
def decode_jobs(jobs: Jobs, count: int) -> bool:
    """Returns whether every MCU was decoded and ended where it should. DC values arrive as differences."""
    zero = splat(0, np.int32, _LANES)
    first = second = _Lanes(zero, zero, zero, zero + MCU_COEFFICIENTS)
    taken = 0
    while True:
        first, taken, first_failed = _take_jobs(jobs, first, taken, count)
        second, taken, second_failed = _take_jobs(jobs, second, taken, count)
        if first_failed | second_failed:
            return False
        if not _busy(first) | _busy(second):
            return True
        first_window, second_window = _refill(jobs, first), _refill(jobs, second)
        first, first_window = _step(jobs, first, first_window)
        second, second_window = _step(jobs, second, second_window)
        if _stuck(first, first_window) | _stuck(second, second_window):
            return False
        for _ in range(_SYMBOLS_PER_REFILL - 1):
            first, first_window = _step(jobs, first, first_window)
            second, second_window = _step(jobs, second, second_window)


@inline
def _busy(lanes: _Lanes) -> int:
    return mask_bits(below(lanes.passed, MCU_COEFFICIENTS))


@inline
def _stuck(lanes: _Lanes, window: _Window) -> int:
    """After a window's first symbol, the lanes in which that did not fit."""
    return mask_bits(below(window.left, 0) & below(lanes.passed, MCU_COEFFICIENTS))


@inline
def _take_jobs(jobs: Jobs, lanes: _Lanes, taken: int, count: int) -> tuple[_Lanes, int, int]:
    """Give the idle lanes the next MCUs. Also returns the MCUs now taken, and the lanes that missed their end."""
    idle = at_least(lanes.passed, MCU_COEFFICIENTS)
    failed = mask_bits(idle & at_least(shift_zeros_in(lanes.end - lanes.position, 3), 1))
    position, end = expand(jobs.starts, taken, idle, lanes.position), expand(jobs.starts, taken + 1, idle, lanes.end)
    place = expand(jobs.places, taken, idle, lanes.place)
    passed = where(idle & below(place, count * MCU_STRIDE), 0, lanes.passed)
    return _Lanes(position, end, place, passed), min(taken + count_ones(mask_bits(idle)), count), failed


@inline
def _refill(jobs: Jobs, lanes: _Lanes) -> _Window:
    used = lanes.position & 7
    return _Window(bswap(gather(jobs.stream, lanes.position >> 3)) << used, splat(32, np.int32, _LANES) - used)


@inline
def _step(jobs: Jobs, lanes: _Lanes, window: _Window) -> tuple[_Lanes, _Window]:
    """Decode a symbol in each lane that is busy and has all of its bits."""
    zero, passed = splat(0, np.int32, _LANES), lanes.passed
    table = where(at_least(passed, _FIRST_CHROMA), 2 * _TABLE, zero)
    table = where(at_least(passed & 63, 1), table + _TABLE, table)
    short = shift_zeros_in(window.bits, 32 - _SHORT_BITS)
    long = shift_zeros_in(window.bits, 32 - LONGEST_CODE) - _LONG_OFFSET
    entry = gather(jobs.entries, table + maximum(short, long))
    size, used, zeros = entry >> 8, entry >> 16 & 0xFF, entry >> 24

    rest = shift_in(window.bits, zero, entry)
    negative = (rest ^ -1) >> 31  # F.2.2.1
    value = shift_in(negative, rest, size) - negative
    left = window.left - used
    moves = at_least(left, 0) & below(passed, MCU_COEFFICIENTS)
    reached, last = passed + zeros, passed | 63
    in_block = below(reached, last)
    scatter(jobs.coefficients, lanes.place + reached, value & 0xFFFF, moves & at_least(last, reached))
    passed = where(moves, where(in_block, reached, last) + 1, passed)
    position = where(moves, lanes.position + used, lanes.position)
    return _Lanes(position, lanes.end, lanes.place, passed), _Window(shift_in(rest, zero, size), left)
