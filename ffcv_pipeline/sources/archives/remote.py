"""Tar files behind URLs, made to look enough like local ones for the formats to index them."""

import io
import posixpath
import threading
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ..._utils.credentials import without_credentials
from ...storage.files import File

_FIRST_FETCH, _LARGEST_FETCH = 64 << 10, 16 << 20
_LONGEST_SKIP = 1 << 20  # A reader that skips no more than this is going through the whole file.
_LONGEST_KEPT, _MOST_KEPT = 16 << 10, 128 << 20


class UrlSet:
    """What the paths of one listing share. `urls` has each URL, with any credentials, by its name without them."""

    def __init__(self, urls: Iterable[str]) -> None:
        self.urls = {without_credentials(url): url for url in urls}
        self._files: dict[str, File] = {}
        self._latest = threading.local()

    def file(self, name: str) -> File:
        if name not in self._files:
            self._files[name] = File(self.urls[name])
            self._files[name].finish_opening()
        return self._files[name]

    def open(self, name: str) -> "_Reader":
        """A thread that opens the same archive again finds what its last reader kept."""
        if getattr(self._latest, "name", None) != name:
            self._latest.name, self._latest.kept = name, {}
        return _Reader(self.file(name), self._latest.kept)


class UrlPath:
    """The members of `Path` that reading an archive needs. As text it has no credentials."""

    def __init__(self, text: str, urls: UrlSet) -> None:
        self._text, self._urls = text, urls
        self.name = posixpath.basename(text)
        self.stem = posixpath.splitext(self.name)[0]

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlPath) and str(other) == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __truediv__(self, name: str) -> "UrlPath":
        return UrlPath(f"{self._text}/{name}", self._urls)

    @property
    def parent(self) -> "UrlPath":
        return UrlPath(posixpath.dirname(self._text), self._urls)

    def with_name(self, name: str) -> "UrlPath":
        return self.parent / name

    def open(self, mode: str, buffering: int) -> "_Reader":
        return self._urls.open(self._text)

    def read_bytes(self) -> bytes:
        return self._urls.open(self._text).read()

    def stat(self) -> Any:
        """`version` is empty if the server gives no way to tell that the object has been replaced."""
        file = self._urls.file(self._text)
        return SimpleNamespace(st_size=file.size, version=file.origin.version)


class _Reader(io.RawIOBase):
    """It fetches more at a time while it moves forwards in short steps, as `tarfile` does from header to header.

    Short stretches that it steps over are labels and captions, which are asked for next. So it adds them to `kept`.
    """

    def __init__(self, file: File, kept: dict[int, bytes]) -> None:
        self._file, self._kept, self._kept_size = file, kept, 0
        self._position = self._start = self._last_end = 0
        self._block, self._fetch_size = b"", _FIRST_FETCH // 2

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = max(min(start + size, self._file.size) if size >= 0 else self._file.size, start)
        if 0 < start - self._last_end <= _LONGEST_KEPT and self._kept_size < _MOST_KEPT and end > start:
            self._kept[self._last_end] = self._range(self._last_end, end)
            self._kept_size += end - self._last_end
        self._position = self._last_end = end
        return self._range(start, end)

    def _range(self, start: int, end: int) -> bytes:
        if len(kept := self._kept.get(start, b"")) >= end - start:
            return kept[: end - start]
        if not self._start <= start <= end <= self._start + len(self._block):
            is_near = self._start <= start <= self._start + len(self._block) + _LONGEST_SKIP
            self._fetch_size = min(2 * self._fetch_size, _LARGEST_FETCH) if is_near else _FIRST_FETCH
            size = max(end - start, min(self._fetch_size, self._file.size - start))
            self._start, self._block = start, self._file.read(start, size).tobytes()
        return self._block[start - self._start : end - self._start]
