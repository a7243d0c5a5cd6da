"""Rearranging an epoch's order so that each step has images of one bucket. Every rank works out the same."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..fields.decoders.buckets import nearest_buckets
from ..format.column import Column
from .schedule import Batch, Schedule


class Buckets(NamedTuple):
    """The images whose proportions count, and each bucket's (height, width) from the tallest to the widest."""

    images: Column
    sizes: list[tuple[int, int]]

    def of(self, ids: np.ndarray) -> np.ndarray:
        table = self.images.metadata
        nearest = nearest_buckets(np.array(self.sizes), table["height"][ids], table["width"][ids])
        return nearest.astype(np.min_scalar_type(len(self.sizes)))  # Small numbers are sorted in linear time.

    def closest(self, ids: np.ndarray, size: tuple[int, int], avoid: int) -> int:
        """The first of these samples among those whose bucket is nearest to this size."""
        distances = np.abs(self.of(ids).astype(np.int64) - nearest_buckets(np.array(self.sizes), *size))
        return int(ids[np.where(ids == avoid, len(self.sizes), distances).argmin()])


def fewest_in_step(schedule: Schedule) -> int:
    """A step with fewer samples would leave some rank short of a batch, so it has to come last."""
    if schedule.drop_last or (schedule.micro_batches == 1 and schedule.pad):
        return 1
    return schedule.micro_batches * schedule.world_size


class BucketSteps:
    """`EpochSteps` for buckets. A position counts the samples of the steps before it.

    Each bucket's samples are cut into steps in the given order. A step stands where one of its samples stood, so the
    buckets are mixed by their sizes and samples that were near each other mostly stay so.

    Attributes:
        places: For each position, its place in the given order.
    """

    def __init__(
        self, schedule: Schedule, order: np.ndarray, buckets: Buckets, random: np.random.RandomState, shuffles: bool
    ) -> None:
        self._schedule, self._order, self._sizes = schedule, order, buckets.sizes
        step_size, chosen = schedule.step_size, buckets.of(order)
        if schedule.drop_last:
            chosen = _join_small(np.bincount(chosen, minlength=len(buckets.sizes)), buckets.sizes, step_size)[chosen]
        counts = np.bincount(chosen, minlength=len(buckets.sizes))
        members = np.split(np.argsort(chosen, kind="stable"), np.cumsum(counts)[:-1])
        if schedule.drop_last:
            members = [_without_remainder(places, step_size, random) for places in members]
        grouped, counts = np.concatenate(members), np.array([len(places) for places in members])

        ends = np.cumsum(counts)
        starts = np.concatenate(
            [np.arange(end - count, end, step_size) for count, end in zip(counts, ends, strict=True)]
        )
        lengths = np.diff(starts, append=len(grouped))
        standing = starts + (random.random_sample(len(starts)) * lengths * shuffles).astype(np.int64)
        is_late = lengths < fewest_in_step(schedule)
        steps = np.lexsort((grouped[standing], -lengths * is_late, is_late))
        starts, lengths = starts[steps], lengths[steps]
        self._buckets, self._bounds = ends.searchsorted(starts, "right"), np.concatenate([[0], np.cumsum(lengths)])
        self.places = grouped[np.repeat(starts - self._bounds[:-1], lengths) + np.arange(len(grouped))]
        self.length = len(grouped)

    def count(self, start: int = 0) -> int:
        lengths = np.diff(self._bounds[self._bounds.searchsorted(start) :])
        short = lengths[lengths < self._schedule.step_size].tolist()
        whole = (len(lengths) - len(short)) * self._schedule.micro_batches
        return whole + sum(len(self._schedule.parts(0, length, is_last=True)) for length in short)

    def step_start(self, step: int) -> int:
        return int(self._bounds[np.clip(step, 0, len(self._bounds) - 1)])

    def counts_before_padding(self, start: int) -> dict[int, int]:
        bounds = self._bounds[self._bounds.searchsorted(start) :]
        lengths = np.diff(bounds)
        return {
            self.count(int(bounds[step + 1])): self._schedule.count_before_padding(int(lengths[step]))
            for step in np.flatnonzero(lengths < self._schedule.step_size)
        }

    def warn_if_empty(self) -> None:
        self._schedule.warn_if_empty(len(self._order))

    def batches(self, start: int) -> Iterator[Batch]:
        schedule = self._schedule
        for step in range(self._bounds.searchsorted(start), len(self._buckets)):
            first, end = self._bounds[step : step + 2].tolist()
            parts = schedule.parts(0, end - first, is_last=end - first < schedule.step_size)
            for part in parts:
                ids = self._order[self.places[first + part % (end - first)]]
                positions = first + part + self.length * (first + part >= end)  # Padding gets draws of its own.
                yield Batch(ids, positions, end if part is parts[-1] else first, self._sizes[self._buckets[step]])


def _join_small(counts: np.ndarray, sizes: list[tuple[int, int]], step_size: int) -> np.ndarray:
    """The bucket that each one's samples go to. The smallest joins its nearest neighbour, until all fill a step."""
    targets, counts = np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), counts.copy()
    ratios = np.log([width / height for height, width in sizes])
    while len(used := np.flatnonzero(counts)) > 1 and counts[smallest := used[counts[used].argmin()]] < step_size:
        others = used[used != smallest]
        neighbour = others[np.abs(ratios[others] - ratios[smallest]).argmin()]
        counts[neighbour], counts[smallest] = counts[neighbour] + counts[smallest], 0
        targets[targets == smallest] = neighbour
    return targets


def _without_remainder(places: np.ndarray, step_size: int, random: np.random.RandomState) -> np.ndarray:
    """A run from a random start is dropped, so that it changes from epoch to epoch in a sequential order too."""
    dropped = int(random.random_sample() * len(places)) + np.arange(len(places) % step_size)
    return np.delete(places, dropped % max(len(places), 1))
