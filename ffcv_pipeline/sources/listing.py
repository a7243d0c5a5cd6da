"""The contract between the formats and the rest: a `Match` lists `Split`s, and a split gives a `Listing`."""

import enum
import itertools
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._utils.limits import shortage
from .._utils.text import format_list
from ..errors import Error, SampleError
from ..fields import Field

BROKEN_LINK = -1  # as the size of an archive's member
_NAMES_AT_ONCE = 1 << 12
Size = tuple[int, int]  # height and width


class Extent(NamedTuple):
    """Where an image's bytes lie: a whole file, or a member of an uncompressed archive."""

    path: str
    offset: int = 0
    size: int | None = None


Content = Extent | bytes
# An image's index, with its content unless a worker can find that by the index.
SampleRef = tuple[int, Content | None]


def read(content: Content, what: str = "it") -> bytes:
    """Raises SampleError, whose text starts with `what`."""
    if isinstance(content, bytes):
        return content
    try:
        if content.size == BROKEN_LINK:
            raise OSError("it is a link to a file that the archive does not hold")
        descriptor = os.open(content.path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a named pipe would otherwise wait.
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError("not a regular file")
            return os.pread(descriptor, status.st_size if content.size is None else content.size, content.offset)
        finally:
            os.close(descriptor)
    except OSError as error:
        if shortage(error):
            raise
        raise SampleError(f"{what} cannot be read ({error.strerror or error})") from error


class Names(Sequence[str]):
    """Many names in one block. Name i is the C string at `data[starts[i]]`, in the file system's encoding."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.starts = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1)

    @staticmethod
    def pack(names: Sequence[str], prefix: str = "") -> bytes:
        return os.fsencode(prefix + f"\0{prefix}".join(names) + "\0") if names else b""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), _NAMES_AT_ONCE):
            end = self.starts[min(first + _NAMES_AT_ONCE, len(self))] - 1
            yield from os.fsdecode(self.data[self.starts[first] : end]).split("\0")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(number := range(len(self))[index], range):
            return [self[each] for each in number]
        return os.fsdecode(self.data[self.starts[number] : self.starts[number + 1] - 1])


class Images(ABC):
    """The images of one split, in source order.

    Attributes:
        names: Relative to the source, so that the written file is the same wherever the source lies.
        origin: The last part of the path that the names start from. It tells train/a.jpg from val/a.jpg.
        notes: What the user should know about the listing.
    """

    names: Names
    origin: str
    notes: Sequence[str] = ()

    @abstractmethod
    def where(self, index: int) -> str:
        """The image as the user would look for it."""

    @abstractmethod
    def stat(self) -> tuple[np.ndarray, int]:
        """Byte counts that change with the source, and its last change in nanoseconds. It may visit every file."""

    @abstractmethod
    def fetch(self, chosen: np.ndarray, rng: np.random.Generator | None) -> Iterator[tuple[int, Content]]:
        """Each of the ascending indices `chosen` with its content, in that order or shuffled by `rng`."""

    def refs(self, chosen: np.ndarray, rng: np.random.Generator | None, part: range) -> Iterator[SampleRef]:
        """The positions `part` of `fetch`. A streamed shuffle depends on all that was read before them."""
        if rng is None:
            return self.fetch(chosen[part.start : part.stop], None)
        return itertools.islice(self.fetch(chosen, rng), part.start, part.stop)

    def resolve(self, ref: SampleRef) -> Content:
        assert ref[1] is not None
        return ref[1]

    def probe(self, chosen: np.ndarray, count: int) -> Iterator[tuple[int, Content]]:
        """About `count` images that are cheap to fetch and stand for `chosen`. They are the same every time."""
        picks = np.random.default_rng(0).choice(len(chosen), min(count, len(chosen)), replace=False)
        return self.fetch(chosen[np.sort(picks)], None)


class SeekableImages(Images):
    """Images that can be read in any order, which allows a full shuffle and loading in place."""

    @abstractmethod
    def extent(self, index: int) -> Extent: ...

    def fetch(self, chosen: np.ndarray, rng: np.random.Generator | None) -> Iterator[tuple[int, Content]]:
        for index in map(int, chosen if rng is None else rng.permutation(chosen)):
            yield index, self.extent(index)

    def refs(self, chosen: np.ndarray, rng: np.random.Generator | None, part: range) -> Iterator[SampleRef]:
        order = chosen if rng is None else rng.permutation(chosen)
        return zip(order[part.start : part.stop].tolist(), itertools.repeat(None))

    def resolve(self, ref: SampleRef) -> Content:
        return self.extent(ref[0]) if ref[1] is None else ref[1]


class Values(ABC):
    """What the images have besides their labels, such as a caption or a mask each. It becomes one field."""

    field: Field

    @abstractmethod
    def load(self, index: int, height: int, width: int) -> Any:
        """The value for an image of that size. It runs in a worker, and raises SampleError if the value is at fault."""

    @abstractmethod
    def signature(self) -> Iterable[bytes]:
        """Bytes that would change if the values did."""

    def modified(self) -> int:
        """When a file that only these values come from last changed, in nanoseconds."""
        return 0

    def is_upright(self, index: int, stored: Size, turned: Size) -> bool | None:
        """Whether an image with an EXIF rotation was annotated after turning it, or None if that does not matter."""
        return None


@dataclass
class Classes:
    """A label is an index into `names`. `aliases` holds other names by which a class can be asked for."""

    names: list[str]
    aliases: dict[str, int] = field(default_factory=dict)
    are_names: bool = False  # A table gave names, so one that looks like a number is a name too.

    def labels(self) -> dict[str, int]:
        return self.aliases | {name: label for label, name in enumerate(self.names)}


Choose = Callable[[Classes], list[int]]  # gives the labels to keep, ascending


@dataclass
class Listing:
    """One split as its format reads it. `labels` refer to its own `classes`, which `splits` then renumbers.

    Without labels, `classes` are those that the annotations number, if there are any. Then `complete` gives the
    listing that has the values and the notes. It takes a function that looks for the training split, whose classes
    number this one's, and a `Choose` if the user wants only some classes.
    """

    images: Images
    labels: np.ndarray | None = None
    classes: Classes = field(default_factory=lambda: Classes([]))
    numbered: bool = False  # The source itself holds the labels as numbers, and they are to be kept.
    notes: list[str] = field(default_factory=list)
    values: dict[str, Values] = field(default_factory=dict)  # by the field's name
    complete: Callable[[Callable[[], "Split | None"], Choose | None], "Listing"] | None = None
    image_ids: Sequence[int | str] | None = None  # what the source calls each image
    category_ids: list[int | str | None] | None = None  # and each class


class Priority(enum.IntEnum):
    """Of several formats that match, the highest is read. A tie is an error."""

    NOT_CLASSES = enum.auto()  # folders that seem to be something else
    FALLBACK = enum.auto()  # any folder with images
    UNUSABLE = enum.auto()  # a file that may or may not belong to the dataset
    TABLE = enum.auto()
    ARCHIVES = enum.auto()
    OFFICIAL_ARCHIVES = enum.auto()
    FILES = enum.auto()  # labelled images that are unpacked
    OVERRIDES_FOLDERS = enum.auto()  # annotations that show the folders to be no classes


class Split(ABC):
    """A split that has been recognised but not yet read through."""

    description: str  # such as "class folders in /data/train"
    priority = Priority.FILES
    is_compressed = False

    @abstractmethod
    def read(self, workers: int) -> Listing:
        """List the images without opening any of them or asking for its size."""

    def classes(self, workers: int) -> Classes:
        """Formats override this where the classes can be told without listing every image."""
        return self.read(workers).classes


@dataclass
class Refused(Split):
    """A split that cannot be used. The error is raised only if this split is chosen."""

    description: str
    error: Error
    priority: Priority

    def read(self, workers: int) -> Listing:
        raise self.error


# The splits that a format has found, by name. The key is None where nothing says which split it is.
Match = dict[str | None, Split]


def skipped_notes(kinds: Mapping[str, Sequence[object]]) -> list[str]:
    """A line for each kind of thing that there is any of."""
    return [f"Passed over {what}: {format_list(which)}." for what, which in kinds.items() if which]
