"""The field for byte strings of any length."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..format import Tables
from ..format.layout import BYTES_METADATA
from .base import BuiltinField, Field, decoders_on_demand
from .conversions import as_array, as_bytes, cast

if TYPE_CHECKING:
    from ..pipeline.operation import Operation
    from .decoders import BytesDecoder

__all__ = ["BytesDecoder", "BytesField"]
__getattr__ = decoders_on_demand(__name__, __all__)


class BytesField(BuiltinField):
    """A 1-D uint8 array, `bytes`, or text, which is stored as UTF-8."""

    _POINTER = "ptr"

    @property
    def metadata_type(self) -> np.dtype:
        return BYTES_METADATA

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return BytesField()

    def get_decoder_class(self) -> type[Operation]:
        from .decoders import BytesDecoder

        return BytesDecoder

    def _members(self) -> tuple[str, ...]:
        return BYTES_METADATA.names or ()

    def _serialise(self, value: Any) -> tuple[Any, np.ndarray]:
        if isinstance(value, str):
            value = value.encode()
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray) else as_array(value)
        if array.ndim == 0 or array.squeeze().ndim > 1:
            raise ValueError(f"expected bytes or a 1-D uint8 array, got {type(value).__name__} of shape {array.shape}")
        stored = as_bytes(array if array.dtype == np.int8 else cast(array, np.dtype(np.uint8)))
        return (0, len(stored)), stored

    def _deserialise(self, row: Any, tables: Tables) -> Any:
        return tables.read_value(row["ptr"]) if row["size"] else np.empty(0, np.uint8)

    def _faults(self, column: np.ndarray, tables: Tables) -> dict[str, np.ndarray]:
        stored, claimed = tables.allocations.owned_sizes(column["ptr"]), column["size"].astype(np.int64)
        # An empty value in a file of FFCV's has no entry of its own.
        wrong = np.where(claimed == 0, column["ptr"] > tables.size, (stored != claimed) | (stored < 0))
        return {"a pointer or a size that is not in the allocation table": wrong}
