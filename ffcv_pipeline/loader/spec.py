"""Everything that decides a loader's batches and how they are made, as one frozen value."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from .._utils.machine import available_memory
from ..errors import ConfigError
from ..pipeline.arguments import whole_number
from ..pipeline.draws import generator, hash_key
from ..sources.dataset import Dataset
from ..traversal_order import Random, RepeatedAugmentation, Sequential
from .buckets import BucketSteps, fewest_in_step
from .graph import Graph
from .ordering import Ordering, SharedOrdering
from .schedule import EpochSteps, Schedule


@dataclass(frozen=True, eq=False)
class LoaderSpec:
    """A variant of a loader, to filter or to profile, is `dataclasses.replace` of its spec.

    `ordering` holds the order, the indices and the weights. `is_gathered` says that a framework joins the ranks'
    batches end to end. The other members are Loader's arguments of those names.
    """

    dataset: Dataset
    graph: Graph
    ordering: Ordering
    batch_size: int
    seed: int
    num_workers: int
    batches_ahead: int
    os_cache: bool
    cache_bytes: int
    rank: int = 0
    world_size: int = 1
    global_batch_size: int | None = None
    drop_last: bool = False
    pad: bool = True
    with_indices: bool = False
    with_names: bool = False
    verify: bool | None = None
    skip_bad: bool = False
    is_gathered: bool = False
    cache_dir: str | None = None
    cache_dir_bytes: int | None = None
    decode_on: str = "cpu"

    def of_samples(self, ids: np.ndarray) -> Self:
        """Loads all of these samples, in this order, on one rank."""
        ordering = SharedOrdering(Sequential, ids, None, self.seed)
        return replace(self, ordering=ordering, rank=0, world_size=1, global_batch_size=None, drop_last=False)

    def schedule(self) -> Schedule:
        batch_size = whole_number("Loader", "batch_size", self.batch_size, 1)
        rank, ranks = (self.rank, self.world_size) if self.ordering.is_shared else (0, 1)
        step_size = batch_size * ranks
        if self.global_batch_size is not None:
            step_size = whole_number("Loader", "global_batch_size", self.global_batch_size, 1)
        schedule = Schedule(batch_size, step_size, rank, ranks, self.drop_last, self.pad)
        if self.is_gathered:  # A shuffle stays interleaved, so repeats go to different ranks and reads stay large.
            schedule = replace(schedule, contiguous="all" if self.ordering.kind is Sequential else "padded")
        if step_size < ranks * schedule.micro_batches:
            raise ConfigError(
                f"Loader: global_batch_size={step_size} would leave some of {ranks} ranks with an empty batch. "
                "Raise it or batch_size, or use fewer ranks."
            )
        return schedule

    def steps(self, epoch: int) -> EpochSteps | BucketSteps:
        ordering, order = self.ordering, partial(self.ordering.ids, self.dataset, epoch)
        if buckets := self.graph.buckets():
            shuffles = ordering.is_shared and not ordering.is_sequential
            return BucketSteps(self.schedule(), order(), buckets, generator(self.seed, epoch, "buckets"), shuffles)
        return EpochSteps(self.schedule(), order, len(ordering.indices) if ordering.is_shared else None)

    def identity(self) -> dict[str, object]:
        """What must stay the same for a saved position to be valid."""
        identity: dict[str, object] = {
            "dataset": self.dataset.fingerprint,
            "order": self.ordering.name,
            "samples": self.ordering.digest(),
            "ranks": None if self.ordering.is_shared else self.world_size,
        }
        if buckets := self.graph.buckets():
            schedule = self.schedule()
            layout = buckets.sizes, schedule.step_size, bool(schedule.drop_last), fewest_in_step(schedule)
            identity["buckets"] = f"{hash_key(*layout):016x}"
        return identity


def warn_about_storage(spec: LoaderSpec) -> None:
    reader, files = spec.dataset, spec.dataset.storage
    if files is None:
        if spec.verify:
            warnings.warn(f"The images in {reader.path} have no checksums for verify=True to check.", stacklevel=3)
        return
    if spec.verify and (unchecked := [part.path for part in files.parts if not part.has_checksums]):
        warnings.warn(
            f"{unchecked[0]} has no checksums, so verify=True has nothing to check. Write it with ffcv_pipeline, or "
            "run `ffcv-pipeline verify` on it, which decodes every sample.",
            stacklevel=3,
        )
    if spec.ordering.kind not in (Random, RepeatedAugmentation) or spec.rank != 0:
        return
    size = files.size * min(len(spec.ordering.indices) / len(reader), 1)
    if files.is_remote:
        epochs = "until cache_dir holds it" if spec.cache_dir or files.cache else "in every epoch"
        warnings.warn(
            f"In random order, the samples of {reader.path} are fetched in many small requests {epochs}. "
            "Use order=OrderOption.QUASI_RANDOM (for the trainer, data.in_memory=0).",
            stacklevel=3,
        )
    elif size > (memory := available_memory()):
        warnings.warn(
            f"The samples of {reader.path} take {size / 1e9:.3g} GB but {memory / 1e9:.3g} GB of memory is available, "
            "so in random order every epoch reads them from storage one by one. Use order=OrderOption.QUASI_RANDOM "
            "with os_cache=False (for the trainer, data.in_memory=0), or write a smaller file, such as `500 1 90`.",
            stacklevel=3,
        )
