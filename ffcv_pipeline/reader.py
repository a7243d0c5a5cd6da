"""An open dataset and its fields."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .errors import DatasetError
from .fields import Field
from .fields.base import BuiltinField, deserialise, faults_in
from .fields.joining import join_metadata
from .fields.tied import check_ties
from .fields.type_ids import FIELD_CLASSES, inherits
from .format import Tables, layout, open_tables
from .format.column import Column
from .format.joined import joined_fingerprint
from .storage.remote.cache import DiskCache
from .storage.remote.objects import RemoteObject
from .storage.remote.requests import for_each
from .storage.remote.urls import CONNECTIONS

__all__ = ["Reader"]


class NeedsFieldClass(DatasetError):
    """The dataset has a custom field, whose class was not given."""


class Reader:
    """Opens and checks a dataset. It has `len()` and `reader[i]`, so it serves as a torch `Dataset`.

    Args:
        fname: A file or a URL, a pattern such as `"train-*.ffcv"`, or a list of those, which together are one dataset.
        custom_handlers: The class of each custom field, by the field's name.
        cache_dir: A local folder that keeps the tables of remote files, and the samples that a Loader fetches.
        cache_dir_bytes: The most that the folder may hold. By default, 80% of the room on its disk.

    Attributes:
        files: The name of each file, in the order of their samples. A URL has no credentials here.
        handlers: The fields, by name, in the order of a sample's tuple.
        metadata: One row a sample, with a member for each field: `f0`, `f1` and so on.
        columns: By field name, the field with its own member of `metadata`.
        alloc_table: The `sample_id`, `ptr` and `size` of each stored value, sorted by `ptr`.
        class_names: What each label stands for, or None if the writer was not told.
        settings: How the file was written. Empty for a file of FFCV's.
    """

    def __init__(
        self,
        fname: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        custom_handlers: Mapping[str, type[Field]] | None = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        self.file_name = fname
        self.cache = None if cache_dir is None else DiskCache(cache_dir, cache_dir_bytes)
        self.tables = tables = open_tables(fname, self.cache)
        self.path, self.files = tables.path, [part.path for part in tables.parts]
        self._custom_handlers = dict(custom_handlers or {})

        self.header = tables.header
        self.num_samples = tables.num_samples
        self.page_size = tables.page_size
        self.field_descriptors = tables.descriptors
        self.field_names = tables.field_names
        self.num_fields = len(self.field_names)
        self.alloc_table = tables.allocations.table
        self.class_names = tables.description.class_names
        self.settings = tables.description.settings

        self.handlers = {name: self._make_handler(number) for number, name in enumerate(self.field_names)}
        self.metadata_type = layout.row_type(handler.metadata_type for handler in self.handlers.values())
        self._stored: dict[Tables, np.ndarray] = {}  # Each file's own metadata.
        self._fingerprints: dict[Tables, str] = {}
        self._for_each_part(self._read_metadata)
        self.metadata, self.columns = join_metadata(
            self.handlers, [self._stored[part] for part in tables.parts], tables
        )
        check_ties(self.columns, tables)
        self._custom_decoders: dict[str, Callable[[int], Any]] = {}

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the contents: a copy of the files, in the same order, has the same one wherever it lies."""
        self._for_each_part(self._take_fingerprint)
        return joined_fingerprint([self._fingerprints[part] for part in self.tables.parts])

    @property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, the addresses at which its stored values start and end."""
        return self.tables.allocations.extents

    def __len__(self) -> int:
        return self.num_samples

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """The sample's values, checked against their checksums.

        An image is an H x W x 3 RGB array. A custom field gives what its decoder makes of the sample.
        """
        index = operator.index(index)
        if not -self.num_samples <= index < self.num_samples:
            raise IndexError(f"{self.path} has {self.num_samples:,} samples, so there is no sample {index}.")
        return tuple(self._value(index % self.num_samples, column) for column in self.columns.values())

    def __repr__(self) -> str:
        return f"<Reader of {self.path}: {self.num_samples:,} samples of {', '.join(self.field_names)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        origins = [part.origin for part in self.tables.parts]
        names = [origin.url if isinstance(origin, RemoteObject) else origin.absolute_path for origin in origins]
        cache = (self.cache.folder, self.cache.limit) if self.cache else ()
        fname = names if len(names) > 1 else names[0]
        return _reopen, (type(self), fname, self._custom_handlers, self.fingerprint, *cache)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Reader":
        return self  # Nothing in it changes, and its file may have lost its name.

    def _make_handler(self, number: int) -> Field:
        name, arguments = self.field_names[number], self.field_descriptors[number]["arguments"]
        if name in self._custom_handlers:
            return self._custom_handlers[name].from_binary(arguments)
        if self.tables.type_ids[number] == layout.TypeId.CUSTOM:
            raise NeedsFieldClass(
                f"{self.path}: {name!r} is a custom field. Give its class, as custom_fields={{{name!r}: TheClass}} "
                "to a Loader or as custom_handlers to a Reader."
            )
        try:
            return FIELD_CLASSES[self.tables.type_ids[number]].from_binary(arguments)
        except ValueError as error:
            raise self.tables.damaged(f"the description of its field {name!r} is damaged: {error}") from error

    def _for_each_part(self, work: Callable[[Tables], None]) -> None:
        for_each(work, self.tables.parts, threads=CONNECTIONS if self.tables.is_remote else 1)

    def _take_fingerprint(self, part: Tables) -> None:
        if part not in self._fingerprints:
            self._fingerprints[part] = part.fingerprint(self._stored[part], len(self.tables.parts))

    def _read_metadata(self, part: Tables) -> None:
        metadata = self._stored[part] = part.read_metadata(self.metadata_type)
        for number, (name, handler) in enumerate(self.handlers.items()):
            # A subclass that replaces both ends may store its values in any way.
            uses_builtin_code = inherits(handler, "encode") or inherits(handler, "get_decoder_class")
            if isinstance(handler, BuiltinField) and uses_builtin_code:
                for fault, samples in faults_in(handler, metadata[layout.member(number)], part).items():
                    if samples.any():
                        raise part.sample_error(int(samples.argmax()), f"has {fault} in {name!r}")
        if self.cache and part.is_remote:
            self._take_fingerprint(part)  # Now, so that the cache also keeps any values that it is made of.
        part.finish_opening()

    def _value(self, sample_id: int, column: Column) -> Any:
        handler, name = column.field, column.name
        if not (isinstance(handler, BuiltinField) and inherits(handler, "get_decoder_class")):
            if name not in self._custom_decoders:
                from .fields.custom_value import CustomDecoder  # It needs torch and Numba.

                self._custom_decoders[name] = CustomDecoder(column, self.tables)
            return self._custom_decoders[name](sample_id)
        try:
            return deserialise(handler, column.metadata[sample_id], self.tables)
        except DatasetError:
            raise
        except ValueError as error:
            problem = f"has an unreadable {name!r}: {error}"
            raise self.tables.sample_error(sample_id, problem) from error


def _reopen(
    cls: type[Reader],
    fname: str | list[str],
    custom_handlers: dict[str, type[Field]],
    fingerprint: str,
    cache_dir: str | None = None,
    cache_dir_bytes: int | None = None,
) -> Reader:
    reader = cls.__new__(cls)
    Reader.__init__(reader, fname, custom_handlers, cache_dir=cache_dir, cache_dir_bytes=cache_dir_bytes)
    if reader.fingerprint != fingerprint:
        raise DatasetError(f"{reader.path} has been replaced since this Reader opened it. Open it again.")
    return reader
