"""The tables that make Huffman decoding of an MCU a state machine with almost no branches.

A state is `block * BLOCK_STATES + n`, where n counts the block's coefficients passed so far. A symbol's entry in a
lookup table advances n by its run plus one, or by 64 for the end of the block. The state so reached says where the
coefficient goes, which lookup table reads the next symbol, and from which state that symbol advances: the same one,
or the start of the next block once n is 64 or more. So no state, whatever the data, leads outside these tables.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, clear, inline, routine
from ..simd import splat, store
from .header import HUFFMAN_TABLES, Header
from .idct import MCU_COEFFICIENTS, PLACES

LOOKUP_BITS = 10
LOOKUP_SIZE = 1 << LOOKUP_BITS
_IDLE_TABLE = HUFFMAN_TABLES  # Its entries consume nothing and advance nothing.
_IDLE_ENTRY = 64  # Not zero, yet a shift by it, taken modulo 64, does nothing.
LARGEST_VALUE_BITS = 11  # F.1.2.1
LONGEST_CODE = 16

BLOCKS = 6  # In an MCU: four of luma, then Cb and Cr.
BLOCK_STATES = 128
_STATES = BLOCKS * BLOCK_STATES
START = 0
FINISHED = _STATES - 64  # This state and all above it.
PARKED = BLOCK_STATES  # For a lane with no work. No symbol ends at n = 0, so that state is free.
_DISCARD = MCU_COEFFICIENTS  # The place for what is not a coefficient.


class Tables(NamedTuple):
    # By table and the next LOOKUP_BITS bits: value << 16 | advance << 8 | bits used, or 0 if they hold no whole symbol.
    lookup: Span
    # By state.
    next_lookup: Span
    next_state: Span
    place: Span
    # For the other symbols, by table (F.2.2.3): where each length's codes end, as 16-bit fractions, and what to add
    # to a code of that length to get its index among the symbols.
    code_ends: Span
    symbol_offsets: Span
    symbols: Span


@inline
def carve_tables(space: Span) -> tuple[Tables, Span]:
    lookup, space = carve(space, np.int32, (HUFFMAN_TABLES + 1) * LOOKUP_SIZE)
    next_lookup, space = carve(space, np.uint16, _STATES)
    next_state, space = carve(space, np.uint16, _STATES)
    place, space = carve(space, np.uint16, _STATES)
    code_ends, space = carve(space, np.int32, HUFFMAN_TABLES * LONGEST_CODE)
    symbol_offsets, space = carve(space, np.int32, HUFFMAN_TABLES * LONGEST_CODE)
    symbols, space = carve(space, np.uint8, HUFFMAN_TABLES * 256)
    return Tables(lookup, next_lookup, next_state, place, code_ends, symbol_offsets, symbols), space


@inline
def meaning(table: int, symbol: int) -> tuple[int, int]:
    """How far a symbol advances the state, and how many bits of value follow it (F.1.2.1 and F.1.2.2)."""
    if table < 2:
        return 1, symbol
    run, size = symbol >> 4, symbol & 15
    return (run + 1 if size != 0 or run == 15 else 64), size


@inline
def extend(bits: int, size: int) -> int:
    """The signed value that `size` bits stand for (F.2.2.1)."""
    return bits - (1 << size) + 1 if 2 * bits < 1 << size else bits


@routine
def build_tables(jpeg: Span, header: Header, tables: Tables) -> None:
    for table in range(HUFFMAN_TABLES):
        if header.huffman[table]:
            _build_codes(jpeg + header.huffman[table], table, tables)
    for i in range(0, LOOKUP_SIZE, 8):
        store(tables.lookup, _IDLE_TABLE * LOOKUP_SIZE + i, splat(_IDLE_ENTRY, np.int32, 8))
    for block in range(BLOCKS):
        _build_states(block, header, tables)
    tables.next_lookup[START], tables.next_state[START] = header.dc_table[0] * LOOKUP_SIZE, START
    tables.next_lookup[PARKED], tables.next_state[PARKED] = _IDLE_TABLE * LOOKUP_SIZE, PARKED
    tables.place[PARKED] = _DISCARD


@inline
def _build_codes(definition: Span, table: int, tables: Tables) -> None:
    """Annex C. `parse_header` has made sure that the codes fit their lengths."""
    lookup = tables.lookup + table * LOOKUP_SIZE
    clear(lookup, LOOKUP_SIZE)
    code = index = 0
    for length in range(1, LONGEST_CODE + 1):
        tables.symbol_offsets[table * LONGEST_CODE + length - 1] = table * 256 + index - code
        for _ in range(definition[length - 1]):
            symbol = definition[LONGEST_CODE + index]
            tables.symbols[table * 256 + index] = symbol
            advance, size = meaning(table, symbol)
            spare = LOOKUP_BITS - length - size
            if spare >= 0:
                for i in range(1 << size + spare):
                    entry = extend(i >> spare, size) << 16 | advance << 8 | length + size
                    lookup[(code << size + spare) + i] = entry
            code += 1
            index += 1
        tables.code_ends[table * LONGEST_CODE + length - 1] = code << LONGEST_CODE - length
        code <<= 1


@inline
def _build_states(block: int, header: Header, tables: Tables) -> None:
    first = block * BLOCK_STATES
    ac_lookup = header.ac_table[max(block - 3, 0)] * LOOKUP_SIZE
    if block < BLOCKS - 1:
        after_lookup, after_state = header.dc_table[max(block - 2, 0)] * LOOKUP_SIZE, first + BLOCK_STATES
    else:
        after_lookup, after_state = _IDLE_TABLE * LOOKUP_SIZE, _STATES - 1
    for n in range(64):
        tables.next_lookup[first + n] = ac_lookup
        tables.next_state[first + n] = first + n
    for n in range(64, BLOCK_STATES):
        tables.next_lookup[first + n] = after_lookup
        tables.next_state[first + n] = after_state
        tables.place[first + n] = _DISCARD
    for n in range(64):
        tables.place[first + n + 1] = PLACES[block, n]
