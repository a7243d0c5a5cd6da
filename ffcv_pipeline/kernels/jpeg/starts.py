"""Where a JPEG's MCUs start, and the runs of MCUs that the decoder must take to cover a rectangle.

A run is a stretch of MCUs that can be decoded by itself, since its first bit and its DC predictions are known. Restart
markers and a stored index give one for each segment, and MCUs of a segment that lie before the rectangle are decoded
and dropped. After a scan, a run can start at any MCU.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, address_of, carve, inline, routine, span_at
from ..sample import DAMAGED, DONE, keep
from ..simd.bits import variable
from .codes import Lookups, update_lookups
from .header import COMPONENTS, Header
from .huffman import STREAM_PADDING
from .index import entry_position, entry_predictions, find_index
from .sampling import Frame, McuRange
from .scan import MIN_SCANNED_SIZE, STREAM_BITS, Scanned, begin_scan, carve_scan_lanes, carve_scanned, scan_up_to
from .segments import (
    SPARE_STARTS,
    carve_stuffing,
    find_segments,
    has_right_marker,
    segment_end,
    unstuff,
    unstuffed_offset,
)

MARKERS, INDEX, SCAN = range(3)
_UNITS_PER_RUN = 6  # After a scan. Short runs keep all lanes busy to the end.
_EOI = 0xD9
_KEY = 4

# A run's members, with positions in bits of its stream. It must end no later than END, and no earlier than MIN_END.
POSITION, END, MIN_END, ROW, COLUMN, COUNT, PREDICTIONS = range(7)
RUN = PREDICTIONS + COMPONENTS


class Jpeg(NamedTuple):
    header: Header
    frame: Frame
    scan: Span  # From the end of the header to the end of the bytes.
    restart_interval: int
    allows_excess: bool  # Whether bytes may follow the last MCU before a marker. libjpeg passes over them.


class Starts(NamedTuple):
    source: int  # MARKERS, INDEX or SCAN. Each uses one of the last three members.
    interval: int  # MCUs in a segment.
    segments: Span
    index: Span
    scanned: Scanned


@routine
def find_starts(jpeg: Jpeg, mcus: int, lookups: Lookups, space: Span, workspace: np.record) -> tuple[int, Starts, Span]:
    """Find the starts of the first `mcus` MCUs. Returns a kernel's result, the starts and the space that is left."""
    frame, scan = jpeg.frame, jpeg.scan
    source, interval, index = MARKERS, jpeg.restart_interval, scan
    if not 0 < interval < frame.mcus:
        interval, offset = find_index(scan, frame)
        source, index = INDEX, scan + offset
        if interval == 0:
            source, interval = SCAN if len(scan) >= MIN_SCANNED_SIZE else MARKERS, frame.mcus
    wanted = 0 if source == INDEX else (mcus - 1) // interval + 1
    segments, space = carve(space, np.int64, wanted + SPARE_STARTS)
    scanned, result = carve_scanned(space, frame, variable(0))[0], min(len(space), DONE)
    if result == DONE and source == SCAN:
        result, scanned, space = _scan(jpeg, mcus, lookups, segments, space, workspace)
    elif result == DONE and not find_segments(scan, wanted, segments):
        result = DAMAGED
    return result, Starts(source, interval, segments, index, scanned), space


@inline
def _scan(
    jpeg: Jpeg, mcus: int, lookups: Lookups, segments: Span, space: Span, workspace: np.record
) -> tuple[int, Scanned, Span]:
    """The other views of this sample find what is kept here, and scan only what lies further down."""
    frame, scan = jpeg.frame, jpeg.scan
    size = len(space) - len(carve_scanned(carve(space, np.int64, _KEY + 1)[1], frame, len(scan))[1])
    kept, was_kept, space = keep(workspace, size, space)
    key, kept = carve(kept, np.int64, _KEY + 1)
    scanned = carve_scanned(kept, frame, len(scan))[0]
    stuffing, rest = carve_stuffing(space, len(scan))
    lacking = min(len(rest), len(carve_scan_lanes(space)[1]))
    if lacking < 0:
        workspace.kept = 0
        return lacking, scanned, space
    identity = address_of(scan), len(scan), frame.mcus, frame.mcu_blocks
    if not (was_kept and (key[0], key[1], key[2], key[3]) == identity):
        key[0] = 0
        if not find_segments(scan, variable(1), segments):
            return DAMAGED, scanned, space
        end = segment_end(scan, segments, variable(0))
        unstuff(scan, end, scanned.stream, stuffing)
        begin_scan(scanned, unstuffed_offset(stuffing, end))
        key[0], key[1], key[2], key[3] = identity
        key[_KEY] = scan[segments[1] - 1]
    if key[_KEY] != _EOI:  # Any other marker is probably damage, so make sure that all the image lies before it.
        mcus = frame.mcus
    update_lookups(jpeg.header, lookups)
    if not scan_up_to(mcus, jpeg.header, frame, lookups, scanned, space):
        return DAMAGED, scanned, space
    has_excess = mcus == frame.mcus and scanned.progress[STREAM_BITS] - scanned.starts[len(scanned.starts) - 1] >= 8
    return DAMAGED if has_excess and not jpeg.allows_excess else DONE, scanned, space


