"""The fields of a file being written, and how a dataset's sample is matched to them."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from .._utils.changes import remark
from ..errors import ConfigError
from ..fields import BoxesField, Field, FloatField, InstanceMasksField, IntField, RGBImageField
from ..fields.base import BuiltinField
from ..fields.image_codec import read_file
from ..fields.tied import TiedField
from ..fields.type_ids import inherits, type_id_of
from ..format import layout


class Schema:
    """`portable` fields become bytes in the workers. `custom` ones store offsets, so they are encoded by the parent.

    Both map a field's number to the field. `upright` is the default for image fields that have no annotations.
    """

    def __init__(self, fields: Mapping[str, Field], upright: bool = True) -> None:
        if not isinstance(fields, Mapping) or not fields:
            raise ConfigError("fields must be a dict such as {'image': RGBImageField(), 'label': IntField()}.")
        for name, field in fields.items():
            if isinstance(field, type) or not hasattr(field, "metadata_type"):
                raise ConfigError(f"The field {name!r} is {field!r}. Give a Field object, such as IntField().")
        self.names = list(fields)
        self.fields = list(fields.values())
        self.row_type = layout.row_type(field.metadata_type for field in self.fields)
        if self.row_type.hasobject or self.row_type.itemsize == 0:
            raise ConfigError(f"The fields' metadata types must be plain data of some size; got {self.row_type}.")
        self.descriptors = np.zeros(len(fields), layout.DESCRIPTOR)
        for descriptor, stored, field in zip(self.descriptors, _stored_names(self.names), self.fields, strict=True):
            descriptor["type_id"] = type_id_of(field)
            descriptor["name"][: len(stored)] = list(stored)
            descriptor["arguments"] = _arguments(stored.decode(), field)

        self.portable = {
            number: field
            for number, field in enumerate(self.fields)
            if isinstance(field, BuiltinField) and inherits(field, "encode", "metadata_type")
        }
        self.custom = {number: field for number, field in enumerate(self.fields) if number not in self.portable}
        self.stored = {n: field for n, field in self.portable.items() if not isinstance(field, IntField | FloatField)}
        self.ties = {n: self._image_of(n, field) for n, field in enumerate(self.fields) if isinstance(field, TiedField)}
        self.images = [number for number, field in self.portable.items() if isinstance(field, RGBImageField)]
        for number in self.images:
            default = None if number in self.ties.values() else upright
            self.portable[number] = cast(RGBImageField, self.portable[number]).with_default(default)
        self.boxes = [n for n in self.ties if isinstance(self.fields[n], BoxesField)]
        self.boxes_of_masks = {
            number: boxes
            for number, field in enumerate(self.fields)
            if isinstance(field, InstanceMasksField) and (boxes := self._boxes_of(number, field)) is not None
        }

    def read_paths(self, sample: Any) -> Any:
        """The sample with each image that is a path replaced by what the file holds now. Raises ValueError."""
        if isinstance(sample, str | os.PathLike) and self.images and len(self.fields) == 1:
            return (read_file(sample),)
        if isinstance(sample, Mapping) and self.images:
            names = [self.names[number] for number in self.images]
            return {key: _read_if_path(value) if key in names else value for key, value in sample.items()}
        if isinstance(sample, tuple | list) and len(sample) == len(self.fields):
            return tuple(_read_if_path(value) if n in self.images else value for n, value in enumerate(sample))
        return sample

    def _boxes_of(self, number: int, field: InstanceMasksField) -> int | None:
        """The number of the field of boxes that these masks belong to, unless their image has none."""
        names = {n: self.names[n] for n in self.boxes if self.ties[n] == self.ties[number]}
        fitting = [n for n, name in names.items() if field.boxes in (None, name[: layout.NAME_LENGTH])]
        if len(fitting) != 1 and (names or field.boxes):
            raise ConfigError(
                f"The field {self.names[number]!r} has boxes={field.boxes!r}. Give the name of the BoxesField that its "
                f"masks belong to: {' or '.join(map(repr, names.values())) or 'its image has none'}."
            )
        return fitting[0] if fitting else None

    def _image_of(self, number: int, field: TiedField) -> int:
        """The number of the field that this one is tied to."""
        names = {n: self.names[n] for n, other in self.portable.items() if isinstance(other, RGBImageField)}
        if number not in self.portable:
            raise ConfigError(
                f"The field {self.names[number]!r} is tied to an image, so it cannot have its own encode."
            )
        for image, name in names.items():
            if name[: layout.NAME_LENGTH] == field.of:
                return image
        raise ConfigError(
            f"The field {self.names[number]!r} has of={field.of!r}, but there is no RGBImageField of that name. "
            f"Give one of: {', '.join(map(repr, names.values())) or 'there is none'}."
        )

    def values_of(self, sample: Any) -> Sequence[Any]:
        """One value for each field, or ValueError."""
        count = len(self.fields)
        if isinstance(sample, tuple | list) and len(sample) == count:
            return sample
        if isinstance(sample, Mapping) and all(name in sample for name in self.names) and len(sample) == count:
            return [sample[name] for name in self.names]
        if count == 1 and not isinstance(sample, tuple):
            return (sample,)
        if isinstance(sample, Mapping) and all(name in sample for name in self.names):
            remark("Left out the keys of a sample that no field is named after")
            return [sample[name] for name in self.names]
        if getattr(sample, "shape", None) == (count,) and not self.stored:  # a row of a table of numbers
            return list(sample)
        given = f"{len(sample)} value(s)" if isinstance(sample, tuple | list) else f"a bare {type(sample).__name__}"
        if isinstance(sample, Mapping):
            given = f"the keys {list(sample)}"
        raise ValueError(f"expected a tuple of one value for each field ({', '.join(self.names)}), got {given}")


def _read_if_path(value: Any) -> Any:
    return read_file(value) if isinstance(value, str | os.PathLike) else value


def _stored_names(names: Iterable[str]) -> list[bytes]:
    stored: list[bytes] = []
    for name in names:
        if not isinstance(name, str) or not name or not name.isascii() or "\0" in name:
            raise ConfigError(f"{name!r} cannot name a field. Use 1 to {layout.NAME_LENGTH} ASCII characters.")
        short = name[: layout.NAME_LENGTH]
        if short.encode() in stored:
            raise ConfigError(f"Two fields' names start with {short!r}, and the file keeps no more. Shorten them.")
        if short != name:
            warnings.warn(f"The field {name!r} will be called {short!r}: the file keeps no more.", stacklevel=4)
        stored.append(short.encode())
    return stored


def _arguments(name: str, field: Field) -> np.ndarray:
    data = np.frombuffer(np.asarray(field.to_binary()).tobytes(), np.uint8)
    if len(data) != layout.ARGUMENTS_LENGTH:
        raise ConfigError(f"to_binary() of the field {name!r} gave {len(data)} bytes. Return one element of ARG_TYPE.")
    return data
