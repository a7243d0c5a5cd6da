"""Huffman decoding (F.2.2) of several restart segments at once.

A symbol cannot be looked up before the one ahead of it is known, so one stream leaves most of a core idle. Each lane
here decodes a segment of its own, and the core overlaps their lookups.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, inline, routine, view
from ..simd.bits import big_endian_word, in_register, shift_right, trailing_zeros, unlikely
from .codes import (
    ADVANCE_AT,
    LARGEST_VALUE_BITS,
    LEADING_AT,
    LONGEST_CODE,
    LOOKUPS_PER_REFILL,
    OFFSET_AT,
    UNUSED_AT,
    Lookups,
    carve_lookups,
    long_symbol,
)
from .idct import MCU_COEFFICIENTS
from .tables import BLOCKS, FINISHED, LAST_COEFFICIENT, States, carve_states

LANES = 4
LANE_COEFFICIENTS = MCU_COEFFICIENTS + 16  # With room for the discarded values.
# A lane's position is checked after each MCU, so its data must be followed by the most that one MCU can read.
STREAM_PADDING = BLOCKS * 64 * (LONGEST_CODE + LARGEST_VALUE_BITS) // 8 + 8
_Four = tuple[int, int, int, int]


class Lanes(NamedTuple):
    states: States
    lookups: Lookups
    coefficients: Span  # LANE_COEFFICIENTS for each lane, zero before each MCU. DC values arrive as differences.
    state: Span
    position: Span  # In bits from the start of `streams`.
    bad_code: Span  # One flag for all.
    streams: Span  # Unstuffed data: all the space that is left.


@inline
def lanes_in(space: Span) -> Lanes:
    """The layout is fixed, so the inner loop reaches all of it from one register."""
    state, space = carve(space, np.int64, LANES)
    position, space = carve(space, np.int64, LANES)
    bad_code, space = carve(space, np.int64, 1)
    coefficients, space = carve(space, np.int32, LANES * LANE_COEFFICIENTS)
    states, space = carve_states(space)
    lookups, space = carve_lookups(space)
    return Lanes(states, lookups, coefficients, state, position, bad_code, space)


@routine
def decode_until_one_finishes(space: Span) -> None:
    """Advance all lanes until one completes an MCU. At least one must not be parked."""
    lanes = lanes_in(space)
    states = lanes.state[0], lanes.state[1], lanes.state[2], lanes.state[3]
    while states[0] | states[1] | states[2] | states[3] < FINISHED:
        bits = _refill(lanes, 0), _refill(lanes, 1), _refill(lanes, 2), _refill(lanes, 3)
        for _ in range(in_register(LOOKUPS_PER_REFILL)):  # Unrolled, the loop runs out of registers.
            bits, states = _advance_all(lanes, bits, states)
        for lane in range(LANES):
            lanes.position[lane] += trailing_zeros(bits[lane])
    lanes.state[0], lanes.state[1], lanes.state[2], lanes.state[3] = states


@inline
def _advance_all(lanes: Lanes, bits: _Four, states: _Four) -> tuple[_Four, _Four]:
    """One lookup for each lane, in stages, so that few instructions are waiting for their inputs at any time."""
    entry0, entry1 = _find(lanes, bits[0], states[0]), _find(lanes, bits[1], states[1])
    entry2, entry3 = _find(lanes, bits[2], states[2]), _find(lanes, bits[3], states[3])
    bits0, state0, value0 = _advance(lanes, 0, bits[0], states[0], entry0)
    bits1, state1, value1 = _advance(lanes, 1, bits[1], states[1], entry1)
    bits2, state2, value2 = _advance(lanes, 2, bits[2], states[2], entry2)
    bits3, state3, value3 = _advance(lanes, 3, bits[3], states[3], entry3)
    _store_coefficient(lanes, 0, state0, value0)
    _store_coefficient(lanes, 1, state1, value1)
    _store_coefficient(lanes, 2, state2, value2)
    _store_coefficient(lanes, 3, state3, value3)
    return (bits0, bits1, bits2, bits3), (state0, state1, state2, state3)


@routine
def decode_first_lane(space: Span) -> None:
    """Decode one MCU of a JPEG without markers, which gives the other lanes nothing to do."""
    lanes = lanes_in(space)
    state, position = lanes.state[0], lanes.position[0]
    while state < FINISHED:
        block = lanes.states.next_state[state]
        state, position = _decode_while_below(lanes, block + 1, state, block, position)
        state, position = _decode_while_below(lanes, block + LAST_COEFFICIENT, state, state, position)
        state, position = _decode_while_below(lanes, block + LAST_COEFFICIENT + 1, state, state, position)
    lanes.state[0], lanes.position[0] = state, position


@inline
def _decode_while_below(lanes: Lanes, limit: int, reached: int, state: int, position: int) -> tuple[int, int]:
    """Go on from `state` with the lookup table of `reached`. Returns the new state and position.

    Alone, a lane is as fast as its chain from one lookup to the next. So the table is fixed here, and `fuller`, which
    is `bits` with more of the stream behind, is loaded two lookups before it is needed.
    """
    table = lanes.states.next_lookup[reached]
    bits = fuller = _bits_at(lanes, position)
    while state < limit:
        entry = table + shift_right(bits, table)
        used, leading = _byte(lanes, entry, 0), _word(lanes, entry, LEADING_AT)
        advance, value = _byte(lanes, entry, ADVANCE_AT), _value(lanes, entry, fuller)
        bits, fuller = fuller << (used & 63), _bits_at(lanes, position) << (used & 63)
        position += used
        if unlikely(used == 0):
            value, advance, position = _long_symbol(lanes, leading, position)
            bits = fuller = _bits_at(lanes, position)
            leading = 0
        lanes.coefficients[lanes.states.place[state + 1]] = leading
        state += advance
        lanes.coefficients[lanes.states.place[state]] = value
    return state, position


@inline
def _bits_at(lanes: Lanes, position: int) -> int:
    """At least 57 bits of the stream."""
    return big_endian_word(lanes.streams, position >> 3) << (position & 7)


@inline
def _refill(lanes: Lanes, lane: int) -> int:
    """At least 56 bits of the stream, then a one that rises as they are used and so counts them."""
    return in_register(_bits_at(lanes, lanes.position[lane]) | 1)


@inline
def _byte(lanes: Lanes, entry: int, field: int) -> int:
    """Loading an entry's field is cheaper than shifting it out."""
    return view(lanes.lookups.entries, np.uint8)[8 * entry + field // 8]


@inline
def _word(lanes: Lanes, entry: int, field: int) -> int:
    return view(lanes.lookups.entries, np.uint16)[4 * entry + field // 16]


@inline
def _value(lanes: Lanes, entry: int, bits: int) -> int:
    """Only its lowest 16 bits are right."""
    return shift_right(bits, _byte(lanes, entry, UNUSED_AT)) + _word(lanes, entry, OFFSET_AT)


@inline
def _find(lanes: Lanes, bits: int, state: int) -> int:
    table = lanes.states.next_lookup[state]
    return in_register(table + shift_right(bits, table))


@inline
def _advance(lanes: Lanes, lane: int, bits: int, state: int, entry: int) -> tuple[int, int, int]:
    """Use an entry. Returns the bits that are left, the new state, and the value that is still to be kept."""
    used = _byte(lanes, entry, 0)
    if unlikely(used == 0):
        table, position = _word(lanes, entry, LEADING_AT), lanes.position[lane] + trailing_zeros(bits)
        value, advance, lanes.position[lane] = _long_symbol(lanes, table, position)
        return _refill(lanes, lane), in_register(lanes.states.next_state[state] + advance), value
    _store_coefficient(lanes, lane, state + 1, _word(lanes, entry, LEADING_AT))
    state = in_register(lanes.states.next_state[state] + _byte(lanes, entry, ADVANCE_AT))
    value = in_register(_value(lanes, entry, bits))
    return in_register(bits << (used & 63)), state, value


@inline
def _store_coefficient(lanes: Lanes, lane: int, state: int, value: int) -> None:
    lanes.coefficients[lane * LANE_COEFFICIENTS + lanes.states.place[state]] = value


@inline
def _long_symbol(lanes: Lanes, table: int, position: int) -> tuple[int, int, int]:
    """The value and the advance of a symbol that the lookup table does not hold, and the position after it."""
    value, advance, used = long_symbol(lanes.lookups, table, _bits_at(lanes, position))
    if unlikely(used == 0):
        lanes.bad_code[0] = 1
    return value, advance, position + used
