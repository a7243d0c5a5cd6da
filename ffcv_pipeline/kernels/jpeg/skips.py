"""The tables with which `scan` passes over Huffman symbols without working their values out.

An entry is two bytes: the bits that it uses, and the coefficients that it advances by. It covers as many symbols as
have their codes in view. A state is `block * BLOCK_STATES + n`, where n counts the coefficients passed. A lane whose
block has ended has the bit END_OF_BLOCK in n, one that has met a code that no table holds has the bit MISSING, and
both wait there.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, address_of, carve, inline, routine, view
from ..simd import load, splat, store
from ..simd.bits import shift_right, variable
from ..simd.masked import below, where
from .codes import END_OF_BLOCK, FIRST_AC_TABLE, LARGEST_VALUE_BITS, LONGEST_CODE, MAX_BITS_USED, advance_and_size
from .header import HUFFMAN_TABLES, Header
from .sampling import COMPONENT, SLOTS, Frame

MISSING = 128
BLOCK_STATES = 256
PARKED = SLOTS * BLOCK_STATES
_STATES = PARKED + 1
_MAX_ADVANCE = 10  # Of an entry for several symbols. Nearer than this to a block's end, symbols go one at a time.
_NO_ENTRY = MISSING << 8
_VECTOR = 16

# Tables 0 to 3 take one symbol of that Huffman table. Adding _RUNS to an AC table gives the one that takes several.
_RUNS, _IDLE = 2, 6
_DC_BITS, _AC_BITS = 9, 11
_BITS = np.array([_DC_BITS, _DC_BITS, *[_AC_BITS] * 4, 1])
_ROOM = (2 << _BITS) + 191 & -64
_STARTS = np.cumsum(_ROOM) - _ROOM + 64 - _BITS  # As in `codes`, an address also gives the shift for an index.
_BYTES = int(_ROOM.sum())


class Skips(NamedTuple):
    entries: Span
    table: Span  # For each state, the address of its table.
    resume: Span  # For each state, the one after a refill: the same, or the first of the next block.
    narrower: Span  # While building: the table of several symbols for each smaller number of bits b, at 1 << b.


@inline
def carve_skips(space: Span) -> tuple[Skips, Span]:
    entries, space = carve(space, np.uint8, _BYTES)
    table, space = carve(space, np.int64, _STATES)
    resume, space = carve(space, np.uint16, _STATES)
    narrower, space = carve(space, np.int16, (1 << _AC_BITS) + _VECTOR)
    return Skips(entries, table, resume, narrower), space


@inline
def look_up(skips: Skips, bits: int, state: int) -> tuple[int, int]:
    """The bits that the next entry uses, and the state after it."""
    table = skips.table[state]
    at = table - address_of(skips.entries) + 2 * shift_right(bits, table)  # The compiler cancels the two addresses.
    return skips.entries[at], state + skips.entries[at + 1]


@inline
def huffman_table(header: Header, frame: Frame, state: int) -> int:
    component = COMPONENT[frame.sampling, SLOTS - frame.mcu_blocks + state // BLOCK_STATES]
    return header.ac_table[component] if state & 63 else header.dc_table[component]


@routine
def build_skips(header: Header, frame: Frame, skips: Skips) -> int:
    """Returns after how many blocks the Huffman tables repeat. Lanes cannot tell blocks with the same tables apart."""
    for table in range(HUFFMAN_TABLES):
        if not header.huffman[table]:
            continue
        definition = header.tables + header.huffman[table]
        _build_table(definition, table, _BITS[table], skips.narrower, variable(0), _entries(skips, table))
        if table >= FIRST_AC_TABLE:
            for bits in range(1, _AC_BITS + 1):
                entries = skips.narrower + (1 << bits) if bits < _AC_BITS else _entries(skips, table + _RUNS)
                _build_table(definition, table, bits, skips.narrower, variable(_MAX_ADVANCE), entries)
    store(_entries(skips, variable(_IDLE)), 0, splat(0, np.int16, _VECTOR))

    period, base = 1, address_of(skips.entries)
    for component in range(1, len(header.dc_table)):
        if header.dc_table[component] != header.dc_table[0] or header.ac_table[component] != header.ac_table[0]:
            period = frame.mcu_blocks
    for block in range(period):
        first = block * BLOCK_STATES
        tables, resume, ac_table = skips.table + first, skips.resume + first, huffman_table(header, frame, first + 1)
        runs, singles, following = _STARTS[ac_table + _RUNS], _STARTS[ac_table], (block + 1) % period * BLOCK_STATES
        for n in range(MISSING + 64):
            tables[n] = base + (runs if n < 64 - _MAX_ADVANCE else singles if n < 64 else _STARTS[_IDLE])
            resume[n] = following if n & END_OF_BLOCK else first + n
        tables[0] = base + _STARTS[huffman_table(header, frame, first)]
    skips.table[PARKED], skips.resume[PARKED] = base + _STARTS[_IDLE], PARKED
    return period


@inline
def _entries(skips: Skips, table: int) -> Span:
    return view(skips.entries + _STARTS[table], np.int16)


@routine
def _build_table(definition: Span, table: int, bits: int, narrower: Span, max_advance: int, entries: Span) -> None:
    """After a symbol come the entries of the table for the bits that are left. It writes a vector too far."""
    at = index = 0
    for length in range(1, bits + 1):
        for _ in range(definition[length - 1]):
            advance, size = advance_and_size(table, definition[LONGEST_CODE + index])
            used, after = length + size, at + (1 << bits - length)
            first = advance << 8 | used if size <= LARGEST_VALUE_BITS and used <= MAX_BITS_USED else _NO_ENTRY
            alone = splat(first, np.int16, _VECTOR)
            if used < bits and advance <= max_advance:
                part = 1 << bits - used
                while at < after:
                    both = load(narrower, part + (at & part - 1), _VECTOR) + alone
                    fits = below(both >> 8 & (MISSING | 63), max_advance + 1) & below(both & 255, MAX_BITS_USED + 1)
                    store(entries, at, where(fits, both, alone))
                    at += min(part, _VECTOR)
            while at < after:
                store(entries, at, alone)
                at += _VECTOR
            at, index = after, index + 1
    while at < 1 << bits:
        store(entries, at, splat(_NO_ENTRY, np.int16, _VECTOR))
        at += _VECTOR
