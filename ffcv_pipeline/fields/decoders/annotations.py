"""Decoders of masks, boxes and keypoints, which follow their image's pipeline, and of that pipeline's geometry."""

from dataclasses import replace

import numpy as np

from ...errors import PipelineError
from ...format.column import Column
from ...format.layout import row_length
from ...format.masks import batch_type
from ...kernels.annotations import masks, points
from ...pipeline import State, arguments
from ...pipeline.context import Context
from ...pipeline.geometry import ImageGeometry, matrices
from ...pipeline.stage import Stage
from ...pipeline.steps import BatchStep, KernelStep, Step
from .values import locate, require_field


def _geometry(column: Column, *, needs_constant_padding: bool) -> ImageGeometry:
    geometry = column.follows
    if geometry is None:
        raise PipelineError("only a loader can tell it what happens to the image. Use it as it is, with no subclass")
    if needs_constant_padding and geometry.repeats_pixels:
        raise PipelineError(
            f"it cannot follow {geometry.repeats_pixels}, whose padding shows parts of the image twice. Use "
            'padding_mode="constant"'
        )
    return geometry


class MaskDecoder(Stage):
    """Gives uint8 or uint16 of shape (batch, height, width), cropped, flipped and warped as its image is."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, column.has_members("id_size"))
        geometry, table = _geometry(column, needs_constant_padding=False), column.table
        if callable(table):  # A field that states its type saves a pass over the dataset.
            stated = column.field.dtype
            table = table() if stated is None else np.array([stated.itemsize], [("id_size", "u1")])
        dtype, ignore_index = batch_type(table, column.field.ignore_index)

        def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
            rows, maps = context.rows(column), geometry.maps(context)
            locate(parameters, rows["ptr"], rows["size"], context)
            for name in ("height", "width", "id_size", "is_raw"):
                parameters[name] = rows[name]
            parameters["ignore_index"], parameters["target_id_size"] = ignore_index, dtype.itemsize
            parameters["first_map"], parameters["map_count"] = np.arange(len(maps)) * maps.shape[1], maps.shape[1]
            return maps

        def recover(parameters: np.ndarray, context: Context, slot: int, result: int) -> None:
            raise context.encoded.sample_error(int(context.ids[slot]), f"has a damaged mask in {column.name!r}")

        output = replace(state, shape=geometry.size(), dtype=dtype)
        return KernelStep(
            output, masks.decode_mask, draw, reads_storage=True, recover=recover, runs_user_code=geometry.runs_user_code
        )


def _rows_step(state: State, column: Column, min_size: float = 0.0, pairs: np.ndarray | None = None) -> Step:
    geometry, table = _geometry(column, needs_constant_padding=True), column.metadata
    columns = row_length(table, len(column.field.coordinates))

    def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
        rows, maps = context.rows(column), geometry.maps(context)
        locate(parameters, rows["ptr"], rows["size"], context)
        parameters["columns"], parameters["group"], parameters["min_size"] = columns, rows["group"], min_size
        parameters["first_map"], parameters["map_count"] = np.arange(len(maps)) * maps.shape[1], maps.shape[1]
        if pairs is not None:  # This function keeps them alive.
            parameters["pairs"], parameters["pair_count"] = pairs.ctypes.data, len(pairs)
        return maps

    output = replace(state, shape=(max(int(table["rows"].max()), 1), columns), dtype=np.dtype(np.float32))
    kernel = points.decode_boxes if pairs is None else points.decode_keypoints
    return KernelStep(output, kernel, draw, reads_storage=True, runs_user_code=geometry.runs_user_code)


class BoxesDecoder(Stage):
    """Gives float32 of shape (batch, most rows in the file, columns), moved as their image is and clipped to it.

    The boxes that are left come first, and the other rows are infinite. `min_size` overrides the field's.
    """

    is_decoder = True

    def __init__(self, min_size: float | None = None) -> None:
        self.min_size = None if min_size is None else arguments.number(self, "min_size", min_size)

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, hasattr(column.field, "min_size"))
        return _rows_step(state, column, column.field.min_size if self.min_size is None else self.min_size)


class KeypointsDecoder(Stage):
    """As BoxesDecoder, but no row is dropped: a point that leaves the picture gets NaN for x and y."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, hasattr(column.field, "flip_pairs"))
        return _rows_step(state, column, pairs=np.array(column.field.flip_pairs, np.int64).reshape(-1, 2))


class GeometryDecoder(Stage):
    """Gives float32 of shape (batch, 3, 3): the matrices that take (x, y, 1) in a loaded image to the stored image.

    Use it as `PipelineSpec("image", GeometryDecoder())`. `of` names the output to describe, if that is not the field's
    own.
    """

    is_decoder = True

    def __init__(self, of: str | None = None) -> None:
        self.of = of

    def bind(self, state: State, column: Column) -> Step:
        geometry = _geometry(column, needs_constant_padding=False)

        def describe(ids: np.ndarray, context: Context) -> np.ndarray:
            return np.linalg.inv(matrices(geometry.maps(context))).astype(np.float32)

        return BatchStep(replace(state, jit_mode=True, shape=(3, 3), dtype=np.dtype(np.float32)), describe)
