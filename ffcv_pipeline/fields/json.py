"""The field for anything that JSON can express."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from .base import Field, ReadValue, decoders_on_demand
from .bytes import BytesField
from .conversions import as_array

if TYPE_CHECKING:
    from .decoders import BytesDecoder

__all__ = ["BytesDecoder", "JSONField"]
__getattr__ = decoders_on_demand(__name__, __all__)


class JSONField(BytesField):
    """Stored as text. The loader yields its bytes, which `unpack` turns back into objects."""

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return JSONField()

    @staticmethod
    def unpack(batch: Any) -> Any:
        """A list of objects from a `batch`, or one object from a row of it. Takes arrays and tensors."""
        array = as_array(batch)
        return _parse(array) if array.ndim == 1 else [_parse(row) for row in array]

    def serialise(self, value: Any) -> tuple[tuple[int, int], np.ndarray]:
        return super().serialise(json.dumps(value, default=_as_plain_value) + "\0")

    def deserialise(self, row: Any, read_value: ReadValue) -> Any:
        try:
            return _parse(super().deserialise(row, read_value))
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None


def _parse(row: np.ndarray) -> Any:
    return json.loads(row.tobytes().partition(b"\0")[0].decode())


def _as_plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # arrays, tensors and NumPy's scalars
        return value.tolist()
    raise TypeError(f"JSON cannot express a value of type {type(value).__name__}")
