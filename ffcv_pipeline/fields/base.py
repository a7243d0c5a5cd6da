"""What a field is: how one kind of value is stored, and which decoder reads it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..format.layout import ARGUMENTS_LENGTH

if TYPE_CHECKING:
    from ..pipeline.operation import Operation

__all__ = ["ARG_TYPE", "Field"]

ARG_TYPE = np.dtype([("f0", "u1", ARGUMENTS_LENGTH)])

Malloc = Callable[[int], tuple[int, np.ndarray]]
ReadValue = Callable[[int], np.ndarray]  # From a pointer to the bytes of the value there.
SizesOf = Callable[[np.ndarray], np.ndarray]  # From each sample's pointer to the size of its value, or -1.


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
    _DECODER: ClassVar[str]  # Its name in `decoders`, which is imported late because writing has no use for Numba.

    def get_decoder_class(self) -> type[Operation]:
        return getattr(import_module(".decoders", __package__), self._DECODER)

    def to_binary(self) -> Any:
        return np.zeros(1, ARG_TYPE)[0]

    def encode(self, destination: np.ndarray, value: Any, malloc: Malloc) -> None:
        row, stored = self.serialise(value)
        if isinstance(row, tuple):  # By name, since a subclass may have added members.
            for name, member in zip(self._members(), row, strict=True):
                destination[name] = member
        else:
            destination[0] = row
        if stored is not None:
            pointer, buffer = malloc(len(stored))
            buffer[:] = stored
            self.pointers(destination)[0] = pointer

    def _members(self) -> tuple[str, ...]:
        """The names of the items of the tuple that `serialise` returns as metadata."""
        return ()

    def pointers(self, column: np.ndarray) -> np.ndarray:
        return column[self._POINTER] if self._POINTER else column

    @abstractmethod
    def serialise(self, value: Any) -> tuple[Any, np.ndarray | None]:
        """The value's metadata, with 0 for its pointer, and the flat uint8 array to store, if any."""

    @abstractmethod
    def deserialise(self, row: Any, read_value: ReadValue) -> Any:
        """One value, for `Reader.__getitem__`. Raises ValueError if the stored bytes make no sense."""

    def faults(self, column: np.ndarray, sizes_of: SizesOf, file_size: int) -> dict[str, np.ndarray]:
        """For each thing that would mislead a decoder, its description and a mask of the samples that have it."""
        return {}


def decoders_on_demand(module: str, exported: Sequence[str]) -> Callable[[str], Any]:
    """A `__getattr__` by which a field's module offers its decoders. Writing has no use for the Numba they import."""

    def find(name: str) -> Any:
        if name not in exported:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(".decoders", __package__), name)

    return find
