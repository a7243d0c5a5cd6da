"""Random numbers that are a function of where they are used, and so of no thread, timing or number of ranks."""

from typing import Any

import numpy as np
import xxhash

from ..kernels.random import fill


def hash_key(*parts: object) -> int:
    """Adding the parts instead would make seed 1, epoch 0 the same as seed 0, epoch 1."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


def generator(*parts: object) -> np.random.RandomState:
    """NumPy promises never to change this class's algorithms, which a saved position relies on."""
    return np.random.RandomState(np.random.PCG64(hash_key(*parts)))


class Draws:
    """One stage's draws for one batch. Each call returns an array with a row for each sample, and moves on.

    A sample's values depend only on the keys, its position in the epoch and the calls made so far. So make the same
    calls whatever the batch holds. The loader makes these objects.

    Args:
        epoch_key, stage_key: Stand for the seed with the epoch, and for the stage's place in its pipeline.
        positions: Of the batch's samples, in the epoch.
    """

    def __init__(self, epoch_key: int, stage_key: object, positions: np.ndarray) -> None:
        self._epoch_key, self._stage_key, self._positions = epoch_key, stage_key, positions
        self._drawn = 0

    def __len__(self) -> int:
        return len(self._positions)

    def bits(self, size: int | None = None) -> np.ndarray:
        """Random uint64: one for each sample, or `size` for each."""
        return self._next(size, np.uint64)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: int | None = None) -> np.ndarray:
        """float64 from `low` up to but not including `high`: one for each sample, or `size` for each."""
        return self._next(size, np.float64) * (high - low) + low

    def normal(self, mean: Any = 0.0, std: Any = 1.0, size: int | None = None) -> np.ndarray:
        """float64 from the normal distribution of `mean` and `std`: one for each sample, or `size` for each."""
        radius, angle = np.sqrt(-2 * np.log1p(-self.uniform(size=size))), self.uniform(0, 2 * np.pi, size)
        return mean + std * radius * np.cos(angle)

    def _next(self, size: int | None, dtype: type) -> np.ndarray:
        positions, each = np.ascontiguousarray(self._positions, np.int64), 1 if size is None else size
        values: np.ndarray = np.empty(len(positions) if size is None else (len(positions), size), dtype)
        key, first = hash_key(self._epoch_key, self._stage_key), self._drawn + 1
        fill(key, positions.ctypes.data, len(positions), first, each, values.ctypes.data, dtype is np.float64)
        self._drawn += each
        return values

    def integers(self, low: Any, high: Any, size: int | None = None) -> np.ndarray:
        """From `low` up to but not including `high`, which may be arrays: one for each sample, or `size` for each."""
        return low + (self.uniform(size=size) * (high - low)).astype(np.int64)

    def chance(self, probability: float) -> np.ndarray:
        """For each sample, True with this `probability`."""
        return self._next(None, np.float64) < probability

    def shared(self, kind: str) -> np.random.RandomState:
        """A generator for the batch as a whole, the same in every stage that names the same `kind`."""
        return generator(self._epoch_key, kind, int(self._positions[0]))

    def batch_seed(self) -> int:
        """32 bits for this stage and the batch as a whole."""
        return hash_key(self._epoch_key, self._stage_key, int(self._positions[0])) >> 32

    def resized(self, count: int) -> "Draws":
        """For a subclass that passes a built-in stage another `count` of samples than the batch has."""
        if count == len(self._positions):
            return self
        return Draws(self._epoch_key, (self._stage_key, self._drawn, int(self._positions[0])), np.arange(count))

    def of_stage(self, stage_key: object) -> "Draws":
        """The draws that the stage with this `stage_key` makes for the same batch, from their start."""
        return Draws(self._epoch_key, stage_key, self._positions)

    def nested(self, key: object, samples: np.ndarray | slice = slice(None)) -> "Draws":
        """Independent draws for the part of this stage that `key` names, for all or some `samples` of the batch."""
        return Draws(self._epoch_key, (self._stage_key, key), self._positions[samples])
