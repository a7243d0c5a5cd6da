"""How fast the file's storage is, measured without disturbing what is cached."""

import mmap
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..format import Tables
from .report import Storage

_BLOCK = 4096  # Direct reads must be aligned to the device's block, which is at most this.
_SEQUENTIAL_READ = 4 << 20
_SEQUENTIAL_THREADS, _RANDOM_THREADS = 2, 16  # The loader too keeps many reads in flight.
_PROBES = 200


def measure_storage(tables: Tables, bytes_per_sample: float, seconds: float) -> Storage:
    cached = _cached_share(tables)
    descriptor, is_direct = _open_uncached(tables.path)
    try:
        random = np.random.default_rng()
        blocks = np.arange(max(tables.size // _SEQUENTIAL_READ, 1))
        offsets = np.roll(blocks, random.integers(len(blocks))) * _SEQUENTIAL_READ
        sequential = _speed(descriptor, offsets, _SEQUENTIAL_READ, _SEQUENTIAL_THREADS, seconds / 2)
        size = int(min(bytes_per_sample, 4 * _SEQUENTIAL_READ)) // _BLOCK * _BLOCK + _BLOCK
        offsets = random.integers(max((tables.size - size) // _BLOCK, 1), size=min(tables.size // size + 1, 1 << 18))
        scattered = _speed(descriptor, offsets * _BLOCK, size, _RANDOM_THREADS, seconds / 2)
    finally:
        os.close(descriptor)
    return Storage(tables.size, bytes_per_sample, cached, sequential, scattered, is_direct)


def _cached_share(tables: Tables) -> float | None:
    """By reads that refuse to wait. (mincore calls everything resident in a file that the user cannot write.)"""
    if not hasattr(os, "RWF_NOWAIT"):
        return None
    pointers = tables.allocations.pointers
    offsets = pointers[:: max(len(pointers) // _PROBES, 1)].tolist() or [0]
    with open(tables.path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        missing = 0
        for offset in offsets:
            try:
                os.preadv(file.fileno(), [bytearray(1)], offset + _BLOCK, os.RWF_NOWAIT)
            except BlockingIOError:
                missing += 1
            except OSError:
                return None
    return 1 - missing / len(offsets)


def _open_uncached(path: str) -> tuple[int, bool]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    except (AttributeError, OSError):
        return os.open(path, os.O_RDONLY), False
    try:
        os.preadv(descriptor, [mmap.mmap(-1, _BLOCK)], 0)
    except OSError:
        os.close(descriptor)
        return os.open(path, os.O_RDONLY), False
    return descriptor, True


def _speed(descriptor: int, offsets: np.ndarray, size: int, threads: int, seconds: float) -> float:
    def read(queue: Iterator[int]) -> int:
        total, buffer = 0, mmap.mmap(-1, size)
        for offset in queue:
            total += os.preadv(descriptor, [buffer], offset)
            if time.perf_counter() - started > seconds:
                break
        return total

    queue, started = iter(offsets.tolist()), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(read, [queue] * threads)) / (time.perf_counter() - started)
