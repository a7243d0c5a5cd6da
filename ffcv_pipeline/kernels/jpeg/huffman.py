"""Huffman decoding (F.2.2) of several units at once.

A symbol cannot be looked up before the one ahead of it is known, so one stream leaves most of a core idle. Each lane
here decodes a unit of its own, and the core overlaps their lookups.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, address_of, carve, clear, inline, routine, view
from ..simd.bits import big_endian_word, in_register, shift_right, top_bits, trailing_zeros, wrapping_add
from .codes import (
    ADVANCE_AT,
    BLOCK_STATES,
    LARGEST_VALUE_BITS,
    LEADING_AT,
    LONGEST_CODE,
    UNIT_STATES,
    USED_AT,
    Lookups,
    carve_lookups,
    decode_symbol,
)
from .header import Header
from .idct import DISCARD
from .sampling import COMPONENT, SLOTS
from .states import FIRST_MISSING, START, STOPPED, States, carve_states

LANES = 4
# A lane's position is checked after each unit, so its data must be followed by the most that one unit can read.
STREAM_PADDING = SLOTS * 64 * (LONGEST_CODE + LARGEST_VALUE_BITS) // 8 + 8
_LANE_COEFFICIENTS = DISCARD + 16
_Four = tuple[int, int, int, int]


class Lanes(NamedTuple):
    states: States
    lookups: Lookups
    coefficients: Span
    state: Span
    position: Span  # The address of the lane's next bit: eight times that of its byte.


@inline
def carve_lanes(space: Span) -> tuple[Lanes, Span]:
    """The layout is fixed, so the inner loop reaches all of it from one register."""
    state, space = carve(space, np.int64, LANES)
    position, space = carve(space, np.int64, LANES)
    coefficients, space = carve(space, np.int32, LANES * _LANE_COEFFICIENTS)
    states, space = carve_states(space)
    lookups, space = carve_lookups(space)
    return Lanes(states, lookups, coefficients, state, position), space


@inline
def forget_tables(lanes: Lanes) -> None:
    """Make dirty memory as good as zeroed memory."""
    lanes.states.built_for[0] = 0
    clear(lanes.lookups.definitions, len(lanes.lookups.definitions))


@inline
def unit_of(lanes: Lanes, lane: int) -> Span:
    """A lane's coefficients. They must be zero before each unit. DC values arrive as differences."""
    return lanes.coefficients + lane * _LANE_COEFFICIENTS


@inline
def bits_at(stream: Span, position: int) -> int:
    """At least 57 bits of the stream."""
    return big_endian_word(stream, position >> 3) << (position & 7)


@inline
def _next_bits(stream: Span, position: int) -> int:
    return big_endian_word(stream, (position >> 3) - address_of(stream)) << (position & 7)  # The addresses cancel.


@routine
def decode_until_one_stops(space: Span, stream: Span) -> int:
    """Advance all lanes until one is in a state from STOPPED on, and return it. At least one must not be parked."""
    lanes = carve_lanes(space)[0]
    states, at = (lanes.state[0], lanes.state[1], lanes.state[2], lanes.state[3]), lanes.position
    while states[0] | states[1] | states[2] | states[3] < STOPPED:
        bits = _refill(stream, at[0]), _refill(stream, at[1]), _refill(stream, at[2]), _refill(stream, at[3])
        bits, states = _advance_all(lanes, bits, states)
        bits, states = _advance_all(lanes, bits, states)
        bits, states = _advance_all(lanes, bits, states)
        for lane in range(LANES):
            lanes.position[lane] += trailing_zeros(bits[lane])
    lanes.state[0], lanes.state[1], lanes.state[2], lanes.state[3] = states
    stopped = states[0] & STOPPED | (states[1] & STOPPED) << 1 | (states[2] & STOPPED) << 2 | STOPPED << 3
    return trailing_zeros(stopped // STOPPED)


@inline
def _refill(stream: Span, position: int) -> int:
    """At least 56 bits of the stream, then a one that rises as they are used and so counts them."""
    return in_register(_next_bits(stream, position) | 1)


@inline
def _advance_all(lanes: Lanes, bits: _Four, states: _Four) -> tuple[_Four, _Four]:
    """One lookup for each lane, in stages, so that few instructions are waiting for their inputs at any time."""
    entry0, entry1 = _find(lanes, bits[0], states[0]), _find(lanes, bits[1], states[1])
    entry2, entry3 = _find(lanes, bits[2], states[2]), _find(lanes, bits[3], states[3])
    bits0, state0, value0 = _advance(lanes, 0, bits[0], states[0], entry0)
    bits1, state1, value1 = _advance(lanes, 1, bits[1], states[1], entry1)
    bits2, state2, value2 = _advance(lanes, 2, bits[2], states[2], entry2)
    bits3, state3, value3 = _advance(lanes, 3, bits[3], states[3], entry3)
    _store(lanes, 0, state0, value0)
    _store(lanes, 1, state1, value1)
    _store(lanes, 2, state2, value2)
    _store(lanes, 3, state3, value3)
    return (bits0, bits1, bits2, bits3), (state0, state1, state2, state3)


@inline
def _find(lanes: Lanes, bits: int, state: int) -> int:
    table = lanes.states.next_lookup[state]
    return in_register(table + shift_right(bits, table))


@inline
def _advance(lanes: Lanes, lane: int, bits: int, state: int, entry: int) -> tuple[int, int, int]:
    """Use an entry. Returns the bits that are left, the new state, and the value that is still to be stored."""
    fields = view(lanes.lookups.entries, np.uint16)  # Loading an entry's field is cheaper than shifting it out.
    _store(lanes, lane, state + 1, fields[4 * entry + LEADING_AT // 16])
    state = in_register(lanes.states.next_state[state] + fields[4 * entry + ADVANCE_AT // 16])
    used, value = entry_value(lanes.lookups, entry, bits)
    return in_register(bits << (used & 63)), state, in_register(value)


@inline
def entry_value(lookups: Lookups, entry: int, bits: int) -> tuple[int, int]:
    """The bits that an entry uses, and a number whose lowest 16 bits are its value."""
    used = view(lookups.entries, np.uint8)[8 * entry + USED_AT // 8]
    return used, wrapping_add(top_bits(bits, used), lookups.entries[entry])


@inline
def _store(lanes: Lanes, lane: int, state: int, value: int) -> None:
    lanes.coefficients[lane * _LANE_COEFFICIENTS + lanes.states.place[state]] = value


@inline
def decode_missing_symbol(lanes: Lanes, lane: int, header: Header, sampling: int, stream: Span) -> bool:
    """Move on a lane whose state is FIRST_MISSING or above. False if its bits are no code."""
    after_long_table, state = divmod(lanes.state[lane] - FIRST_MISSING, UNIT_STATES)
    component = COMPONENT[sampling, state // BLOCK_STATES]
    table = header.ac_table[component] if state % BLOCK_STATES else header.dc_table[component]
    position = lanes.position[lane] - (lanes.lookups.prefixes[table] if after_long_table else 0)
    value, advance, used = decode_symbol(lanes.lookups, table, _next_bits(stream, position))
    lanes.state[lane], lanes.position[lane] = START + state + advance, position + used
    _store(lanes, lane, START + state + advance, value)
    return used != 0
