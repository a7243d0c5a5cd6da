"""Finding every damaged sample in a dataset."""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .._utils.machine import usable_cores
from .._utils.progress import Progress
from ..errors import DatasetError
from ..fields import JSONField, RGBImageField
from ..fields.base import deserialise
from ..format import Tables
from ..format.extension import checksum
from ..format.names import Names
from ..imaging.opencv import complaints
from ..reader import Reader
from ..storage.remote.urls import CONNECTIONS
from .opening import open_dataset

_BYTES_A_READ = 1 << 23
_READING_THREADS = 4  # Enough requests in flight to keep a disk busy while others are hashed.
_FETCHING_THREADS = 12
_SAMPLES_A_ROUND = 256

Problem = tuple[int, str]  # a sample, and how the sentence about it goes on


class Verification:
    """Creating one checks the tables, and raises DatasetError if they are damaged."""

    def __init__(self, names: Names) -> None:
        self.tables, self._reader = open_dataset(names)
        for part in self.tables.parts:
            part.check_unread_tables()

    @property
    def extent(self) -> str:
        """What a clean result proves."""
        if self.tables.checksums is not None:
            return "The tables and every value match their checksums."
        parts = self.tables.parts
        unchecked = sum(part.checksums is None for part in parts)
        lack = "It has no checksums" if len(parts) == 1 else f"No checksums are in {unchecked:,} of its files"
        there = "" if len(parts) == 1 else " there"
        if self._reader:
            return f"{lack}, so everything{there} was decoded; a changed raw pixel or number cannot be noticed."
        return f"{lack}, and its custom fields cannot be decoded here, so its values{there} were only read."

    def problems(self) -> Iterator[Problem]:
        yield from self._read_everything()
        if self.tables.checksums is None and self._reader:
            parts = self.tables.parts
            is_unchecked = np.repeat([part.checksums is None for part in parts], [part.num_samples for part in parts])
            yield from _decode(self._reader, np.flatnonzero(is_unchecked))

    def _read_everything(self) -> Iterator[Problem]:
        tables = self.tables
        work = [
            (part, run, int(first))
            for part, first in zip(tables.parts, tables.first_ids, strict=True)
            for run in _runs(part)
        ]
        count = _FETCHING_THREADS if tables.is_remote else _READING_THREADS
        with _threads(count) as threads, Progress("Checking values", len(tables.allocations)) as progress:
            for (_, run, first), problems in zip(
                work, threads.map(lambda item: _check_run(*item[:2]), work), strict=True
            ):
                yield from ((first + sample_id, problem) for sample_id, problem in problems)
                progress.advance(len(run))


def _runs(file: Tables) -> Iterator[range]:
    """Neighbouring entries of the allocation table, to be read at once."""
    blocks = file.allocations.pointers // _BYTES_A_READ
    bounds = [*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(blocks)]
    return itertools.starmap(range, itertools.pairwise(bounds))


def _check_run(file: Tables, run: range) -> list[Problem]:
    entries = file.allocations.table[run.start : run.stop].tolist()
    start = entries[0][1]
    try:
        data = file.read(start, entries[-1][1] + entries[-1][2] - start).data
    except DatasetError:
        if file.is_remote:  # That says nothing about the samples.
            raise
        if len(run) == 1:
            return [(entries[0][0], "cannot be read from the disk")]
        return [problem for entry in run for problem in _check_run(file, range(entry, entry + 1))]
    if file.checksums is None:
        return []
    expected = file.checksums[run.start : run.stop].tolist()
    failed = [
        sample_id
        for (sample_id, pointer, size), value in zip(entries, expected, strict=True)
        if checksum(data[pointer - start : pointer - start + size]) != value
    ]
    if failed and file.is_remote:  # The object may have been replaced, or the bytes damaged on their way.
        file.check_unchanged()
        failed = [sample_id for sample_id in failed if not file.is_intact(sample_id)]
    return [(sample_id, "fails its checksum") for sample_id in failed]


def _decode(reader: Reader, ids: np.ndarray) -> Iterator[Problem]:
    """libjpeg decodes what it can of a damaged JPEG and only complains on standard error, so that is listened to."""
    encoded = [column for column in reader.columns.values() if isinstance(column.field, RGBImageField | JSONField)]

    def decode(sample_id: int) -> str | None:
        for column in encoded:
            try:
                deserialise(column.field, column.metadata[sample_id], reader.tables)
            except ValueError as error:
                if isinstance(error, DatasetError) and reader.tables.is_remote:
                    raise
                return f"has an unreadable {column.name!r}: {error}"
        return None

    if not encoded:
        return
    count = CONNECTIONS if reader.tables.is_remote else usable_cores()
    with _threads(count) as threads, Progress("Decoding", len(ids)) as progress:
        for first in range(0, len(ids), _SAMPLES_A_ROUND):
            samples = ids[first : first + _SAMPLES_A_ROUND].tolist()
            with complaints() as complaint:
                problems = list(threads.map(decode, samples))
            for sample_id, problem in zip(samples, problems, strict=True):
                if complaint and not problem:  # Only decoding alone can tell whose it was.
                    with complaints() as own:
                        decode(sample_id)
                    problem = f"has a damaged JPEG: {own[0]}" if own else None
                if problem:
                    yield sample_id, problem
            progress.advance(len(samples))


@contextlib.contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(count)
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest of the file.
