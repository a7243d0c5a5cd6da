"""From stored boxes and keypoints to one sample of a batch, through the maps of their image's pipeline."""

import math

import numpy as np

from ..._jit import Span, copy, inline, span_at, view
from ..sample import DONE, Image, sample_kernel
from .maps import map_at

# Opening the file has checked that the rows fit the target, and that the pairs lie within a group.
# With `is_numbered`, a box in the target has one more column: its place among the stored ones.
_MEMBERS = (
    *("address", "size", "columns", "is_numbered"),
    *("group", "pairs", "pair_count", "has_visibility", "first_map", "map_count"),
)
STORED_ROWS = np.dtype([*((name, np.int64) for name in _MEMBERS), ("min_size", np.float64)], align=True)
_ROUNDING = 1e-4  # Of a pixel. A side of exactly `min_size` must not be lost to float32.


@inline
def _moved(m: np.record, x: float, y: float) -> tuple[float, float]:
    return m.xx * x + m.xy * y + m.x0, m.yx * x + m.yy * y + m.y0


@inline
def _pad(target: Span, used: int) -> None:
    for at in range(used, len(target)):
        target[at] = math.inf


@inline
def _clipped(low: float, high: float, start: float, end: float) -> tuple[float, float, bool]:
    """One side of a box within a range, and whether any of it was there."""
    is_left = (low < end and high > start) if high > low else start <= low <= end
    return max(low, start), min(high, end), is_left


@inline
def moved_box(box: Span, stored: np.record, maps: Span) -> tuple[float, float, float, float, bool]:
    """The corners after the sample's maps, and whether the box is kept. Instance masks go by this too.

    After a warp, a box is the smallest one around its four corners.
    """
    x1, y1, x2, y2 = 1.0 * box[0], 1.0 * box[1], 1.0 * box[2], 1.0 * box[3]
    is_kept = True
    for index in range(stored.first_map, stored.first_map + stored.map_count):
        m = map_at(maps, index)
        if m.needs_centre:
            is_kept &= m.left < (x1 + x2) / 2 < m.left + m.width and m.top < (y1 + y2) / 2 < m.top + m.height
        x1, x2, is_across = _clipped(x1, x2, 1.0 * m.left, 1.0 * (m.left + m.width))
        y1, y2, is_down = _clipped(y1, y2, 1.0 * m.top, 1.0 * (m.top + m.height))
        is_kept &= is_across and is_down
        (ax, ay), (bx, by) = _moved(m, x1, y1), _moved(m, x2, y1)
        (cx, cy), (dx, dy) = _moved(m, x1, y2), _moved(m, x2, y2)
        x1, x2, is_across = _clipped(min(ax, bx, cx, dx), max(ax, bx, cx, dx), 0.0, 1.0 * m.out_width)
        y1, y2, is_down = _clipped(min(ay, by, cy, dy), max(ay, by, cy, dy), 0.0, 1.0 * m.out_height)
        is_kept &= is_across and is_down
    return x1, y1, x2, y2, is_kept and min(x2 - x1, y2 - y1) >= stored.min_size - _ROUNDING


@sample_kernel(STORED_ROWS)
def decode_boxes(source: Image, target: Image, stored: np.record, maps: Span, scratch: Span) -> int:
    rows, out, used = span_at(stored.address, np.float32, stored.size // 4), view(target.data, np.float32), 0
    for at in range(0, len(rows), stored.columns):
        x1, y1, x2, y2, is_kept = moved_box(rows + at, stored, maps)
        if is_kept:
            copy(out + used, rows + at, stored.columns)
            out[used], out[used + 1], out[used + 2], out[used + 3] = x1, y1, x2, y2
            if stored.is_numbered:
                out[used + stored.columns] = at // stored.columns
            used += stored.columns + stored.is_numbered
    _pad(out, used)
    return DONE


@sample_kernel(STORED_ROWS)
def decode_keypoints(source: Image, target: Image, stored: np.record, maps: Span, scratch: Span) -> int:
    """As in torchvision, a flip takes x to `width - 1 - x`: a point names a pixel, where a box has an edge."""
    out, count, columns = view(target.data, np.float32), stored.size // 4, stored.columns
    copy(out, span_at(stored.address, np.float32, count), count)
    _pad(out, count)
    is_mirrored = False
    for index in range(stored.first_map, stored.first_map + stored.map_count):
        m = map_at(maps, index)
        is_mirrored ^= m.xx * m.yy < m.xy * m.yx
        may_lose = m.is_warp or m.window_top or m.window_left
        may_lose = may_lose or m.out_height != m.resized_height or m.out_width != m.resized_width
        # A flip alone loses no point, though one in the last column may come out a little below 0.
        may_cut = index == stored.first_map or m.top or m.left or m.height != map_at(maps, index - 1).out_height
        may_cut = may_cut or m.width != map_at(maps, index - 1).out_width
        for at in range(0, count, columns):
            x, y = 1.0 * out[at], 1.0 * out[at + 1]
            is_kept = not may_cut or (m.left <= x < m.left + m.width and m.top <= y < m.top + m.height)
            x, y = _moved(m, x, y)
            is_kept = is_kept and (not may_lose or (0 <= x < m.out_width and 0 <= y < m.out_height))
            out[at], out[at + 1] = (x - m.mirror, y - m.upside_down) if is_kept else (math.nan, math.nan)
            if stored.has_visibility and not is_kept:
                out[at + 2] = 0
    if is_mirrored and count:
        pairs = span_at(stored.pairs, np.int64, 2 * stored.pair_count)
        for instance in range(0, count, stored.group * columns):
            for pair in range(stored.pair_count):
                left, right = (
                    out + (instance + pairs[2 * pair] * columns),
                    out + (instance + pairs[2 * pair + 1] * columns),
                )
                for column in range(columns):
                    left[column], right[column] = right[column], left[column]
    return DONE
