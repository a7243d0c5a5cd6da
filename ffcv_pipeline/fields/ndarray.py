"""Fields for arrays and tensors of one type and shape."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ConfigError
from ..format.layout import ARGUMENTS_LENGTH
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
            _pack_arguments(self.dtype, self.shape)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{type(self).__name__}({dtype}, {shape}): {error}.") from None
        self.element_size = self.dtype.itemsize * math.prod(self.shape)

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return NDArrayField(*_unpack_arguments(binary))

    def to_binary(self) -> Any:
        return _pack_arguments(self.dtype, self.shape).copy().view(ARG_TYPE)[0]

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
        return TorchTensorField(*_unpack_arguments(binary))

    def deserialise(self, row: Any, read_value: ReadValue) -> Any:
        import torch

        array = super().deserialise(row, read_value)
        return torch.from_numpy(array) if array.dtype.kind in "biufc" and array.dtype.isnative else array


def _same_elements(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Sides of 1 may come and go, and either shape may be flat. Anything else could be a transposition."""
    ours, theirs = ([side for side in shape if side != 1] for shape in (given, wanted))
    return ours == theirs or (math.prod(ours) == math.prod(theirs) and min(len(ours), len(theirs)) == 1)


MAX_DIMENSIONS = 32
_PREFIX = np.dtype([("shape", "<u8", MAX_DIMENSIONS), ("text_length", "<u8")])
_PLAIN_TYPE = re.compile(r"[<>|=][biufcSUVmM]\d{1,9}(\[\d{0,9}[A-Za-z]{1,2}\])?", re.ASCII)  # Never an object.
_LARGEST_ARRAY = 1 << 48


def _pack_arguments(dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Raises ValueError for a type or shape that could not be read back."""
    if len(shape) > MAX_DIMENSIONS or any(not 0 < side < _LARGEST_ARRAY for side in shape):
        raise ValueError(f"the shape must have at most {MAX_DIMENSIONS} sides, each positive; got {shape}")
    text = json.dumps(dtype.descr).encode()
    prefix = np.zeros(1, _PREFIX)
    prefix["shape"][0, : len(shape)] = shape
    prefix["text_length"] = len(text)
    arguments = np.frombuffer((prefix.tobytes() + text).ljust(ARGUMENTS_LENGTH, b"\0"), np.uint8)
    if len(arguments) > ARGUMENTS_LENGTH or _unpack_arguments(arguments) != (dtype, shape):
        raise ValueError(f"the file format cannot describe the type {dtype}")
    return arguments


def _unpack_arguments(arguments: np.ndarray) -> tuple[np.dtype, tuple[int, ...]]:
    """Raises ValueError unless the bytes describe an array of plain data."""
    data = arguments.tobytes()
    prefix = np.frombuffer(data, _PREFIX, 1)[0]
    shape = tuple(np.trim_zeros(prefix["shape"], "b").tolist())
    try:
        dtype = _parse_type(json.loads(data[_PREFIX.itemsize :][: int(prefix["text_length"])].decode("ascii")))
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the array type cannot be understood ({error})") from None
    if not 0 < dtype.itemsize * math.prod(shape) < _LARGEST_ARRAY:
        raise ValueError(f"an array of type {dtype} and shape {shape} cannot be stored")
    return dtype, shape


def _parse_type(description: Any) -> np.dtype:
    match description:
        case str() if _PLAIN_TYPE.fullmatch(description):
            return np.dtype(description)
        case [["", str(plain)]]:
            return _parse_type(plain)
        case [_, *_] if all(isinstance(member, list) and len(member) in (2, 3) for member in description):
            return np.dtype([(name, _parse_type(kind), *map(tuple, shape)) for name, kind, *shape in description])
    raise ValueError(f"{description!r:.80} is not a type of plain data")
