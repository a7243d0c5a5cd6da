"""Random numbers that are a function of where they are used, and so of no thread, timing or number of ranks."""

from typing import Any

import numpy as np
import xxhash

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def hash_key(*parts: object) -> int:
    """Adding the parts instead would make seed 1, epoch 0 the same as seed 0, epoch 1."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


def generator(*parts: object) -> np.random.RandomState:
    """NumPy promises never to change this class's algorithms, which a saved position relies on."""
    return np.random.RandomState(np.random.PCG64(hash_key(*parts)))


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


class Draws:
    """One stage's draws for one batch. Each call returns an array with a row for each sample, and moves on.

    A sample's values depend only on the keys, its position in the epoch and the calls made so far. So make the same
    calls whatever the batch holds.
    """

    def __init__(self, epoch_key: int, stage_key: object, positions: np.ndarray) -> None:
        self._epoch_key, self._stage_key, self._positions = epoch_key, stage_key, positions
        self._drawn = 0

    def bits(self, size: int | None = None) -> np.ndarray:
        """uint64 of shape (samples,), or (samples, size)."""
        if not self._drawn:
            key = np.uint64(hash_key(self._epoch_key, self._stage_key))
            self._streams = _mix(self._positions.astype(np.uint64) * _GOLDEN_GAMMA + key)[:, None]
        first, self._drawn = self._drawn + 1, self._drawn + (1 if size is None else size)
        bits = _mix(self._streams + np.arange(first, self._drawn + 1, dtype=np.uint64) * _GOLDEN_GAMMA)
        return bits[:, 0] if size is None else bits

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: int | None = None) -> np.ndarray:
        return (self.bits(size) >> np.uint64(11)).view(np.int64) * 2.0**-53 * (high - low) + low

    def integers(self, low: Any, high: Any, size: int | None = None) -> np.ndarray:
        """From `low` up to but not including `high`. Either may be an array."""
        return low + (self.uniform(size=size) * (high - low)).astype(np.int64)

    def chance(self, probability: float) -> np.ndarray:
        return self.uniform() < probability

    def shared(self, kind: str) -> np.random.RandomState:
        """A generator for the batch as a whole, the same in every stage that names the same `kind`."""
        return generator(self._epoch_key, kind, int(self._positions[0]))

    def batch_seed(self) -> int:
        """32 bits for this stage and the batch as a whole."""
        return hash_key(self._epoch_key, self._stage_key, int(self._positions[0])) >> 32

    def resized(self, count: int) -> "Draws":
        """For a subclass that passes a built-in stage another number of samples than the batch has."""
        if count == len(self._positions):
            return self
        return Draws(self._epoch_key, (self._stage_key, self._drawn, int(self._positions[0])), np.arange(count))
