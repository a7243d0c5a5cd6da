"""Running a compiled loader for one pass, and collating what the engine gives as torch would."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from ...loader.cursor import Position
from ...loader.engine.epoch import Batches
from ...loader.engine.job import Epoch
from ...loader.schedule import Batch
from ...pipeline.draws import hash_key
from ...storage.region import BadSample, ChangedSample
from .compiled import Compiled, Part, pins_memory
from .datasets import FolderLeaf, Leaf
from .occurrences import ids_of, note_keys
from .sampling import Pass


class _Engine:
    """Gives a part's outputs for each batch of keys: its own samples' rows, in their order.

    A batch that has none of them gets one row to throw away. That keeps the parts in step, so that none runs ahead on
    an endless sampler.
    """

    def __init__(self, part: Part, key: int, keys: Iterator[np.ndarray]) -> None:
        self.part, self._key, self._keys = part, key, keys
        self._batches: Batches | None = None
        self._start()

    def slots(self, keys: np.ndarray) -> np.ndarray:
        return _own_slots(self.part, self._bad, keys)

    def take(self) -> tuple[Any, ...]:
        while True:
            try:
                outputs = () if self._batches is None else next(self._batches)
            except (BadSample, ChangedSample) as error:
                if not self.part.asks_dataset or error.sample_id in self._bad:
                    raise
                self.part.source.bad.add(error.sample_id)
                self._start()
            else:
                next(self._keys)
                return outputs

    def close(self, *, is_complete: bool = False) -> None:
        if self._batches is not None:
            if is_complete:
                next(self._batches, None)  # An epoch that has seen its end keeps its buffers for the next.
            self._batches.close()

    def _start(self) -> None:
        part, self._batches = self.part, None
        self._bad = frozenset(part.source.bad)  # Another iterator may add to it.
        self._keys, keys = itertools.tee(self._keys)
        spare = next((one for one in range(len(part.source.reader)) if one not in self._bad), None)
        if spare is not None:
            epoch = Epoch(part.spec, part.plan, part.resources(), {}, self._key, None)
            self._batches = Batches(epoch, _requests(part, self._bad, keys, spare), 0, Position(), time.perf_counter())


def _own_slots(part: Part, bad: frozenset[int], keys: np.ndarray) -> np.ndarray:
    ids = ids_of(keys) - part.first_id
    is_own = (ids >= 0) & (ids < len(part.source.reader))
    return np.flatnonzero(is_own & ~np.isin(ids, list(bad)) if bad else is_own)


def _requests(part: Part, bad: frozenset[int], batches: Iterator[np.ndarray], spare: int) -> Iterator[Batch]:
    filler = np.array([spare])
    for keys in batches:
        own = keys[_own_slots(part, bad, keys)]
        yield Batch(ids_of(own) - part.first_id, own, 0) if len(own) else Batch(filler, filler, 0)


class CompiledBatches:
    """The batches of one pass. Dropping it ends its threads."""

    def __init__(self, loader: DataLoader[Any], compiled: Compiled, begun: Pass) -> None:
        self._compiled, self._begun, self._key = compiled, begun, begun.progress.key
        self._collate, self._pins, self._timeout = loader.collate_fn, pins_memory(loader), loader.timeout
        batches = (np.array(keys, np.int64) for keys in begun.indices)
        self._keys, *others = itertools.tee(batches, len(compiled.parts) + 1)
        self._engines = [_Engine(part, self._key, keys) for part, keys in zip(compiled.parts, others, strict=True)]
        has_target_transform = any(leaf.target_transform is not None for leaf in compiled.leaves)
        self._runs_user_code = has_target_transform or self._collate is not default_collate
        self._has_failed = False

    def __next__(self) -> Any:
        if self._has_failed:  # To end here would pass for a whole epoch.
            raise RuntimeError("This epoch has ended with an error. Call iter(loader) for the next one.")
        if (keys := next(self._keys, None)) is None:
            self._close(is_complete=True)
            raise StopIteration
        try:
            outputs = [_within(self._timeout, engine.take) for engine in self._engines]
        except BaseException:
            self._has_failed = True
            self._close()
            raise
        if self._begun.snapshots:
            self._note_occurrences(keys)
        slots = [engine.slots(keys) for engine in self._engines]
        is_whole = len(slots) == 1 and 0 < len(slots[0]) == len(keys)
        seed = hash_key(self._key, *keys[:1].tolist()) >> 32
        with _seeded(seed) if self._runs_user_code or not is_whole else contextlib.nullcontext():
            try:
                batch = self._assemble(ids_of(keys), slots, outputs, is_whole and self._collate is default_collate)
            except StopIteration as error:  # As it is, it would pass for the end of the epoch.
                raise RuntimeError("StopIteration was raised in collate_fn or target_transform") from error
        return pin_memory(batch) if self._pins else batch

    def _close(self, *, is_complete: bool = False) -> None:
        for engine in self._engines:
            engine.close(is_complete=is_complete)

    def _assemble(self, ids: np.ndarray, slots: list[np.ndarray], outputs: list[Any], is_collated: bool) -> Any:
        """With `is_collated`, the one part's images are the batch's, and are not taken apart."""
        numbers = np.searchsorted(self._compiled.starts, ids, "right") - 1
        leaves = [self._compiled.leaves[number] for number in numbers.tolist()]
        indices = (ids - self._compiled.starts[numbers]).tolist()
        samples: list[Any] = [None] * len(ids)
        for engine, own, columns in zip(self._engines, slots, outputs, strict=True):
            if not len(own):
                continue
            place, stored = leaves[own[0]].image_place, list(columns)
            images = stored.pop(place)
            rows = itertools.repeat(None) if is_collated else _split(images, engine.part.sample_type)
            values = zip(*stored, strict=True) if stored else itertools.repeat(())
            for slot, image, others in zip(own.tolist(), rows, values, strict=False):
                samples[slot] = leaves[slot].sample(indices[slot], image, others)
            if is_collated:
                fields: Iterable[tuple[int, Any]] = enumerate(zip(*samples, strict=True))
                return [images if number == place else default_collate(column) for number, column in fields]
        for slot, sample in enumerate(samples):
            if sample is None:
                samples[slot] = _ask_dataset(leaves[slot], indices[slot])
        return self._collate(samples)

    def _note_occurrences(self, keys: np.ndarray) -> None:
        progress = self._begun.progress
        if progress.occurrences is None:
            progress.occurrences = torch.zeros(int(self._compiled.starts[-1]), dtype=torch.int32, device="cpu")
        note_keys(progress.occurrences.numpy(), keys)


def _split(images: torch.Tensor, sample_type: type) -> Iterable[Any]:
    if sample_type is np.ndarray:
        return images.numpy()
    rows = images.unbind()
    return rows if sample_type is torch.Tensor else [row.as_subclass(sample_type) for row in rows]


def _ask_dataset(leaf: Leaf, index: int) -> Any:
    """Pillow forgives some damage, and timm skips a file that it cannot read. Otherwise the error is the dataset's."""
    try:
        return leaf.dataset[index]
    except Exception as error:
        if isinstance(leaf, FolderLeaf):
            error.add_note(f"Raised while loading {leaf.paths[index]}.")
        raise


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """On torch's workers, the user's functions have generators of their own, and do not move the script's."""
    saved = torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed ^ 1)  # With one seed, the generators would give the same numbers.
    try:
        yield
    finally:
        torch.set_rng_state(saved[0])
        random.setstate(saved[1])
        np.random.set_state(saved[2])


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """0 seconds is no limit."""
    if not seconds:
        return work()
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, name="ffcv-wait", daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise RuntimeError(f"DataLoader timed out after {seconds} seconds")
    return result.result()