@routine
def list_runs(jpeg: Jpeg, starts: Starts, region: McuRange, space: Span) -> tuple[int, Span, Span]:
    """Returns a kernel's result, the runs, and the unstuffed stream that they lie in."""
    rows, length = region.bottom - region.top, _UNITS_PER_RUN if starts.source == SCAN else starts.interval
    stream, space = carve(space, np.uint8, 0 if starts.source == SCAN else len(jpeg.scan) + rows + STREAM_PADDING)
    stuffing, space = carve_stuffing(space, len(jpeg.scan))
    runs, space = carve(space, np.int64, RUN * rows * ((region.right - region.left) // length + 2))
    if len(space) < 0:
        return len(space), runs, stream
    if starts.source == SCAN:
        count, stream = _list_scanned(jpeg.frame, starts.scanned, region, runs), starts.scanned.stream
    else:
        count = _list_segments(jpeg, starts, region, stream, stuffing, runs)
    return DONE if count else DAMAGED, span_at(address_of(runs), np.int64, RUN * count), stream


@inline
def _list_scanned(frame: Frame, scanned: Scanned, region: McuRange, runs: Span) -> int:
    length, count = _UNITS_PER_RUN * frame.unit_mcus, 0
    for row in range(region.top, region.bottom):
        for column in range(region.left, region.right, length):
            run, first, mcus = runs + RUN * count, row * frame.columns + column, min(length, region.right - column)
            run[POSITION] = scanned.starts[first * frame.mcu_blocks]
            run[END] = run[MIN_END] = scanned.starts[(first + mcus) * frame.mcu_blocks]
            run[ROW], run[COLUMN], run[COUNT] = row, column, mcus
            for component in range(COMPONENTS):
                run[PREDICTIONS + component] = scanned.predictions[first * COMPONENTS + component]
            count += 1
    return count


@inline
def _list_segments(
    jpeg: Jpeg, starts: Starts, region: McuRange, stream: Span, stuffing: tuple[Span, Span], runs: Span
) -> int:
    """Unstuff the segments under each row, which lie together. Returns 0 if a marker or a position is wrong."""
    scan, columns, interval, is_marked = jpeg.scan, jpeg.frame.columns, starts.interval, starts.source == MARKERS
    count = size = after = high = 0
    for row in range(region.top, region.bottom):
        first = max((row * columns + region.left) // interval, after)
        after = (row * columns + region.right - 1) // interval + 1
        if first == after:
            continue
        previous = high
        low = starts.segments[first] if is_marked else entry_position(starts.index, first) >> 3
        high = starts.segments[after] if is_marked else entry_position(starts.index, after) >> 3
        if not previous <= low <= high <= len(scan):
            return 0
        unstuff(scan + low, high - low, stream + size, stuffing)
        for segment in range(first, after):
            run = runs + RUN * count
            if is_marked:
                start, end = 8 * starts.segments[segment], 8 * segment_end(scan, starts.segments, segment)
                is_right = has_right_marker(scan, starts.segments, segment)
            else:
                start, end = entry_position(starts.index, segment), entry_position(starts.index, segment + 1)
                is_right = 8 * low <= start <= end < 8 * (high + 1)
            if not is_right:
                return 0
            for component in range(COMPONENTS):
                run[PREDICTIONS + component] = 0 if is_marked else entry_predictions(starts.index, segment)[component]
            run[POSITION] = 8 * (size + unstuffed_offset(stuffing, (start >> 3) - low)) + (start & 7)
            end = 8 * (size + unstuffed_offset(stuffing, (end >> 3) - low)) + (end & 7)
            run[END], run[MIN_END] = end, end if not is_marked else 0 if jpeg.allows_excess else end - 7
            run[ROW], run[COLUMN], run[COUNT] = row, segment * interval - row * columns, interval
            count += 1
        _trim_row(jpeg, region, runs + RUN * (count - after + first), runs + RUN * (count - 1))
        size += high - low + 1
    return count


@inline
def _trim_row(jpeg: Jpeg, region: McuRange, first: Span, last: Span) -> None:
    """A row's first segment may start in an earlier row, and its last one may go on past what the rectangle needs."""
    columns, start = jpeg.frame.columns, last[ROW] * jpeg.frame.columns + last[COLUMN]
    after = min(start + last[COUNT], jpeg.frame.mcus)
    row, column = divmod(after - 1, columns)
    needed = min(after, min(row - (column < region.left), region.bottom - 1) * columns + region.right)
    last[COUNT] = needed - start
    if needed < after:
        last[MIN_END] = 0
    first[ROW], first[COLUMN] = divmod(first[ROW] * columns + first[COLUMN], columns)
