"""From polygons and run lengths to an object's pixels, at the cost of its own area and not the image's."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._utils.extras import require
from ...format.instances import Patch

_LONGEST_NUMBER = 12  # in characters of COCO's compressed run lengths, which is 60 bits


class RunLengths(NamedTuple):
    """Of background and of the object in turn, down the image's columns. They add up to the image's pixels."""

    lengths: np.ndarray


Outline = list[np.ndarray] | RunLengths  # A polygon is x and y in turn, in pixels.


def coco_tools() -> ModuleType:
    return require("pycocotools.mask", "coco", "Drawing a mask (which `--annotations boxes` leaves out)")


def rasterise(outline: Outline, height: int, width: int) -> Patch:
    """A polygon covers the pixels that it does for pycocotools, which gives run lengths without drawing it."""
    if isinstance(outline, RunLengths):
        return _patch(outline.lengths, height)
    tools = coco_tools()
    parts = tools.frPyObjects([polygon.tolist() for polygon in outline], height, width)
    return _patch(expand((tools.merge(parts) if len(parts) > 1 else parts[0])["counts"]), height)


def bounds(outline: Outline, height: int) -> list[float]:
    """x1, y1, x2, y2"""
    if isinstance(outline, RunLengths):
        rows, columns = _patch(outline.lengths, height).window
        return [columns.start, rows.start, columns.stop, rows.stop]
    vertices = np.concatenate(outline).reshape(-1, 2)
    return [*vertices.min(axis=0), *vertices.max(axis=0)]


def rectangle(box: list[float], degrees: float = 0) -> list[np.ndarray]:
    """The outline of a box that is rotated clockwise about its centre."""
    x1, y1, x2, y2 = box
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float64)
    if degrees:
        centre, cosine, sine = corners.mean(axis=0), np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        corners = (corners - centre) @ [[cosine, sine], [-sine, cosine]] + centre
    return [corners.reshape(-1)]


def expand(counts: bytes) -> np.ndarray:
    """The lengths in COCO's compressed form, which pycocotools decodes only together with a whole image.

    A character holds 5 bits of a signed number, lowest first, and a flag that more follow. From the fourth on, a
    number is the difference from the length before the last. Text of any other kind gives no lengths.
    """
    bits = np.frombuffer(counts, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(bits & 0x20 == 0) + 1
    sizes = ends.copy()
    sizes[1:] -= ends[:-1]
    if not len(ends) or ends[-1] != len(bits) or sizes.max() > _LONGEST_NUMBER:
        return np.zeros(0, np.int64)
    shifts = 5 * (np.arange(len(bits)) - (ends - sizes).repeat(sizes))
    lengths = np.add.reduceat((bits & 0x1F) << shifts, ends - sizes) - ((bits[ends - 1] >> 4 & 1) << 5 * sizes)
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths


def _patch(lengths: np.ndarray, height: int) -> Patch:
    edges = lengths.cumsum()[: len(lengths) // 2 * 2]
    if not lengths[1::2].all():
        edges = edges[(lengths[1::2] > 0).repeat(2)]
    if not len(edges):
        return Patch(0, 0, np.zeros((0, 0), bool))
    edges[1::2] -= 1  # Now each run has its first pixel and its last.
    columns, rows = np.divmod(edges, height)
    left, width = int(columns[0]), int(columns[-1] - columns[0]) + 1
    wraps = (columns[::2] != columns[1::2]).any()
    top, bottom = (0, height) if wraps else (int(rows.min()), int(rows.max()) + 1)
    inside = np.zeros(len(edges) + 2, np.int64)  # The edges within the patch, between its start and its end.
    inside[1:-1], inside[-1] = (columns - left) * (bottom - top) + rows - top, width * (bottom - top)
    inside[2:-1:2] += 1
    is_object = np.zeros(len(edges) + 1, bool)
    is_object[1::2] = True
    return Patch(top, left, is_object.repeat(inside[1:] - inside[:-1]).reshape(width, bottom - top).T)
