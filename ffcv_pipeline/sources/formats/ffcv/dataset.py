"""Our files as a `Dataset`."""

from collections.abc import Collection, Generator, Iterable, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from ....errors import DatasetError
from ....fields import Field
from ....fields.base import BuiltinField
from ....fields.lossless import upright_metadata
from ....fields.sample import Agreement
from ....fields.tied import TiedField
from ....fields.type_ids import FIELD_CLASSES, inherits
from ....format import layout
from ....format.column import Column
from ....format.extension import checksum
from ....storage.files import FETCHES_OF_A_BAD_VALUE
from ....storage.region import Block, EncodedBatch, Region, runs_of
from ....storage.remote.cache import DiskCache
from ....storage.remote.objects import RemoteObject
from ...dataset import Checksums, Dataset, Prefetcher, ReadOptions
from .files import FfcvFiles
from .tables import Tables


class NeedsFieldClass(DatasetError):
    """The dataset has a custom field, whose class was not given."""


class FfcvDataset(Dataset):
    """`metadata` has one row for each sample, with a member for each field."""

    storage: FfcvFiles

    def __init__(self, files: FfcvFiles, custom_fields: Mapping[str, type[Field]] | None = None) -> None:
        self.storage, self.path, self.class_names = files, files.path, files.description.class_names
        self._custom_fields = dict(custom_fields or {})
        self._fields = {name: self._make_field(number, name) for number, name in enumerate(files.parts[0].field_names)}
        self._fingerprints: dict[Tables, str] = {}
        self._stored = dict(zip(files.parts, files.for_each_part(self._read_metadata), strict=True))
        if files.cache:
            files.cache.save_tables()
        self.metadata, self.columns = self._join(list(self._stored.values()))
        self._turn_lossless_images()
        self._check_annotations()
        self.image_ids, self.category_ids = files.description.image_ids, files.description.category_ids

    def __len__(self) -> int:
        return self.storage.num_samples

    def __reduce__(self) -> tuple[Any, ...]:
        origins, cache = [part.origin for part in self.storage.parts], self.storage.cache
        paths = [origin.url if isinstance(origin, RemoteObject) else origin.absolute_path for origin in origins]
        return _reopen, (paths, self._custom_fields, self.fingerprint, cache and (cache.folder, cache.limit))

    @cached_property
    def names(self) -> list[str]:
        """A sample that was stored without a name has its id."""
        names: list[str] = []
        for part in self.storage.parts:
            names += (part.extension and part.extension.read_names()) or [""] * part.num_samples
        return [name or str(number) for number, name in enumerate(names)]

    @cached_property
    def fingerprint(self) -> str:
        files = self.storage
        each = files.for_each_part(
            lambda part: self._fingerprints.get(part) or part.fingerprint(self._stored[part], len(files.parts))
        )
        return each[0] if len(each) == 1 else f"{checksum(' '.join(each).encode()):016x}"

    @property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        return self.storage.extents

    def original_sizes(self) -> np.ndarray:
        sizes = super().original_sizes()
        for part, first in zip(self.storage.parts, self.storage.first_ids.tolist(), strict=False):
            if shrunk := part.description.original_sizes:
                sizes[first : first + part.num_samples] = np.reshape(shrunk, (-1, 2))
        return sizes

    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        return self.storage.sample_error(sample_id, problem)

    def read(self, ids: np.ndarray) -> EncodedBatch:
        files, runs = self.storage, runs_of(self.extents, ids, 0)
        origins = self.extents[0][ids] - runs.place_of(self.extents[0][ids])
        for _ in range(FETCHES_OF_A_BAD_VALUE if files.is_remote else 1):
            data = np.concatenate(list(map(files.read, runs.starts.tolist(), runs.sizes.tolist())))
            data.flags.writeable = False
            damaged = [one for one, origin in zip(ids, origins, strict=True) if not files.is_intact(one, data, origin)]
            if not damaged:
                return self.encoded(ids, Block(data, *runs, runs.places))
        part, own_id, _ = files.part_of(damaged[0])
        part.check_unchanged()  # A new file under the old name is the likelier cause.
        raise part.damaged(f"{part.describe_sample(own_id)} fails its checksum")

    def checksums(self) -> Checksums | None:
        files = self.storage
        if not any(part.has_checksums for part in files.parts):
            return None
        values = [
            np.zeros(len(part.allocations), "u8") if part.checksums is None else part.checksums for part in files.parts
        ]
        is_covered = np.repeat([part.has_checksums for part in files.parts], files.counts)
        return Checksums(files.allocations.table, values[0] if len(values) == 1 else np.concatenate(values), is_covered)

    def prefetcher(self, options: ReadOptions) -> Prefetcher:
        return _Prefetcher(self, options)

    def encoded(self, ids: np.ndarray, block: Block) -> EncodedBatch:
        """The batch of these samples, whose bytes are in `block`."""
        allocations, taken = self.storage.allocations, self.metadata.take(ids)  # Much faster than indexing a column.
        rows = {
            name: taken[member] if np.may_share_memory(column.metadata, self.metadata) else column.metadata[ids]
            for member, (name, column) in zip(taken.dtype.names or (), self.columns.items(), strict=True)
        }
        region = Region(*block, allocations.pointers, allocations.sizes)
        return EncodedBatch(region, rows, allocations.sizes_for_batch, self.sample_error)

    def _make_field(self, number: int, name: str) -> Field:
        first = self.storage.parts[0]
        if name in self._custom_fields:
            return self._custom_fields[name].from_binary(first.descriptors[number]["arguments"])
        if first.type_ids[number] == layout.TypeId.CUSTOM:
            raise NeedsFieldClass(
                f"{self.path}: {name!r} is a custom field. Give its class, as custom_fields={{{name!r}: TheClass}} "
                "to a Loader or as custom_handlers to a Reader."
            )
        try:
            return FIELD_CLASSES[first.type_ids[number]].from_binary(first.descriptors[number]["arguments"])
        except ValueError as error:
            raise self.storage.damaged(f"the description of its field {name!r} is damaged: {error}") from error

    def _read_metadata(self, part: Tables) -> np.ndarray:
        metadata = part.read_metadata(layout.row_type(field.metadata_type for field in self._fields.values()))
        for number, (name, field) in enumerate(self._fields.items()):
            # A subclass that replaces both ends may store its values in any way.
            if isinstance(field, BuiltinField) and (inherits(field, "encode") or inherits(field, "get_decoder_class")):
                faults = field.faults(metadata[layout.member(number)], part.allocations.owned_sizes, part.size)
                for fault, samples in faults.items():
                    if samples.any():
                        raise part.damaged(f"{part.describe_sample(int(samples.argmax()))} has {fault} in {name!r}")
        if self.storage.cache and part.is_remote:  # Now, so that the cache also keeps any values that it is made of.
            self._fingerprints[part] = part.fingerprint(metadata, len(self.storage.parts))
        part.finish_opening()
        return metadata

    def _join(self, stored: list[np.ndarray]) -> tuple[np.ndarray, dict[str, Column]]:
        """The rows of all the files, with addresses in place of their pointers, and a column for each field."""
        fields, files = self._fields, self.storage
        if len(stored) == 1:
            return stored[0], {
                name: Column(name, fields[name], stored[0][layout.member(n)]) for n, name in enumerate(fields)
            }
        metadata = np.concatenate([rows.view(np.uint8) for rows in stored]).view(stored[0].dtype)  # With the padding.
        bases, columns = np.repeat(files.bases, files.counts), {}
        for number, (name, field) in enumerate(fields.items()):
            rows, as_stored = metadata[layout.member(number)], None
            if not (isinstance(field, BuiltinField) and inherits(field, "encode", "metadata_type")):
                rows.flags.writeable = False
                rows, as_stored = rows.copy(), (rows, bases)
            elif isinstance(field, TiedField) and (stray := Agreement(field).first_stray(rows)):
                raise DatasetError(
                    f"{files.part_of(stray[0])[0].path} cannot be one dataset with the files before it, "
                    f"because of its field {name!r}: {stray[1]}. Leave it out, or write the files alike."
                )
            for pointers in _known_pointers(field, rows):
                pointers += bases.astype(pointers.dtype)
            rows.flags.writeable = False
            columns[name] = Column(name, field, rows, as_stored=as_stored)
        metadata.flags.writeable = False
        return metadata, columns

    def _turn_lossless_images(self) -> None:
        """Their columns gain each photo's EXIF orientation, and give its upright size."""
        files = self.storage
        for number, (name, column) in enumerate(self.columns.items()):
            is_lossless = [layout.is_lossless(part.descriptors[number]) for part in files.parts]
            if any(is_lossless) and column.metadata.dtype == layout.IMAGE_METADATA and column.as_stored is None:
                sizes = files.allocations.owned_sizes(column.metadata["data_ptr"])
                rows = upright_metadata(column.metadata, sizes, np.repeat(is_lossless, files.counts))
                self.columns = {**self.columns, name: Column(name, column.field, rows)}

    def _check_annotations(self) -> None:
        """Each needs its image, and a mask that image's size."""
        for part in self.storage.parts:
            ids, sizes, count = part.description.image_ids, part.description.original_sizes, part.num_samples
            if (ids and len(ids) != count) or (sizes and len(sizes) != 2 * count):
                raise part.damaged("its description does not have an id or a size for each sample")
        for name, column in self.columns.items():
            if isinstance(field := column.field, TiedField):
                image = self.columns.get(field.of)
                if image is None or not image.has_members("height", "width"):
                    raise self.storage.damaged(
                        f"its field {name!r} is tied to {field.of!r}, which is no field of images"
                    )
                for side in filter(column.has_members, ("height", "width")):
                    if (misfits := column.metadata[side] != image.metadata[side]).any():
                        raise self.sample_error(int(misfits.argmax()), f"has another {side} in {name!r} than its image")


