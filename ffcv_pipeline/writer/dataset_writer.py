"""Writing a dataset file from Python."""

import operator
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._utils.changes import RemarkCounts
from .._utils.limits import shortage
from .._utils.machine import usable_cores
from .._utils.progress import Progress
from .._utils.text import printable
from ..errors import ConfigError, SampleError, WriteError
from ..fields import Field, RGBImageField
from ..format import layout
from ..format.extension import Description
from ..sources.names import are_imagenet_classes
from .assembler import Assembler
from .chunk import pickled
from .feed import Feed, write_feed
from .output import open_output, shown
from .partial_file import translate_resource_errors
from .schema import Schema
from .shards import ShardRun

_INDICES_A_BLOCK = 1 << 14
_IMAGE_SETTINGS = ("write_mode", "max_resolution", "smart_threshold", "jpeg_quality")


class DatasetWriter:
    """Writes a dataset file. Its bytes depend on the samples, the fields and `seed`, not on the number of workers.

    The file gets its name when it is complete. Until then, and after any failure, that name keeps what it had.
    There is one warning for each kind of change that the fields made to the samples, such as turning a photo upright.

    Args:
        fname: The file to write, or a URL such as "s3://bucket/train.ffcv". Missing folders are made. A file that is
            there is replaced only if it is a dataset, is empty, or has a name that ends in .ffcv or .beton.
        fields: A field for each name, in the order of a sample's values.
        page_size: A power of two, at least 2 MiB. A sample that fits in a page is not split between two.
        num_workers: Processes that read and encode samples. Below 1, one for each usable core.
        seed: Decides the order under `shuffle_indices`, and which images become JPEG under "proportion".
        class_names: What each label stands for. It comes back as `Reader.class_names`.
        progress: Whether to report progress on standard error.
        skip_bad: Leave out a sample that a field refuses, or for which `dataset[i]` raises, instead of stopping. There
            is one warning, and afterwards `skipped` has a name and a reason for each. The file keeps them too.
    """

    def __init__(
        self,
        fname: str | os.PathLike[str],
        fields: Mapping[str, Field],
        page_size: int = layout.DEFAULT_PAGE_SIZE,
        num_workers: int = -1,
        *,
        seed: int = 0,
        class_names: Iterable[str] | None = None,
        progress: bool = True,
        skip_bad: bool = False,
    ) -> None:
        self.fname = fname
        self.fields = fields
        self.page_size = operator.index(page_size)
        self.num_workers = operator.index(num_workers) if num_workers >= 1 else usable_cores()
        self.seed = operator.index(seed)
        if isinstance(class_names, Mapping | set | frozenset | str):
            raise ConfigError(f"class_names is a {type(class_names).__name__}. Give a list, in the labels' order.")
        self.class_names = None if class_names is None else [str(name) for name in class_names]
        if not layout.is_page_size(self.page_size):
            raise ConfigError(f"page_size is {page_size:,}. Give a power of two from 2 MiB (1 << 21) to 2 GiB.")
        if self.seed < 0:
            raise ConfigError(f"seed is {seed}. Give 0 or more.")
        self._schema = Schema(fields, upright=not are_imagenet_classes(self.class_names or ()))
        self.metadata_type = self._schema.row_type
        self._shows_progress = progress
        self.skip_bad = skip_bad
        self.skipped: list[tuple[str, str]] = []

    def from_indexed_dataset(
        self,
        dataset: Any,
        indices: Iterable[int] | None = None,
        chunksize: int = 100,
        shuffle_indices: bool = False,
    ) -> None:
        """Write `dataset[i]`, a tuple of one value for each field, for each i.

        Args:
            dataset: Anything with `__getitem__` and `__len__`. Workers are forked, so it need not pickle.
            indices: The samples to write, in this order. By default all of them.
            chunksize: Samples that a worker takes at a time: fewer if they are large, more if they are quick to
                encode. It has no effect on the file.
            shuffle_indices: Store the samples in an order drawn from `seed`. `indices` itself is left as it is.
        """
        if chunksize < 1:
            raise ConfigError(f"chunksize is {chunksize}. Give 1 or more.")
        order = _index_array(dataset, indices)
        if shuffle_indices:
            np.random.default_rng(self.seed).shuffle(order)

        def load(index: int) -> Any:
            try:
                return dataset[index]
            except Exception as error:
                problem = f"dataset[{index}] raised {type(error).__name__}: {error}"
                if self.skip_bad and not shortage(error):
                    raise SampleError(problem) from error
                raise WriteError(f"Cannot write sample {index}: {problem}") from error

        classes = getattr(dataset, "wnids", getattr(dataset, "classes", None))  # as torchvision names them
        is_imagenet = isinstance(classes, list) and are_imagenet_classes([str(name) for name in classes])
        feed = Feed(len(order), _as_python_values(order), load, "sample {}".format, task_length=chunksize)
        self._write(feed, Schema(self.fields, upright=False) if is_imagenet else self._schema)

    def from_iterable(self, samples: Iterable[Any]) -> None:
        """Write the samples in the order in which they come. The file is the one that a list of them would give.

        Args:
            samples: A generator, an `IterableDataset` or any other iterable of tuples, of any length. It is read once,
                in this process, and each sample is pickled for a worker. So yield an image's path or encoded bytes
                rather than its pixels: the workers then do the decoding. A path is read before the next sample is
                asked for, so its file may be reused.
        """
        if isinstance(samples, str | bytes | Mapping) or not (
            isinstance(samples, Iterable) or hasattr(samples, "__getitem__")
        ):
            raise ConfigError(
                f"samples is a {type(samples).__name__}. Give an iterable of tuples, such as a generator."
            )

        def load(ref: _Pickled) -> Any:
            if ref.problem:
                raise SampleError(ref.problem)
            return pickle.loads(ref.sample)

        refs = _pickle_each(samples, self._schema)
        self._write(Feed(None, refs, load, str, ref_size=lambda ref: len(ref.sample)), self._schema)

    def _write(self, feed: Feed, schema: Schema) -> None:
        description = self._description()
        if self.skip_bad:
            feed.on_bad = lambda ref, reason: description.skipped.append([feed.describe(ref), reason])
        with translate_resource_errors(shown(self.fname)), open_output(self.fname, self._shows_progress) as file:
            self.num_samples = write_feed(
                file,
                feed,
                schema,
                description,
                seed=self.seed,
                num_workers=self.num_workers,
                page_size=self.page_size,
                show_progress=self._shows_progress,
            )
        self._report(feed.changes, description, stacklevel=4)

    def from_webdataset(self, shards: Sequence[str], pipeline: Callable[[Any], Iterable[Any]]) -> None:
        """Write the shards' samples, in order.

        Args:
            shards: Paths or URLs of tar files.
            pipeline: Takes a `WebDataset` of one shard and returns an iterable of tuples. It runs once for each shard.
        """
        names = [os.fspath(shard) for shard in ([shards] if isinstance(shards, str | os.PathLike) else shards)]
        run, name = ShardRun(names, pipeline, self._schema, self.seed, self.skip_bad), shown(self.fname)
        progress = Progress(f"{os.path.basename(name)}, shards", len(names), enabled=self._shows_progress)
        description = self._description()
        with translate_resource_errors(name), open_output(self.fname, self._shows_progress) as file:
            assembler = Assembler(file, self._schema, self.page_size, run.encode(file, self.num_workers, progress))
            run.place(file, assembler)
            description.skipped = run.skipped
            assembler.finish(description)
        self.num_samples = assembler.count
        self._report(run.changes, description, stacklevel=3)

    def _report(self, changes: RemarkCounts, description: Description, stacklevel: int) -> None:
        self.skipped = [(name, reason) for name, reason in description.skipped]
        lines = list(changes.lines())
        if self.skipped:
            lines.append(
                "Skipped {:,} bad sample(s), which `skipped` lists. The first is {}: {}.".format(
                    len(self.skipped), *self.skipped[0]
                )
            )
        for line in lines:
            warnings.warn(printable(f"{shown(self.fname)}: {line}"), stacklevel=stacklevel)

    def _description(self) -> Description:
        images = {name: _settings(field) for name, field in self.fields.items() if type(field) is RGBImageField}
        return Description(self.class_names, {"seed": self.seed, "fields": images})


