"""One object behind a URL."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tenacity

from ..._utils.credentials import without_credentials
from ...errors import DatasetError, Error
from . import urls
from .cache import DiskCache
from .failures import http_status, is_timeout, is_transient, translate_storage_errors
from .requests import Request, fetch_all, split_range

ATTEMPTS = 6  # A back end may make several of its own within each.
FIRST_PAUSE = 0.5  # Seconds, at most. It doubles after each attempt.
_TIMEOUTS_IN_ALL = 2.5  # A retry that stalls is the last, once the request has taken this many time-outs.

# What back ends call the things that change when an object is replaced. A tag stands for the contents or upload.
_TAGS = ("ETag", "etag", "generation", "blob_id", "sha")
_TIMES = ("Last-Modified", "LastModified", "last_modified", "mtime", "modification_time", "updated", "created")

_Result = TypeVar("_Result")
_locks: dict[tuple[int, int], threading.Lock] = {}


class _Connection(NamedTuple):
    """A back end that is not asynchronous, such as FTP's, may serve only one thread at a time, which holds `lock`."""

    filesystem: Any
    path: str
    lock: contextlib.AbstractContextManager[Any]


class RemoteObject:
    """Any thread may use it, and so may a forked process.

    Attributes:
        name: The URL without its credentials.
        is_opening: Whether the tables are still being read. Meanwhile, whatever is fetched is held in memory.
        version: Changes when the object is replaced. It is empty if the server gives no way to tell.
    """

    def __init__(self, url: str, cache: DiskCache | None = None) -> None:
        self.url, self.name, self._cache = url, without_credentials(url), cache
        self._connections: dict[tuple[int, float], _Connection] = {}
        info = self._info()
        if info.get("type") == "directory":
            raise DatasetError(
                f"{self.name} is a folder. Give a file, or a pattern such as {self.name.rstrip('/')}/*.ffcv."
            )
        if info.get("size") is None:
            raise self._no_ranges_error()
        self.size, self.version = int(info["size"]), _version(info)
        # Times are too coarse to identify the tables, against which everything else is checked.
        self._key = f"{url} {self.size} {self.version}" if any(info.get(tag) for tag in _TAGS) else None
        self._prefetched = cache.load_tables(self._key) if cache and self._key else []
        self.is_opening, self.has_fetched = True, False

    def status(self) -> tuple[int, object]:
        """The size and the version that the server reports now."""
        info = self._info()
        return int(info.get("size") or 0), _version(info)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """While the tables are being read, fetch at once the ranges that the next reads will ask for."""
        missing = [
            (start, end) for start, end in ranges if self.is_opening and start < end and self._find(start, end) is None
        ]
        buffers = [(start, np.empty(end - start, np.uint8)) for start, end in missing]
        self._fill(buffers)
        self._prefetched += buffers
        self.has_fetched |= bool(buffers)

    def opened(self) -> None:
        """The tables have been read and validated, so the disk cache may keep them."""
        if self._cache and self._key and self.has_fetched:
            self._cache.queue_tables(self._key, self._prefetched)
        self._prefetched, self.is_opening = [], False

    def read_into(self, offset: int, buffer: np.ndarray) -> None:
        self.expect([(offset, offset + len(buffer))])
        held = self._find(offset, offset + len(buffer))
        if held is None:
            self._fill([(offset, buffer)])
        else:
            buffer[:] = held

    def fetch(self, start: int, end: int) -> np.ndarray:
        """One range request."""

        def request(filesystem: Any, path: str) -> np.ndarray:
            options = _without_read_ahead(filesystem)
            if self.url.lower().startswith(("http://", "https://")):
                options["raise_for_status"] = partial(self._refuse_whole_object, end - start)
            try:
                data = filesystem.cat_file(path, start=start, end=end, **options)
            except Exception as error:
                if http_status(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise
                data = b""
            if len(data) > end - start:
                raise self._no_ranges_error()
            if len(data) < end - start:
                filesystem.invalidate_cache(path)
                if filesystem.size(path) != self.size:
                    raise DatasetError(f"{self.name} has been replaced since it was opened. Open it again.")
                raise ConnectionError(f"the reply had {len(data):,} of {end - start:,} bytes")
            return np.frombuffer(data, np.uint8)

        return self._attempt(request)

    def _find(self, start: int, end: int) -> np.ndarray | None:
        for offset, data in self._prefetched:
            if offset <= start and end <= offset + len(data):
                return data[start - offset : end - offset]
        return None

    def _fill(self, buffers: list[tuple[int, np.ndarray]]) -> None:
        def fill(start: int, target: np.ndarray) -> None:
            target[:] = self.fetch(start, start + len(target))

        fetch_all(
            [
                Request(end - start, partial(fill, start, buffer[start - offset : end - offset]))
                for offset, buffer in buffers
                for start, end in split_range(offset, offset + len(buffer))
            ]
        )

    def _info(self) -> dict[str, Any]:
        def request(filesystem: Any, path: str) -> dict[str, Any]:
            filesystem.invalidate_cache(path)  # Else an old listing answers.
            return filesystem.info(path)

        return self._attempt(request)

    def _attempt(self, request: Callable[[Any, str], _Result]) -> _Result:
        def once() -> _Result:
            # A forked process needs a connection of its own. It keeps its parent's too, so as never to close that.
            if (key := (os.getpid(), urls.TIMEOUT)) not in self._connections:
                self._connections[key] = _connect(self.url)
            filesystem, path, lock = self._connections[key]
            with lock:
                return request(filesystem, path)

        return retried(self.url, once)

    async def _refuse_whole_object(self, wanted: int, response: Any) -> None:
        """aiohttp calls this before it reads the body, which from such a server might not fit in memory."""
        if response.status == HTTPStatus.OK and wanted < self.size:
            response.close()
            raise self._no_ranges_error()

    def _no_ranges_error(self) -> DatasetError:
        return DatasetError(
            f"{self.name}: the server does not serve ranges of bytes, which reading a dataset needs. "
            "Put the file on one that does, such as object storage or nginx, or download it."
        )


def retried(url: str, request: Callable[[], _Result], kind: type[Error] = DatasetError) -> _Result:
    """Repeat a request after a time-out, a server error or a short reply. A lasting failure is raised as `kind`."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=_is_last_attempt,
        # With jitter, ranks that failed together do not retry together.
        wait=tenacity.wait_exponential(FIRST_PAUSE / 2) + tenacity.wait_random_exponential(FIRST_PAUSE / 2),
        reraise=True,
    )
    with translate_storage_errors(url, kind):
        return retrying(request)


def _is_last_attempt(state: tenacity.RetryCallState) -> bool:
    """Time alone never ends the retries, because a slow transfer may have used it well."""
    error = state.outcome.exception() if state.outcome else None
    is_late = state.attempt_number > 1 and (state.seconds_since_start or 0) > _TIMEOUTS_IN_ALL * urls.TIMEOUT
    return state.attempt_number >= ATTEMPTS or (is_late and error is not None and is_timeout(error))


def _without_read_ahead(filesystem: Any) -> dict[str, Any]:
    """Options for `cat_file`. A back end that has none of its own, such as the Hub's, opens a buffered file for it."""
    from fsspec import AbstractFileSystem

    is_buffered = not filesystem.async_impl and type(filesystem).cat_file is AbstractFileSystem.cat_file
    return {"cache_type": "none"} if is_buffered else {}


def _connect(url: str) -> _Connection:
    filesystem, path = urls.open_url(url)
    key = os.getpid(), id(filesystem)
    lock = contextlib.nullcontext() if filesystem.async_impl else _locks.setdefault(key, threading.Lock())
    return _Connection(filesystem, path, lock)


def _version(info: dict[str, Any]) -> str:
    return next((str(info[name]) for name in (*_TAGS, *_TIMES) if info.get(name)), "")
