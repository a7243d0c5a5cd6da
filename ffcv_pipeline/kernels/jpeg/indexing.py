"""Checking a whole JPEG and making its `index`, for the writer."""

import numpy as np

from ..._jit import Span, carve, clear, copy, inline, native, routine, span_at
from .codes import Lookups, carve_lookups, update_lookups
from .header import COMPONENTS, Header, carve_header, parse_header
from .index import ENTRY_SIZE, FOOTER_SIZE, entry_predictions, index_size, set_entry_position, write_footer
from .sampling import Frame, frame_of
from .scan import MIN_SCANNED_SIZE, Scanned, begin_scan, carve_scan_lanes, carve_scanned, scan_up_to, skip_block
from .segments import (
    SPARE_STARTS,
    carve_stuffing,
    find_segments,
    has_right_marker,
    segment_end,
    unstuff,
    unstuffed_offset,
)
from .skips import build_skips

_BYTES_PER_INDEX_BYTE = 20
_REFUSED = -1  # What is less than this asks for more space.
_Stuffing = tuple[Span, Span]


def make_index(jpeg: bytes, height: int, width: int) -> bytes | None:
    """The bytes to store after a JPEG of that size. There are none if it has restart markers or is tiny.

    None if the decoder does not cover the JPEG, or would find any of it damaged. It releases the GIL.
    """
    data, index = np.frombuffer(jpeg, np.uint8), np.empty(len(jpeg) // _BYTES_PER_INDEX_BYTE, np.uint8)
    size = (1 << 20) + 2 * len(jpeg)
    while True:
        space = np.empty(size + 64, np.uint8)
        aligned = space.ctypes.data + -space.ctypes.data % 64
        result = _make_index(data.ctypes.data, len(data), height, width, index.ctypes.data, aligned, size)
        if result >= _REFUSED:
            return None if result == _REFUSED else index[:result].tobytes()
        size -= result


@native
def _make_index(address: int, size: int, height: int, width: int, index_at: int, space_at: int, space_size: int) -> int:
    """Returns the size of the index."""
    jpeg, index = span_at(address, np.uint8, size), span_at(index_at, np.uint8, size // _BYTES_PER_INDEX_BYTE)
    header, space = carve_header(span_at(space_at, np.uint8, space_size))
    scan_start, interval, sampling = parse_header(jpeg, height, width, header)
    frame, scan = frame_of(sampling, height, width), jpeg + scan_start
    if scan_start == 0 or not 0 < frame.mcus * frame.mcu_blocks <= 4 * len(scan):
        return _REFUSED
    interval = interval if 0 < interval < frame.mcus else frame.mcus
    count = (frame.mcus - 1) // interval + 1
    lookups, space = carve_lookups(space)
    segments, space = carve(space, np.int64, count + SPARE_STARTS)
    stuffing, space = carve_stuffing(space, len(scan))
    scanned, space = carve_scanned(space, frame, len(scan))
    lacking = len(carve_scan_lanes(space)[1])
    if lacking < 0:
        return lacking + _REFUSED
    if not find_segments(scan, count, segments):
        return _REFUSED
    clear(lookups.definitions, len(lookups.definitions))
    update_lookups(header, lookups)
    end = segment_end(scan, segments, count - 1)
    unstuff(scan, end, scanned.stream, stuffing)
    if count > 1:
        is_whole = _segments_are_whole(
            header, frame, interval, scan, segments, lookups, scanned.stream, stuffing, space
        )
        return 0 if is_whole else _REFUSED
    begin_scan(scanned, unstuffed_offset(stuffing, end))
    if not scan_up_to(frame.mcus, header, frame, lookups, scanned, space):
        return _REFUSED
    return _write_index(frame, scanned, stuffing, index) if len(scan) >= MIN_SCANNED_SIZE else 0


@routine
def _segments_are_whole(
    header: Header,
    frame: Frame,
    interval: int,
    scan: Span,
    segments: Span,
    lookups: Lookups,
    stream: Span,
    stuffing: _Stuffing,
    space: Span,
) -> bool:
    """Whether each restart segment holds all its MCUs."""
    skips = carve_scan_lanes(space)[0].skips
    period = build_skips(header, frame, skips)
    for first in range(0, frame.mcus, interval):
        segment, mcus = first // interval, min(interval, frame.mcus - first)
        if not has_right_marker(scan, segments, segment) or segments[segment + 1] - segments[segment] <= 2:
            return False
        position = 8 * unstuffed_offset(stuffing, segments[segment])
        end = 8 * unstuffed_offset(stuffing, segment_end(scan, segments, segment))
        for block in range(mcus * frame.mcu_blocks):
            position = skip_block(position, block % period, header, frame, lookups, skips, stream)
            if not 0 < position <= end:
                return False
    return True


@inline
def _write_index(frame: Frame, scanned: Scanned, stuffing: _Stuffing, index: Span) -> int:
    """As many entries as fit, a whole number of units apart."""
    segments = (len(index) - FOOTER_SIZE) // ENTRY_SIZE - 1
    interval = ((frame.mcus - 1) // (segments * frame.unit_mcus) + 1) * frame.unit_mcus
    size, stuffed = index_size(frame, interval), 0
    for entry in range((size - FOOTER_SIZE) // ENTRY_SIZE):
        mcu = min(entry * interval, frame.mcus)
        byte, bit = divmod(scanned.starts[mcu * frame.mcu_blocks], 8)
        while unstuffed_offset(stuffing, stuffed) < byte:
            stuffed += byte - unstuffed_offset(stuffing, stuffed)
        set_entry_position(index, entry, 8 * stuffed + bit)
        copy(entry_predictions(index, entry), scanned.predictions + mcu * COMPONENTS, COMPONENTS)
    write_footer(index + (size - FOOTER_SIZE), interval)
    return size
