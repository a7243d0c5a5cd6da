"""The marker segments before the scan (B.2). Whatever is unusual is left to the image libraries, which also judge it.

A mapped file can change while it is read. So tables are copied before they are checked, and only the copies are used.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, clear, copy, inline, routine
from .sampling import GREY, YUV420, YUV422, YUV440, YUV444

_SOF0, _SOF1, _DHT, _DQT, _DRI, _SOS, _COM = 0xC0, 0xC1, 0xC4, 0xDB, 0xDD, 0xDA, 0xFE
_APP0, _APP14, _APP15 = 0xE0, 0xEE, 0xEF
_JFIF, _ADOBE, _RGB = int.from_bytes(b"JFIF"), int.from_bytes(b"Adob"), int.from_bytes(b"RGB")
_NO_TRANSFORM, _YCBCR_TRANSFORM = -1, 1  # In Adobe's marker.
COMPONENTS = 3
HUFFMAN_TABLES = 4  # DC 0, DC 1, AC 0, AC 1: all that a baseline JPEG may have.
_QUANTISATION_TABLES = 4
HUFFMAN_SIZE = 16 + 256
_HUFFMAN_AT = 64  # No table lies at offset 0.
_QUANTISERS_AT = _HUFFMAN_AT + HUFFMAN_TABLES * HUFFMAN_SIZE
_UNSUPPORTED_SAMPLING = -1
MIN_HALVED_WIDTH = 5  # In a narrower image, libjpeg doubles chroma in another way.
MAX_JPEG_SIZE = 1 << 28  # So that a position in bits fits an int32.


class Header(NamedTuple):
    """Copies of the JPEG's tables, and their offsets in `tables`. An offset of 0 means that it has not been seen."""

    tables: Span
    huffman: Span  # For each table, the offset of its 16 counts, which its symbols follow.
    defined_quantisers: Span
    quantisers: Span  # For each component, the offset of its 64 steps. Grey gives all three components its own.
    dc_table: Span  # For each component, an index into `huffman`.
    ac_table: Span


@inline
def carve_header(space: Span) -> tuple[Header, Span]:
    tables, space = carve(space, np.uint8, _QUANTISERS_AT + 64 * _QUANTISATION_TABLES)
    huffman, space = carve(space, np.int64, HUFFMAN_TABLES)
    defined_quantisers, space = carve(space, np.int64, _QUANTISATION_TABLES)
    quantisers, space = carve(space, np.int64, COMPONENTS)
    dc_table, space = carve(space, np.int64, COMPONENTS)
    ac_table, space = carve(space, np.int64, COMPONENTS)
    return Header(tables, huffman, defined_quantisers, quantisers, dc_table, ac_table), space


@routine
def parse_header(jpeg: Span, height: int, width: int, header: Header) -> tuple[int, int, int]:
    """Fill `header`. Returns the offset of the scan (0 if unsupported), the restart interval and the sampling."""
    if not 2 <= len(jpeg) < MAX_JPEG_SIZE or _word(jpeg, 0) != 0xFFD8:
        return 0, 0, 0
    clear(header.huffman, HUFFMAN_TABLES)
    clear(header.defined_quantisers, _QUANTISATION_TABLES)
    at, frame, interval, sampling, is_jfif, transform = 2, 0, 0, _UNSUPPORTED_SAMPLING, False, _NO_TRANSFORM
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF:
        marker, start, end = jpeg[at + 1], at + 4, at + 2 + _word(jpeg, at + 2)
        if marker == 0xFF:  # A fill byte (B.1.1.2).
            at += 1
            continue
        if end < start or end > len(jpeg):
            break
        if marker == _SOS:
            if frame and (sampling == GREY or _is_ycbcr(jpeg, frame, is_jfif, transform)):
                components = 1 if sampling == GREY else COMPONENTS
                return (end if _parse_scan(jpeg, start, end, frame, components, header) else 0), interval, sampling
            break
        understood = marker == _COM or _APP0 <= marker <= _APP15
        if marker == _DQT:
            understood = _parse_quantisers(jpeg, start, end, header)
        elif marker == _DHT:
            understood = _parse_huffman(jpeg, start, end, header)
        elif marker == _SOF0 or marker == _SOF1:
            sampling, frame = _parse_frame(jpeg, start, end, height, width), start
            understood = sampling != _UNSUPPORTED_SAMPLING
        elif marker == _DRI and end - start == 2:
            understood, interval = True, _word(jpeg, start)
        elif end - start >= 12:
            name = _word(jpeg, start) << 16 | _word(jpeg, start + 2)
            is_jfif |= marker == _APP0 and name == _JFIF
            transform = jpeg[start + 11] if marker == _APP14 and name == _ADOBE else transform
        if not understood:
            break
        at = end
    return 0, 0, 0


