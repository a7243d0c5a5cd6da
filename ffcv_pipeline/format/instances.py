"""How the masks of an image's objects are stored: as horizontal spans, so that each costs only its own outline.

A value starts with a u4 for each object: the number of spans of this object and those before it. The spans follow,
each as three u2: its row, its first column and the column after its last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SPANS_END = np.dtype("<u4")
SPAN_MEMBER = np.dtype("<u2")
SPAN_SIZE = 3 * SPAN_MEMBER.itemsize


class Patch(NamedTuple):
    """An object's pixels, as booleans, within a rectangle of the image that holds them all."""

    top: int
    left: int
    pixels: np.ndarray

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + len(self.pixels)), slice(self.left, self.left + self.pixels.shape[1])

    def resampled(self, rows: np.ndarray, columns: np.ndarray) -> "Patch":
        """In an image that shows these rows and columns, which ascend."""
        (top, bottom), (left, right) = (
            np.searchsorted(shown, (side.start, side.stop))
            for shown, side in zip((rows, columns), self.window, strict=True)
        )
        return Patch(top, left, self.pixels[rows[top:bottom] - self.top][:, columns[left:right] - self.left])


def encode_instances(patches: Sequence[Patch]) -> np.ndarray:
    spans = [_spans(patch) for patch in patches]
    ends = np.cumsum([len(each) for each in spans]).astype(SPANS_END)
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in (ends, *spans)])


def _spans(patch: Patch) -> np.ndarray:
    height, width = patch.pixels.shape
    framed = np.zeros((height, width + 2), bool)
    framed[:, 1:-1] = patch.pixels
    rows, edges = np.divmod(np.flatnonzero(framed[:, 1:] != framed[:, :-1]), width + 1)
    spans = np.empty((len(rows) // 2, 3), SPAN_MEMBER)
    spans[:, 0], spans[:, 1:] = rows[::2] + patch.top, edges.reshape(-1, 2) + patch.left
    return spans


def decode_instances(data: np.ndarray, count: int, height: int, width: int) -> np.ndarray:
    """uint8 of shape (count, height, width). Raises ValueError if the bytes are not such masks."""
    split = count * SPANS_END.itemsize
    lengths: np.ndarray = np.diff(data[:split].view(SPANS_END).astype(np.int64), prepend=0)
    spans = data[split:].view(SPAN_MEMBER).reshape(-1, 3)
    is_inside = (spans[:, 0] < height) & (spans[:, 1] < spans[:, 2]) & (spans[:, 2] <= width)
    if lengths.min(initial=0) < 0 or lengths.sum() != len(spans) or not is_inside.all():
        raise ValueError("its spans do not lie in its image")
    masks = np.zeros((count, height, width), np.uint8)
    for number, (row, start, end) in zip(np.repeat(np.arange(count), lengths).tolist(), spans.tolist(), strict=True):
        masks[number, row, start:end] = 1
    return masks
