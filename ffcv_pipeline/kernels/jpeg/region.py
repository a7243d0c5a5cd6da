"""Decoding a rectangle of MCUs: handing its restart segments to the Huffman lanes and reconstructing what they finish.

With a marker after every MCU, nothing outside the rectangle is decoded. With fewer markers, MCUs ahead of it in a
segment are decoded and dropped. A JPEG with none is one segment, which stops after the rectangle's last MCU.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, address_of, carve, clear, copy, inline, routine, span_at
from ..sample import DAMAGED, DONE, UNSUPPORTED
from .avx512.region import MIN_MCUS, USE_AVX512, decode_with_avx512
from .codes import build_lookups
from .header import COMPONENTS, carve_header, parse_header
from .huffman import (
    LANE_COEFFICIENTS,
    LANES,
    STREAM_PADDING,
    Lanes,
    decode_first_lane,
    decode_until_one_finishes,
    lanes_in,
)
from .idct import MCU_COEFFICIENTS, MCU_SIZE, PLACES, STEPS, McuRange, Planes, next_mcu, reconstruct, set_steps
from .segments import SPARE_STARTS, UNSTUFF_PADDING, find_segments, has_right_marker, segment_end, unstuff
from .tables import BLOCKS, FINISHED, PARKED, START, build_states

_USUAL_HEADER_SIZE = 1024


class _Scan(NamedTuple):
    data: Span
    starts: Span  # Of the segments in `data`.
    columns: int
    mcus: int
    interval: int  # MCUs in a segment.
    stream_size: int  # Bytes of `Lanes.streams` that each lane owns.


class _Tasks(NamedTuple):
    """What each lane is working on."""

    row: Span
    column: Span
    left: Span  # MCUs still to decode, with the current one.
    end: Span  # The position where its segment's data ends.
    is_whole: Span  # Whether it decodes all of its segment, and so must arrive at that end.
    predictions: Span  # The last DC value of each component (F.2.1.3.1).


@routine
def decode_region(jpeg: Span, height: int, width: int, region: McuRange, planes: Planes, space: Span) -> int:
    """Decode into planes whose origin is the region's corner. Returns what a kernel does."""
    columns = (width + MCU_SIZE - 1) // MCU_SIZE
    mcus = columns * ((height + MCU_SIZE - 1) // MCU_SIZE)
    header, space = carve_header(space)
    tasks, space = _carve_tasks(space)
    steps, space = carve(space, np.int16, STEPS)
    scale, space = carve(space, np.int16, STEPS // 2)
    starts, space = carve(space, np.int64, mcus + SPARE_STARTS)
    lanes = lanes_in(space)
    stream_size = len(jpeg) + max(STREAM_PADDING, UNSTUFF_PADDING)
    if len(lanes.streams) < LANES * stream_size:
        return len(lanes.streams) - LANES * stream_size

    head = _snapshot(jpeg, _USUAL_HEADER_SIZE, lanes.streams)  # The lanes do not need their streams yet.
    scan_start, interval = parse_header(head, height, width, header)
    if scan_start == 0:
        head = _snapshot(jpeg, len(jpeg), lanes.streams)
        scan_start, interval = parse_header(head, height, width, header)
    if scan_start == 0:
        return UNSUPPORTED
    scan = _Scan(jpeg + scan_start, starts, columns, mcus, interval if interval else mcus, stream_size)
    last_mcu = (region.bottom - 1) * columns + region.right - 1
    if not find_segments(scan.data, last_mcu // scan.interval + 1, starts):
        return DAMAGED
    set_steps(steps, scale, head + header.quantisers[0], head + header.quantisers[1], head + header.quantisers[2])
    if USE_AVX512 and scan.interval == 1 and (region.bottom - region.top) * (region.right - region.left) >= MIN_MCUS:
        room = carve(lanes.streams, np.uint8, len(head))[1]
        result = decode_with_avx512(head, header, scan.data, starts, columns, region, steps, scale, planes, room)
        if result != UNSUPPORTED:
            return result
    build_lookups(head, header, lanes.lookups)
    build_states(header, lanes.states)
    clear(lanes.coefficients, LANES * LANE_COEFFICIENTS)
    lanes.bad_code[0] = 0
    for lane in range(LANES):
        lanes.state[lane], lanes.position[lane] = PARKED, 0

    # The first MCU of the region that no lane has been given.
    row, column = region.top, region.left
    while True:
        working = False
        for lane in range(LANES):
            if lanes.state[lane] >= FINISHED and not _finish_mcu(
                lanes, tasks, lane, scan, region, steps, scale, planes
            ):
                return DAMAGED
            if lanes.state[lane] == PARKED and row < region.bottom:
                row, column = _start_segment(lanes, tasks, lane, scan, region, row, column)
            working |= lanes.state[lane] != PARKED
        if lanes.bad_code[0]:
            return DAMAGED
        if not working:
            return DONE
        if scan.interval < mcus:
            decode_until_one_finishes(space)
        else:
            decode_first_lane(space)


@inline
def _snapshot(jpeg: Span, size: int, room: Span) -> Span:
    """A copy of the JPEG's start. What `parse_header` checks must hold later, and a mapped file can change."""
    size = min(size, len(jpeg))
    copy(room, jpeg, size)
    return span_at(address_of(room), np.uint8, size)


@inline
def _carve_tasks(space: Span) -> tuple[_Tasks, Span]:
    row, space = carve(space, np.int64, LANES)
    column, space = carve(space, np.int64, LANES)
    left, space = carve(space, np.int64, LANES)
    end, space = carve(space, np.int64, LANES)
    is_whole, space = carve(space, np.int64, LANES)
    predictions, space = carve(space, np.int64, LANES * COMPONENTS)
    return _Tasks(row, column, left, end, is_whole, predictions), space


@inline
def _start_segment(
    lanes: Lanes, tasks: _Tasks, lane: int, scan: _Scan, region: McuRange, row: int, column: int
) -> tuple[int, int]:
    """Give a lane the segment that holds an MCU. Returns the region's first MCU after that segment."""
    segment, count = row * scan.columns + column, 1
    tasks.row[lane], tasks.column[lane], tasks.is_whole[lane] = row, column, True
    column += 1
    if scan.interval > 1:  # Divisions are slow, and our own files need none.
        segment //= scan.interval
        first = segment * scan.interval
        after = min(first + scan.interval, scan.mcus)
        count = min(after, (region.bottom - 1) * scan.columns + region.right) - first
        tasks.row[lane], tasks.column[lane] = first // scan.columns, first % scan.columns
        tasks.is_whole[lane] = first + count == after
        row, column = after // scan.columns, max(after % scan.columns, region.left)

    stream = lane * scan.stream_size
    end = segment_end(scan.data, scan.starts, segment)
    size = unstuff(scan.data, scan.starts[segment], end, lanes.streams + stream)
    lanes.state[lane], lanes.position[lane] = START, 8 * stream
    tasks.left[lane], tasks.end[lane] = count, 8 * (stream + size)
    clear(tasks.predictions + lane * COMPONENTS, COMPONENTS)
    if not has_right_marker(scan.data, scan.starts, segment):
        lanes.bad_code[0] = 1
    return (row, column) if column < region.right else (row + 1, region.left)


@inline
def _finish_mcu(
    lanes: Lanes, tasks: _Tasks, lane: int, scan: _Scan, region: McuRange, steps: Span, scale: Span, planes: Planes
) -> bool:
    """Use a lane's MCU and move the lane on. False if the MCU did not fit its segment."""
    coefficients, predictions = lanes.coefficients + lane * LANE_COEFFICIENTS, tasks.predictions + lane * COMPONENTS
    for block in range(BLOCKS):
        component, place = max(block - 3, 0), PLACES[block, 0]
        predictions[component] += coefficients[place]
        coefficients[place] = predictions[component]
    row, column = tasks.row[lane], tasks.column[lane]
    if row >= region.top and region.left <= column < region.right:
        reconstruct(coefficients, steps, scale, planes, row - region.top, column - region.left)
    else:
        clear(coefficients, MCU_COEFFICIENTS)

    unused_bits = tasks.end[lane] - lanes.position[lane]
    tasks.left[lane] -= 1
    if tasks.left[lane] == 0:
        lanes.state[lane] = PARKED
        return unused_bits >= 0 and (unused_bits < 8 or not tasks.is_whole[lane])
    lanes.state[lane] = START
    tasks.row[lane], tasks.column[lane] = next_mcu((row, column), scan.columns)
    return unused_bits >= 0
