"""Which positions of an epoch's order make up each of a rank's batches."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np


class Batch(NamedTuple):
    ids: np.ndarray
    positions: np.ndarray
    reached: int  # The position up to which all ranks' work is handed out once this batch is.


@dataclass(frozen=True)
class Schedule:
    """A step owns `step_size` consecutive positions, which are interleaved over the ranks.

    In the steps that `contiguous` names, each batch is a slice of the order instead. Concatenating the ranks' batches
    then keeps the order, with any padding last.
    """

    batch_size: int
    step_size: int
    rank: int
    world_size: int
    drop_last: bool
    pad: bool
    contiguous: Literal["none", "padded", "all"] = "none"

    @property
    def micro_batches(self) -> int:
        """Batches in a step: enough for the rank with the largest share."""
        return -(-self.step_size // (self.world_size * self.batch_size))

    def count(self, samples: int) -> int:
        steps, tail = divmod(samples, self.step_size)
        return steps * self.micro_batches + (0 if self.drop_last else len(self._parts(0, tail)))

    def count_before_padding(self, samples: int) -> int:
        """How many samples of all ranks' last batches are not padding, or 0 if there is no padding."""
        tail = samples % self.step_size
        padding = -tail % self.world_size if self.pad and not self.drop_last else 0
        return len(self._parts(0, tail)[-1]) * self.world_size - padding if padding else 0

    def warn_if_empty(self, samples: int) -> None:
        if self.drop_last and samples < self.step_size:
            ranks = f" over {self.world_size} ranks" if self.world_size > 1 else ""
            warnings.warn(
                f"This epoch has no batches: its {samples} samples are fewer than one batch of {self.step_size}"
                f"{ranks}, and drop_last=True drops them. Use drop_last=False or a smaller batch_size.",
                stacklevel=6,
            )

    def batches(self, order: np.ndarray, start: int) -> Iterator[Batch]:
        for first in range(start, len(order), self.step_size):
            end = min(first + self.step_size, len(order))
            if self.drop_last and end - first < self.step_size:
                return
            parts = self._parts(first, end)
            for positions in parts:
                yield Batch(order[positions % len(order)], positions, end if positions is parts[-1] else first)

    def _parts(self, first: int, end: int) -> list[np.ndarray]:
        padding = (first - end) % self.world_size if self.pad and end - first < self.step_size else 0
        end += padding
        share = np.arange(first + self.rank, end, self.world_size)
        parts = np.array_split(share, self.micro_batches) if self.micro_batches > 1 else [share]
        parts = [part for part in parts if len(part)]
        if self.contiguous in ("all", padding and "padded") and (end - first) % self.world_size == 0:
            return [part[0] - self.rank + self.rank * len(part) + np.arange(len(part)) for part in parts]
        return parts
