"""The loader: FFCV's mutable face over a spec, a plan and a position."""

import copy
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np

from ..fields import Field
from ..pipeline.adapter import GeneratedCode
from ..pipeline.arguments import refuse, whole_number
from ..reader import Reader
from . import _ranks, _settings, _warnings
from ._ordered import Ordered
from ._sampler import Sampler
from .engine.epoch import Batches, Stats, run_epoch
from .engine.resources import Resources
from .epoch_iterator import EpochIterator
from .graph import Graph, Pipeline
from .ordering import ORDER_MAP, ORDER_TYPE, Ordering, OrderOption, OwnOrdering, is_shared
from .plan import Plan, make_plan
from .position import Position, require_same, restore
from .spec import LoaderSpec

__all__ = ["DEFAULT_OS_CACHE", "ORDER_MAP", "ORDER_TYPE", "Loader", "OrderOption"]

DEFAULT_OS_CACHE = _settings.default_os_cache()
_MOST_BATCHES_AHEAD = 256  # Keeps the threads' pipes from ever filling.
# Members of the spec that are also attributes of the loader, to which users assign between epochs.
_ASSIGNABLE = (
    *("batch_size", "global_batch_size", "drop_last", "pad", "seed", "rank", "world_size"),
    *("num_workers", "batches_ahead", "with_indices"),
)