class _Prefetcher:
    def __init__(self, dataset: FfcvDataset, options: ReadOptions) -> None:
        from ....storage.remote.store import open_store  # It needs Numba, which `info` and `verify` do without.

        self.store, self._dataset = open_store(dataset.storage, *options[:5]), dataset
        self.check = self.store.check

    def stream(
        self, batches: Iterable[Any], fields: Collection[str]
    ) -> Generator[tuple[Any, EncodedBatch], None, None]:
        with closing(self.store.stream(batches)) as blocks:
            yield from ((batch, self._dataset.encoded(batch.ids, block)) for batch, block in blocks)


def _known_pointers(field: Field, rows: np.ndarray) -> list[np.ndarray]:
    """Views of the members that a built-in decoder takes for pointers, whichever field it is put to work on."""
    if rows.dtype.names:
        members = [rows[name] for name in ("ptr", "data_ptr") if name in rows.dtype.names]
    else:
        members = [rows] if hasattr(field, "shape") and hasattr(field, "dtype") else []
    return [member for member in members if member.ndim == 1 and member.dtype in (np.uint64, np.int64)]


def _reopen(
    paths: list[str], fields: dict[str, type[Field]], fingerprint: str, cache: tuple[Any, Any] | None
) -> Dataset:
    dataset = FfcvDataset(FfcvFiles(paths, DiskCache(*cache) if cache else None), fields)
    if dataset.fingerprint != fingerprint:
        raise DatasetError(f"{dataset.path} has been replaced since this Reader opened it. Open it again.")
    return dataset
