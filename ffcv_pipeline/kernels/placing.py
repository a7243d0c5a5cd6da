"""The kernel that puts a decoded image on its canvas, inside borders of several colours."""

import numpy as np

from .._jit import Span, copy, inline, span_at
from .sample import DONE, Image, sample_kernel

# `frames` points to `count` + 1 rectangles of int64: top, left, bottom and right. The caller guarantees that the first
# is as large as the source, that each lies within the next, and that the last is the whole target.
PLACEMENT = np.dtype([(name, np.int64) for name in ("frames", "count", "upside_down")], align=True)
_TOP, _LEFT, _BOTTOM, _RIGHT, _SIDES = range(5)


@sample_kernel(PLACEMENT)
def place_image(source: Image, target: Image, placement: np.record, fills: Span, scratch: Span) -> int:
    """The constants are a row of the target for each border, in its colour. No pixel is written twice."""
    frames = span_at(placement.frames, np.int64, (placement.count + 1) * _SIDES)
    channels, row_size = target.channels, target.width * target.channels
    for y in range(target.height):
        row = target.data + y * row_size
        for border in range(placement.count):
            inner, outer, fill = frames + border * _SIDES, frames + (border + 1) * _SIDES, fills + border * row_size
            if inner[_TOP] <= y < inner[_BOTTOM]:
                _paint(row, outer[_LEFT], inner[_LEFT], channels, fill)
                _paint(row, inner[_RIGHT], outer[_RIGHT], channels, fill)
            elif outer[_TOP] <= y < outer[_BOTTOM]:
                _paint(row, outer[_LEFT], outer[_RIGHT], channels, fill)
        if frames[_TOP] <= y < frames[_BOTTOM]:
            source_y = frames[_BOTTOM] - 1 - y if placement.upside_down else y - frames[_TOP]
            width = frames[_RIGHT] - frames[_LEFT]
            _paint(row, frames[_LEFT], frames[_RIGHT], channels, source.data + source_y * width * channels)
    return DONE


@inline
def _paint(row: Span, start: int, end: int, channels: int, pixels: Span) -> None:
    if start < end:
        copy(row + start * channels, pixels, (end - start) * channels)
