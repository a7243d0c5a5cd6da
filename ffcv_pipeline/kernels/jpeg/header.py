"""The marker segments before the scan (B.2). Whatever is unusual is left to OpenCV, which also judges it."""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, clear, inline, routine

_SOI, _SOF0, _SOF1, _DHT, _DQT, _DRI, _SOS, _COM = 0xD8, 0xC0, 0xC1, 0xC4, 0xDB, 0xDD, 0xDA, 0xFE
_APP0, _APP14, _APP15 = 0xE0, 0xEE, 0xEF
COMPONENTS = 3
HUFFMAN_TABLES = 4  # DC 0, DC 1, AC 0, AC 1: all that a baseline JPEG may have.
_QUANTISATION_TABLES = 4


class Header(NamedTuple):
    """Where things are in the JPEG. An offset of 0 means that it has not been seen."""

    huffman: Span  # For each table, the offset of its 16 counts, which its symbols follow.
    defined_quantisers: Span
    quantisers: Span  # For each component, the offset of its 64 steps.
    dc_table: Span  # For each component, an index into `huffman`.
    ac_table: Span


@inline
def carve_header(space: Span) -> tuple[Header, Span]:
    huffman, space = carve(space, np.int64, HUFFMAN_TABLES)
    defined_quantisers, space = carve(space, np.int64, _QUANTISATION_TABLES)
    quantisers, space = carve(space, np.int64, COMPONENTS)
    dc_table, space = carve(space, np.int64, COMPONENTS)
    ac_table, space = carve(space, np.int64, COMPONENTS)
    return Header(huffman, defined_quantisers, quantisers, dc_table, ac_table), space


@routine
def parse_header(jpeg: Span, height: int, width: int, header: Header) -> tuple[int, int]:
    """Fill `header`. Returns the offset of the scan's data (0 if unsupported) and the restart interval (0 if none)."""
    if len(jpeg) < 2 or jpeg[0] != 0xFF or jpeg[1] != _SOI:
        return 0, 0
    clear(header.huffman, HUFFMAN_TABLES)
    clear(header.defined_quantisers, _QUANTISATION_TABLES)
    at, frame, interval = 2, 0, 0
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF:
        marker, start, end = jpeg[at + 1], at + 4, at + 2 + _word(jpeg, at + 2)
        if end < start or end > len(jpeg):
            break
        if marker == _SOS:
            return (end if frame and _parse_scan(jpeg, start, end, frame, header) else 0), interval
        if marker == _DQT:
            understood = _parse_quantisers(jpeg, start, end, header)
        elif marker == _DHT:
            understood = _parse_huffman(jpeg, start, end, header)
        elif marker == _SOF0 or marker == _SOF1:
            understood, frame = _is_supported_frame(jpeg, start, end, height, width), start
        elif marker == _DRI and end - start == 2:
            understood, interval = True, _word(jpeg, start)
        else:  # Adobe's APP14 can declare another colour space.
            understood = marker == _COM or (_APP0 <= marker <= _APP15 and marker != _APP14)
        if not understood:
            break
        at = end
    return 0, 0


@inline
def _word(jpeg: Span, at: int) -> int:
    return jpeg[at] << 8 | jpeg[at + 1]


@inline
def _parse_quantisers(jpeg: Span, at: int, end: int, header: Header) -> bool:
    """B.2.4.1, for 8-bit steps."""
    while at + 65 <= end and jpeg[at] < _QUANTISATION_TABLES:
        header.defined_quantisers[jpeg[at]] = at + 1
        at += 65
    return at == end


@inline
def _parse_huffman(jpeg: Span, at: int, end: int, header: Header) -> bool:
    """B.2.4.2. Guarantees that a table has at most 256 symbols, all inside the JPEG, and that its codes fit."""
    while at + 17 <= end and jpeg[at] & 0xEE == 0:
        header.huffman[(jpeg[at] >> 3) + (jpeg[at] & 1)] = at + 1
        symbols = code_space = 0
        for length in range(1, 17):
            symbols += jpeg[at + length]
            code_space += jpeg[at + length] << (16 - length)
        if symbols > 256 or code_space > 1 << 16:
            return False
        at += 17 + symbols
    return at == end


@inline
def _is_supported_frame(jpeg: Span, at: int, end: int, height: int, width: int) -> bool:
    """B.2.2: 8 bits, the expected size, and components 1, 2, 3 (so YCbCr) sampled 4:2:0."""
    if end - at != 6 + 3 * COMPONENTS or jpeg[at] != 8 or jpeg[at + 5] != COMPONENTS:
        return False
    for component in range(COMPONENTS):
        entry = at + 6 + 3 * component
        sampling = 0x11 if component else 0x22
        if jpeg[entry] != component + 1 or jpeg[entry + 1] != sampling or jpeg[entry + 2] >= _QUANTISATION_TABLES:
            return False
    return _word(jpeg, at + 1) == height and _word(jpeg, at + 3) == width


@inline
def _parse_scan(jpeg: Span, at: int, end: int, frame: int, header: Header) -> bool:
    """B.2.3: one scan of all components and all coefficients, with every table that it names defined."""
    if end - at != 4 + 2 * COMPONENTS or jpeg[at] != COMPONENTS or _word(jpeg, end - 3) != 63 or jpeg[end - 1] != 0:
        return False
    for component in range(COMPONENTS):
        tables = jpeg[at + 2 + 2 * component]
        if jpeg[at + 1 + 2 * component] != component + 1 or tables & 0xEE:
            return False
        dc, ac = tables >> 4, 2 + (tables & 1)
        quantisers = header.defined_quantisers[jpeg[frame + 8 + 3 * component]]
        if not (header.huffman[dc] and header.huffman[ac] and quantisers):
            return False
        header.dc_table[component], header.ac_table[component], header.quantisers[component] = dc, ac, quantisers
    return True
