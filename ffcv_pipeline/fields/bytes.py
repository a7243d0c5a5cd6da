"""The field for byte strings of any length."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..format.layout import BYTES_METADATA
from .base import BuiltinField, Field, ReadValue, SizesOf, decoders_on_demand
from .conversions import as_array, as_bytes, cast

if TYPE_CHECKING:
    from .decoders import BytesDecoder

__all__ = ["BytesDecoder", "BytesField"]
__getattr__ = decoders_on_demand(__name__, __all__)


class BytesField(BuiltinField):
    """A 1-D uint8 array, `bytes`, or text, which is stored as UTF-8."""

    metadata_type = BYTES_METADATA
    _DECODER = "BytesDecoder"
    _POINTER = "ptr"

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return BytesField()

    def _members(self) -> tuple[str, ...]:
        return BYTES_METADATA.names or ()

    def serialise(self, value: Any) -> tuple[Any, np.ndarray]:
        if isinstance(value, str):
            value = value.encode()
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray) else as_array(value)
        if array.ndim == 0 or array.squeeze().ndim > 1:
            raise ValueError(f"expected bytes or a 1-D uint8 array, got {type(value).__name__} of shape {array.shape}")
        stored = as_bytes(array if array.dtype == np.int8 else cast(array, np.dtype(np.uint8)))
        return (0, len(stored)), stored

    def deserialise(self, row: Any, read_value: ReadValue) -> Any:
        return read_value(row["ptr"]) if row["size"] else np.empty(0, np.uint8)

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        stored, claimed = sizes_of(column["ptr"]), column["size"].astype(np.int64)
        # An empty value in a file of FFCV's has no entry of its own.
        wrong = np.where(claimed == 0, column["ptr"] > file_size, (stored != claimed) | (stored < 0))
        return {"a pointer or a size that is not in the allocation table": wrong}
