"""Decoders of masks, boxes and keypoints, which follow their image's pipeline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...errors import PipelineError
from ...format.column import Column
from ...format.layout import row_length
from ...format.masks import batch_type
from ...kernels.annotations import instances, masks, points
from ...pipeline import State, arguments
from ...pipeline.allocation_query import AllocationQuery
from ...pipeline.context import Context
from ...pipeline.geometry import ImageGeometry
from ...pipeline.program import Call, Instruction, Place, Program
from ...pipeline.stage import Stage
from ...pipeline.steps import BatchStep, KernelStep, Step
from .values import locate, require_field


def followed_geometry(column: Column, *, needs_constant_padding: bool) -> ImageGeometry:
    geometry = column.follows
    if geometry is None:
        raise PipelineError("only a loader can tell it what happens to the image. Use it as it is, with no subclass")
    if needs_constant_padding and geometry.repeats_pixels:
        raise PipelineError(
            f"it cannot follow {geometry.repeats_pixels}, whose padding shows parts of the image twice. Use "
            'padding_mode="constant"'
        )
    return geometry


def _point_to_maps(parameters: np.ndarray, maps: np.ndarray) -> None:
    parameters["first_map"], parameters["map_count"] = np.arange(len(maps)) * maps.shape[1], maps.shape[1]


class MaskDecoder(Stage):
    """Gives uint8 or uint16 of shape (batch, height, width), cropped, flipped and warped as its image is."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, column.has_members("id_size"))
        geometry, table = followed_geometry(column, needs_constant_padding=False), column.table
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
            _point_to_maps(parameters, maps)
            return maps

        def recover(parameters: np.ndarray, context: Context, slot: int, result: int) -> None:
            raise context.encoded.sample_error(int(context.ids[slot]), f"has a damaged mask in {column.name!r}")

        output = replace(state, shape=geometry.size(), dtype=dtype)
        return KernelStep(
            output, masks.decode_mask, draw, reads_storage=True, recover=recover, runs_user_code=geometry.runs_user_code
        )


def _rows_step(
    state: State, column: Column, min_size: float = 0.0, pairs: np.ndarray | None = None, is_numbered: bool = False
) -> Step:
    geometry, table = followed_geometry(column, needs_constant_padding=True), column.metadata
    columns = row_length(table, len(column.field.coordinates))

    def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
        rows, maps = context.rows(column), geometry.maps(context)
        locate(parameters, rows["ptr"], rows["size"], context)
        parameters["columns"], parameters["group"], parameters["min_size"] = columns, rows["group"], min_size
        parameters["is_numbered"] = is_numbered
        _point_to_maps(parameters, maps)
        if pairs is not None:  # This function keeps them alive.
            parameters["pairs"], parameters["pair_count"] = pairs.ctypes.data, len(pairs)
            parameters["has_visibility"] = column.field.third_column_is_visibility(columns)
        return maps

    output = replace(state, shape=(max(int(table["rows"].max()), 1), columns + is_numbered), dtype=np.dtype(np.float32))
    kernel = points.decode_boxes if pairs is None else points.decode_keypoints
    return KernelStep(output, kernel, draw, reads_storage=True, runs_user_code=geometry.runs_user_code)


class BoxesDecoder(Stage):
    """Gives float32 of shape (batch, most rows in the file, columns), moved as their image is and clipped to it.

    The boxes that are left come first, and the other rows are infinite. `min_size` overrides the field's.
    """

    is_decoder = True
    _is_numbered = False  # Whether a last column gives each box's place among the stored ones.

    def __init__(self, min_size: float | None = None) -> None:
        self.min_size = None if min_size is None else arguments.number(self, "min_size", min_size)

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, hasattr(column.field, "min_size"))
        min_size = column.field.min_size if self.min_size is None else self.min_size
        step = _rows_step(state, column, min_size, is_numbered=self._is_numbered)
        return replace(step, shared=_LoadedBoxes(column, min_size))


