"""Fields of one number a sample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .base import BuiltinField, Field, ReadValue, decoders_on_demand
from .conversions import as_scalar

if TYPE_CHECKING:
    from .decoders import FloatDecoder, IntDecoder

__all__ = ["FloatDecoder", "FloatField", "IntDecoder", "IntField"]
__getattr__ = decoders_on_demand(__name__, __all__)


class IntField(BuiltinField):
    """A 64-bit signed integer."""

    metadata_type = np.dtype("<i8")
    _DECODER = "IntDecoder"

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return IntField()

    def serialise(self, value: Any) -> tuple[int, None]:
        if type(value) is not int:
            value = as_scalar(value)
            if isinstance(value, float) and not value.is_integer():
                raise ValueError(f"{value} is not a whole number. Round it, or use a FloatField")
            try:
                value = int(value)
            except (TypeError, ValueError):
                raise TypeError(f"expected an integer, got {value!r:.60}") from None
        if not -(1 << 63) <= value < 1 << 63:
            raise ValueError(f"{value} does not fit in a signed 64-bit integer")
        return value, None

    def deserialise(self, row: Any, read_value: ReadValue) -> int:
        return int(row)


class FloatField(BuiltinField):
    """A 64-bit floating-point number."""

    metadata_type = np.dtype("<f8")
    _DECODER = "FloatDecoder"

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return FloatField()

    def serialise(self, value: Any) -> tuple[float, None]:
        if type(value) is not float:
            value = as_scalar(value)
            try:
                value = float(value)
            except (TypeError, ValueError):
                raise TypeError(f"expected a real number, got {value!r:.60}") from None
        return value, None

    def deserialise(self, row: Any, read_value: ReadValue) -> float:
        return float(row)
