"""How fast a dataset's storage is, measured without disturbing what is cached."""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from ..sources.in_place.images import ImageList
from ..storage.files import File, FileSet, LocalFile
from ..storage.remote.objects import RemoteObject
from ..storage.remote.requests import REQUEST_SIZE
from ..storage.remote.urls import CONNECTIONS
from .report import Storage

_BLOCK = 4096  # Direct reads must be aligned to the device's block, which is at most this.
_SEQUENTIAL_READ = 4 << 20
_SEQUENTIAL_THREADS, _RANDOM_THREADS = 2, 16  # The loader too keeps many reads in flight.
_PROBES = 200


def measure_storage(files: FileSet, bytes_per_sample: float, seconds: float) -> Storage:
    """The speeds are those of the largest file, or of the largest remote one. A disk cache is left out of account."""
    largest = max(files.parts, key=lambda part: (part.is_remote, part.size))
    if isinstance(largest.origin, RemoteObject):
        return Storage(files.size, bytes_per_sample, 0.0, *_remote_speeds(largest, bytes_per_sample, seconds), True)
    cached = _cached_share(files)
    descriptor, is_direct = _open_uncached(largest.origin.absolute_path)

    def read(buffer: mmap.mmap, offset: int) -> int:
        return os.preadv(descriptor, [buffer], offset)

    try:
        random = np.random.default_rng()
        blocks = np.arange(max(largest.size // _SEQUENTIAL_READ, 1))
        offsets = np.roll(blocks, random.integers(len(blocks))) * _SEQUENTIAL_READ
        sequential = _speed(read, offsets, _SEQUENTIAL_READ, _SEQUENTIAL_THREADS, seconds / 2)
        size = int(min(bytes_per_sample, 4 * _SEQUENTIAL_READ)) // _BLOCK * _BLOCK + _BLOCK
        offsets = random.integers(max((largest.size - size) // _BLOCK, 1), size=min(largest.size // size + 1, 1 << 18))
        scattered = _speed(read, offsets * _BLOCK, size, _RANDOM_THREADS, seconds / 2)
    finally:
        os.close(descriptor)
    return Storage(files.size, bytes_per_sample, cached, sequential, scattered, is_direct)


def measure_image_files(images: ImageList, seconds: float) -> Storage:
    """For local images in place. Their size is estimated from a sample, and the speeds include opening each."""
    count, random, sizes = len(images.names), np.random.default_rng(0), {}
    for extent in map(images.locate, random.choice(count, min(count, _PROBES), replace=False).tolist()):
        with suppress(OSError):  # The loader reports or skips an image that is gone.
            sizes[extent] = extent.size or os.path.getsize(extent.path)
    mean = float(np.mean(list(sizes.values()) or 0))
    cached = _share_in_cache([(extent.path, extent.offset + size // 2) for extent, size in sizes.items()])
    is_direct = []

    def read(buffer: mmap.mmap, sample_id: int) -> int:
        extent, total = images.locate(sample_id), 0
        with suppress(OSError):
            descriptor, direct = _open_uncached(extent.path)
            is_direct.append(direct)
            try:
                size = extent.size or os.fstat(descriptor).st_size
                part = memoryview(buffer)[: (size // _BLOCK + 1) * _BLOCK]
                total = min(os.preadv(descriptor, [part], extent.offset // _BLOCK * _BLOCK), size)
            finally:
                os.close(descriptor)
        return total

    start, most = random.integers(count), min(count, 1 << 18)
    in_order, at_random = (start + np.arange(most)) % count, random.integers(count, size=most)
    speeds = (_speed(read, ids, _SEQUENTIAL_READ, _RANDOM_THREADS, seconds / 2) for ids in (in_order, at_random))
    return Storage(round(mean * count), mean, cached, next(speeds), next(speeds), all(is_direct))


def _remote_speeds(file: File, bytes_per_sample: float, seconds: float) -> tuple[float, float]:
    def fetch(buffer: mmap.mmap, offset: int) -> int:
        assert isinstance(file.origin, RemoteObject)
        return len(file.origin.fetch(offset, min(offset + len(buffer), file.size)))

    def speed(size: int, threads: int) -> float:
        offsets = np.random.default_rng().integers(max(file.size - size, 1), size=min(file.size // size + 1, 1 << 18))
        return _speed(fetch, offsets, size, threads, seconds / 2)

    return speed(REQUEST_SIZE, CONNECTIONS // 2), speed(int(np.clip(bytes_per_sample, 1, REQUEST_SIZE)), CONNECTIONS)


def _cached_share(files: FileSet) -> float | None:
    starts, ends = files.extents
    pointers = starts[ends > starts]
    addresses = pointers[:: max(len(pointers) // _PROBES, 1)].tolist() or [int(files.bases[0])]
    places = []
    for address, number in zip(addresses, np.searchsorted(files.bases, addresses, "right") - 1, strict=True):
        origin = files.parts[number].origin
        assert isinstance(origin, LocalFile)
        places.append((origin.absolute_path, address - int(files.bases[number]) + _BLOCK))
    return _share_in_cache(places)


def _share_in_cache(places: list[tuple[str, int]]) -> float | None:
    """By reads that refuse to wait. (mincore calls everything resident in a file that the user cannot write.)"""
    if not (hasattr(os, "RWF_NOWAIT") and places):
        return None
    missing = 0
    for path, offset in places:
        try:
            with open(path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT)
        except BlockingIOError:
            missing += 1
        except OSError:
            return None
    return 1 - missing / len(places)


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


def _speed(
    read_at: Callable[[mmap.mmap, int], int], offsets: np.ndarray, size: int, threads: int, seconds: float
) -> float:
    def read(queue: Iterator[int]) -> int:
        total, buffer = 0, mmap.mmap(-1, size)
        for offset in queue:
            total += read_at(buffer, offset)
            if time.perf_counter() - started > seconds:
                break
        return total

    queue, started = iter(offsets.tolist()), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(read, [queue] * threads)) / (time.perf_counter() - started)
