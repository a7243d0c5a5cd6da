"""Which positions of an epoch's order make up each of a rank's batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Batch(NamedTuple):
    ids: np.ndarray
    positions: np.ndarray
    reached: int  # The position up to which all ranks' work is handed out once this batch is.


@dataclass(frozen=True)
class Schedule:
    """A step owns `step_size` consecutive positions, in which the ranks take turns."""

    batch_size: int
    step_size: int
    rank: int
    world_size: int
    drop_last: bool
    pad: bool

    @property
    def micro_batches(self) -> int:
        """Batches in a step: enough for the rank with the largest share."""
        return -(-self.step_size // (self.world_size * self.batch_size))

    def count(self, samples: int) -> int:
        steps, tail = divmod(samples, self.step_size)
        return steps * self.micro_batches + (0 if self.drop_last else len(self._parts(0, tail)))

    def batches(self, order: np.ndarray, start: int) -> Iterator[Batch]:
        for first in range(start, len(order), self.step_size):
            end = min(first + self.step_size, len(order))
            if self.drop_last and end - first < self.step_size:
                return
            parts = self._parts(first, end)
            for positions in parts:
                yield Batch(order[positions % len(order)], positions, end if positions is parts[-1] else first)

    def _parts(self, first: int, end: int) -> list[np.ndarray]:
        if self.pad and end - first < self.step_size:
            end += (first - end) % self.world_size
        share = np.arange(first + self.rank, end, self.world_size)
        parts = np.array_split(share, self.micro_batches) if self.micro_batches > 1 else [share]
        return [part for part in parts if len(part)]
