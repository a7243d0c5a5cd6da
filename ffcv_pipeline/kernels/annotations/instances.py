"""From stored instance masks (see `format.instances`) to those of one sample, through the maps of its image.

Without a warp, the maps keep the order of rows and of columns, or reverse it. So a stored span becomes a rectangle, and
a mask costs only its clearing and the pixels that are set.
"""

from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, clear, copy, inline, routine, span_at, view
from ..sample import DAMAGED, DONE, Image, sample_kernel
from .maps import map_at
from .masks import PADDING, Axes, extent, move, trace
from .points import moved_box

# Opening the file has checked that `size` has room for `count` masks. The spans themselves are not trusted.
# `boxes` is the address of `count` rows of `columns` numbers, or 0. `masks` has room for `count` results.
_MEMBERS = ("address", "size", "height", "width", "count", "boxes", "columns", "masks", "first_map", "map_count")
STORED_INSTANCES = np.dtype([*((name, np.int64) for name in _MEMBERS), ("min_size", np.float64)], align=True)


class _Edges(NamedTuple):
    """For each edge between stored rows, and between stored columns, the edge of the result that it becomes."""

    rows: Span
    columns: Span


@sample_kernel(STORED_INSTANCES)
def decode_instances(source: Image, target: Image, stored: np.record, maps: Span, space: Span) -> int:
    """The target is one int64: the number of masks whose box is left. They are written one after another."""
    first, end = stored.first_map, stored.first_map + stored.map_count
    longest, largest, warp = extent(maps, first, end)
    rows, space = carve(space, np.int32, longest)
    columns, space = carve(space, np.int32, longest)
    row_edges, space = carve(space, np.int32, stored.height + 1)
    column_edges, space = carve(space, np.int32, stored.width + 1)
    whole, space = carve(space, np.uint8, largest if warp < end else 0)
    spare, space = carve(space, np.uint8, largest if warp < end else 0)
    if len(space) < 0:
        return len(space)

    axes, edges = Axes(rows, columns), _Edges(row_edges, column_edges)
    cut, last = map_at(maps, warp - 1), map_at(maps, end - 1)
    trace(maps, first, warp, axes, stored.height, stored.width)
    _invert(rows, cut.out_height, row_edges)
    _invert(columns, cut.out_width, column_edges)

    data, area = span_at(stored.address, np.uint8, stored.size), last.out_height * last.out_width
    ends, spans = view(data, np.uint32), view(data + 4 * stored.count, np.uint16)
    boxes, kept = span_at(stored.boxes, np.float32, stored.count * stored.columns), 0
    for number in range(stored.count):
        start, stop = ends[number - 1] if number else 0, ends[number]
        if not start <= stop <= len(spans) // 3:
            return DAMAGED
        if stored.boxes and not moved_box(boxes + number * stored.columns, stored, maps)[4]:
            continue
        mask = span_at(stored.masks + kept * area, np.uint8, area)
        canvas = mask if warp == end else whole
        clear(canvas, cut.out_height * cut.out_width)
        if not _paint(spans + 3 * start, stop - start, edges, cut.out_width, canvas):
            return DAMAGED
        for index in range(warp, end):
            move(maps, index, axes, whole, 0, spare)
            whole, spare = spare, whole
        if warp < end:
            copy(mask, whole, area)
        kept += 1
    view(target.data, np.int64)[0] = kept
    return DONE


@routine
def _invert(shown: Span, length: int, edges: Span) -> None:
    """`shown` has the stored row of each of `length` rows of the result. Its padding is only at the ends."""
    low, high = 0, length
    while low < high and shown[low] == PADDING:
        low += 1
    while low < high and shown[high - 1] == PADDING:
        high -= 1
    clear(edges, len(edges))
    for at in range(low, high):
        edges[shown[at] + 1] += 1
    is_reversed, before = low < high and shown[low] > shown[high - 1], 0
    for at in range(len(edges)):
        before += edges[at]
        edges[at] = min(max(high - before if is_reversed else low + before, low), high)


@inline
def _between(edges: Span, start: int, end: int) -> tuple[int, int]:
    return min(edges[start], edges[end]), max(edges[start], edges[end])


@routine
def _paint(spans: Span, count: int, edges: _Edges, width: int, canvas: Span) -> bool:
    for at in range(0, 3 * count, 3):
        row, start, end = spans[at], spans[at + 1], spans[at + 2]
        if row + 1 >= len(edges.rows) or not start < end < len(edges.columns):
            return False
        top, bottom = _between(edges.rows, row, row + 1)
        left, right = _between(edges.columns, start, end)
        for y in range(top, bottom):
            line = canvas + y * width
            for x in range(left, right):
                line[x] = 1
    return True
