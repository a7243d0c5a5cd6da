"""The field for captions and other text."""

from __future__ import annotations

from typing import Any

import numpy as np

from .base import Field, ReadValue
from .bytes import BytesField

__all__ = ["TextField"]


class TextField(BytesField):
    """A `str` of any length, stored as UTF-8. A batch is a list of `str`."""

    _DECODER = "TextDecoder"
    yields_tensors = False

    @staticmethod
    def from_binary(binary: np.ndarray) -> Field:
        return TextField()

    def serialise(self, value: Any) -> tuple[Any, np.ndarray]:
        if not isinstance(value, str):
            raise TypeError(f"expected a str, got {type(value).__name__}. For several texts, use a JSONField")
        return super().serialise(value)

    def deserialise(self, row: Any, read_value: ReadValue) -> str:
        return super().deserialise(row, read_value).tobytes().decode()
