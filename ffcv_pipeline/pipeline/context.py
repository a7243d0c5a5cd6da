"""What a step may know about the batch that it is working on, and what it may ask of the loader."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .allocation_query import AllocationQuery
from .draws import Draws
from .program import Program

if TYPE_CHECKING:
    from ..cuda import Transfers
    from ..format.column import Column
    from ..storage.region import EncodedBatch


class Host:
    """The services of whatever runs a step. This one serves a stage that is called outside any loader."""

    workers = 1

    def run(self, program: Program) -> None:
        """Return when the program is done."""
        program.run_here()

    def allocate(self, query: AllocationQuery, part: object) -> Any:
        """Memory for the batch, which here is one sample. `part` tells one step's requests apart."""
        import torch

        shape = (1, *map(int, np.ravel(query.shape)))
        if isinstance(query.dtype, torch.dtype):
            return torch.zeros(shape, dtype=query.dtype, device=query.device)
        return np.zeros(shape, query.dtype)

    def check_later(self, check: Callable[[], None]) -> None:
        """`check` waits for a GPU, and raises if the batch was bad. A loader calls it when the wait will be short."""
        check()


@dataclass
class Context:
    """One step's view of one batch.

    Attributes:
        ids: The samples' numbers in the dataset.
        stored: Their bytes and metadata, if any step of the plan reads storage.
        transfers: The batch's pinned memory and streams.
        shared: What the steps of this batch leave for each other.
        batch: The whole input, for a kernel step that mixes samples.
    """

    ids: np.ndarray
    draws: Draws
    host: Host = field(default_factory=Host)
    stored: EncodedBatch | None = None
    transfers: Transfers | None = None
    shared: dict[object, Any] = field(default_factory=dict)
    batch: np.ndarray | None = None

    @property
    def encoded(self) -> EncodedBatch:
        """`stored`, for a step that reads storage."""
        assert self.stored is not None
        return self.stored

    def rows(self, column: Column) -> np.ndarray:
        """The samples' metadata. A column has no name if a user's subclass made it, which may pass any ids."""
        return self.stored.rows[column.name] if self.stored and column.name else column.metadata[self.ids]
