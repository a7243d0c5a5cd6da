"""Which positions of an epoch's order make up each of a rank's batches."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np


class Batch(NamedTuple):
    ids: np.ndarray
    positions: np.ndarray
    reached: int  # The position up to which all ranks' work is handed out once this batch is.
    bucket: tuple[int, int] | None = None  # Its height and width.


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
        last = [] if self.drop_last else self.parts(self.step_start(samples, steps), samples, is_last=True)
        return steps * self.micro_batches + (len(last) if tail else 0)

    def step_start(self, samples: int, step: int) -> int:
        """The first position of a step. Past the last step it is `samples`."""
        is_last = step == samples // self.step_size
        return min(step * self.step_size - is_last * self._postponed(samples), samples)

    def count_before_padding(self, samples: int) -> int:
        """How many samples of all ranks' last batches are not padding, or 0 if there is no padding."""
        tail = samples % self.step_size
        padding = -tail % self.world_size if self.pad and not self.drop_last else 0
        return len(self.parts(0, tail, is_last=True)[-1]) * self.world_size - padding if padding else 0

    def warn_if_empty(self, samples: int) -> None:
        if self.drop_last and samples < self.step_size:
            ranks = f" over {self.world_size} ranks" if self.world_size > 1 else ""
            warnings.warn(
                f"This epoch has no batches: its {samples} samples are fewer than one batch of {self.step_size}"
                f"{ranks}, and drop_last=True drops them. Use drop_last=False or a smaller batch_size.",
                stacklevel=7,
            )

    def batches(self, order: np.ndarray, start: int) -> Iterator[Batch]:
        samples = max(len(order) - start, 0)
        whole_steps, tail = divmod(samples, self.step_size)
        for step in range(whole_steps + bool(tail and not self.drop_last)):
            first, end = (start + self.step_start(samples, number) for number in (step, step + 1))
            parts = self.parts(first, end, is_last=step == whole_steps)
            for positions in parts:
                yield Batch(order[positions % len(order)], positions, end if positions is parts[-1] else first)

    def _postponed(self, samples: int) -> int:
        """How many positions the last whole step leaves to the short one, so that all ranks get as many batches."""
        steps, tail = divmod(samples, self.step_size)
        missing, enough = -tail % self.world_size, self.micro_batches * self.world_size
        is_uneven = not (self.pad or self.drop_last) and tail < enough
        return missing if is_uneven and steps and self.step_size - missing >= enough else 0

    def parts(self, first: int, end: int, is_last: bool) -> list[np.ndarray]:
        """This rank's batches of a step. `is_last` is for the short step at the end of an epoch or a bucket."""
        padding = (first - end) % self.world_size if self.pad and is_last else 0
        end, offset = end + padding, self.rank
        if is_last and not self.pad and self.step_size % self.world_size == (end - first) % self.world_size == 0:
            offset = (self.rank - first) % self.world_size  # A postponed position stays with its rank.
        share = np.arange(first + offset, end, self.world_size)
        parts = np.array_split(share, self.micro_batches) if self.micro_batches > 1 else [share]
        parts = [part for part in parts if len(part)]
        is_contiguous = self.contiguous == "all" or (self.contiguous == "padded" and padding > 0)
        if is_contiguous and (end - first) % self.world_size == 0:
            return [part[0] - offset + self.rank * len(part) + np.arange(len(part)) for part in parts]
        return parts


class EpochSteps:
    """One epoch's order, as a schedule cuts it. `start` is the position that it is run from.

    The order is only worked out if it is needed. `length` is the number of its positions, if that is known without.
    """

    def __init__(self, schedule: Schedule, order: Callable[[], np.ndarray], length: int | None) -> None:
        self._schedule, self._make_order, self._length = schedule, order, length

    @cached_property
    def _order(self) -> np.ndarray:
        return self._make_order()

    @property
    def length(self) -> int:
        return len(self._order) if self._length is None else self._length

    @property
    def places(self) -> np.ndarray:
        """For each position, its place in the order."""
        return np.arange(self.length)

    def count(self, start: int = 0) -> int:
        return self._schedule.count(max(self.length - start, 0))

    def step_start(self, step: int) -> int:
        return self._schedule.step_start(self.length, step)

    def counts_before_padding(self, start: int) -> dict[int, int]:
        """The schedule's `count_before_padding` for the batches that may be padded, by how many batches follow them."""
        return {0: self._schedule.count_before_padding(max(self.length - start, 0))}

    def warn_if_empty(self) -> None:
        self._schedule.warn_if_empty(self.length)

    def batches(self, start: int) -> Iterator[Batch]:
        return self._schedule.batches(self._order, start)
