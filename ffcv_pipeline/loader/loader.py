"""The loader."""

import copy
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..cuda import SideStreams
from ..errors import ConfigError
from ..fields import Field
from ..pipeline._draws import hash_key
from ..reader import Reader
from ..storage import MappedStore, ProcessStore
from ..traversal_order import TraversalOrder
from . import _position, _settings, _warnings
from ._buffers import Buffers
from ._epoch import EpochIterator
from ._graph import Graph, before_mixing
from ._job import Setting, Timer
from ._ordering import ORDER_TYPE, Ordering, OrderOption
from ._plan import Planner
from ._position import Position
from ._schedule import Schedule
from ._stats import Stats

__all__ = ["ORDER_TYPE", "Loader", "OrderOption"]

_MOST_BATCHES_AHEAD = 256  # Keeps the threads' pipes from ever filling.
_ASSIGNABLE = (
    *("batch_size", "global_batch_size", "drop_last", "pad", "seed", "indices", "weights"),
    *("num_workers", "batches_ahead", "with_indices", "recompile"),
)


class Loader:
    """Batches from a dataset file. Each `iter()` is the next epoch; docs/loading.md describes every argument.

    A batch is a tuple: the file's fields in file order, then extra outputs, then the sample ids if `with_indices`.
    It belongs to the caller, and is a function of the file, the pipelines, the seed, the epoch and its position.
    """

    def __init__(
        self,
        fname: str | os.PathLike[str] | Reader,
        batch_size: int,
        num_workers: int = -1,
        os_cache: bool | None = None,
        order: ORDER_TYPE = OrderOption.SEQUENTIAL,
        distributed: bool = False,
        seed: int | None = None,
        indices: Sequence[int] | np.ndarray | None = None,
        pipelines: Mapping[str, Any] | None = None,
        custom_fields: Mapping[str, type[Field]] | None = None,
        drop_last: bool | None = None,
        batches_ahead: int = 3,
        recompile: bool = False,
        order_kwargs: Mapping[str, Any] | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        pad: bool = True,
        global_batch_size: int | None = None,
        weights: Sequence[float] | np.ndarray | None = None,
        with_indices: bool = False,
        verify: bool = False,
        cache_bytes: int = 10**9,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        self.reader = self._arguments["fname"] = fname if isinstance(fname, Reader) else Reader(fname, custom_fields)
        self.fname = self.reader.file_name
        self.batch_size = _settings.whole_number("batch_size", batch_size, 1)
        self.num_workers = _settings.worker_count(num_workers)
        self.batches_ahead = min(_settings.whole_number("batches_ahead", batches_ahead, 0), _MOST_BATCHES_AHEAD)
        self.distributed = bool(distributed) or rank is not None or world_size is not None
        self.rank, self.world_size = _settings.rank_and_world_size(self.distributed, rank, world_size)
        if seed is None:  # Ranks must agree without a word.
            seed = 0 if self.distributed else _settings.default_seed()
        self.seed = _settings.whole_number("seed", seed, 0)
        self.pad, self.drop_last = pad, pad if drop_last is None else drop_last
        self.global_batch_size, self.with_indices, self.recompile = global_batch_size, with_indices, recompile
        self.weights = weights
        self.stats = Stats()

        self.os_cache = os.environ.get("FFCV_DEFAULT_CACHE_PROCESS", "0") in ("", "0") if os_cache is None else os_cache
        tables, capacity = self.reader.tables, _settings.whole_number("cache_bytes", cache_bytes, 1)
        self._store = MappedStore(tables) if self.os_cache else ProcessStore(tables, capacity)
        self._verify = verify
        self._buffers, self._streams = Buffers(self.batches_ahead + 2), SideStreams()
        self._position = self._next = Position()  # Of the batches handed out, and of the next iterator's first.

        self._ordering = Ordering(order, order_kwargs or {})
        self.indices = indices
        self._planner = Planner(self.reader, Graph(self.reader, {} if pipelines is None else pipelines))
        self._planner.plan()
        self._ordering.check(self)
        self._schedule()
        _warnings.about_storage(self, self._ordering.is_random, verify)

    @property
    def indices(self) -> np.ndarray:
        """The ids of the samples to load. An assignment takes effect with the next epoch; None means all."""
        return self._indices

    @indices.setter
    def indices(self, given: Sequence[int] | np.ndarray | None) -> None:
        everything = given is None
        self._indices = (
            np.arange(len(self.reader)) if everything else _settings.sample_ids("indices", given, self.reader)
        )
        self._ordering.update(indices=self._indices)

    @property
    def weights(self) -> np.ndarray | None:
        """One for each sample of the file, or None. An assignment takes effect with the next epoch."""
        return self._weights

    @weights.setter
    def weights(self, given: Sequence[float] | np.ndarray | None) -> None:
        self._weights = None if given is None else _settings.sample_weights(given, self.reader)

    @property
    def next_epoch(self) -> int:
        return self._next.epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    @property
    def micro_batches(self) -> int:
        """How many batches this rank yields for each step of `global_batch_size` samples."""
        return self._schedule().micro_batches

    @property
    def traversal_order(self) -> TraversalOrder:
        return self._ordering.instance(self, keep=True)

    @traversal_order.setter
    def traversal_order(self, order: TraversalOrder) -> None:
        ordering = Ordering.adopt(order)
        ordering.check(self)
        self._ordering = ordering

    @property
    def code(self) -> object:
        """The same object from epoch to epoch, unless operations were asked for their code again."""
        return self._planner.code

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        if self._position.identity and self._position is not self._next and not self._ordering.is_global:
            return self._length  # A user's order is not asked about the next epoch during this one.
        return self._schedule().count(self._ordering.length(self, self.next_epoch))

    def __iter__(self) -> EpochIterator:
        return self._iterate()

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` gives. A position just loaded for that same epoch is kept."""
        if _settings.whole_number("epoch", epoch, 0) != self._next.epoch:
            self._next = Position(int(epoch))
        self._position = self._next

    def state_dict(self) -> dict[str, Any]:
        """The position reached by the batches handed out. It is small, JSON-able, and the same on all ranks."""
        return self._position.saved(self.seed, self._position.identity or self._ordering.identity(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take a state's seed and position, so that the next `iter()` gives the batches that remained."""
        self._next, self.seed = _position.restore(state, self._ordering.identity(self))
        self._position = self._next
        self._ordering.update(seed=self.seed)

    def filter(self, field_name: str, condition: Callable[[Any], bool]) -> "Loader":
        """A loader like this one, of the samples whose value passes after that field's pipeline, up to any mixing."""
        arguments = self._arguments | {name: getattr(self, name) for name in _ASSIGNABLE}
        pipelines = dict.fromkeys(self.reader.field_names)
        pipelines[field_name] = before_mixing((arguments["pipelines"] or {}).get(field_name) or [])
        kept = ("fname", "batch_size", "num_workers", "os_cache", "cache_bytes", "seed", "indices")
        scan = Loader(**{name: arguments[name] for name in kept}, pipelines=pipelines, drop_last=False)
        passes = np.array([bool(condition(value)) for (batch,) in scan for value in batch], bool)
        filtered = copy.copy(self)
        Loader.__init__(filtered, **arguments | {"indices": self.indices[passes]})
        if order := self._ordering.adopted:
            filtered.traversal_order = copy.copy(order)
            filtered._ordering.update(loader=filtered, indices=filtered.indices)
        return filtered

    def _trial(self, indices: np.ndarray | None = None) -> "Loader":
        """A twin with the same stages and compiled code, for the profiler to run while this one stays where it is.

        With `indices` it loads just those, in that order, from the page cache and on one rank.
        """
        twin = copy.copy(self)
        twin._buffers, twin._ordering = Buffers(self.batches_ahead + 2), copy.copy(self._ordering)
        twin._position = twin._next = Position(secrets.randbits(8) if self._ordering.is_global else 0)
        twin.recompile = twin.drop_last = False
        if indices is not None:
            twin._ordering, twin.indices = Ordering(OrderOption.SEQUENTIAL, {}), indices
            twin.rank, twin.world_size, twin.global_batch_size, twin.weights = 0, 1, None, None
            twin._store = self._store if self.os_cache else MappedStore(self.reader.tables)
        return twin

    def _schedule(self) -> Schedule:
        batch_size = _settings.whole_number("batch_size", self.batch_size, 1)
        rank, ranks = (self.rank, self.world_size) if self._ordering.is_global else (0, 1)
        step_size = batch_size * ranks
        if self.global_batch_size is not None:
            step_size = _settings.whole_number("global_batch_size", self.global_batch_size, 1)
        schedule = Schedule(batch_size, step_size, rank, ranks, self.drop_last, self.pad)
        if step_size < ranks * schedule.micro_batches:
            raise ConfigError(
                f"Loader: global_batch_size={step_size} would leave some of {ranks} ranks with an empty batch. "
                "Raise it or batch_size, or use fewer ranks."
            )
        return schedule

    def _iterate(self, timer: Timer | None = None) -> EpochIterator:
        started = time.perf_counter()
        start, identity, schedule = self._next, self._ordering.identity(self), self._schedule()
        self._ordering.check(self)
        if start.identity:
            _position.require_same(start.identity, identity, start.epoch)
        if self.recompile:
            self._planner.forget_code()
        plan, order = self._planner.plan(), self._ordering.ids(self, start.epoch)
        _warnings.about_length(len(order), schedule)
        key = hash_key(self.seed, start.epoch, None if self._ordering.is_global else self.rank)
        setting = Setting(
            plan,
            self.reader.tables,
            self._store,
            self._buffers,
            self._streams.begin_epoch(plan.gpus),
            key,
            schedule.batch_size,
            self.num_workers,
            self._verify,
            timer,
        )
        position = Position(start.epoch, start.position, identity)
        batches = schedule.batches(order, start.position)
        iterator = EpochIterator(setting, batches, self.batches_ahead, self.with_indices, position.advance, started)
        self._position, self._next, self.stats = position, Position(start.epoch + 1), iterator.stats
        self._length: int = schedule.count(len(order))
        return iterator
