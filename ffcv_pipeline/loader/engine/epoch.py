"""Running one epoch of a spec."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import torch

from ..._utils.machine import translate_resource_errors
from ...errors import Error
from ...pipeline.draws import hash_key
from ...storage.region import EncodedBatch
from ..cursor import Position
from ..plan import Plan, Timer
from ..schedule import Batch
from ..spec import LoaderSpec
from .job import Epoch, Job
from .resources import Resources
from .threads import Task, Threads

_REMEDY = "A lower batch_size, batches_ahead or num_workers needs less."


def run_epoch(
    spec: LoaderSpec, plan: Plan, position: Position, resources: Resources, timer: Timer | None = None
) -> "Batches":
    """The batches from `position` on. It is advanced as they are handed out."""
    started, steps = time.perf_counter(), spec.steps(position.epoch)
    batches = islice(steps.batches(position.position), position.skip, None)
    steps.warn_if_empty()
    key = hash_key(spec.seed, position.epoch, None if spec.ordering.is_shared else spec.rank)
    epoch = Epoch(spec, plan, resources, resources.streams.begin_epoch(plan.gpus), key, timer)
    return Batches(epoch, batches, steps.count(), position, started)


class _JobQueue:
    """Everything that must end with the epoch. Nothing here refers to the iterator, so dropping that ends it."""

    def __init__(self, epoch: Epoch, batches: Iterable[Batch]) -> None:
        self.epoch = epoch
        self.threads = Threads(epoch.spec.num_workers)
        self.tasks: deque[Task] = deque()
        self.process = os.getpid()
        self.is_complete = False
        self._error: Exception | None = None
        self._unchecked: deque[list[Callable[[], None]]] = deque()  # The late checks of each recent batch.
        self._reads: Generator[tuple[Batch, EncodedBatch | None], None, None] = (
            epoch.resources.prefetcher.stream(batches, epoch.plan.fields_read)
            if epoch.plan.reads_storage
            else ((one, None) for one in batches)
        )

    def fill(self, depth: int) -> None:
        """A failure to read is kept until the batches before it have been handed out."""
        try:
            while len(self.tasks) < depth and (upcoming := next(self._reads, None)):
                self.tasks.append(self.threads.submit(Job(self.epoch, *upcoming)))
        except Error as error:
            self._error = error
        if self._error and not self.tasks:
            raise self._error

    def check_earlier(self, job: Job) -> None:
        """Before `job` is handed out, run the late checks of the batch `batches_ahead` before it.

        The last batch brings all that remain, its own too, since a caller that counts batches never asks for more.
        """
        self._unchecked.append(job.late_checks)
        while len(self._unchecked) > (self.epoch.spec.batches_ahead if self.tasks else 0):
            for check in self._unchecked.popleft():
                check()

    def end(self) -> None:
        if self.process == os.getpid():  # A forked child shares the pipes, but not the threads.
            self.threads.stop()
            self._reads.close()
            self.tasks.clear()
            self._unchecked.clear()
            if not self.is_complete:
                self.epoch.resources.buffers.clear()


class Batches:
    """`count` is the number of batches in the whole epoch."""

    def __init__(self, epoch: Epoch, batches: Iterable[Batch], count: int, position: Position, started: float) -> None:
        self.stats, self.count = Stats(), count
        self._spec, self._position, self._started = epoch.spec, position, started
        self._doing = f"loading {epoch.spec.dataset.path}"
        with translate_resource_errors(self._doing):
            self._queue = _JobQueue(epoch, batches)
        self._end = weakref.finalize(self, self._queue.end)
        self._in_next, self._is_closed = threading.Lock(), False
        try:
            with translate_resource_errors(self._doing, _REMEDY):
                self._queue.threads.start()
                self._queue.fill(self._spec.batches_ahead)
        except BaseException:
            self.close()
            raise
        self._count(0, started)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self._queue.process != os.getpid() and not self._is_closed:
            self._is_closed = True
            raise Error("This iterator was made before the process forked. Call iter(loader) again in the child.")
        if self._is_closed:
            raise StopIteration
        try:
            with self._in_next:
                return self._take()
        finally:
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """If another thread is inside `next()`, that one ends the epoch as it leaves."""
        self._is_closed = True
        if self._in_next.acquire(blocking=False):
            try:
                self._end()
            finally:
                self._in_next.release()

    def _take(self) -> tuple[Any, ...]:
        if self._is_closed or not self._end.alive:
            raise StopIteration
        asked = time.perf_counter()
        try:
            batch, outputs = self._wait_for_batch()
        except BaseException:
            self._is_closed = True
            raise
        if self._spec.with_indices:
            has_tensors = any(isinstance(output, torch.Tensor) for output in outputs)
            outputs.append(torch.from_numpy(batch.ids) if has_tensors else batch.ids)
        if self._spec.with_names:
            outputs.append(list(map(self._spec.dataset.names.__getitem__, batch.ids.tolist())))
        self._position.advance(batch.reached)
        self._count(len(batch.ids), asked)
        return tuple(outputs)

    def _wait_for_batch(self) -> tuple[Batch, list[Any]]:
        queue = self._queue
        queue.fill(self._spec.batches_ahead + 1)
        if not queue.tasks:
            queue.is_complete = True
            self._position.advance(None)
            raise StopIteration
        task = queue.tasks.popleft()
        task.done.wait()
        queue.epoch.resources.prefetcher.check(task.job.batch.ids)
        if task.error:
            raise task.error
        queue.check_earlier(task.job)
        return task.job.batch, task.job.collect()

    def _count(self, samples: int, asked: float) -> None:
        now = time.perf_counter()
        self.stats.samples += samples
        self.stats.seconds = now - self._started
        self.stats.wait_seconds += now - asked


@dataclass
class Stats:
    """This rank's figures for the current epoch, or the latest one, up to the last batch handed out.

    Attributes:
        samples: Handed out so far.
        seconds: Since `iter(loader)`.
        wait_seconds: The part of that spent inside `iter` and `next`.
    """

    samples: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0

    @property
    def images_per_second(self) -> float:
        """The samples handed out, over the seconds that it took."""
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def data_wait(self) -> float:
        """The share of the time that the caller spent waiting for batches."""
        return self.wait_seconds / self.seconds if self.seconds else 0.0
