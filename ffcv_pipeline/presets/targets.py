"""Stages that cut a batch's annotations into each image's own, as torchvision's detectors take them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..errors import PipelineError
from ..fields import BoxesField, KeypointsField
from ..fields.decoders import BoxesDecoder, GeometryDecoder
from ..format.column import Column
from ..pipeline import State
from ..pipeline.context import Context
from ..pipeline.geometry import matrices
from ..pipeline.stage import Stage
from ..pipeline.steps import BatchStep, Step
from ..reader import Reader

_LABEL, _NUMBER = 4, 5  # Columns of a box. The second is its place among the keypoints.


class NumberedBoxesDecoder(BoxesDecoder):
    _is_numbered = True


def _points_per_object(keypoints: Column) -> int:
    count = keypoints.field.points_per_instance or int(keypoints.metadata["group"].max())
    if not count:
        raise PipelineError(
            f"{keypoints.name!r} does not say how many points an object has. Write it with points_per_instance, or "
            'leave it out with annotations="boxes"'
        )
    return count


class SplitBoxes(Stage):
    """Gives each image's boxes and labels and, if `keypoints` names a field, which of its objects the boxes are."""

    def __init__(self, reader: Reader, keypoints: str | None) -> None:
        self._reader, self._keypoints = reader, keypoints

    def bind(self, state: State, column: Column) -> Step:
        columns, dataset = state.shape[1] - 1, self._reader.dataset
        keypoints = dataset.columns[self._keypoints] if self._keypoints else None
        per_object = _points_per_object(keypoints) if keypoints else 0

        def objects_of(rows: np.ndarray, sample: int, points: Column) -> np.ndarray:
            count = int(points.metadata["rows"][sample]) // per_object
            if count == column.metadata["rows"][sample]:
                return rows[:, -1].astype(np.int64)
            if columns > _NUMBER and np.isin(rows[:, _NUMBER], np.arange(count)).all():
                return rows[:, _NUMBER].astype(np.int64)
            raise dataset.sample_error(
                sample, f"does not have the points of one object in {points.name!r} for each box"
            )

        def split(batch: np.ndarray, context: Context) -> list[list[np.ndarray]]:
            parts = []
            for sample, rows in zip(context.ids.tolist(), BoxesField.unpack(batch), strict=True):
                labels = rows[:, _LABEL].astype(np.int64) if columns > _LABEL else np.ones(len(rows), np.int64)
                parts.append(
                    [rows[:, :4].copy(), labels, *([objects_of(rows, sample, keypoints)] if keypoints else [])]
                )
            return parts

        return BatchStep(state, split)


class SplitKeypoints(Stage):
    """Gives each image's (objects, points, 3): x, y and the visibility, all 0 for a point that is absent."""

    def bind(self, state: State, column: Column) -> Step:
        per_object, has_visibility = _points_per_object(column), column.field.third_column_is_visibility(state.shape[1])

        def split(batch: np.ndarray, context: Context) -> list[np.ndarray]:
            parts = []
            for rows in KeypointsField.unpack(batch):
                points = np.ones((len(rows), 3), np.float32)
                points[:, : 2 + has_visibility] = rows[:, : 2 + has_visibility]
                points[np.isnan(rows[:, 0])] = 0
                parts.append(points.reshape(-1, per_object, 3))
            return parts

        return BatchStep(state, split)


class SourceDecoder(GeometryDecoder):
    """Gives each image's own size in the batch, and the entries of its target that lead back to its source."""

    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self._reader = reader

    def bind(self, state: State, column: Column) -> Step:
        geometry, image_ids = column.follows, self._reader.dataset.image_ids
        originals = self._reader.original_sizes if column.is_known else None  # In place, no image has been shrunk.

        def describe(ids: np.ndarray, context: Context) -> list[tuple[list[int], dict[str, Any]]]:
            stored = geometry.stored_sizes(context)
            sizes = stored if originals is None else originals[ids]
            back = np.linalg.inv(matrices(geometry.maps(context)))
            back[:, :2] *= (sizes / stored)[:, ::-1, None]
            entries = [
                {"image_id": image_ids[sample] if image_ids else sample, "source_size": size, "to_source": matrix}
                for sample, size, matrix in zip(
                    ids.tolist(), torch.from_numpy(sizes), torch.from_numpy(back.astype(np.float32)), strict=True
                )
            ]
            return list(zip(geometry.loaded_sizes(context).tolist(), entries, strict=True))

        return BatchStep(replace(state, jit_mode=False, shape=(), dtype=np.dtype(object)), describe)
