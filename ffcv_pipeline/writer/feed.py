"""Passing a sequence of samples through the workers and into the file."""

import itertools
import mmap
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._utils.changes import RemarkCounts, collecting
from .._utils.pool import Pool
from .._utils.progress import Progress
from ..errors import SampleError, WriteError
from ..format.extension import Description
from .assembler import Assembler, Placement
from .chunk import Chunk, ChunkEncoder
from .partial_file import PartialFile
from .schema import Schema

_SLOT_SIZE = 1 << 24  # Address space. Memory is taken only for the part that is used.
_BYTES_A_TASK = 1 << 23
_SECONDS_A_TASK = 0.1  # Long enough that waiting for the parent between tasks costs little.
_SLOTS_A_WORKER = 3
_REF_BYTES_A_TASK = 1 << 23


@dataclass
class Feed:
    """Samples to write. The parent sends a small picklable reference to each, and a worker loads the sample from it.

    `load` may raise SampleError for a sample that is unusable; `on_bad` then raises, or returns to have it left out.
    """

    count: int | None  # None if it is known only at the end
    refs: Iterable[Any]
    load: Callable[[Any], Any]
    describe: Callable[[Any], str]  # finishes "Cannot write ..."
    source_name: Callable[[Any], str] | None = None  # to be kept in the file
    on_bad: Callable[[Any, str], None] | None = None
    on_written: Callable[[list[Any]], None] | None = None  # gets the good samples' references, in the file's order
    task_length: int = 100  # where the samples are neither large nor very quick to encode
    first_position: int = 0  # in the whole dataset, of which these may be a part
    ref_size: Callable[[Any], int] | None = None  # in bytes, where references may be large
    changes: RemarkCounts = field(default_factory=RemarkCounts)  # filled in as the samples are written


class _Task(NamedTuple):
    slot: int
    position: int
    refs: list[Any]
    placements: list[Placement]  # of what the slot's last task left in it


def write_feed(
    file: PartialFile,
    feed: Feed,
    schema: Schema,
    description: Description,
    *,
    seed: int,
    num_workers: int,
    page_size: int,
    show_progress: bool = True,
) -> int:
    """Finish the file, and return its number of samples. `description` is stored last, so the feed may add to it."""
    progress = Progress(f"{os.path.basename(file.name)}, samples", feed.count, enabled=show_progress)
    if feed.count is None:
        assembler = _write_through_spool(
            file, feed, schema, page_size, _FeedRun(file, feed, schema, seed, num_workers), progress
        )
    else:
        assembler = Assembler(file, schema, page_size, feed.count)

        def place(chunk: Chunk, slot: np.ndarray, refs: list[Any], places: list[int]) -> list[Placement]:
            if feed.source_name:
                assembler.add_names(map(feed.source_name, refs))
            if feed.on_written:
                feed.on_written(refs)
            return assembler.add(chunk, slot, lambda place: feed.describe(refs[place]))

        if feed.count:
            _FeedRun(file, feed, schema, seed, min(num_workers, feed.count)).run(place, progress)
    assembler.finish(description)
    return assembler.count


def _write_through_spool(
    file: PartialFile, feed: Feed, schema: Schema, page_size: int, run: "_FeedRun", progress: Progress
) -> Assembler:
    spool = Spool(file, "samples")

    def keep(chunk: Chunk, slot: np.ndarray, refs: list[Any], places: list[int]) -> list[Placement]:
        spool.append(chunk, slot, places)
        return []

    assembler = Assembler(file, schema, page_size, capacity=run.run(keep, progress))
    for chunk, places in spool.drain():
        assembler.add(chunk, None, [f"sample {place}" for place in places].__getitem__)
    return assembler


# Takes a chunk, its slot, and its samples' references and places in the feed. It says where the slot's bytes go.
_Sink = Callable[[Chunk, np.ndarray, list[Any], list[int]], list[Placement]]


