"""What is known of a set of image files before any of them is opened."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import xxhash

from ...errors import DatasetError
from ...fields.base import BuiltinField
from ...storage.files import File, FileSet
from ...storage.remote.cache import DiskCache
from ...storage.remote.requests import for_each
from ..listing import Extent, Names, Size


class Decoding(Protocol):
    """How a sample's bytes become pixels. The methods raise SampleError, and run on several threads at once."""

    @property
    def upright(self) -> bool | None:
        """Whether EXIF orientation is applied. None if `is_turned` has to be asked about each image that has one."""

    def is_turned(self, sample_id: int, data: bytes, stored: Size) -> bool: ...

    def size(self, sample_id: int, data: bytes) -> Size:
        """The height and width of what `decode` gives, from the headers."""

    def decode(self, sample_id: int, data: bytes) -> np.ndarray:
        """H x W x 3 uint8."""


class Annotation(NamedTuple):
    """A field besides the image and the label.

    `load` takes a sample's id and its image's height and width. `version` gives a key for what is cached of the field.
    """

    field: BuiltinField
    load: Callable[[int, int, int], Any]
    version: Callable[[], object]


@dataclass(frozen=True)
class ImageList:
    """The samples have the fields `image`, `label` if there are labels, and then the annotations.

    Attributes:
        path: What messages call the dataset.
        locate: Where a sample's image lies. Its path is absolute, or with `is_remote` a URL.
        where: A sample's image as a user would look for it.
        sizes: Each image's bytes, if those are known.
        settings: What else describes the samples, in plain values. It is a part of the fingerprint.
        source_folder: The last part of the path that the names start from. Renaming it changes no fingerprint.
        notes: What the user should know about the listing. Those that start with "Warning: " need their attention.
    """

    path: str
    names: Names
    locate: Callable[[int], Extent]
    where: Callable[[int], str]
    decoding: Decoding
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    sizes: np.ndarray | None = None
    is_remote: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    source_folder: str = ""
    notes: Sequence[str] = ()
    image_ids: Sequence[int | str] | None = None
    category_ids: list[int | str | None] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Of the names, the labels and the settings. No file is looked at."""
        state = xxhash.xxh3_64(ascii((self.class_names, list(self.annotations), self.settings)).encode())
        for part in (self.labels, self.sizes):
            state.update(b"" if part is None else part.astype("<i8").tobytes())
        state.update(self.names.data)
        return state.hexdigest()


class _Archive(File):
    """`chosen` stands for the members that are loaded, by whose numbers the disk cache keeps them."""

    chosen = ""

    def cache_key(self) -> str | None:
        return (key := super().cache_key()) and f"{key} {self.chosen}"


class Archives(FileSet):
    """Archives behind URLs. Storage numbers their images in the order in which they lie: `members` has each id's."""

    def __init__(self, images: ImageList, cache: DiskCache | None) -> None:
        numbers: dict[str, int] = {}
        located = map(images.locate, range(len(images.names)))
        rows = ((numbers.setdefault(url, len(numbers)), offset, max(size or 0, 0)) for url, offset, size in located)
        files, offsets, sizes = np.fromiter(rows, (np.int64, 3), len(images.names)).T
        self._images, self._ids = images, np.lexsort((offsets, files))
        self.members = np.argsort(self._ids)
        opened: dict[str, _Archive] = {}
        for_each(lambda url: opened.update({url: _Archive(url)}), list(numbers))
        parts = [opened[url] for url in numbers]
        super().__init__(images.path, parts, np.bincount(files).tolist(), cache)
        for part, own in zip(parts, np.split(self._ids, self.first_ids[1:]), strict=True):
            part.chosen = xxhash.xxh3_64_hexdigest(offsets[own].tobytes())
            part.finish_opening()
        starts = (self.bases[files] + offsets)[self._ids]
        self._extents = starts, starts + sizes[self._ids]

    @property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        return self._extents

    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        return DatasetError(f"{self._images.where(int(self._ids[sample_id]))} {problem}.")
