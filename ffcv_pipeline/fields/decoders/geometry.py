"""Outputs that say what an image's pipeline did to each sample."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ...format.column import Column
from ...pipeline import State
from ...pipeline.context import Context
from ...pipeline.geometry import ImageGeometry, matrices
from ...pipeline.stage import Stage
from ...pipeline.steps import BatchStep, Step
from .annotations import followed_geometry


class GeometryDecoder(Stage):
    """Gives float32 of shape (batch, 3, 3): the matrices that take (x, y, 1) in a loaded image to the stored image.

    Use it as `PipelineSpec("image", GeometryDecoder())`. `of` names the output to describe, if that is not the field's
    own.
    """

    is_decoder = True
    _shape: ClassVar[tuple[int, ...]] = (3, 3)
    _dtype: ClassVar[type] = np.float32

    def __init__(self, of: str | None = None) -> None:
        self.of = of

    def bind(self, state: State, column: Column) -> Step:
        geometry, dtype = followed_geometry(column, needs_constant_padding=False), np.dtype(self._dtype)
        output, describe = replace(state, jit_mode=True, shape=self._shape, dtype=dtype), self._describe
        return BatchStep(output, lambda ids, context: describe(geometry, context).astype(dtype))

    @staticmethod
    def _describe(geometry: ImageGeometry, context: Context) -> np.ndarray:
        return np.linalg.inv(matrices(geometry.maps(context)))


class OriginalSizeDecoder(GeometryDecoder):
    """Gives int64 of shape (batch, 2): each image's height and width before its pipeline. `of` is as for its base."""

    _shape, _dtype = (2,), np.int64

    @staticmethod
    def _describe(geometry: ImageGeometry, context: Context) -> np.ndarray:
        return geometry.stored_sizes(context)


class CropCornerDecoder(GeometryDecoder):
    """Gives int64 of shape (batch, 2): the crop's top and left in the whole image, once that is resized and flipped.

    SDXL is conditioned on this. `of` is as for GeometryDecoder.
    """

    _shape, _dtype = (2,), np.int64

    @staticmethod
    def _describe(geometry: ImageGeometry, context: Context) -> np.ndarray:
        forward, sides = matrices(geometry.maps(context)), geometry.stored_sizes(context)[:, None, ::-1]
        lowest = forward[:, :2, 2] + np.minimum(forward[:, :2, :2] * sides, 0).sum(axis=2)
        return np.rint(-lowest[:, ::-1])


class ImageSizeDecoder(GeometryDecoder):
    """Gives int64 of shape (batch, 2): each loaded image's height and width, without the padding of its batch.

    `of` is as for GeometryDecoder.
    """

    _shape, _dtype = (2,), np.int64

    @staticmethod
    def _describe(geometry: ImageGeometry, context: Context) -> np.ndarray:
        return geometry.loaded_sizes(context)
