"""Reading the size and the EXIF orientation of any kind of JPEG from its header."""

import numpy as np

from ..._jit import Span, inline, native, routine, span_at
from ..simd.bits import variable

SIZE = np.dtype([(name, np.int64) for name in ("height", "width", "orientation")])
_APP1, _SOS, _EOI = 0xE1, 0xDA, 0xD9
_EXIF, _BIG_ENDIAN, _LITTLE_ENDIAN = int.from_bytes(b"Exif\0\0"), int.from_bytes(b"MM"), int.from_bytes(b"II")
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
_TIFF_ENTRY_SIZE = 12


def read_sizes(addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A SIZE for each of the files in memory, as `read_size` gives it. It releases the GIL."""
    addresses, sizes = np.ascontiguousarray(addresses, np.int64), np.ascontiguousarray(sizes, np.int64)
    rows = np.empty(len(addresses), SIZE)
    _read_sizes(addresses.ctypes.data, sizes.ctypes.data, len(rows), rows.ctypes.data)
    return rows


@native
def _read_sizes(addresses_at: int, sizes_at: int, count: int, rows_at: int) -> int:
    addresses, sizes = span_at(addresses_at, np.int64, count), span_at(sizes_at, np.int64, count)
    rows = span_at(rows_at, np.int64, 3 * count)
    for i in range(count):
        rows[3 * i], rows[3 * i + 1], rows[3 * i + 2] = read_size(span_at(addresses[i], np.uint8, sizes[i]))
    return 0


@routine
def read_size(jpeg: Span) -> tuple[int, int, int]:
    """The upright height and width, and the orientation from 1 to 8. Both sides are 0 without a whole JPEG header."""
    height = width = orientation = 0
    at = 2 if len(jpeg) >= 2 and _number(jpeg, variable(0), 2, True) == 0xFFD8 else len(jpeg)
    while at + 4 <= len(jpeg):
        marker, start, end = jpeg[at + 1], at + 4, at + 2 + _number(jpeg, at + 2, 2, True)
        if jpeg[at] != 0xFF or marker == 0xFF or marker < 0xC0 or 0xD0 <= marker < _EOI:  # libjpeg passes over junk.
            at += 1
            continue
        if marker == _SOS and height and width:
            return (width, height, orientation) if orientation >= 5 else (height, width, max(orientation, 1))
        if marker == _SOS or marker == _EOI or end > len(jpeg):
            break
        is_frame = marker < 0xD0 and marker != 0xC4 and marker != 0xC8 and marker != 0xCC  # B.1.1.3
        if is_frame and end - start >= 5 and not height:
            height, width = _number(jpeg, start + 1, 2, True), _number(jpeg, start + 3, 2, True)
        elif marker == _APP1 and end - start >= 14 and not orientation and _number(jpeg, start, 6, True) == _EXIF:
            orientation = _orientation(jpeg + (start + 6), end - start - 6)
        at = end
    return 0, 0, 1


@inline
def _orientation(tiff: Span, size: int) -> int:
    """The tag in the first directory (TIFF 6.0, section 2), or 1."""
    order = _number(tiff, variable(0), 2, True)
    is_big = order == _BIG_ENDIAN
    at = _number(tiff, variable(4), 4, is_big) + 2
    if (is_big or order == _LITTLE_ENDIAN) and at <= size:
        for _ in range(min(_number(tiff, at - 2, 2, is_big), (size - at) // _TIFF_ENTRY_SIZE)):
            kind = _number(tiff, at + 2, 2, is_big)
            if _number(tiff, at, 2, is_big) == _ORIENTATION_TAG and (kind == _SHORT or kind == _LONG):
                value = _number(tiff, at + 8, 2, is_big) if kind == _SHORT else _number(tiff, at + 8, 4, is_big)
                return value if 1 <= value <= 8 else 1
            at += _TIFF_ENTRY_SIZE
    return 1


@inline
def _number(data: Span, at: int, size: int, is_big_endian: bool) -> int:
    value = 0
    for i in range(size):
        value = value << 8 | data[at + (i if is_big_endian else size - 1 - i)]
    return value
