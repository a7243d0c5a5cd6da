"""Fields that annotate an image, and so are scaled, cropped and flipped with it."""

from abc import abstractmethod
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..format.layout import ARGUMENTS_LENGTH, NAME_LENGTH
from .base import ARG_TYPE
from .bytes import BytesField

Size = tuple[int, int]  # (height, width)


class TiedField(BytesField):
    """`of` names the image's field. The metadata starts as that of BytesField, and so do the checks."""

    def __init__(self, of: str) -> None:
        if not (isinstance(of, str) and of and of.isascii()):
            raise ConfigError(f"{type(self).__name__}: of is {of!r}; give the name of the image's field.")
        self.of = of[:NAME_LENGTH]  # The file keeps no more of a field's name.

    def _members(self) -> tuple[str, ...]:
        return self.metadata_type.names or ()

    def serialise(self, value: Any) -> tuple[Any, np.ndarray]:
        raise TypeError(f"a {type(self).__name__} is written together with its image, so its encode cannot be called")

    @abstractmethod
    def serialise_with(self, value: Any, original: Size, stored: Size) -> tuple[Any, np.ndarray]:
        """As `serialise`, for an image that was given at the `original` size and is kept at the `stored` one."""

    def shared_members(self) -> dict[str, str]:
        """The members of the metadata that must be the same in all samples where they are not 0, and their meaning."""
        return {}


def nearest_pixels(original: Size, stored: Size) -> list[np.ndarray]:
    """For each row of the stored image, and then for each column, the original one under its centre."""
    return [(2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(original, stored, strict=True)]


def pack_arguments(dtype: np.dtype, *members: Any) -> Any:
    packed = np.array(members, dtype).tobytes().ljust(ARGUMENTS_LENGTH, b"\0")
    return np.frombuffer(packed, ARG_TYPE).copy()[0]


def unpack_arguments(dtype: np.dtype, binary: np.ndarray) -> Any:
    return np.frombuffer(np.asarray(binary).tobytes(), dtype, 1)[0]
