"""Fields for arrays and tensors of one type and shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ConfigError
from ..format import array_arguments
from .base import ARG_TYPE, BuiltinField, Field, ReadValue, SizesOf, decoders_on_demand
from .conversions import as_array, as_bytes, cast

if TYPE_CHECKING:
    import torch

    from .decoders import NDArrayDecoder

__all__ = ["NDArrayDecoder", "NDArrayField", "TorchTensorField"]
__getattr__ = decoders_on_demand(__name__, __all__)


class NDArrayField(BuiltinField):
    """An array of the same `dtype` and `shape` in every sample."""

    metadata_type = np.dtype("<u8")
    _DECODER = "NDArrayDecoder"

    def __init__(self, dtype: DTypeLike, shape: Sequence[int] | int) -> None:
        try:
            self.dtype = np.dtype(dtype)
            self.shape = tuple(map(operator.index, np.atleast_1d(shape).tolist()))
            array_arguments.pack(self.dtype, self.shape)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{type(self).__name__}({dtype}, {shape}): {error}.") from None
        self.element_size = self.dtype.itemsize * math.prod(self.shape)

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return NDArrayField(*array_arguments.unpack(binary))

    def to_binary(self) -> Any:
        return array_arguments.pack(self.dtype, self.shape).copy().view(ARG_TYPE)[0]

    def serialise(self, value: Any) -> tuple[int, np.ndarray]:
        array = as_array(value)
        if array.shape != self.shape and not _same_elements(array.shape, self.shape):
            raise ValueError(
                f"expected shape {self.shape}, got {array.shape}. Reshape or pad the value, or use a BytesField "
                "for values of differing length"
            )
        return 0, as_bytes(cast(array, self.dtype))

    def deserialise(self, row: Any, read_value: ReadValue) -> Any:
        return read_value(row).view(self.dtype).reshape(self.shape)

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        wrong = sizes_of(column) != self.element_size
        return {f"no stored value of the {self.element_size:,} bytes that its shape needs": wrong}


class TorchTensorField(NDArrayField):
    """A tensor of the same `dtype` and `shape` in every sample. The attribute `dtype` is NumPy's equivalent."""

    def __init__(self, dtype: torch.dtype | DTypeLike, shape: Sequence[int] | int) -> None:
        if type(dtype).__module__ == "torch":
            name = str(dtype).removeprefix("torch.")
            if name not in np.sctypeDict:
                raise ConfigError(
                    f"TorchTensorField: the file format has no {dtype}. Store float32, or view the tensor as an "
                    "integer type of the same size and view it back with View."
                )
            super().__init__(name, shape)
        else:
            super().__init__(dtype, shape)  # type: ignore[arg-type]

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return TorchTensorField(*array_arguments.unpack(binary))

    def deserialise(self, row: Any, read_value: ReadValue) -> Any:
        import torch

        array = super().deserialise(row, read_value)
        return torch.from_numpy(array) if array.dtype.kind in "biufc" and array.dtype.isnative else array


def _same_elements(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Sides of 1 may come and go, and either shape may be flat. Anything else could be a transposition."""
    ours, theirs = ([side for side in shape if side != 1] for shape in (given, wanted))
    return ours == theirs or (math.prod(ours) == math.prod(theirs) and min(len(ours), len(theirs)) == 1)
