"""Reading a gzip file from the middle.

Decompression can only go forwards, so the first pass keeps copies of the decompressor at intervals. Later readers start
from the nearest copy. That lets an archive be shuffled or sampled without unpacking it.
"""

import bisect
import io
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

MAGIC = b"\x1f\x8b"
_GZIP = zlib.MAX_WBITS | 16  # zlib then reads gzip's header and checks its checksum.
_INPUT, _OUTPUT = 1 << 16, 1 << 18
_MOST_POINTS = 512  # Each takes about 40 KB.
_SHORTEST_STEP = 1 << 20


class Point(NamedTuple):
    position: int  # in the decompressed data
    consumed: int  # of the file
    decompressor: Any


class GzipReader(io.RawIOBase):
    """The decompressed bytes. Readers of one file share `points`, which starts empty and grows as they read.

    Raises EOFError if the file is truncated, and zlib.error if it is damaged.
    """

    def __init__(self, path: Path, points: list[Point]) -> None:
        self._points, self._position = points, 0
        if not points:
            points.append(Point(0, 0, zlib.decompressobj(_GZIP)))
        self._restore(points[0])
        self._file = path.open("rb", buffering=0)
        self._step = max(os.fstat(self._file.fileno()).st_size // _MOST_POINTS, _SHORTEST_STEP)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        assert whence == os.SEEK_SET
        self._position = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        """`size` bytes, or fewer at the end."""
        point = self._points[bisect.bisect(self._points, self._position, key=lambda point: point.position) - 1]
        if self._position < self._start or point.position > self._start + len(self._block):
            self._restore(point)
        pieces = []
        while size > 0 and (self._position < self._start + len(self._block) or self._next_block()):
            skip = self._position - self._start
            pieces.append(self._block[skip : skip + size])
            self._position += len(pieces[-1])
            size -= len(pieces[-1])
        return b"".join(pieces)

    def _restore(self, point: Point) -> None:
        self._start, self._consumed, self._decompressor = point.position, point.consumed, point.decompressor.copy()
        self._block = b""

    def _next_block(self) -> bool:
        """Decompress what follows the current block, which may yield nothing. False at the end of the file."""
        self._start, self._block = self._start + len(self._block), b""
        if self._consumed >= self._points[-1].consumed + self._step and not self._decompressor.eof:
            self._points.append(Point(self._start, self._consumed, self._decompressor.copy()))
        data = os.pread(self._file.fileno(), _INPUT, self._consumed)
        if self._decompressor.eof:
            if not data.strip(b"\0"):  # gzip allows padding.
                self._consumed += len(data)
                return bool(data)
            self._decompressor = zlib.decompressobj(_GZIP)  # Files joined by `cat` are one gzip file.
        if not data:
            raise EOFError(f"the compressed data breaks off at byte {self._consumed:,}")
        self._block = self._decompressor.decompress(data, _OUTPUT)
        left = self._decompressor.unused_data if self._decompressor.eof else self._decompressor.unconsumed_tail
        self._consumed += len(data) - len(left)
        return True
