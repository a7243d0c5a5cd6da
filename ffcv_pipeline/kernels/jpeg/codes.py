"""Lookup tables from the next bits of a stream to the Huffman symbols that they start with (Annex C and F.2.2).

A symbol says how many coefficients to advance by, and how many bits of value follow it. An entry describes one symbol
whose code and first bit of value are in view. That is enough to get the value by arithmetic: it is the bits that the
entry uses, as a number, plus the entry's offset.

An entry of a *paired* table may also hold a leading symbol, which is wholly in view and advances by one. In photos that
saves more than a quarter of the lookups. Symbols too long for a table are left to `long_symbol`.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, copy, inline, routine
from ..simd import lanes_equal, load
from ..simd.bits import count_ones, top_bits, wrapping_add
from .header import HUFFMAN_TABLES, Header

LONGEST_CODE = 16
LARGEST_VALUE_BITS = 11  # F.1.2.1
LOOKUPS_PER_REFILL = 3
_MAX_BITS_USED = 56 // LOOKUPS_PER_REFILL  # By one entry.
END_OF_BLOCK = 64  # As an advance.
_SYMBOLS = 256

# An entry's fields, by their lowest bit. The first byte is the bits that it uses, and the second is 64 less those.
# An entry that uses none is for a long symbol, and has the Huffman table in place of the leading value.
UNUSED_AT = 8
LEADING_AT = 16  # The leading symbol's value, or 0.
ADVANCE_AT = 32
_IN_VIEW_AT = 40  # The bits that must be in view. Only pairing reads it.
OFFSET_AT = 48  # At the top, so that it can wrap around.
_NEVER_IN_VIEW = 0xFF
_IDLE_ENTRY = 64  # It uses 64 bits, which is not zero, yet a shift by it, taken modulo 64, does nothing.

# The tables that a photo uses all the time must fit in the first-level cache together.
_SINGLE_BITS, _LUMA_PAIR_BITS, _CHROMA_PAIR_BITS, _IDLE_BITS = 8, 11, 9, 1
_FIRST_AC_TABLE = 2
_PAIRED, IDLE = HUFFMAN_TABLES - _FIRST_AC_TABLE, HUFFMAN_TABLES + 2
_BITS = np.array([*[_SINGLE_BITS] * HUFFMAN_TABLES, _LUMA_PAIR_BITS, _CHROMA_PAIR_BITS, _IDLE_BITS])
_ROOM = (1 << _BITS) + 127 & -64
# A table's start, modulo 64, is the shift that turns 64 bits into its index. So one number tells the decoder both.
STARTS = np.cumsum(_ROOM) - _ROOM + 64 - _BITS
_ENTRIES = int(_ROOM.sum())


class Lookups(NamedTuple):
    entries: Span
    # By Huffman table and length of code: the last code, as a 16-bit fraction, and what makes a code a symbol's index.
    last_codes: Span
    shifts: Span
    symbols: Span


@inline
def carve_lookups(space: Span) -> tuple[Lookups, Span]:
    entries, space = carve(space, np.int64, _ENTRIES)
    last_codes, space = carve(space, np.int32, HUFFMAN_TABLES * LONGEST_CODE)
    shifts, space = carve(space, np.int32, HUFFMAN_TABLES * LONGEST_CODE)
    symbols, space = carve(space, np.uint8, HUFFMAN_TABLES * _SYMBOLS)
    return Lookups(entries, last_codes, shifts, symbols), space


@inline
def paired(ac_table: int) -> int:
    """The number of a Huffman table's paired lookup table. Its single one has its own number."""
    return ac_table + _PAIRED


@inline
def long_symbol(lookups: Lookups, table: int, bits: int) -> tuple[int, int, int]:
    """The value and advance of the symbol that 64 bits start with, and the bits that it uses: 0 if there is none."""
    margins = load(lookups.last_codes, table * LONGEST_CODE, LONGEST_CODE) - top_bits(bits, LONGEST_CODE)
    length = count_ones(lanes_equal(margins >> 31, -1)) + 1
    if length > LONGEST_CODE:
        return 0, END_OF_BLOCK, 0
    index = top_bits(bits, length) + lookups.shifts[table * LONGEST_CODE + length - 1]
    advance, size = advance_and_size(table, lookups.symbols[table * _SYMBOLS + index])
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
    if table < _FIRST_AC_TABLE:
        return 1, symbol
    run, size = symbol >> 4, symbol & 15
    return (run + 1 if size != 0 or run == 15 else END_OF_BLOCK), size


