"""Decoders of numbers, arrays and bytes."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...errors import PipelineError
from ...format.column import Column
from ...kernels.decode import copy_value
from ...pipeline import State
from ...pipeline.context import Context
from ...pipeline.stage import Stage
from ...pipeline.steps import BatchStep, KernelStep, Step


def require_field(column: Column, fits: bool) -> None:
    if not fits:
        default = column.field.get_decoder_class().__name__
        raise PipelineError(f"it cannot decode a field of type {type(column.field).__name__}. Use {default}")


def locate(parameters: np.ndarray, pointers: np.ndarray, sizes: Any, context: Context) -> None:
    """Set each sample's `address` and `size`."""
    parameters["size"] = sizes
    parameters["address"] = context.encoded.region.data.ctypes.data + _offsets(pointers, parameters["size"], context)


def _offsets(pointers: np.ndarray, sizes: np.ndarray, context: Context) -> np.ndarray:
    """In the region's data. This check is what keeps kernels inside the file's bytes."""
    offsets = context.encoded.region.locate(pointers.astype(np.int64), sizes)
    if offsets.min() < 0:
        raise context.encoded.sample_error(context.ids[offsets.argmin()], "points outside its stored values")
    return offsets


class _NumberDecoder(Stage):
    is_decoder = True
    dtype: ClassVar[np.dtype]

    def bind(self, state: State, column: Column) -> Step:
        values, dtype = column.metadata, self.dtype
        require_field(column, values.ndim == 1 and np.can_cast(values.dtype, dtype))

        def look_up(ids: np.ndarray, context: Context) -> np.ndarray:
            return values[ids].astype(dtype, copy=False).reshape(-1, 1)

        return BatchStep(replace(state, jit_mode=True, shape=(1,), dtype=dtype), look_up, is_view=True)


class IntDecoder(_NumberDecoder):
    """Gives int64 of shape (batch, 1)."""

    dtype = np.dtype(np.int64)


class FloatDecoder(_NumberDecoder):
    """Gives float64 of shape (batch, 1)."""

    dtype = np.dtype(np.float64)


class NDArrayDecoder(Stage):
    """Gives the field's type, in shape (batch, *shape)."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, hasattr(column.field, "shape") and hasattr(column.field, "dtype"))
        output = replace(state, shape=tuple(column.field.shape), dtype=np.dtype(column.field.dtype))
        size = np.prod(output.shape, dtype=np.int64) * output.dtype.itemsize

        def draw(parameters: np.ndarray, context: Context) -> None:
            locate(parameters, context.rows(column), size, context)

        return KernelStep(output, copy_value, draw, reads_storage=True)


class BytesDecoder(Stage):
    """Gives uint8 of shape (batch, longest value in the file), padded with zeros."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, column.has_members("ptr", "size"))

        def draw(parameters: np.ndarray, context: Context) -> None:
            rows = context.rows(column)
            locate(parameters, rows["ptr"], rows["size"], context)

        output = replace(state, shape=(int(column.metadata["size"].max()),), dtype=np.dtype(np.uint8))
        return KernelStep(output, copy_value, draw, reads_storage=True)


class TextDecoder(Stage):
    """Gives a list of `str`."""

    is_decoder = True

    def bind(self, state: State, column: Column) -> Step:
        require_field(column, column.has_members("ptr", "size"))

        def decode(ids: np.ndarray, context: Context) -> list[str]:
            rows, data, texts = context.rows(column), context.encoded.region.data.data, []
            sizes = rows["size"].astype(np.int64)
            starts = _offsets(rows["ptr"], sizes, context)
            for sample, start, size in zip(ids.tolist(), starts.tolist(), sizes.tolist(), strict=True):
                try:
                    texts.append(str(data[start : start + size], "utf-8"))
                except UnicodeDecodeError:
                    raise context.encoded.sample_error(sample, f"has damaged text in {column.name!r}") from None
            return texts

        return BatchStep(replace(state, jit_mode=False, shape=(), dtype=np.dtype(object)), decode, reads_storage=True)
