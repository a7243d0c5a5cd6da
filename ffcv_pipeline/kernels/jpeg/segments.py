"""Finding the restart segments of a scan and undoing their byte stuffing (B.1.1.5). Never reads past the scan."""

from ..._jit import Span, inline, routine
from ..simd import lanes_equal, load, store
from ..simd.bits import count_ones, prefetch, trailing_zeros

_CHUNK = 64
_USUAL_MARKERS = 3  # In one chunk. Recording this many without looking avoids a branch that cannot be predicted.
SPARE_STARTS = _CHUNK + 1
UNSTUFF_PADDING = _CHUNK
_MARKER_SIZE = 2
_RST0 = 0xD0
_PREFETCH_DISTANCE = 2048  # This is the first to read the stored bytes, and a CPU does not look beyond a page itself.


@routine
def find_segments(scan: Span, wanted: int, starts: Span) -> bool:
    """Set `starts[i]`, up to i = `wanted`, to the offset just past the ith marker. False if the markers run out.

    A marker is 0xFF and then neither 0, which makes that a byte of data, nor 0xFF, which makes it a fill byte.
    `starts` has `wanted + SPARE_STARTS` elements.
    """
    starts[0] = 0
    found = at = 0
    while found < wanted and at + _CHUNK < len(scan):
        prefetch(scan, at + _PREFETCH_DISTANCE)
        following = load(scan, at + 1, _CHUNK)
        markers = lanes_equal(load(scan, at, _CHUNK), 0xFF) & ~(
            lanes_equal(following, 0) | lanes_equal(following, 0xFF)
        )
        count, rest = count_ones(markers), starts + (found + 1)
        for i in range(_USUAL_MARKERS):
            rest[i] = at + trailing_zeros(markers) + _MARKER_SIZE
            markers &= markers - 1
        for i in range(_USUAL_MARKERS, count):
            rest[i] = at + trailing_zeros(markers) + _MARKER_SIZE
            markers &= markers - 1
        found += count
        at += _CHUNK
    while found < wanted and at + 1 < len(scan):
        if scan[at] == 0xFF and scan[at + 1] != 0 and scan[at + 1] != 0xFF:
            found += 1
            starts[found] = at + _MARKER_SIZE
        at += 1
    return found >= wanted


@inline
def segment_end(scan: Span, starts: Span, segment: int) -> int:
    """Where a segment's data ends: before the next marker and the fill bytes that may precede any marker (B.1.1.2).

    Data cannot end in 0xFF, because a zero is stuffed after that.
    """
    end = starts[segment + 1] - _MARKER_SIZE
    while end > starts[segment] and scan[end - 1] == 0xFF:
        end -= 1
    return end


@inline
def has_right_marker(scan: Span, starts: Span, segment: int) -> bool:
    """Restart markers count from 0 to 7 (E.1.4), so a lost or a stray one shows."""
    return segment == 0 or scan[starts[segment] - 1] == _RST0 + (segment - 1 & 7)


@inline
def unstuff(scan: Span, at: int, end: int, target: Span) -> int:
    """Copy `scan[at:end]` without the zero after each 0xFF. Returns the length; may dirty UNSTUFF_PADDING more."""
    length = 0
    while at < end and at + _CHUNK <= len(scan):
        chunk = load(scan, at, _CHUNK)
        store(target, length, chunk)
        plain = trailing_zeros(lanes_equal(chunk, 0xFF))
        stuffed = plain < _CHUNK
        length += min(plain + stuffed, end - at)
        at += plain + 2 * stuffed
    while at < end:
        target[length] = scan[at]
        length += 1
        at += 2 if scan[at] == 0xFF else 1
    return length
