"""Shuffling, in bounded memory, samples that can be read only in runs."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..listing import Content

_BUFFER_BYTES = 1 << 26
_RUNS_TO_PROBE = 8
_BYTES_OF_BOOKKEEPING = 200  # for each sample in the buffer

Row = tuple[int, Content]


def cut(chosen: np.ndarray, run_starts: np.ndarray) -> list[np.ndarray]:
    """The ascending indices `chosen`, by run."""
    return [run for run in np.split(chosen, chosen.searchsorted(run_starts)) if len(run)]


def mix(
    runs: list[np.ndarray], read: Callable[[np.ndarray], Iterator[Row]], readers: int, rng: np.random.Generator | None
) -> Iterator[Row]:
    """Put the runs in random order, cut that into `readers` equal parts, and read those side by side.

    The parts end together, so the end of the file is as mixed as the rest. A buffer then hides their regular order.
    Without `rng`, the samples come in order.
    """
    if rng is None:
        return (row for run in runs for row in read(run))
    shuffled = [runs[number] for number in rng.permutation(len(runs))]
    indices = np.concatenate(shuffled)
    run_ends = np.cumsum([len(run) for run in shuffled])

    def part(start: int, end: int) -> Iterator[Row]:
        cuts = [start, *run_ends[(start < run_ends) & (run_ends < end)], end]
        for first, last in itertools.pairwise(cuts):
            yield from read(indices[first:last])

    bounds = np.unique(np.linspace(0, len(indices), readers + 1).round().astype(np.int64))
    rounds = itertools.zip_longest(*itertools.starmap(part, itertools.pairwise(bounds)))
    return _through_buffer((row for rows in rounds for row in rows if row is not None), rng)


def probe(runs: list[np.ndarray], read: Callable[[np.ndarray], Iterator[Row]], count: int) -> Iterator[Row]:
    """About `count` samples, from the starts of a few runs."""
    runs = runs[:: -(-len(runs) // _RUNS_TO_PROBE)]
    return (row for run in runs for row in read(run[: -(-count // len(runs))]))


def _through_buffer(rows: Iterable[Row], rng: np.random.Generator) -> Iterator[Row]:
    buffer: list[Row] = []
    size = 0
    for row in rows:
        buffer.append(row)
        size += _size(row)
        while size > _BUFFER_BYTES:
            pick = int(rng.random() * len(buffer))
            buffer[pick], buffer[-1] = buffer[-1], buffer[pick]
            size -= _size(buffer[-1])
            yield buffer.pop()
    for pick in rng.permutation(len(buffer)):
        yield buffer[pick]


def _size(row: Row) -> int:
    return _BYTES_OF_BOOKKEEPING + (len(row[1]) if isinstance(row[1], bytes) else 0)