class _Pickled(NamedTuple):
    number: int
    sample: bytes
    problem: str = ""

    def __str__(self) -> str:
        return f"sample {self.number}"


def _pickle_each(samples: Iterable[Any], schema: Schema) -> Iterator[_Pickled]:
    """At once, because a generator may fill the same array or file again for its next sample."""
    number = 0
    try:
        for sample in samples:
            yield _pickle_one(number, sample, schema)
            number += 1
    except Exception as error:
        raise WriteError(
            f"Cannot write sample {number}: the iterable raised {type(error).__name__}: {error}"
        ) from error


def _pickle_one(number: int, sample: Any, schema: Schema) -> _Pickled:
    problem = "{1}"
    try:
        sample = schema.read_paths(sample)
        problem = "it cannot be pickled for a worker ({0}: {1})"
        return _Pickled(number, pickled(sample))
    except Exception as error:  # Pickling a PIL image decodes it, so that can fail in any way.
        if shortage(error):
            raise
        return _Pickled(number, b"", problem.format(type(error).__name__, error))


def _settings(field: RGBImageField) -> dict[str, Any]:
    settings = {name: getattr(field, name) for name in _IMAGE_SETTINGS} | {"compress_probability": field.proportion}
    if field.max_short_side is not None:
        settings["max_short_side"] = field.max_short_side
    return {name: np.asarray(value).item() for name, value in settings.items()}


def _index_array(dataset: Any, indices: Iterable[int] | None) -> np.ndarray:
    if indices is None:
        if not hasattr(dataset, "__len__"):
            raise ConfigError(f"A {type(dataset).__name__} has no length. Give it __len__, or pass indices.")
        return np.arange(len(dataset))
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    order = np.asarray(indices if hasattr(indices, "__array__") else list(indices)).copy()
    if order.ndim != 1 or order.dtype == bool:
        raise ConfigError("indices must be a flat list of the samples to write. For a mask, use np.flatnonzero(mask).")
    return order


def _as_python_values(order: np.ndarray) -> Iterator[Any]:
    for first in range(0, len(order), _INDICES_A_BLOCK):
        yield from order[first : first + _INDICES_A_BLOCK].tolist()
