"""What a loader needs of a dataset. Our files are one implementation, and `Reader` is the public face of any."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..errors import DatasetError
from ..fields import BoxesField
from ..format.column import Column
from ..storage.files import FileSet
from ..storage.region import EncodedBatch


class ReadOptions(NamedTuple):
    """The Loader's arguments of these names."""

    os_cache: bool
    cache_bytes: int
    batches_ahead: int
    cache_dir: str | None
    cache_dir_bytes: int | None
    batch_size: int
    num_workers: int


class Checksums(NamedTuple):
    """ALLOCATION records sorted by sample, an XXH3-64 for each, and for each sample whether those are real."""

    entries: np.ndarray
    values: np.ndarray
    is_covered: np.ndarray


class Prefetcher(Protocol):
    """Reads ahead of one loader's batches, on threads of its own."""

    def stream(
        self, batches: Iterable[Any], fields: Collection[str]
    ) -> Generator[tuple[Any, EncodedBatch], None, None]:
        """Each batch, with at least these `fields` of its `ids`. Closing the generator ends the reading."""

    def check(self, ids: np.ndarray) -> None:
        """Raise DatasetError if what was given for these samples has proved unreliable since."""


class Dataset(ABC):
    """It never changes, any thread may use it, and it can be pickled.

    Attributes:
        path: What messages call it.
        columns: The fields, by name, in the order of a sample's tuple.
        class_names: What each label stands for, if that is known.
        image_ids, category_ids: What the source calls each sample and each label, if it has ids for them.
        storage: The large files that hold the samples, unless each sample is a file of its own.
    """

    path: str
    columns: Mapping[str, Column]
    class_names: list[str] | None
    image_ids: Sequence[int | str] | None = None
    category_ids: list[int | str | None] | None = None
    storage: FileSet | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def original_sizes(self) -> np.ndarray:
        """Each image's height and width before any shrinking, as far as the dataset knows them."""
        images = [column for column in self.columns.values() if column.has_members("mode", "height", "width")]
        if not images:
            raise DatasetError(f"{self.path} has no images. Its fields are {', '.join(self.columns)}.")
        boxed = [column.field.of for column in self.columns.values() if isinstance(column.field, BoxesField)]
        table = (self.columns[boxed[0]] if boxed else images[0]).metadata
        return np.column_stack([table["height"], table["width"]]).astype(np.int64)

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """Each sample's path within the source."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the samples and their order, wherever they are stored."""

    @property
    @abstractmethod
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each sample's bytes start and end, for the orders that keep neighbours together."""

    @abstractmethod
    def read(self, ids: np.ndarray) -> EncodedBatch:
        """Read these samples now, and check them against any checksums."""

    def checksums(self) -> Checksums | None:
        """For a loader to check what its prefetcher gives."""
        return None

    @abstractmethod
    def prefetcher(self, options: ReadOptions) -> Prefetcher: ...

    @abstractmethod
    def sample_error(self, sample_id: int, problem: str) -> DatasetError:
        """`problem` continues a sentence about the sample: "fails its checksum"."""