class _LoadedBoxes(NamedTuple):
    column: Column
    min_size: float

    def go_with(self, masks: Column) -> bool:
        """Whether they are the boxes of these instance masks, in the same view of the image."""
        ours, theirs = ([key for key, _ in column.follows.motions] for column in (self.column, masks))
        is_named = masks.field.boxes in (None, self.column.name)
        return is_named and self.column.field.of == masks.field.of and ours == theirs


class InstanceMasksDecoder(Stage):
    """Gives a list with uint8 of shape (boxes left, height, width) for each sample, moved as their image is.

    A mask is dropped with its box, so they match the rows of `BoxesField.unpack`. If no boxes are loaded, all are kept.
    """

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, column.has_members("rows", "height"))
        geometry = followed_geometry(column, needs_constant_padding=True)
        output = replace(state, jit_mode=True, shape=geometry.size(), dtype=np.dtype(np.uint8))

        def rebind(all_shared: Sequence[object]) -> Step:
            boxes = next((one for one in all_shared if isinstance(one, _LoadedBoxes) and one.go_with(column)), None)
            return BatchStep(output, _InstanceBatches(column, boxes), reads_storage=True, uses_workers=True)

        return replace(rebind(()), rebind=rebind)


class _InstanceBatches:
    """The workers fill one block with room for this batch's masks. Padding to the file's most would cost far more."""

    def __init__(self, column: Column, boxes: _LoadedBoxes | None) -> None:
        self._column, self._boxes = column, boxes
        self._room = 1  # In bytes for each sample. It only doubles, so that the loader can reuse its blocks.

    def __call__(self, ids: np.ndarray, context: Context) -> list[np.ndarray]:
        column = self._column
        rows, maps = context.rows(column), column.follows.maps(context)
        height, width = int(maps["out_height"][0, -1]), int(maps["out_width"][0, -1])
        sizes = rows["rows"].astype(np.int64) * height * width
        while self._room * len(ids) < sizes.sum():
            self._room *= 2
        block = context.host.allocate(AllocationQuery((self._room,), np.dtype(np.uint8)), 0).reshape(-1)
        starts, kept = np.cumsum(sizes) - sizes, np.zeros((len(ids), 1), np.int64)

        parameters = np.zeros(len(ids), instances.STORED_INSTANCES)
        if self._boxes:
            self._point_to_boxes(parameters, self._boxes, context)
        locate(parameters, rows["ptr"], rows["size"], context)
        parameters["height"], parameters["width"], parameters["count"] = rows["height"], rows["width"], rows["rows"]
        parameters["masks"] = block.ctypes.data + starts
        _point_to_maps(parameters, maps)

        def recover(slot: int, result: int) -> None:
            raise context.encoded.sample_error(int(ids[slot]), f"has damaged masks in {column.name!r}")

        call = Call(instances.decode_instances, parameters, maps, recover)
        program = Program(
            [Instruction(call, Place(), Place.of_batch(kept))], len(ids), (block, kept, context.encoded), timed=True
        )
        context.host.run(program)
        if program.failure:
            raise program.failure[1]
        return [
            block[start : start + count * height * width].reshape(count, height, width)
            for start, count in zip(starts.tolist(), kept[:, 0].tolist(), strict=True)
        ]

    def _point_to_boxes(self, parameters: np.ndarray, boxes: _LoadedBoxes, context: Context) -> None:
        rows = context.rows(boxes.column)
        if (misfits := rows["rows"] != context.rows(self._column)["rows"]).any():
            problem = f"does not have one mask in {self._column.name!r} for each box in {boxes.column.name!r}"
            raise context.encoded.sample_error(int(context.ids[misfits.argmax()]), problem)
        locate(parameters, rows["ptr"], rows["size"], context)
        parameters["boxes"], parameters["columns"] = parameters["address"], rows["columns"]
        parameters["min_size"] = boxes.min_size


class KeypointsDecoder(Stage):
    """As BoxesDecoder, but no row is dropped: a point that leaves the picture gets NaN and the visibility 0."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, hasattr(column.field, "flip_pairs"))
        return _rows_step(state, column, pairs=np.array(column.field.flip_pairs, np.int64).reshape(-1, 2))
