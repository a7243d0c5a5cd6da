"""Lookup tables from the next bits of a stream to the Huffman symbols that they start with (Annex C and F.2.2).

A symbol says how many coefficients to advance by, and how many bits of value follow it. An entry describes one symbol
whose code and first bit of value are in view. That is enough to get the value by arithmetic: it is the bits that the
entry uses, as a number, plus the entry's offset.

An entry of a *paired* table may also hold a leading symbol, which is wholly in view and advances by one. In photos that
saves more than a quarter of the lookups. Codes too long for it all start with ones. Its entry for those uses the ones
and hands over to a *long* table. What no table holds is left to `decode_symbol`.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..simd import lanes_equal, load, splat, store
from ..simd.bits import count_ones, top_bits, variable
from .header import HUFFMAN_SIZE, HUFFMAN_TABLES, Header
from .sampling import SLOTS

LONGEST_CODE = 16
LARGEST_VALUE_BITS = 11  # F.1.2.1
LOOKUPS_PER_REFILL = 3
MAX_BITS_USED = 56 // LOOKUPS_PER_REFILL  # By one entry.
FIRST_AC_TABLE = 2

# Advances that are no number of coefficients. `states` has the states that they lead to.
END_OF_BLOCK = 64
BLOCK_STATES = 2 * END_OF_BLOCK
UNIT_STATES = SLOTS * BLOCK_STATES
TO_LONG_TABLE, MISSING, MISSING_FROM_LONG_TABLE = -UNIT_STATES, UNIT_STATES, 2 * UNIT_STATES

# An entry's fields, by their lowest bit. The offset has the lowest 16.
LEADING_AT = 16  # The leading symbol's value, or 0.
USED_AT = 32
_IN_VIEW_AT = 40  # The bits that must be in view. Only pairing reads it.
ADVANCE_AT = 48  # Less TO_LONG_TABLE, because a number without a sign is quicker to load.
_NEVER_IN_VIEW = 0xFF << _IN_VIEW_AT

# A Huffman table's single lookup table has its own number. These are added to an AC table's for its other two.
PAIRED, LONG, IDLE = 2, 4, 8
# The tables that a photo uses all the time must fit in the first-level cache together.
_SINGLE_BITS, _LUMA_PAIR_BITS, _CHROMA_PAIR_BITS, _LONG_BITS, _IDLE_BITS = 8, 11, 9, 10, 1
_BITS = np.array([*[_SINGLE_BITS] * 4, _LUMA_PAIR_BITS, _CHROMA_PAIR_BITS, _LONG_BITS, _LONG_BITS, _IDLE_BITS])
_ROOM = (1 << _BITS) + 127 & -64
# A table's start, modulo 64, is the shift that turns 64 bits into its index. So one number tells the decoder both.
STARTS = np.cumsum(_ROOM) - _ROOM + 64 - _BITS
_ENTRIES = int(_ROOM.sum()) + 64


class Lookups(NamedTuple):
    entries: Span
    # By Huffman table and length of code: the last code, as a 16-bit fraction, and what makes a code a symbol's index.
    last_codes: Span
    shifts: Span
    definitions: Span  # By Huffman table: the counts and symbols that all this was built from.
    prefixes: Span  # By AC table: how many ones have been used when its long table takes over.


@inline
def carve_lookups(space: Span) -> tuple[Lookups, Span]:
    entries, space = carve(space, np.int64, _ENTRIES)
    last_codes, space = carve(space, np.int32, HUFFMAN_TABLES * LONGEST_CODE)
    shifts, space = carve(space, np.int32, HUFFMAN_TABLES * LONGEST_CODE)
    definitions, space = carve(space, np.uint8, HUFFMAN_TABLES * HUFFMAN_SIZE)
    prefixes, space = carve(space, np.int64, HUFFMAN_TABLES)
    return Lookups(entries, last_codes, shifts, definitions, prefixes), space


@routine
def decode_symbol(lookups: Lookups, table: int, bits: int) -> tuple[int, int, int]:
    """The value and advance of the symbol that 64 bits start with, and the bits that it uses: 0 if there is none."""
    margins = load(lookups.last_codes, table * LONGEST_CODE, LONGEST_CODE) - top_bits(bits, LONGEST_CODE)
    length = count_ones(lanes_equal(margins >> 31, -1)) + 1
    if length > LONGEST_CODE:
        return 0, END_OF_BLOCK, 0
    index = top_bits(bits, length) + lookups.shifts[table * LONGEST_CODE + length - 1]
    advance, size = advance_and_size(table, lookups.definitions[table * HUFFMAN_SIZE + LONGEST_CODE + index])
    if size > LARGEST_VALUE_BITS:
        return 0, END_OF_BLOCK, 0
    return _extend(top_bits(bits, length + size) & (1 << size) - 1, size), advance, length + size


@inline
def _extend(bits: int, size: int) -> int:
    """The signed value that `size` bits stand for (F.2.2.1)."""
    return bits - (2 * bits - (1 << size) >> 63 & (1 << size) - 1)


@inline
def advance_and_size(table: int, symbol: int) -> tuple[int, int]:
    """How far a symbol advances, and how many bits of value follow it (F.1.2.1 and F.1.2.2)."""
    if table < FIRST_AC_TABLE:
        return 1, symbol
    run, size = symbol >> 4, symbol & 15
    return (run + 1 if size != 0 or run == 15 else END_OF_BLOCK), size


@inline
def are_equal(first: Span, second: Span, count: int) -> bool:
    differences = np.uint8(0)  # A loop of bytes with no way out becomes vector code.
    for i in range(count):
        differences = np.uint8(differences | first[i] ^ second[i])
    return bool(differences == 0)


@routine
def update_lookups(header: Header, lookups: Lookups) -> None:
    """Build the tables that differ from the last JPEG's. The definitions are zero at first, which no JPEG's are."""
    for table in range(HUFFMAN_TABLES):
        definition, singles = header.tables + header.huffman[table], lookups.entries + STARTS[table]
        built = lookups.definitions + table * HUFFMAN_SIZE
        if not header.huffman[table] or are_equal(definition, built, variable(HUFFMAN_SIZE)):
            continue
        copy(built, definition, HUFFMAN_SIZE)
        _list_codes(definition, table, lookups)
        _build_table(definition, table, singles, _BITS[table], variable(0), variable(MISSING))
        if table < FIRST_AC_TABLE:
            continue
        pairs, bits = lookups.entries + STARTS[table + PAIRED], _BITS[table + PAIRED]
        _build_table(definition, table, pairs, bits, variable(0), variable(MISSING))
        _pair_up(pairs, bits, singles)
        first_long = lookups.last_codes[table * LONGEST_CODE + bits - 2] + 1
        ones = 0
        while ones <= LONGEST_CODE - _LONG_BITS and first_long << ones & 0x8000:
            ones += 1
        lookups.prefixes[table], first_long = ones, first_long >> LONGEST_CODE - bits
        _fill(pairs + first_long, (1 << bits) - first_long, _advance_field(TO_LONG_TABLE) | ones << USED_AT)
        longs = lookups.entries + STARTS[table + LONG]
        _build_table(definition, table, longs, _BITS[table + LONG], ones, variable(MISSING_FROM_LONG_TABLE))
    _fill(lookups.entries + STARTS[IDLE], 1 << _IDLE_BITS, _advance_field(0))


@inline
def _advance_field(advance: int) -> int:
    return advance - TO_LONG_TABLE << ADVANCE_AT


@inline
def _list_codes(definition: Span, table: int, lookups: Lookups) -> None:
    code = index = 0
    for length in range(1, LONGEST_CODE + 1):
        at, count = table * LONGEST_CODE + length - 1, definition[length - 1]
        lookups.shifts[at], lookups.last_codes[at] = index - code, (code + count << LONGEST_CODE - length) - 1
        code, index = 2 * (code + count), index + count


@routine
def _build_table(definition: Span, table: int, entries: Span, bits: int, ones: int, missing: int) -> None:
    """Index, by their next `bits` bits, the codes that start with `ones` ones."""
    no_entry = _advance_field(missing) | _NEVER_IN_VIEW
    at, index = (1 << bits) - (1 << ones + bits), 0  # The other codes come before the table.
    for length in range(1 - ones, min(bits, LONGEST_CODE - ones) + 1):
        count = 1 << bits - length
        for _ in range(definition[ones + length - 1]):
            advance, size = advance_and_size(table, definition[LONGEST_CODE + index])
            in_view, used = length + min(size, 1), length + size
            positive = negative = no_entry
            if in_view <= bits and size <= LARGEST_VALUE_BITS and 0 < used <= MAX_BITS_USED:
                entry = _advance_field(advance) | in_view << _IN_VIEW_AT | used << USED_AT
                offset = -(at >> bits - length << size)
                positive, negative = entry | offset & 0xFFFF, entry | offset - (1 << size) + 1 & 0xFFFF
            if at >= 0:
                # A value whose first bit is 0 is negative, as in `_extend`. Those are the first half of the entries.
                _fill(entries + at, count // 2, negative)
                _fill(entries + (at + count // 2), count - count // 2, positive)
            at, index = at + count, index + 1
    _fill(entries + max(at, 0), (1 << bits) - max(at, 0), no_entry)


@inline
def _fill(entries: Span, count: int, entry: int) -> None:
    """It may write four entries more, so a table is filled from its start on."""
    four, at = splat(entry, np.int64, 4), 4
    store(entries, 0, four)
    while at < count:
        store(entries, at, four)
        at += 4


@routine
def _pair_up(pairs: Span, bits: int, singles: Span) -> None:
    """Give each entry whose symbol can lead the symbol that follows it, where that is in view."""
    at = 0
    while at < 1 << bits:
        leading = pairs[at]
        used = leading >> USED_AT & 0xFF
        rest = bits - used
        if (leading >> ADVANCE_AT) + TO_LONG_TABLE != 1 or not 0 < rest <= _SINGLE_BITS:
            at += 1 << max(bits - (leading >> _IN_VIEW_AT & 0xFF), 0)
            continue
        prefix = at >> rest
        shared = (1 << ADVANCE_AT) + (used << USED_AT) + ((prefix + leading & 0xFFFF) << LEADING_AT)
        i = 0
        while i < 1 << rest:
            second = singles[i << _SINGLE_BITS - rest]
            second_used, spare = second >> USED_AT & 0xFF, rest - (second >> _IN_VIEW_AT & 0xFF)
            count = 1 << max(spare, 0)
            if spare >= 0 and used + second_used <= MAX_BITS_USED:
                # The leading symbol's bits are among those used, so the offset takes them away again.
                both = (second & ~0xFFFF) + shared + (second - (prefix << second_used) & 0xFFFF)
                for j in range(at + i, at + i + count):
                    pairs[j] = both
            i += count
        at += 1 << rest
