"""The tables that make Huffman decoding of a unit a state machine with no branches.

A state is `START + slot * BLOCK_STATES + n`, where n counts the block's coefficients passed so far. A lookup table's
entry advances n, by 64 for the end of the block. The state so reached says where the coefficient goes, which
lookup table reads on, and from which state that table's entry advances: the same one, or the start of the next block
once n is 64 or more. So no state, whatever the data, leads outside these tables.

Three more copies of those states lie around them, one for each of the special advances in `codes`. In the one below, a
long table reads on. In the two above, the lane waits for `decode_symbol`.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, inline, routine
from ..simd.bits import variable
from .codes import BLOCK_STATES, IDLE, LONG, PAIRED, STARTS, TO_LONG_TABLE, UNIT_STATES
from .header import COMPONENTS, Header
from .idct import DISCARD, PLACES
from .sampling import COMPONENT, SLOTS, YUV444

STOPPED = 2048  # This state and all above it: the unit is finished, or a symbol is missing. One test covers all lanes.
FIRST_MISSING = STOPPED + 64
START = FIRST_MISSING - UNIT_STATES
STATES = FIRST_MISSING + 2 * UNIT_STATES
PARKED = START - 1  # For a lane with no work.


class States(NamedTuple):
    next_lookup: Span
    next_state: Span  # Plus TO_LONG_TABLE, which an entry's advance takes away again.
    place: Span  # The next state's place is that of a leading symbol, so there is one more than there are states.
    built_for: Span  # One number that stands for the sampling and the choice of tables, or 0.


@inline
def carve_states(space: Span) -> tuple[States, Span]:
    next_lookup, space = carve(space, np.uint16, STATES)
    next_state, space = carve(space, np.uint16, STATES)
    place, space = carve(space, np.uint16, STATES + 1)
    built_for, space = carve(space, np.int64, 1)
    return States(next_lookup, next_state, place, built_for), space


@routine
def update_states(header: Header, sampling: int, states: States) -> None:
    key = sampling + 1
    for component in range(COMPONENTS):
        key = key << 4 | header.dc_table[component] << 2 | header.ac_table[component]
    if states.built_for[0] == key:
        return
    states.built_for[0] = key
    for state in range(PARKED, STATES):
        states.next_lookup[state], states.next_state[state] = STARTS[IDLE], state + TO_LONG_TABLE
    for state in range(STATES + 1):
        states.place[state] = DISCARD
    for slot in range(SLOTS):
        first, component = START + slot * BLOCK_STATES, COMPONENT[sampling, slot]
        dc_lookup, ac_table, long = (
            STARTS[header.dc_table[component]],
            header.ac_table[component],
            first + TO_LONG_TABLE,
        )
        _fill_64(states.next_lookup + first, STARTS[ac_table + PAIRED], variable(0))
        states.next_lookup[first] = dc_lookup
        states.next_lookup[first + 63] = STARTS[ac_table]  # What follows the last coefficient is another block's.
        _fill_64(states.next_lookup + long, STARTS[ac_table + LONG], variable(0))
        _fill_64(states.next_state + long, long, variable(1))
        if slot:
            _fill_64(states.next_lookup + (first - 64), dc_lookup, variable(0))
            _fill_64(states.next_state + (first - 64), long, variable(0))
        for n in range(64):
            states.place[first + n + 1] = PLACES[int(sampling == YUV444), slot, n]
    states.next_state[STOPPED] += 1  # Waiting here would overwrite the last coefficient.


@inline
def _fill_64(table: Span, first: int, step: int) -> None:
    for n in range(64):
        table[n] = first + n * step
