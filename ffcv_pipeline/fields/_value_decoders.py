"""Decoders of numbers, arrays and bytes."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..errors import PipelineError
from ..kernels.decode import copy_value
from ..pipeline import Operation, State
from ..pipeline._builtin import BatchOperation, SampleOperation
from ..pipeline._context import Context


def require_field(decoder: Operation, fits: bool) -> None:
    if not fits:
        default = decoder.field.get_decoder_class().__name__
        raise PipelineError(f"it cannot decode a field of type {type(decoder.field).__name__}. Use {default}")


def has_members(metadata: np.ndarray, *names: str) -> bool:
    return set(names) <= set(metadata.dtype.names or ())


def locate(parameters: np.ndarray, pointers: np.ndarray, sizes: Any, context: Context) -> None:
    """Set each sample's `address` and `size`. This check is what keeps kernels inside the file's bytes."""
    assert context.region is not None and context.tables is not None
    parameters["size"] = sizes
    offsets = context.region.locate(pointers.astype(np.int64), parameters["size"])
    if offsets.min() < 0:
        raise context.tables.sample_error(context.ids[offsets.argmin()], "points outside its stored values")
    parameters["address"] = context.region.data.ctypes.data + offsets


class _NumberDecoder(BatchOperation):
    _is_decoder = True
    dtype: ClassVar[np.dtype]

    def _declare(self, state: State) -> State:
        require_field(self, self.metadata.ndim == 1 and np.can_cast(self.metadata.dtype, self.dtype))
        return replace(state, jit_mode=True, shape=(1,), dtype=self.dtype)

    def _apply(self, batch: np.ndarray, context: Context) -> np.ndarray:
        return self.metadata[batch].astype(self.dtype, copy=False).reshape(-1, 1)


class IntDecoder(_NumberDecoder):
    """Gives int64 of shape (batch, 1)."""

    dtype = np.dtype(np.int64)


class FloatDecoder(_NumberDecoder):
    """Gives float64 of shape (batch, 1)."""

    dtype = np.dtype(np.float64)


class NDArrayDecoder(SampleOperation):
    """Gives the field's type, in shape (batch, *shape)."""

    _is_decoder = _reads_storage = True
    _kernel = copy_value

    def _declare(self, state: State) -> State:
        require_field(self, hasattr(self.field, "shape") and hasattr(self.field, "dtype"))
        return replace(state, jit_mode=True, shape=tuple(self.field.shape), dtype=np.dtype(self.field.dtype))

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        size = np.prod(self._output.shape, dtype=np.int64) * self._output.dtype.itemsize
        locate(parameters, self.metadata[context.ids], size, context)


class BytesDecoder(SampleOperation):
    """Gives uint8 of shape (batch, longest value in the file), padded with zeros."""

    _is_decoder = _reads_storage = True
    _kernel = copy_value

    def _declare(self, state: State) -> State:
        require_field(self, has_members(self.metadata, "ptr", "size"))
        return replace(state, jit_mode=True, shape=(int(self.metadata["size"].max()),), dtype=np.dtype(np.uint8))

    def _draw(self, parameters: np.ndarray, context: Context) -> None:
        rows = self.metadata[context.ids]
        locate(parameters, rows["ptr"], rows["size"], context)
