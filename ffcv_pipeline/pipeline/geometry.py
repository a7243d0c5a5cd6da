"""Geometry as a value: where the stages of an image's pipeline move its pixels, for the fields that must follow.

A step that moves pixels has a `Motion`. Its draws are a function of the sample's position, so the image's kernel and
every follower get the same maps, whichever is made first and on whichever device the image is decoded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import PipelineError
from ..format.column import Column
from ..kernels.annotations.maps import MAP, MATRIX
from ..kernels.augment.regions import CONSTANT
from .context import Context

Size = Sequence[Any]  # A height and a width, each one number or one for each sample.


class SizesDiffer(PipelineError):
    """With batches of one, the planner answers this by making a plan for each sample."""


def unless_declared_still(stage: object) -> str | None:
    """A step's `hides_motion`, for a user's code."""
    if getattr(stage, "moves_pixels", True):
        return "may move pixels. If it does not, set its attribute moves_pixels to False"
    return None


@dataclass(frozen=True)
class Motion:
    """`draw` gives the batch's maps: an array of MAP with a row for each sample and a column for each move.

    `size` is that of the result, and `repeats_pixels` says that its padding is not a constant colour. With
    `pads_batch`, the last move only pads each image to that size, below and to the right.
    """

    draw: Callable[[Context], np.ndarray]
    size: tuple[int, int]
    repeats_pixels: bool = False
    pads_batch: bool = False


def window(
    count: int,
    crop: Sequence[Any],
    size: Size,
    *,
    resized: Size | None = None,
    corner: Size = (0, 0),
    padding_mode: int = CONSTANT,
    mirror: Any = False,
    upside_down: Any = False,
) -> np.ndarray:
    """One move: cut out `crop`, which is (top, left, height, width), resize it, and take `size` from its `corner`."""
    m = np.zeros(count, MAP)
    m["top"], m["left"], m["height"], m["width"] = crop
    m["resized_height"], m["resized_width"] = size if resized is None else resized
    (m["window_top"], m["window_left"]), (m["out_height"], m["out_width"]) = corner, size
    m["padding_mode"], m["mirror"], m["upside_down"] = padding_mode, mirror, upside_down
    for slope, offset, start, length, is_flipped in (
        ("xx", "x0", "left", "width", m["mirror"]),
        ("yy", "y0", "top", "height", m["upside_down"]),
    ):
        scale = m[f"resized_{length}"] / m[length]
        shift = -m[start] * scale - m[f"window_{start}"]
        m[slope], m[offset] = (
            np.where(is_flipped, -scale, scale),
            np.where(is_flipped, m[f"out_{length}"] - shift, shift),
        )
    return m[:, None]


def warps(size: Size, affines: np.ndarray) -> np.ndarray:
    """Moves that keep the size, from matrices of shape (samples, moves, 3, 3) that take the input to the output."""
    maps = np.tile(window(len(affines), (0, 0, *size), size), (1, affines.shape[1]))
    maps["is_warp"] = (affines != np.eye(3)).any(axis=(2, 3))
    for name, values in zip(MATRIX, np.moveaxis(affines[:, :, :2].reshape(*maps.shape, 6), 2, 0), strict=True):
        maps[name] = values
    return maps


def matrices(maps: np.ndarray) -> np.ndarray:
    """For each sample, the 3 x 3 matrix of all its moves together."""
    result, last_row = np.eye(3), np.broadcast_to([0.0, 0.0, 1.0], (len(maps), 3))
    for move in maps.T:
        result = np.column_stack([*(move[name] for name in MATRIX), last_row]).reshape(-1, 3, 3) @ result
    return result


def one_size(column: Column) -> tuple[int, int]:
    """The size that all the column's images have, or that of the one image which is being loaded."""
    table = column.metadata if column.sample is None else column.metadata[column.sample : column.sample + 1]
    heights, widths = table["height"], table["width"]
    if (heights != heights[0]).any() or (widths != widths[0]).any():
        raise SizesDiffer(
            f"the images differ in size ({widths.min()} to {widths.max()} pixels wide, {heights.min()} to "
            f"{heights.max()} high), so they need a decoder that crops and resizes them "
            "(RandomResizedCropRGBImageDecoder, CenterCropRGBImageDecoder, ResizeRGBImageDecoder or "
            "BucketRGBImageDecoder), RandomCrop as the first stage, or batch_size=1"
        )
    return int(heights[0]), int(widths[0])


@dataclass(frozen=True, eq=False)
class ImageGeometry:
    """All the motions of one of an `image` column's pipelines, each with the key of its stage's draws.

    It has none if the image is not loaded. `repeats_pixels` names a stage whose padding is not a constant colour.
    """

    image: Column
    motions: tuple[tuple[object, Motion], ...] = ()
    repeats_pixels: str | None = None
    runs_user_code: bool = False

    def size(self) -> tuple[int, int]:
        return self.motions[-1][1].size if self.motions else one_size(self.image)

    def maps(self, context: Context) -> np.ndarray:
        if self not in context.shared:
            context.shared[self] = np.concatenate(self._draw(context), axis=1)
        return context.shared[self]

    def stored_sizes(self, context: Context) -> np.ndarray:
        """A row of height and width for each sample."""
        rows = context.rows(self.image)
        return np.column_stack([rows["height"], rows["width"]]).astype(np.int64)

    def loaded_sizes(self, context: Context) -> np.ndarray:
        """As `stored_sizes`, after the pipeline but without the padding that gives the batch one size."""
        last = self.maps(context)[:, -1]
        prefix = "" if self.motions and self.motions[-1][1].pads_batch else "out_"
        return np.column_stack([last[f"{prefix}height"], last[f"{prefix}width"]])

    def _draw(self, context: Context) -> list[np.ndarray]:
        if not self.motions:
            rows = context.rows(self.image)
            size = rows["height"], rows["width"]
            return [window(len(context.ids), (0, 0, *size), size)]
        return [motion.draw(replace(context, draws=context.draws.of_stage(key))) for key, motion in self.motions]
