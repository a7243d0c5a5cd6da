"""Finding every damaged sample in a dataset."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .._utils.credentials import without_credentials
from .._utils.machine import usable_cores
from .._utils.progress import Progress
from ..errors import DatasetError
from ..fields import JSONField, RGBImageField
from ..imaging.opencv import complaints
from ..sources.dataset import Dataset
from ..sources.opening import is_source
from ..storage.names import Names, as_list
from ..storage.remote.urls import CONNECTIONS
from .summary import open_converted

_READING_THREADS = 4  # Enough requests in flight to keep a disk busy while others are hashed.
_FETCHING_THREADS = 12
_SAMPLES_A_ROUND = 256

Problem = tuple[int, str]  # a sample, and how the sentence about it goes on


class Verification:
    """Creating one checks the tables, and raises DatasetError if they are damaged."""

    def __init__(self, names: Names) -> None:
        if is_source(names):
            raise DatasetError(
                f"{without_credentials(as_list(names)[0])} is a folder or another source of images, which has no "
                "checksums. Give a dataset file, or a pattern such as '*.ffcv'."
            )
        self.files, self._dataset = open_converted(names)
        for part in self.files.parts:
            part.check_unread_tables()

    @property
    def extent(self) -> str:
        """What a clean result proves."""
        if all(part.has_checksums for part in self.files.parts):
            return "The tables and every value match their checksums."
        parts = self.files.parts
        unchecked = sum(part.checksums is None for part in parts)
        lack = "It has no checksums" if len(parts) == 1 else f"No checksums are in {unchecked:,} of its files"
        there = "" if len(parts) == 1 else " there"
        if self._dataset:
            return f"{lack}, so everything{there} was decoded; a changed raw pixel or number cannot be noticed."
        return f"{lack}, and its custom fields cannot be decoded here, so its values{there} were only read."

    def problems(self) -> Iterator[Problem]:
        yield from self._read_everything()
        if self._dataset:
            parts = self.files.parts
            is_unchecked = np.repeat([part.checksums is None for part in parts], [part.num_samples for part in parts])
            yield from _decode(self._dataset, self.files.is_remote, np.flatnonzero(is_unchecked))

    def _read_everything(self) -> Iterator[Problem]:
        files = self.files
        work = [
            (part, run, int(first))
            for part, first in zip(files.parts, files.first_ids, strict=True)
            for run in part.runs()
        ]
        count = _FETCHING_THREADS if files.is_remote else _READING_THREADS
        with _threads(count) as threads, Progress("Checking values", len(files.allocations)) as progress:
            for (_, run, first), problems in zip(
                work, threads.map(lambda item: item[0].verify(item[1]), work), strict=True
            ):
                yield from ((first + sample_id, problem) for sample_id, problem in problems)
                progress.advance(len(run))


def _decode(dataset: Dataset, is_remote: bool, ids: np.ndarray) -> Iterator[Problem]:
    """libjpeg decodes what it can of a damaged JPEG and only complains on standard error, so that is listened to."""
    encoded = [column for column in dataset.columns.values() if isinstance(column.field, RGBImageField | JSONField)]

    def decode(sample_id: int) -> str | None:
        for column in encoded:
            try:
                sample = dataset.read(np.array([sample_id]))
                column.field.deserialise(sample.rows[column.name][0], sample.value)
            except ValueError as error:
                if isinstance(error, DatasetError) and is_remote:
                    raise
                return f"has an unreadable {column.name!r}: {error}"
        return None

    if not (encoded and len(ids)):
        return
    count = CONNECTIONS if is_remote else usable_cores()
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
