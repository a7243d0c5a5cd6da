"""Indexing tar files once. The result is kept in the user's cache folder until one of them changes."""

import json
import multiprocessing
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..._utils.changes import RemarkCounts
from ..._utils.pool import Pool
from ..._utils.progress import Progress
from ...storage.remote.requests import for_each
from ..location import unreadable
from ..user_cache import Arrays, cache_path, cached
from .remote import UrlPath
from .tar import Archive, Part

_REMOTE_AT_ONCE = 8

# An archive's images, and after them any values that JSON can express.
Index = tuple[Any, ...]


def index_images(archives: Sequence[Archive], workers: int, *, by_name: bool = False) -> list[Part]:
    return [part for (part,) in index_each(archives, lambda one: (one.images(by_name=by_name),), workers, by_name)]


def index_each(
    archives: Sequence[Archive], index: Callable[[Archive], Index], workers: int, key: object
) -> list[Index]:
    """`key` stands for whatever else than the archive `index` depends on."""
    versions = list(map(_version, archives))
    if not all(versions):
        return _run(archives, index, workers)
    return _unpack(cached(cache_path("tar", key, versions), lambda: _pack(_run(archives, index, workers))))


def _version(archive: Archive) -> object:
    """None if nothing would tell that the archive has changed."""
    try:
        status: Any = archive.path.stat()
    except OSError as error:
        raise unreadable(archive, error) from error
    version = status.version if isinstance(archive.path, UrlPath) else (status.st_mtime_ns, status.st_ctime_ns)
    return (str(archive), archive.member, status.st_size, version) if version else None


def _run(archives: Sequence[Archive], index: Callable[[Archive], Index], workers: int) -> list[Index]:
    """In processes if it can, because tarfile needs minutes of Python for the headers of all of ImageNet."""
    results: dict[int, Index] = {}
    is_remote, workers = isinstance(archives[0].path, UrlPath), min(workers, len(archives))
    with Progress("Listing archives", len(archives)) as progress:

        def keep(number: int, result: Index) -> None:
            results[number] = result
            progress.advance()

        if is_remote or workers == 1 or multiprocessing.current_process().daemon:
            threads = _REMOTE_AT_ONCE if is_remote else 1
            for_each(lambda number: keep(number, index(archives[number])), range(len(archives)), threads=threads)
        else:
            with Pool(workers, lambda archive, _: index(archive), lambda archive, _: str(archive)) as pool:
                for number, (_, result) in enumerate(pool.map(archives, window=len(archives))):
                    keep(number, result)
    return [results[number] for number in range(len(archives))]


def _pack(results: list[Index]) -> Arrays:
    parts: list[Part] = [result[0] for result in results]
    rest = [(part.notes.counts, part.notes.examples, values) for part, *values in results]
    return {
        "names": np.frombuffer(b"".join(part.names for part in parts), np.uint8),
        "extents": np.concatenate([part.extents for part in parts]),
        "bounds": np.cumsum([(0, 0), *((len(part.names), len(part.extents)) for part in parts)], axis=0),
        "rest": np.frombuffer(json.dumps(rest).encode(), np.uint8),
    }


def _unpack(arrays: Arrays) -> list[Index]:
    results = []
    rest = json.loads(arrays["rest"].tobytes())
    for (start, end), (counts, examples, values) in zip(pairwise(arrays["bounds"]), rest, strict=True):
        notes = RemarkCounts()
        notes.counts.update(counts)
        notes.examples = examples
        part = Part(arrays["names"][start[0] : end[0]].tobytes(), arrays["extents"][start[1] : end[1]], notes)
        results.append((part, *values))
    return results