@inline
def _word(jpeg: Span, at: int) -> int:
    return jpeg[at] << 8 | jpeg[at + 1]


@inline
def _is_ycbcr(jpeg: Span, frame: int, is_jfif: bool, transform: int) -> bool:
    """As libjpeg decides it: by JFIF's marker, else by Adobe's, else by the names of the components."""
    if is_jfif or transform != _NO_TRANSFORM:
        return is_jfif or transform == _YCBCR_TRANSFORM
    return jpeg[frame + 6] << 16 | jpeg[frame + 9] << 8 | jpeg[frame + 12] != _RGB


@inline
def _parse_quantisers(jpeg: Span, at: int, end: int, header: Header) -> bool:
    """B.2.4.1, for 8-bit steps."""
    while at + 65 <= end:
        table = jpeg[at]
        if table >= _QUANTISATION_TABLES:
            break
        header.defined_quantisers[table] = _QUANTISERS_AT + 64 * table
        copy(header.tables + (_QUANTISERS_AT + 64 * table), jpeg + (at + 1), 64)
        at += 65
    return at == end


@inline
def _parse_huffman(jpeg: Span, at: int, end: int, header: Header) -> bool:
    """B.2.4.2. Guarantees that a table has from 1 to 256 symbols, then zeros, and that its codes fit their lengths."""
    while at + 17 <= end and jpeg[at] & 0xEE == 0:
        table = (jpeg[at] >> 3 & 2) + (jpeg[at] & 1)
        header.huffman[table] = _HUFFMAN_AT + table * HUFFMAN_SIZE
        counts = header.tables + header.huffman[table]
        copy(counts, jpeg + (at + 1), min(end - at - 1, HUFFMAN_SIZE))
        symbols = code_space = 0
        for length in range(1, 17):
            symbols += counts[length - 1]
            code_space += counts[length - 1] << (16 - length)
        if not 0 < symbols <= 256 or code_space > 1 << 16:
            return False
        clear(counts + (16 + symbols), 256 - symbols)
        at += 17 + symbols
    return at == end


@inline
def _parse_frame(jpeg: Span, at: int, end: int, height: int, width: int) -> int:
    """B.2.2: the sampling of a frame of 8 bits and the expected size."""
    if end - at < 9 or jpeg[at] != 8 or _word(jpeg, at + 1) != height or _word(jpeg, at + 3) != width:
        return _UNSUPPORTED_SAMPLING
    luma = jpeg[at + 7]
    if end - at == 9 and jpeg[at + 5] == 1 and 1 <= luma >> 4 <= 4 and 1 <= luma & 15 <= 4:
        return GREY  # One component's MCU is one block, whatever its factors (A.2.2).
    if end - at != 6 + 3 * COMPONENTS or jpeg[at + 5] != COMPONENTS or jpeg[at + 10] != 0x11 or jpeg[at + 13] != 0x11:
        return _UNSUPPORTED_SAMPLING
    if luma == 0x11 or luma == 0x12:
        return YUV444 if luma == 0x11 else YUV440
    if (luma == 0x22 or luma == 0x21) and width >= MIN_HALVED_WIDTH:
        return YUV420 if luma == 0x22 else YUV422
    return _UNSUPPORTED_SAMPLING


@inline
def _parse_scan(jpeg: Span, at: int, end: int, frame: int, components: int, header: Header) -> bool:
    """B.2.3: one scan of all components and all coefficients, with every table that it names defined."""
    if end - at != 4 + 2 * components or jpeg[at] != components or _word(jpeg, end - 3) != 63 or jpeg[end - 1] != 0:
        return False
    for component in range(COMPONENTS):
        given = min(component, components - 1)
        tables, quantisation_table = jpeg[at + 2 + 2 * given], jpeg[frame + 8 + 3 * given]
        if jpeg[at + 1 + 2 * given] != jpeg[frame + 6 + 3 * given] or tables & 0xEE or quantisation_table > 3:
            return False
        dc, ac, quantisers = tables >> 4, 2 + (tables & 1), header.defined_quantisers[quantisation_table]
        if not (header.huffman[dc] and header.huffman[ac] and quantisers):
            return False
        header.dc_table[component], header.ac_table[component], header.quantisers[component] = dc, ac, quantisers
    return True