class _FeedRun:
    """One pass over a feed.

    A worker encodes a task into a slot of shared memory, and the parent decides where in the file those bytes go. The
    worker that next gets the slot writes them there first. So the parent, of which there is only one, copies nothing.
    """

    def __init__(self, file: PartialFile, feed: Feed, schema: Schema, seed: int, num_workers: int) -> None:
        self._file, self._feed, self._schema, self._seed, self._num_workers = file, feed, schema, seed, num_workers
        self._slots = [np.frombuffer(mmap.mmap(-1, _SLOT_SIZE), np.uint8) for _ in range(_SLOTS_A_WORKER * num_workers)]
        self._unwritten: dict[int, list[Placement]] = {}  # by slot
        self._samples_seen = self._bytes_seen = 0
        self._seconds_seen = 0.0

    def run(self, sink: _Sink, progress: Progress) -> int:
        """Returns the number of samples, with the bad ones."""
        count = 0
        with Pool(self._num_workers, self._work, self._describe, close=[self._file.lock]) as pool, progress:
            for task, (chunk, bad, changes, seconds) in pool.map(self._tasks(), window=len(self._slots)):
                self._take(task, chunk, bad, sink)
                self._feed.changes.merge(changes)
                self._seconds_seen += seconds
                count += len(task.refs)
                progress.advance(len(task.refs))
            last = [_Task(slot, count, [], placements) for slot, placements in self._unwritten.items() if placements]
            list(pool.map(last, window=len(self._slots)))
        return count

    def _describe(self, task: _Task, place: int) -> str:
        return self._feed.describe(task.refs[place]) if task.refs else "the last samples"

    def _tasks(self) -> Iterator[_Task]:
        refs, position = iter(self._feed.refs), 0
        for slot in itertools.cycle(range(len(self._slots))):
            batch = self._draw(itertools.islice(refs, self._task_length(position)))
            if not batch:
                return
            yield _Task(slot, position, batch, self._unwritten.pop(slot, []))
            position += len(batch)

    def _draw(self, refs: Iterator[Any]) -> list[Any]:
        if self._feed.ref_size is None:
            return list(refs)
        batch, size = [], 0
        for ref in refs:
            batch.append(ref)
            if (size := size + self._feed.ref_size(ref)) >= _REF_BYTES_A_TASK:
                break
        return batch

    def _task_length(self, position: int) -> int:
        """Short until the samples' size is known, and short at the end, so that the workers finish together."""
        count = self._feed.count
        by_size = _BYTES_A_TASK * self._samples_seen // max(self._bytes_seen, 1)
        by_share = by_size if count is None else (count - position) // (2 * self._num_workers)
        by_time = int(_SECONDS_A_TASK * self._samples_seen / max(self._seconds_seen, 1e-9))
        return max(min(by_size, by_share, 2 * self._samples_seen, max(by_time, self._feed.task_length)), 1)

    def _work(self, task: _Task, progress: memoryview) -> tuple[Chunk, dict[int, str], RemarkCounts, float]:
        if task.placements:
            for offset, start, end in task.placements:
                finish = self._file.write(offset, self._slots[task.slot][start:end].data)
            self._file.write_back(task.placements[0].offset, finish)
        return self._encode(task, progress)

    def _encode(self, task: _Task, progress: memoryview) -> tuple[Chunk, dict[int, str], RemarkCounts, float]:
        started = time.monotonic()
        encoder, bad, changes = ChunkEncoder(self._schema, self._slots[task.slot]), {}, RemarkCounts()
        first = self._feed.first_position + task.position
        with collecting() as remarks:
            for place, ref in enumerate(task.refs):
                progress[0] = place
                try:
                    encoder.add(self._feed.load(ref), (self._seed, first + place))
                    if remarks:
                        changes.add(remarks, (self._feed.source_name or self._feed.describe)(ref))
                except SampleError as error:
                    if self._feed.on_bad is None:
                        raise WriteError(f"Cannot write {self._feed.describe(ref)}: {error}.") from error
                    bad[place] = str(error)
                remarks.clear()
        return encoder.finish(), bad, changes, time.monotonic() - started

    def _take(self, task: _Task, chunk: Chunk, bad: dict[int, str], sink: _Sink) -> None:
        feed, refs = self._feed, task.refs
        if bad and feed.on_bad:
            for place, reason in bad.items():
                feed.on_bad(refs[place], reason)
            refs = [ref for place, ref in enumerate(refs) if place not in bad]
        places = [task.position + place for place in range(len(task.refs)) if place not in bad]
        self._unwritten[task.slot] = sink(chunk, self._slots[task.slot], refs, places)
        self._samples_seen += len(refs)
        self._bytes_seen += chunk.shared + len(chunk.overflow) + sum(map(len, chunk.custom_values))


_BYTES_A_FILE = 1 << 28


class Spool:
    """Encoded samples that wait in scratch files until their number is known. Each file is deleted once it is read."""

    def __init__(self, file: PartialFile, name: str) -> None:
        self._file, self._stem = file, file.spool_folder() / name
        self._number = 0

    def append(self, chunk: Chunk, slot: np.ndarray | None, places: list[int]) -> None:
        """`places` are those of the chunk's samples in their source, to name them by."""
        if slot is not None:
            chunk = replace(chunk, shared=0, overflow=bytearray(slot[: chunk.shared].data) + chunk.overflow)
        with self._file.reporting(), open(f"{self._stem}.{self._number}", "ab") as scratch:
            pickle.dump((chunk, places), scratch, pickle.HIGHEST_PROTOCOL)
            self._number += scratch.tell() >= _BYTES_A_FILE

    def drain(self) -> Iterator[tuple[Chunk, list[int]]]:
        """What was appended under this name, by any process."""
        number = 0
        while (path := self._stem.with_name(f"{self._stem.name}.{number}")).exists():
            with path.open("rb") as scratch:
                while scratch.peek(1):
                    yield pickle.load(scratch)
            path.unlink()
            number += 1
