"""Turning one sample into bytes, where some of its fields are tied to others."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, cast

import numpy as np
import xxhash

from .base import BuiltinField
from .lossless import KeptJpeg
from .tied import Size, TiedField

# The writer sets this to (seed, position of the sample). `Field.encode` has no argument that could carry it.
current_sample: ContextVar[tuple[int, ...] | None] = ContextVar("current_sample", default=None)


def uniform() -> float:
    """A number in [0, 1) for a field's random choice. It depends on the sample, and not on the process or the field."""
    key = current_sample.get()
    if key is None:
        return np.random.default_rng().random()
    return (xxhash.xxh3_64_intdigest(repr(key).encode()) >> 11) / (1 << 53)


class FieldError(Exception):
    """A value does not suit the field with this number."""

    def __init__(self, number: int, problem: object) -> None:
        super().__init__(problem)
        self.number = number


def serialise_sample(
    fields: Mapping[int, BuiltinField], values: Sequence[Any], ties: Mapping[int, int]
) -> tuple[dict[int, tuple[Any, np.ndarray | None]], dict[int, Size]]:
    """Each field's metadata and bytes, and the size at which each annotated image was given, all by the field's number.

    `ties` gives the number of a tied field's image.
    """
    encoded: dict[int, tuple[Any, np.ndarray | None]] = {}
    originals: dict[int, Size] = {}
    kept = set()
    try:
        for number, field in fields.items():
            if number not in ties:
                value = values[number]
                if number in ties.values():
                    value = cast(Any, field).prepare(value)  # It is an RGBImageField.
                    originals[number] = value.shape[:2]
                    if isinstance(value, KeptJpeg):
                        kept.add(number)
                encoded[number] = field.serialise(value)
        for number, image in ties.items():
            field, (_, width, height, _) = fields[number], encoded[image][0]
            if image in kept:  # Its metadata has the size before any turn.
                height, width = originals[image]
            assert isinstance(field, TiedField)
            encoded[number] = field.serialise_with(values[number], originals[image], (height, width))
    except (TypeError, ValueError, OverflowError, OSError) as error:  # Pillow decodes late, and raises OSError.
        raise FieldError(number, error) from error
    return {number: encoded[number] for number in fields}, originals


class Agreement:
    """Holds each sample of a tied field to what the earlier ones had, such as the number of columns of a box."""

    def __init__(self, field: TiedField) -> None:
        self._meanings = field.shared_members()
        self._settled: dict[str, int] = {}

    def first_stray(self, column: np.ndarray) -> tuple[int, str] | None:
        """Given the metadata of the next samples: the place of one that disagrees, and how."""
        for member, meaning in self._meanings.items():
            values = column[member]
            if values.any():
                expected = self._settled.setdefault(member, int(values[values > 0][0]))
                if (strays := (values > 0) & (values != expected)).any():
                    place = int(strays.argmax())
                    return place, f"it has {values[place]} {meaning}, but earlier samples have {expected}"
        return None
