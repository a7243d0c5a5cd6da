"""Finding the markers in a scan and undoing its byte stuffing (B.1.1.5). Never reads past the scan."""

import numpy as np

from ..._jit import Span, carve, clear, copy, inline, routine
from ..simd import lanes_equal, load, store
from ..simd.bits import count_ones, lowest_bits, prefetch, trailing_zeros, unlikely, variable, without_lowest_one

CHUNK = 64
_USUAL_MARKERS = 3  # In one chunk. Recording this many without looking avoids a branch that cannot be predicted.
SPARE_STARTS = CHUNK + 1
UNSTUFF_PADDING = 3 * CHUNK + 1
_LOOKAHEAD = CHUNK + 2  # What `_unstuff_chunks` reads past its last chunk.
_TAIL = 3 * CHUNK + _LOOKAHEAD
MARKER_SIZE = 2
_RST0 = 0xD0
_PREFETCH_DISTANCE = 2048  # This is the first to read the stored bytes, and a CPU does not look beyond a page itself.


@inline
def _markers_in_chunk(scan: Span, at: int) -> int:
    """A marker is 0xFF and then neither 0, which makes that a byte of data, nor 0xFF, which makes it a fill byte."""
    prefetch(scan, at + _PREFETCH_DISTANCE)
    following = load(scan, at + 1, CHUNK)
    return lanes_equal(load(scan, at, CHUNK), 0xFF) & ~(lanes_equal(following, 0) | lanes_equal(following, 0xFF))


@routine
def find_segments(scan: Span, wanted: int, starts: Span) -> bool:
    """Set `starts[i]`, up to i = `wanted`, to the offset just past the ith marker. False if the markers run out.

    `starts` has `wanted + SPARE_STARTS` elements.
    """
    starts[0] = 0
    found = at = 0
    while wanted == 1 and at + CHUNK < len(scan) and not _markers_in_chunk(scan, at):
        at += CHUNK
    while found < wanted and at + CHUNK < len(scan):
        markers = _markers_in_chunk(scan, at)
        count, rest = count_ones(markers), starts + (found + 1)
        for i in range(_USUAL_MARKERS):
            rest[i], markers = at + trailing_zeros(markers) + MARKER_SIZE, without_lowest_one(markers)
        i = _USUAL_MARKERS
        while unlikely(markers != 0):
            rest[i], markers = at + trailing_zeros(markers) + MARKER_SIZE, without_lowest_one(markers)
            i += 1
        found += count
        at += CHUNK
    while found < wanted and at + 1 < len(scan):
        if scan[at] == 0xFF and scan[at + 1] != 0 and scan[at + 1] != 0xFF:
            found += 1
            starts[found] = at + MARKER_SIZE
        at += 1
    return found >= wanted


@inline
def segment_end(scan: Span, starts: Span, segment: int) -> int:
    """Where a segment's data ends: before the next marker and the fill bytes that may precede any marker (B.1.1.2).

    Data cannot end in 0xFF, because a zero is stuffed after that.
    """
    end = max(starts[segment + 1] - MARKER_SIZE, starts[segment])
    while end > starts[segment] and scan[end - 1] == 0xFF:
        end -= 1
    return end


@inline
def has_right_marker(scan: Span, starts: Span, segment: int) -> bool:
    """Restart markers count from 0 to 7 (E.1.4), so a lost or a stray one shows."""
    return segment == 0 or scan[starts[segment] - 1] == _RST0 + (segment - 1 & 7)


@inline
def carve_stuffing(space: Span, size: int) -> tuple[tuple[Span, Span], Span]:
    """What `unstuff` needs for up to `size` bytes: a record of the zeros that it drops, and room for the scan's end."""
    zeros, space = carve(space, np.int64, 2 * (size // CHUNK + 1))
    tail, space = carve(space, np.uint8, _TAIL)
    return (zeros, tail), space


@routine
def unstuff(scan: Span, size: int, target: Span, stuffing: tuple[Span, Span]) -> None:
    """Copy the first `size` bytes without the zero after each 0xFF. It may dirty UNSTUFF_PADDING bytes more."""
    zeros, tail = stuffing
    chunks = size // CHUNK + 1
    direct = max(min((len(scan) - _LOOKAHEAD) // CHUNK, chunks), 0)
    target[0] = scan[0] if len(scan) else 0
    dropped = _unstuff_chunks(scan, direct, target, zeros, variable(0))
    if direct < chunks:
        clear(tail, _TAIL)
        copy(tail, scan + direct * CHUNK, len(scan) - direct * CHUNK)
        _unstuff_chunks(tail, chunks - direct, target + (direct * CHUNK - dropped), zeros + 2 * direct, dropped)


@routine
def _unstuff_chunks(source: Span, chunks: int, target: Span, zeros: Span, dropped: int) -> int:
    """A chunk's bytes are copied from its second on, so that a zero goes with the chunk of its 0xFF."""
    out = 1
    for chunk in range(chunks):
        at = chunk * CHUNK + 1
        stuffed = lanes_equal(load(source, at - 1, CHUNK), 0xFF) & lanes_equal(load(source, at, CHUNK), 0)
        zeros[2 * chunk], zeros[2 * chunk + 1] = stuffed, dropped
        count, zero = count_ones(stuffed), trailing_zeros(stuffed)
        whole, rest = load(source, at, CHUNK), load(source, at + zero + 1, CHUNK)
        store(target, out, whole)
        store(target, out + zero, rest)
        stuffed, earlier = without_lowest_one(stuffed), 1
        while unlikely(stuffed != 0):
            zero = trailing_zeros(stuffed)
            store(target, out + zero - earlier, load(source, at + zero + 1, CHUNK))
            stuffed, earlier = without_lowest_one(stuffed), earlier + 1
        out, dropped = out + CHUNK - count, dropped + count
    return dropped


@inline
def unstuffed_offset(stuffing: tuple[Span, Span], offset: int) -> int:
    """Where the last call of `unstuff` put a byte, for an offset from 0 to its size."""
    zeros, chunk = stuffing[0], offset >> 6
    return offset - zeros[2 * chunk + 1] - count_ones(lowest_bits(zeros[2 * chunk], offset))
