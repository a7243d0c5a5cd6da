"""An open dataset and its fields."""

import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from .errors import ConfigError, DatasetError, Error
from .fields import Field, RGBImageField
from .fields.base import BuiltinField
from .fields.type_ids import inherits
from .format.column import Column
from .sources.dataset import Dataset
from .sources.formats.ffcv.dataset import FfcvDataset
from .sources.in_place.dataset import InPlaceDataset
from .sources.opening import open_dataset, splits_of
from .sources.options import Options
from .storage.names import Names
from .storage.region import EncodedBatch
from .storage.remote.cache import DiskCache

__all__ = ["Reader"]

_FLAG = re.compile(r"(?:^|[ (])--(?:no-(?=upright))?([a-z][a-z-]+)")  # An option of `write` in a message.


class Reader:
    """Opens a dataset: converted files, or images where they lie. It serves as a torch `Dataset`.

    Args:
        fname: A file or a URL, a pattern such as `"train-*.ffcv"`, or a list of those, which together are one dataset.
            Or, in the same forms, a source of images to load in place: folders, tar files, a table or COCO's JSON.
        custom_handlers: The class of each custom field, by the field's name.
        cache_dir: A local folder that keeps the tables of remote files, and the samples that a Loader fetches.
        cache_dir_bytes: The most that the folder may hold. By default, 80% of the room on its disk.
        transform: For `reader[index]` and DataLoader. It is called on the first image field's value, as a PIL image.
        target_transform: Likewise, on the value of `label`, or else of the first field that is not that image.
        options: For a source, the options of `ffcv-pipeline write` that choose and label its images, such as
            `split="val"`, `classes`, `val_fraction` or `no_labels=True`.

    Attributes:
        handlers: The fields, by name, in the order of a sample's tuple.
        columns: By field name, the field with its metadata.
        class_names: What each label stands for, or None if that is not known.
        settings: How the file was written, or how the source is read. Empty for a file of FFCV's.
        files: The name of each converted file, in the order of their samples. A URL has no credentials here.
        metadata: Only for converted files. One row a sample, with a member for each field: `f0`, `f1` and so on.
        alloc_table: Only for converted files. The `sample_id`, `ptr` and `size` of each stored value, sorted by `ptr`.
    """

    def __init__(
        self,
        fname: "Names | Dataset | Reader",
        custom_handlers: Mapping[str, type[Field]] | None = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        if isinstance(fname, Reader):
            fname = fname.dataset
        cache = None if cache_dir is None else DiskCache(cache_dir, cache_dir_bytes)
        try:
            dataset = open_dataset(fname, custom_handlers, cache, **options)
        except (ConfigError, DatasetError) as error:
            if (flag := _FLAG.search(str(error))) and "ffcv-pipeline write" not in str(error):
                keyword = f"{flag[1].replace('-', '_')}=..."
                error.args = (f"{error} In Python, such options are keywords: Reader(path, {keyword}).",)
            raise
        self._wrap(dataset, fname, transform, target_transform)

    def _wrap(self, dataset: Dataset, file_name: Any, transform: Any = None, target_transform: Any = None) -> None:
        self.transform, self.target_transform = transform, target_transform
        self.dataset, self.file_name, self.path, self.num_samples = dataset, file_name, dataset.path, len(dataset)
        self.columns, self.class_names = dataset.columns, dataset.class_names
        self.cache = dataset.storage and dataset.storage.cache
        self.handlers = {name: column.field for name, column in self.columns.items()}
        self.field_names, self.num_fields = list(self.columns), len(self.columns)
        self._custom_decoders: dict[str, Callable[[int, EncodedBatch], Any]] = {}
        if isinstance(dataset, FfcvDataset):
            files = dataset.storage
            self.files, self.settings = [part.path for part in files.parts], files.description.settings
            self.header, self.page_size, self.field_descriptors = (
                files.header,
                files.page_size,
                files.parts[0].descriptors,
            )
            self.metadata, self.metadata_type = dataset.metadata, dataset.metadata.dtype
            self.alloc_table = files.allocations.table
        elif isinstance(dataset, InPlaceDataset):
            self.files, self.settings = [], dict(dataset.images.settings)

    @property
    def fingerprint(self) -> str:
        """Identifies the contents, or for a source its list of files and their labels. A copy has the same one."""
        return self.dataset.fingerprint

    @cached_property
    def names(self) -> list[str]:
        """Each sample's path within its source. A sample that was written without one has its id."""
        return list(self.dataset.names)

    @cached_property
    def image_ids(self) -> list[int | str]:
        """Each sample's id in its source, such as COCO's `image_id`. Without such ids, its number."""
        return list(self.dataset.image_ids or range(self.num_samples))

    @cached_property
    def category_ids(self) -> list[int | str | None] | None:
        """The source's id for each label, or None if it has no ids. A label that it does not list has None."""
        return self.dataset.category_ids

    @cached_property
    def original_sizes(self) -> np.ndarray:
        """A row of height and width for each image. If it has boxes, this is its size before the writer shrank it."""
        return self.dataset.original_sizes()

    @property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, the addresses at which its stored values start and end."""
        return self.dataset.extents

    @property
    def image_place(self) -> int:
        """Of the value that `transform` gets, in a sample's tuple. :meta private:"""
        for place, field in enumerate(self.handlers.values()):
            if isinstance(field, RGBImageField):
                return place
        raise ConfigError(f"The Reader of {self.path} has a transform, but no image field to give it. Leave it out.")

    @property
    def target_place(self) -> int:
        """Of the value that `target_transform` gets. :meta private:"""
        images = [name for name, field in self.handlers.items() if isinstance(field, RGBImageField)]
        if others := [name for name in self.field_names if name not in images[:1]]:
            return self.field_names.index("label" if "label" in others else others[0])
        raise ConfigError(f"The Reader of {self.path} has a target_transform, but only images. Leave it out.")

    def __len__(self) -> int:
        return self.num_samples

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """The sample's values, checked against their checksums.

        An image is an H x W x 3 RGB array, unless there is a `transform`. A custom field gives what its decoder makes
        of the sample.
        """
        index = operator.index(index)
        if not -self.num_samples <= index < self.num_samples:
            raise IndexError(f"{self.path} has {self.num_samples:,} samples, so there is no sample {index}.")
        index %= self.num_samples
        sample = self.dataset.read(np.array([index]))
        transformed = None if self.transform is None else self.image_place
        values = [
            self.transform(self._open_image(index, sample, column))
            if place == transformed
            else self._decode(index, sample, column)
            for place, column in enumerate(self.columns.values())
        ]
        if self.target_transform is not None:
            values[self.target_place] = self.target_transform(values[self.target_place])
        return tuple(values)

    def __repr__(self) -> str:
        return f"<Reader of {self.path}: {self.num_samples:,} samples of {', '.join(self.field_names)}>"

    def __getstate__(self) -> tuple[Any, ...]:
        return self.dataset, self.file_name, self.transform, self.target_transform

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._wrap(*state)

    def _open_image(self, sample_id: int, sample: EncodedBatch, column: Column) -> Image.Image:
        return Image.fromarray(self._decode(sample_id, sample, column))

    def _decode(self, sample_id: int, sample: EncodedBatch, column: Column) -> Any:
        field, name = column.field, column.name
        if not (isinstance(field, BuiltinField) and inherits(field, "get_decoder_class")):
            if name not in self._custom_decoders:
                from .pipeline.adapter import sample_decoder  # It needs torch and Numba.

                self._custom_decoders[name] = sample_decoder(column)
            return self._custom_decoders[name](sample_id, sample)
        try:
            return field.deserialise(sample.rows[name][0], sample.value)
        except Error:
            raise
        except ValueError as error:
            raise sample.sample_error(sample_id, f"has an unreadable {name!r}: {error}") from error


def open_for_preset(source: Names | Reader, train: bool, arguments: dict[str, Any]) -> Reader:
    """Takes `write`'s options out of a preset's keyword `arguments`, and leaves the Loader's.

    Of a source that has both splits, or with `val_fraction`, `train` chooses the split unless `split` does.
    """
    options = {field.name: arguments.pop(field.name) for field in fields(Options) if field.name in arguments}
    if isinstance(source, Reader) and not options:
        return source
    if not isinstance(source, Reader) and not options.get("split"):
        has_both = options.get("val_fraction") is not None or {"train", "val"} <= set(splits_of(source))
        options |= {"split": "train" if train else "val"} if has_both else {}
    cache = {name: arguments.get(name) for name in ("cache_dir", "cache_dir_bytes")}
    return Reader(source, arguments.get("custom_fields"), **cache, **options)