class Loader(Ordered):
    """Batches from a dataset file. Each `iter()` is the next epoch; docs/loading.md describes every argument.

    A batch is a tuple: the file's fields in file order, then extra outputs, then the sample ids if `with_indices`.
    It belongs to the caller, and is a function of the file, the pipelines, the seed, the epoch and its position.
    A loader can be pickled and copied, and the copy's next epoch is the same as the original's.
    """

    _next: Position
    _loaded: Position | None
    batch_sampler = None  # Lightning reads this from anything that has a sampler.

    def __init__(
        self,
        fname: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Reader,
        batch_size: int,
        num_workers: int = -1,
        os_cache: bool | None = None,
        order: ORDER_TYPE = OrderOption.SEQUENTIAL,
        distributed: bool | Literal["auto"] | None = None,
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
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
        decode_on: str = "cpu",
    ) -> None:
        if not isinstance(fname, Reader):
            fname = Reader(fname, custom_fields, cache_dir=cache_dir, cache_dir_bytes=cache_dir_bytes)
        self.reader = fname
        self.fname = self.reader.file_name
        self.batch_size = whole_number("Loader", "batch_size", batch_size, 1)
        self.batches_ahead = min(whole_number("Loader", "batches_ahead", batches_ahead), _MOST_BATCHES_AHEAD)
        is_placed = rank is not None or world_size is not None
        self._finds_ranks = distributed == "auto" and not is_placed
        self._may_be_unsharded = distributed is None and not is_placed
        self._group, self._is_gathered = _ranks.describe_group(), False
        if not self._finds_ranks:
            self.distributed = bool(distributed) or is_placed
            self.rank, self.world_size = _ranks.rank_and_world_size(self.distributed, rank, world_size)
        if num_workers is not None and whole_number("Loader", "num_workers", num_workers, -1) >= 1:
            self.num_workers = int(num_workers)
        elif not self._finds_ranks:
            self.num_workers = _ranks.share_of_cores(1)
        self._drawn_seed = None
        if seed is None and (distributed or is_placed):  # All ranks need the same, and do not talk to each other.
            seed = 0
        elif seed is None:
            seed = self._drawn_seed = _settings.default_seed()
        self.seed = whole_number("Loader", "seed", seed)
        self.pad, self.drop_last = pad, pad if drop_last is None else drop_last
        self.global_batch_size, self.with_indices, self.recompile = global_batch_size, with_indices, recompile
        self.os_cache = _settings.default_os_cache() if os_cache is None else os_cache
        self._cache_bytes, self._verify = whole_number("Loader", "cache_bytes", cache_bytes, 1), verify
        self._cache_dir = None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir))
        self._cache_dir_bytes = cache_dir_bytes
        if cache_dir_bytes is not None:
            self._cache_dir_bytes = whole_number("Loader", "cache_dir_bytes", cache_dir_bytes, 1)
        if decode_on not in ("cpu", "gpu", "auto"):
            raise refuse("Loader", "decode_on", decode_on, '"cpu", "gpu" or "auto"')
        self._decode_on = decode_on

        Ordered.__init__(self, order, order_kwargs, indices, weights)
        self._graph = Graph(self.reader, {} if pipelines is None else pipelines)
        self._rewind()

        spec = spec_of(self)
        spec.schedule()
        self._plan(spec)
        self._resources  # noqa: B018  A file that cannot be mapped is an error now.
        _warnings.about_storage(spec)

    @property
    def next_epoch(self) -> int:
        """The epoch that the next `iter()` gives. Assigning to it is `set_epoch`."""
        return self._next.epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    @property
    def micro_batches(self) -> int:
        """How many batches this rank yields for each step of `global_batch_size` samples."""
        return spec_of(self).schedule().micro_batches

    @_settings.unless_assigned
    def distributed(self) -> bool:
        """Whether the loader is one of a set of ranks. With "auto", whether a process group exists now."""
        return _ranks.has_group()

    @_settings.unless_assigned
    def rank(self) -> int:
        """This loader's place among the ranks, from 0."""
        return _ranks.in_group()[0]

    @_settings.unless_assigned
    def world_size(self) -> int:
        """The number of ranks that share each epoch."""
        return _ranks.in_group()[1]

    @_settings.unless_assigned
    def num_workers(self) -> int:
        """The number of threads that decode."""
        return _ranks.share_of_cores(self.world_size)

    @_settings.unless_assigned
    def sampler(self) -> Sampler:
        """The next epoch's sample ids. Its `set_epoch` also moves an iterator that has not yet given a batch."""
        return Sampler(self)

    @cached_property
    def pipelines(self) -> Mapping[str, Pipeline]:
        """Each output's stages, to look at or to assign to their attributes. The pipelines themselves are fixed."""
        return MappingProxyType(self._graph.pipelines())

    @property
    def code(self) -> GeneratedCode:
        """The same object from epoch to epoch, unless operations were asked for their code again."""
        if self._code.process != os.getpid():
            self._code = GeneratedCode(self._code.warnings_given)
        return self._code

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        if self._position.identity and self._position is not self._next and not is_shared(self._order_class):
            return self._length  # A user's order is not asked about the next epoch during this one.
        spec = spec_of(self)
        return spec.schedule().count(spec.ordering.length(self.reader, self.next_epoch))

    def __iter__(self) -> EpochIterator:
        return EpochIterator(self)

    def __getstate__(self) -> dict[str, Any]:
        remade = ["_resources", "_code"] + ["pipelines"] * isinstance(vars(self).get("pipelines"), MappingProxyType)
        state = {name: value for name, value in vars(self).items() if name not in remade}
        state["_latest_iterator"] = None
        # A running epoch moves its position, which must not move a copy's.
        state["_position"], state["_next"], state["_loaded"] = copy.deepcopy((self._position, self._next, self._loaded))
        return state

    def next_traversal_order(self) -> np.ndarray:
        """The ids that this rank will load in the next epoch, with those that `drop_last` may leave out."""
        return np.asarray(self.traversal_order.sample_order(self.next_epoch))

    def set_epoch(self, epoch: int) -> None:
        """Choose the `epoch` that the next `iter()` gives. A position just loaded for that same epoch is kept."""
        if whole_number("Loader", "epoch", epoch) != self._next.epoch:
            self._next, self._loaded = Position(int(epoch)), None
        self._position = self._next

    def state_dict(self) -> dict[str, Any]:
        """The position reached by the batches handed out. It is small, JSON-able, and the same on all ranks."""
        return self._position.saved(self.seed, self._position.identity or spec_of(self).identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the seed and position of a `state`, so that the next `iter()` gives the batches that remained."""
        identity = spec_of(self).identity()
        if self._finds_ranks and identity["ranks"] and isinstance(state, Mapping):
            # The group may not exist yet, or not have existed then. The epoch's start checks a position's ranks.
            identity["ranks"] = state.get("ranks")
        start, seed = restore(state, identity)
        self._move_to(start)
        self._loaded = start
        self._set_seed(seed)

    def filter(self, field_name: str, condition: Callable[[Any], bool]) -> Self:
        """A loader like this one, of the samples for whose value of `field_name` the `condition` is true.

        The value is taken after that field's pipeline, up to any mixing.
        """
        graph = self._graph.unmixed(field_name)
        scan = replace(spec_of(self).of_samples(self.indices), graph=graph, with_indices=False, verify=False)
        scan = replace(scan, decode_on="cpu")  # The field may be one that no GPU decodes.
        batches = run_epoch(scan, make_plan(scan, GeneratedCode()), Position(), Resources(scan))
        passes = np.array([bool(condition(value)) for (batch,) in batches for value in batch], bool)
        filtered = copy.copy(self)
        filtered._rewind()
        filtered._order = copy.copy(self._order) if self._order_was_assigned else None
        filtered._tell_order(loader=filtered)
        filtered.indices = self.indices[passes]
        return filtered

    @cached_property
    def _code(self) -> GeneratedCode:
        return GeneratedCode()

    @cached_property
    def _resources(self) -> Resources:
        return Resources(spec_of(self))

    def _rewind(self) -> None:
        self._next = Position()  # Of the next iterator's first batch.
        self._position = self._next  # Of the batches handed out.
        self._loaded = None  # From a saved state, until a batch is asked for.
        self._latest_iterator: weakref.ref[EpochIterator] | None = None
        self.stats = Stats()

    def _move_to(self, start: Position) -> None:
        self._next = self._position = start

    def _follow_group(self) -> None:
        if self._finds_ranks and (group := _ranks.describe_group()) != self._group:
            self._group = group
            self._tell_order(distributed=self.distributed)

    def _check_ordering(self, ordering: Ordering) -> None:
        replace(spec_of(self), ordering=ordering).schedule()

    def _plan(self, spec: LoaderSpec) -> Plan:
        if self.recompile:
            self._code = GeneratedCode(self._code.warnings_given)
        return make_plan(spec, self.code)

    def _start_epoch(self) -> Batches:
        if self._may_be_unsharded and self.world_size == 1 and (ranks := _ranks.in_group()[1]) > 1:
            self._may_be_unsharded = False  # Not at construction, since a framework may yet shard the loader.
            _warnings.about_ranks(ranks)
        spec, start = spec_of(self), self._next
        identity = spec.identity()
        if start.identity:
            require_same(start.identity, identity, start.epoch)
        position = Position(start.epoch, start.position, identity)
        batches = run_epoch(spec, self._plan(spec), position, self._resources)
        self._position, self._next = position, Position(start.epoch + 1)
        self.stats, self._length = batches.stats, batches.count
        return batches

    def _start_given(self, order: Sequence[int] | np.ndarray) -> Batches:
        ids = _settings.sample_ids("order", order, self.reader)
        ordering = OwnOrdering(self._order_class, ids, None, lambda epoch: ids)
        spec = replace(spec_of(self), ordering=ordering, global_batch_size=None, drop_last=False)
        batches = run_epoch(spec, self._plan(spec), Position(self.next_epoch), self._resources)
        self.stats = batches.stats
        return batches


def spec_of(loader: Loader) -> LoaderSpec:
    """The loader's settings as they are now."""
    return LoaderSpec(
        loader.reader,
        loader._graph,
        loader._ordering(),
        os_cache=loader.os_cache,
        cache_bytes=loader._cache_bytes,
        verify=loader._verify,
        is_gathered=loader._is_gathered,
        cache_dir=loader._cache_dir,
        cache_dir_bytes=loader._cache_dir_bytes,
        decode_on=loader._decode_on,
        **{name: getattr(loader, name) for name in _ASSIGNABLE},
    )


def shard_for_gathering(loader: Loader, rank: int, world_size: int, seed: int) -> None:
    """Make the loader one of several ranks, whose batches a framework will join end to end and cut the padding from."""
    loader.rank, loader.world_size = _ranks.rank_and_world_size(True, rank, world_size)
    loader.distributed = world_size > 1
    loader._finds_ranks, loader._may_be_unsharded, loader._is_gathered = False, False, True
    loader._tell_order(distributed=loader.distributed)
    loader._set_seed(seed)
    spec_of(loader).schedule()


def replace_stage(loader: Loader, old: object, new: object) -> None:
    """From the next epoch on, run `new` wherever `old` stands."""
    loader._graph = loader._graph.replacing(old, new)
    vars(loader).pop("pipelines", None)
