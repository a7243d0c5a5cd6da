"""The loader: FFCV's mutable interface over a spec, a plan and a cursor."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, Never, Self

import numpy as np

from .._utils import hooks
from ..errors import ConfigError
from ..fields import Field
from ..pipeline.adapter import GeneratedCode
from ..pipeline.arguments import refuse, whole_number
from ..reader import Reader
from ..sources.options import Options
from ..traversal_order import Sequential
from . import ranks
from .cursor import Cursor, Position, Sampler
from .engine.epoch import Batches, Stats, run_epoch
from .engine.resources import Resources
from .epoch_iterator import EpochIterator
from .graph import Graph, Pipeline
from .ordering import ORDER_MAP, ORDER_TYPE, OrderOption, OwnOrdering, is_shared, sample_ids
from .plan import Plan, make_plan
from .sampling import Sampling, default_property
from .spec import LoaderSpec, warn_about_storage

__all__ = ["DEFAULT_OS_CACHE", "ORDER_MAP", "ORDER_TYPE", "Loader", "OrderOption"]


def _default_os_cache() -> bool:
    return os.environ.get("FFCV_DEFAULT_CACHE_PROCESS", "0") in ("", "0")


DEFAULT_OS_CACHE = _default_os_cache()
_MOST_BATCHES_AHEAD = 256  # Keeps the threads' pipes from ever filling.
# Members of the spec that are also attributes of the loader, to which users assign between epochs.
_ASSIGNABLE = (
    *("batch_size", "global_batch_size", "drop_last", "pad", "seed", "rank", "world_size"),
    *("num_workers", "batches_ahead", "with_indices", "with_names", "skip_bad", "os_cache", "is_gathered"),
)
_FIXED = ("cache_bytes", "cache_dir", "cache_dir_bytes", "decode_on", "verify")


class Loader(Sampling):
    """Batches from a dataset file. Each `iter()` is the next epoch; docs/loading.md describes every argument.

    A batch is a tuple: the file's fields in file order, then extra outputs, then the sample ids if `with_indices`,
    then a list of the samples' names if `with_names`. It belongs to the caller, and is a function of the dataset, the
    pipelines, the seed, the epoch and its position.
    A loader can be pickled and copied, and the copy's next epoch is the same as the original's.
    """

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
        pad: bool | None = None,
        global_batch_size: int | None = None,
        weights: Sequence[float] | np.ndarray | None = None,
        with_indices: bool = False,
        with_names: bool = False,
        verify: bool | None = None,
        skip_bad: bool = False,
        cache_bytes: int = 10**9,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
        decode_on: str = "cpu",
        **_refused: Never,
    ) -> None:
        for name in _refused:
            is_for_source = name in Options.__dataclass_fields__
            hint = f". It is an option of Reader: Loader(Reader(source, {name}=...), ...)" if is_for_source else ""
            raise TypeError(f"Loader got an unexpected keyword argument {name!r}{hint}")
        if not isinstance(fname, Reader):
            fname = Reader(fname, custom_fields, cache_dir=cache_dir, cache_dir_bytes=cache_dir_bytes)
        if fname.transform is not None or fname.target_transform is not None:
            raise ConfigError("Loader does not run a Reader's transforms. Use DataLoader, or give Loader pipelines.")
        self.reader = fname
        self.fname = self.reader.file_name
        self.batch_size = whole_number("Loader", "batch_size", batch_size, 1)
        self.batches_ahead = min(whole_number("Loader", "batches_ahead", batches_ahead), _MOST_BATCHES_AHEAD)
        self._init_ranks(distributed, rank, world_size, seed)
        if num_workers is not None and whole_number("Loader", "num_workers", num_workers, -1) >= 1:
            self.num_workers = int(num_workers)
        elif not self._finds_ranks:
            self.num_workers = ranks.share_of_cores(1)
        self.global_batch_size, self.with_indices, self.recompile = global_batch_size, with_indices, recompile
        self.with_names, self.skip_bad = with_names, skip_bad
        self.os_cache = _default_os_cache() if os_cache is None else os_cache
        self._cache_bytes, self._verify = whole_number("Loader", "cache_bytes", cache_bytes, 1), verify
        self._cache_dir = None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir))
        self._cache_dir_bytes = cache_dir_bytes
        if cache_dir_bytes is not None:
            self._cache_dir_bytes = whole_number("Loader", "cache_dir_bytes", cache_dir_bytes, 1)
        if decode_on not in ("cpu", "gpu", "auto"):
            raise refuse("Loader", "decode_on", decode_on, '"cpu", "gpu" or "auto"')
        self._decode_on = decode_on

        self._init_order(order, order_kwargs, indices, weights)
        self._graph = Graph(self.reader, {} if pipelines is None else pipelines)
        is_sequential = self._order_class is Sequential and weights is None
        self.pad = (not is_sequential or self._graph.buckets() is not None) if pad is None else pad
        self.drop_last = self.pad and not is_sequential if drop_last is None else drop_last
        self.cursor, self.stats, self.is_gathered = Cursor(), Stats(), False

        spec = self.spec
        spec.schedule()
        self._plan(spec)
        self._resources  # noqa: B018  A file that cannot be mapped is an error now.
        warn_about_storage(spec)

    @property
    def spec(self) -> LoaderSpec:
        """The settings as they are now. :meta private:"""
        return LoaderSpec(
            self.reader.dataset,
            self._graph,
            self._ordering(),
            **{name: getattr(self, f"_{name}") for name in _FIXED},
            **{name: getattr(self, name) for name in _ASSIGNABLE},
        )

    @property
    def next_epoch(self) -> int:
        """The epoch that the next `iter()` gives. Assigning to it is `set_epoch`."""
        return self.cursor.upcoming.epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """The name and the problem of each sample that `skip_bad` has replaced in this process."""
        return [
            (self.reader.dataset.names[sample], problem) for sample, problem in sorted(self._resources.skipped.items())
        ]

    @property
    def micro_batches(self) -> int:
        """How many batches this rank yields for each step of `global_batch_size` samples."""
        return self.spec.schedule().micro_batches

    @default_property
    def num_workers(self) -> int:
        """The number of threads that decode."""
        return ranks.share_of_cores(max(self.world_size, ranks.in_group()[1]))

    @default_property
    def sampler(self) -> Sampler:
        """The next epoch's sample ids. Its `set_epoch` also moves an iterator that has not yet given a batch."""
        return Sampler(self.next_traversal_order, self._seek)

    @default_property
    def pipelines(self) -> Mapping[str, Pipeline]:
        """Each output's stages, to look at or to assign to their attributes. The pipelines themselves are fixed."""
        return MappingProxyType(self._graph.pipelines())

    @property
    def code(self) -> GeneratedCode:
        """The same object from epoch to epoch, unless operations were asked for their code again."""
        if self._code.process != os.getpid():
            self._code = GeneratedCode()
        return self._code

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        if self.cursor.is_in_epoch and not is_shared(self._order_class):
            return self._length  # A user's order is not asked about the next epoch during this one.
        spec = self.spec
        if self.cursor.is_in_epoch and self._graph.buckets() and self.cursor.reached.identity == spec.identity():
            return self._length  # With weights, the next epoch may have another.
        return spec.steps(self.next_epoch).count()

    def __iter__(self) -> EpochIterator:
        return EpochIterator(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_resources", "_code")}
        return state | {"cursor": copy.copy(self.cursor)}

    def next_traversal_order(self) -> np.ndarray:
        """The ids that this rank will load in the next epoch, with those that `drop_last` may leave out."""
        if self._graph.buckets():  # Which rank gets a sample depends on which are dropped.
            batches = self.spec.steps(self.next_epoch).batches(0)
            return np.concatenate([np.empty(0, np.int64), *(batch.ids for batch in batches)])
        return np.asarray(self.traversal_order.sample_order(self.next_epoch))

    def set_epoch(self, epoch: int) -> None:
        """Choose the `epoch` that the next `iter()` gives. A position just loaded for that same epoch is kept."""
        self.cursor.set_epoch(whole_number("Loader", "epoch", epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position reached by the batches handed out. It is small, JSON-able, and the same on all ranks."""
        return self.cursor.save(self.seed, self.cursor.reached.identity or self.spec.identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the seed and position of a `state`, so that the next `iter()` gives the batches that remained."""
        identity = self.spec.identity()
        if self._finds_ranks and identity["ranks"] and isinstance(state, Mapping):
            # The group may not exist yet, or not have existed then. The epoch's start checks a position's ranks.
            identity["ranks"] = state.get("ranks")
        self.seed = self.cursor.load(state, identity)

    def filter(self, field_name: str, condition: Callable[[Any], bool]) -> Self:
        """A loader like this one, of the samples for whose value of `field_name` the `condition` is true.

        The value is taken after that field's pipeline, up to any mixing.
        """
        graph = self._graph.unmixed(field_name)
        scan = replace(
            self.spec.of_samples(self.indices), graph=graph, with_indices=False, with_names=False, skip_bad=False
        )
        scan = replace(scan, decode_on="cpu")  # The field may be one that no GPU decodes.
        batches = run_epoch(scan, make_plan(scan, GeneratedCode()), Position(), Resources(scan))
        passes = np.empty(len(self.indices), bool)
        passes[scan.steps(0).places] = [bool(condition(value)) for (batch,) in batches for value in batch]
        filtered: Self = copy.copy(self)
        filtered.cursor, filtered.stats = Cursor(), Stats()
        filtered._order = copy.copy(self._order) if self._order_was_assigned else None
        filtered._update_order(loader=filtered)
        filtered.indices, filtered._has_given_indices = self.indices[passes], self._has_given_indices
        return filtered

    def replace_stage(self, old: object, new: object) -> None:
        """From the next epoch on, run `new` wherever `old` stands. :meta private:"""
        self._graph = self._graph.replacing(old, new)

    def start_epoch(self, order: Sequence[int] | np.ndarray | None = None) -> Batches:
        """The next epoch or, without moving the cursor, the ids in `order`. :meta private:"""
        spec = self.spec
        if order is None:
            self._check_sharding(spec.ordering)
            if spec.world_size > 1 and not spec.ordering.is_shared and self._graph.buckets():
                raise ConfigError(
                    "Loader: on several ranks, buckets need a built-in order, since yours chooses each rank's part and "
                    "the ranks' shapes would differ. Choose the samples with indices or weights."
                )
            position = self.cursor.next_start(spec.identity())
        else:
            ids = sample_ids("order", order, self.reader.dataset)
            ordering = OwnOrdering(self._order_class, ids, None, lambda epoch: ids)
            spec = replace(spec, ordering=ordering, global_batch_size=None, drop_last=False)
            position = Position(self.next_epoch)
        batches = run_epoch(spec, self._plan(spec), position, self._resources)
        self.stats = batches.stats
        if order is None:
            self.cursor.begin(position)
            self._length = batches.count
        return batches

    @cached_property
    def _code(self) -> GeneratedCode:
        return GeneratedCode()

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self.spec)

    def _plan(self, spec: LoaderSpec) -> Plan:
        if self.recompile:
            self._code = GeneratedCode()
        return make_plan(spec, self.code)

    def _seek(self, epoch: int) -> None:
        epoch = whole_number("Loader", "epoch", epoch)
        if not any(hook(self, epoch) for hook in hooks.on_set_epoch):
            self.cursor.seek(epoch)
