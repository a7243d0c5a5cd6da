import numpy as np

from .base import Extents, GlobalOrder

__all__ = ["QuasiRandom"]

# Enough lanes that a batch mixes almost as many classes as a random one, in a number that most rank counts divide.
_LANES = 480
_RUN_SIZE = 1 << 20
_FEWEST_RUNS_IN_LANE = 16  # Runs are shorter in a small file, which would otherwise hardly be shuffled.


class QuasiRandom(GlobalOrder):
    """A shuffle that storage can serve in large reads.

    Runs of neighbouring samples are shuffled and dealt into lanes, and position p comes from lane p mod 480. When the
    number of ranks divides 480 and the global batch, each rank reads only its own lanes.
    """

    @staticmethod
    def arrange(ids: np.ndarray, extents: Extents, random: np.random.RandomState) -> np.ndarray:
        return deal_runs(ids, *extents, random)


def deal_runs(ids: np.ndarray, starts: np.ndarray, ends: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    count = len(ids)
    if not count:
        return ids
    ids = ids[np.argsort(starts[ids], kind="stable")]
    run_starts = _cut_into_runs(np.maximum(ends[ids] - starts[ids], 1), random)
    shuffled = random.permutation(len(run_starts))
    lengths = np.diff(run_starts, append=count)[shuffled]
    places = np.repeat(run_starts[shuffled] - (np.cumsum(lengths) - lengths), lengths)
    places += np.arange(count)
    ids = ids[places]

    rows, longer_lanes = divmod(count, _LANES)
    dealt = np.empty((rows + 1, _LANES), np.int64)
    split = longer_lanes * (rows + 1)
    dealt[:, :longer_lanes] = ids[:split].reshape(longer_lanes, rows + 1).T
    dealt[:rows, longer_lanes:] = ids[split:].reshape(_LANES - longer_lanes, rows).T
    return dealt.ravel()[:count]


def _cut_into_runs(sizes: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """The index at which each run starts. The cuts move from epoch to epoch."""
    offsets = np.cumsum(sizes)
    run_size = int(np.clip(offsets[-1] // (_LANES * _FEWEST_RUNS_IN_LANE), 1, _RUN_SIZE))
    offsets += random.randint(run_size) - sizes
    offsets //= run_size
    return np.flatnonzero(np.diff(offsets, prepend=-1))