@routine
def build_lookups(jpeg: Span, header: Header, lookups: Lookups) -> None:
    """`parse_header` has made sure that the codes fit their lengths."""
    for table in range(HUFFMAN_TABLES):
        if not header.huffman[table]:
            continue
        definition, singles = jpeg + header.huffman[table], lookups.entries + STARTS[table]
        _list_codes(definition, table, lookups)
        _build_table(definition, table, singles, _SINGLE_BITS)
        if table >= _FIRST_AC_TABLE:
            pairs, bits = lookups.entries + STARTS[paired(table)], _BITS[paired(table)]
            _build_table(definition, table, pairs, bits)
            _pair_up(pairs, bits, singles)
    _fill(lookups.entries + STARTS[IDLE], 1 << _IDLE_BITS, _IDLE_ENTRY)


@inline
def _list_codes(definition: Span, table: int, lookups: Lookups) -> None:
    code = index = 0
    for length in range(1, LONGEST_CODE + 1):
        at, count = table * LONGEST_CODE + length - 1, definition[length - 1]
        lookups.shifts[at], lookups.last_codes[at] = index - code, (code + count << LONGEST_CODE - length) - 1
        code, index = 2 * (code + count), index + count
    copy(lookups.symbols + table * _SYMBOLS, definition + LONGEST_CODE, index)


@routine
def _build_table(definition: Span, table: int, entries: Span, bits: int) -> None:
    too_long = _NEVER_IN_VIEW << _IN_VIEW_AT | table << LEADING_AT
    at = index = 0
    for length in range(1, bits + 1):
        count = 1 << bits - length
        for _ in range(definition[length - 1]):
            advance, size = advance_and_size(table, definition[LONGEST_CODE + index])
            code, in_view, used = at >> bits - length, length + min(size, 1), length + size
            positive = negative = too_long
            if in_view <= bits and size <= LARGEST_VALUE_BITS and used <= _MAX_BITS_USED:
                entry = in_view << _IN_VIEW_AT | advance << ADVANCE_AT | 64 - used << UNUSED_AT | used
                positive = entry | -(code << size) << OFFSET_AT
                negative = entry | -(code << size) - (1 << size) + 1 << OFFSET_AT
            # A value whose first bit is 0 is negative, as in `_extend`. Those are the first half of the code's entries.
            _fill(entries + at, count // 2, negative)
            _fill(entries + (at + count // 2), count - count // 2, positive)
            at, index = at + count, index + 1
    _fill(entries + at, (1 << bits) - at, too_long)


@inline
def _fill(entries: Span, count: int, entry: int) -> None:
    for i in range(count):
        entries[i] = entry


@routine
def _pair_up(pairs: Span, bits: int, singles: Span) -> None:
    """Give each entry whose symbol can lead the symbol that follows it, where that is in view."""
    at = 0
    while at < 1 << bits:
        leading = pairs[at]
        used = leading & 0xFF
        rest = bits - used
        if leading >> ADVANCE_AT & 0xFF != 1 or not 0 < rest <= _SINGLE_BITS:
            at += 1 << max(bits - (leading >> _IN_VIEW_AT & 0xFF), 0)
            continue
        prefix = at >> rest
        value = prefix + (leading >> OFFSET_AT) & 0xFFFF
        shared = (1 << ADVANCE_AT) + (value << LEADING_AT) - (used << UNUSED_AT) + used
        i = 0
        while i < 1 << rest:
            second = singles[i << _SINGLE_BITS - rest]
            second_used, spare = second & 0xFF, rest - (second >> _IN_VIEW_AT & 0xFF)
            count = 1 << max(spare, 0)
            if spare >= 0 and used + second_used <= _MAX_BITS_USED:
                # The leading symbol's bits are among those used, so the offset takes them away again.
                _fill(pairs + (at + i), count, wrapping_add(second, shared | -(prefix << second_used) << OFFSET_AT))
            i += count
        at += 1 << rest
