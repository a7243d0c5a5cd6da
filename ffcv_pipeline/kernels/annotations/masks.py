"""From a stored mask (see `format.masks`) to one sample of a batch, through the maps of its image's pipeline.

Cropping, resizing, padding and flipping treat rows and columns apart. So for a run of such maps it is enough to know
which stored row each output row shows, and which stored column each output column does. Only a warp needs more.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._jit import Span, carve, copy, inline, routine, span_at, view
from ..augment.regions import CONSTANT, fold
from ..sample import DAMAGED, DONE, Image, sample_kernel
from ..simd import splat, store
from .maps import map_at

_MEMBERS = ("address", "size", "height", "width", "id_size", "is_raw", "ignore_index", "target_id_size")
# Opening the file has checked that `size` suits the other members. The runs themselves are not trusted.
STORED_MASK = np.dtype([(name, np.int64) for name in (*_MEMBERS, "first_map", "map_count")], align=True)
PADDING = -1  # In place of a row's or a column's number.
_LANES = 32


class Axes(NamedTuple):
    """For each row and each column of a result, the one that it shows."""

    rows: Span
    columns: Span


@sample_kernel(STORED_MASK)
def decode_mask(source: Image, target: Image, mask: np.record, maps: Span, space: Span) -> int:
    """The constants are the batch's maps. A sample's first is never a warp."""
    first, end = mask.first_map, mask.first_map + mask.map_count
    longest, largest, warp = extent(maps, first, end)
    rows, space = carve(space, np.int32, longest)
    columns, space = carve(space, np.int32, longest)
    line, space = carve(space, np.uint16, mask.width + _LANES + 1)
    whole, space = carve(space, np.uint16, largest if warp < end else 0)
    spare, space = carve(space, np.uint16, largest if warp < end else 0)
    if len(space) < 0:
        return len(space)

    axes, shape = Axes(rows, columns), map_at(maps, warp - 1)
    trace(maps, first, warp, axes, mask.height, mask.width)
    if warp == end and mask.target_id_size == 1:
        return _cut(mask, axes, shape.out_height, shape.out_width, line, target.data)
    result = view(target.data, np.uint16) if warp == end else whole
    if _cut(mask, axes, shape.out_height, shape.out_width, line, result) != DONE:
        return DAMAGED
    if warp < end:
        for index in range(warp, end):
            move(maps, index, axes, whole, mask.ignore_index, spare)
            whole, spare = spare, whole
        if mask.target_id_size == 2:
            copy(view(target.data, np.uint16), whole, len(target.data) // 2)
        else:
            for at in range(len(target.data)):
                target.data[at] = whole[at]
    return DONE


@inline
def extent(maps: Span, first: int, end: int) -> tuple[int, int, int]:
    """The longest side and the largest area after any of these maps, and the first warp among them, or else `end`."""
    longest, largest, warp = 0, 0, end
    for index in range(end - 1, first - 1, -1):
        one = map_at(maps, index)
        longest, largest = max(longest, one.out_height, one.out_width), max(largest, one.out_height * one.out_width)
        warp = index if one.is_warp else warp
    return longest, largest, warp


@inline
def _back(at: int, length: int, is_flipped: int, window: int, resized: int, start: int, cut: int, mode: int) -> int:
    """Along one axis, the input pixel under the centre of an output pixel."""
    if at == PADDING:
        return PADDING
    at = (length - 1 - at if is_flipped else at) + window
    if mode == CONSTANT and not 0 <= at < resized:
        return PADDING
    at = fold(at, resized, mode)
    return start + (at if cut == resized else (2 * at + 1) * cut // (2 * resized))


@routine
def trace(maps: Span, first: int, end: int, axes: Axes, height: int, width: int) -> None:
    """Follow each row and column back through the maps, to an input of this size."""
    last = map_at(maps, end - 1)
    for y in range(last.out_height):
        at = y
        for index in range(end - 1, first - 1, -1):
            m = map_at(maps, index)
            at = _back(at, m.out_height, m.upside_down, m.window_top, m.resized_height, m.top, m.height, m.padding_mode)
        axes.rows[y] = at if at < height else PADDING
    for x in range(last.out_width):
        at = x
        for index in range(end - 1, first - 1, -1):
            m = map_at(maps, index)
            at = _back(at, m.out_width, m.mirror, m.window_left, m.resized_width, m.left, m.width, m.padding_mode)
        axes.columns[x] = at if at < width else PADDING


@routine
def _cut(mask: np.record, axes: Axes, height: int, width: int, line: Span, target: Span) -> int:
    """`line` holds one stored row, after one id for the padding."""
    data, previous = span_at(mask.address, np.uint8, mask.size), PADDING - 1
    starts, needed = view(data, np.uint32), 0
    for x in range(width):
        needed = max(needed, axes.columns[x] + 1)
    line[0] = mask.ignore_index
    for y in range(height):
        row, out = axes.rows[y], target + y * width
        if row != PADDING and not mask.is_raw:
            row = starts[row]
        if row == previous:
            copy(out, target + (y - 1) * width, width)
            continue
        previous = row
        if row == PADDING:
            for x in range(width):
                out[x] = mask.ignore_index
            continue
        if not mask.is_raw:
            if not _expand(starts + mask.height, row, needed, mask.width, line + 1):
                return DAMAGED
        elif mask.id_size == 2:
            copy(line + 1, view(data, np.uint16) + row * mask.width, needed)
        else:
            for x in range(needed):
                line[x + 1] = data[row * mask.width + x]
        for x in range(width):
            out[x] = line[axes.columns[x] + 1]
    return DONE


@inline
def _expand(runs: Span, run: int, needed: int, width: int, line: Span) -> bool:
    """Write at least the first `needed` ids of the row that starts with this run."""
    at = 0
    while at < needed:
        if run >= len(runs):
            return False
        word = runs[run]
        end, ids = word & 0xFFFF, splat(word >> 16, np.uint16, _LANES)
        if not at < end <= width:
            return False
        for x in range(at, min(end, needed), _LANES):  # What spills past the run is overwritten by the next.
            store(line, x, ids)
        at, run = end, run + 1
    return True


@routine
def move(maps: Span, index: int, axes: Axes, source: Span, ignore_index: int, target: Span) -> None:
    """Take a whole mask through one map."""
    before, m = map_at(maps, index - 1), map_at(maps, index)
    height, width = before.out_height, before.out_width
    if not m.is_warp:
        trace(maps, index, index + 1, axes, height, width)
    scale = 1 / (m.xx * m.yy - m.xy * m.yx)
    for y in range(m.out_height):
        for x in range(m.out_width):
            if m.is_warp:
                across, down = (x + 0.5 - m.x0) * scale, (y + 0.5 - m.y0) * scale
                row, column = math.floor(m.xx * down - m.yx * across), math.floor(m.yy * across - m.xy * down)
            else:
                row, column = axes.rows[y], axes.columns[x]
            is_inside = 0 <= row < height and 0 <= column < width
            target[y * m.out_width + x] = source[row * width + column] if is_inside else ignore_index
