"""Everything that decides a loader's batches and how they are made, as one frozen value."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..errors import ConfigError
from ..pipeline.arguments import whole_number
from ..reader import Reader
from ..traversal_order import Sequential
from .graph import Graph
from .ordering import Ordering, SharedOrdering
from .schedule import Schedule


@dataclass(frozen=True, eq=False)
class LoaderSpec:
    """A variant of a loader, to filter or to profile, is `dataclasses.replace` of its spec.

    `ordering` holds the order, the indices and the weights. `is_gathered` says that a framework joins the ranks'
    batches end to end. The other members are Loader's arguments of those names.
    """

    dataset: Reader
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
    verify: bool = False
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
            if not self.ordering.is_shared:
                raise ConfigError(
                    "Loader: global_batch_size needs a built-in order, since yours chooses each rank's part."
                )
            step_size = whole_number("Loader", "global_batch_size", self.global_batch_size, 1)
        schedule = Schedule(batch_size, step_size, rank, ranks, self.drop_last, self.pad)
        if self.is_gathered:  # Shuffles keep their turns, which part repeats and give each rank its own lanes.
            schedule = replace(schedule, in_runs="all" if self.ordering.kind is Sequential else "padded")
        if step_size < ranks * schedule.micro_batches:
            raise ConfigError(
                f"Loader: global_batch_size={step_size} would leave some of {ranks} ranks with an empty batch. "
                "Raise it or batch_size, or use fewer ranks."
            )
        return schedule

    def identity(self) -> dict[str, object]:
        """What a saved position is meaningless without."""
        return {
            "dataset": self.dataset.fingerprint,
            "order": self.ordering.name,
            "samples": self.ordering.digest(),
            "ranks": None if self.ordering.is_shared else self.world_size,
        }
