"""What a field is: how one kind of value is stored, and which decoder reads it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..format import Tables
from ..format.layout import ARGUMENTS_LENGTH

if TYPE_CHECKING:
    from ..pipeline.operation import Operation

__all__ = ["ARG_TYPE", "Field"]

ARG_TYPE = np.dtype([("f0", "u1", ARGUMENTS_LENGTH)])

Malloc = Callable[[int], tuple[int, np.ndarray]]


class Field(ABC):
    """Subclass this to store a kind of value of your own, and give the class to the loader as `custom_fields`."""

    yields_tensors: ClassVar[bool] = True  # Whether `ToTensor` can follow its decoder.

    @property
    @abstractmethod
    def metadata_type(self) -> np.dtype:
        """The fixed-size part of a value, which is kept in memory for every sample."""

    @staticmethod
    @abstractmethod
    def from_binary(binary: np.ndarray) -> Field:
        """The field that `to_binary` described, from the 1,024 bytes in `binary`."""

    @abstractmethod
    def to_binary(self) -> Any:
        """The field's own arguments, as one element of dtype `ARG_TYPE`."""

    @abstractmethod
    def encode(self, destination: np.ndarray, value: Any, malloc: Malloc) -> None:
        """Store `value`.

        `destination` is a one-row view of the field's metadata. `malloc(n)` returns an offset in the file and the n
        bytes to fill for it. The call is repeated if the sample turns out not to fit in the current page.
        """

    @abstractmethod
    def get_decoder_class(self) -> type[Operation]:
        """The decoder that a pipeline gets when it names none."""


class BuiltinField(Field):
    """A field whose values become bytes without knowing their place in the file, so that workers can do it."""

    _POINTER: ClassVar[str | None] = None  # The member of the metadata that takes the offset, if it is a struct.

    def to_binary(self) -> Any:
        return np.zeros(1, ARG_TYPE)[0]

    def encode(self, destination: np.ndarray, value: Any, malloc: Malloc) -> None:
        row, stored = self._serialise(value)
        if isinstance(row, tuple):  # By name, since a subclass may have added members.
            for name, member in zip(self._members(), row, strict=True):
                destination[name] = member
        else:
            destination[0] = row
        if stored is not None:
            pointer, buffer = malloc(len(stored))
            buffer[:] = stored
            self._pointers(destination)[0] = pointer

    def _members(self) -> tuple[str, ...]:
        """The names of the items of the tuple that `_serialise` returns as metadata."""
        return ()

    def _pointers(self, column: np.ndarray) -> np.ndarray:
        return column[self._POINTER] if self._POINTER else column

    @abstractmethod
    def _serialise(self, value: Any) -> tuple[Any, np.ndarray | None]:
        """The value's metadata, with 0 for its pointer, and the flat uint8 array to store, if any."""

    @abstractmethod
    def _deserialise(self, row: Any, tables: Tables) -> Any:
        """One value, for `Reader.__getitem__`. Raises ValueError if the stored bytes make no sense."""

    def _faults(self, column: np.ndarray, tables: Tables) -> dict[str, np.ndarray]:
        """Each thing that decoders rely on, as what it means to break it and a mask of the samples that do."""
        return {}


# The writer and the reader work through these functions, so that the fields' methods stay out of users' way.


def deserialise(field: BuiltinField, row: Any, tables: Tables) -> Any:
    return field._deserialise(row, tables)


def pointers_in(field: BuiltinField, column: np.ndarray) -> np.ndarray:
    return field._pointers(column)


def faults_in(field: BuiltinField, column: np.ndarray, tables: Tables) -> dict[str, np.ndarray]:
    return field._faults(column, tables)


def decoders_on_demand(module: str, exported: Sequence[str]) -> Callable[[str], Any]:
    """A `__getattr__` by which a field's module offers its decoders. Writing has no use for the Numba they import."""

    def find(name: str) -> Any:
        if name not in exported:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(".decoders", __package__), name)

    return find
