"""Reading many pieces of files in one call, since each return to Python may wait milliseconds for the GIL."""

import mmap
import os
import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._jit import inline, native, record_at, span_at
from .._jit.system import fetch_add, nanoseconds, pread, will_need
from .system import close, mincore, open_for_reading

PIECE_SIZE = 1 << 20
PAGES_IN_PIECE = PIECE_SIZE // mmap.PAGESIZE + 1
_PAGE_SIZE = mmap.PAGESIZE
_ADVICE_SIZE = 128 << 10  # Linux cuts a longer request down to the device's read-ahead size, which can be this small.
_ADVISED_AHEAD = 4 << 20  # For each reading thread. It keeps the device's queue full while the threads copy.
_PROBE_SPACING = 192 << 10
# A read that takes longer than this latency and this speed allow did not come from memory.
_CACHED_NANOSECONDS, _CACHED_BYTES_A_NANOSECOND = 30_000, 1

# At most PIECE_SIZE bytes of a file, from `start` to `end`. The file is open as `descriptor`, or if that is negative,
# its path is the C string at the address `path`. A file's pieces stand together. `is_done` is for the reading to set.
PIECE = np.dtype([(name, np.int64) for name in ("descriptor", "path", "start", "end", "place", "is_done")])
_STRIDE = PIECE.itemsize
# What one thread is to read, and how. Reading gives up once the int64 at `stop` is set.
READING = np.dtype([(name, np.int64) for name in ("pieces", "count", "target", "mode", "stop")])
KEEP = 0  # Each piece goes to its `place` in `target`.
CACHE = 1  # They are read only so that the system caches them, and `target` is room for one.
CACHE_IF_MISSING = 2  # The same, for pieces that may well be cached already, where the system does not say which are.


@native
def read_pieces(reading_address: int) -> int:
    """A file's pieces are left undone from the first that fails."""
    reading = record_at(reading_address, READING)
    first = 0
    while first < reading.count:
        piece, last = record_at(reading.pieces + first * _STRIDE, PIECE), first + 1
        while last < reading.count and record_at(reading.pieces + last * _STRIDE, PIECE).path == piece.path:
            last += 1
        descriptor = piece.descriptor if piece.descriptor >= 0 else open_for_reading(piece.path)
        if descriptor >= 0:
            _read_file(descriptor, reading.pieces + first * _STRIDE, last - first, reading_address)
            if piece.descriptor < 0:
                close(descriptor)
        first = last
    return 0


@inline
def _read_file(descriptor: int, pieces: int, count: int, reading_address: int) -> None:
    """The advice to read ahead only makes the reads finish sooner, so they stay large where it is ignored.

    The clock decides what CACHE_IF_MISSING skips. A wrong guess costs only time: one copy, or a worker's page faults.
    """
    reading = record_at(reading_address, READING)
    advised, lead = 0, 0
    was_cached = True
    for number in range(count):
        if fetch_add(span_at(reading.stop, np.int64, 1), 0, 0):
            return
        piece = record_at(pieces + number * _STRIDE, PIECE)
        start, size = piece.start, piece.end - piece.start
        target = reading.target + piece.place if reading.mode == KEEP else reading.target
        # After a slow read the next piece is likely to be missing too, and a probe would only add a request.
        if reading.mode == CACHE_IF_MISSING and was_cached and _seems_cached(descriptor, start, size, target):
            lead, piece.is_done = max(lead - size, 0), 1
            continue
        advised = max(advised, number)
        while advised < count and lead < _ADVISED_AHEAD:
            ahead = record_at(pieces + advised * _STRIDE, PIECE)
            _advise(descriptor, ahead.start, ahead.end)
            lead += ahead.end - ahead.start
            advised += 1
        lead -= size
        began, done = nanoseconds(), 0
        while done < size:
            received = pread(descriptor, target + done, size - done, start + done)
            if received <= 0:
                return
            done += received
        was_cached = nanoseconds() - began < _CACHED_NANOSECONDS + size // _CACHED_BYTES_A_NANOSECOND
        piece.is_done = 1


@inline
def _seems_cached(descriptor: int, start: int, size: int, target: int) -> bool:
    """Whether single bytes of the piece come at once. Its ends tell nothing: they share pages with its neighbours."""
    offset = min(size, _PROBE_SPACING) // 2
    while offset < size:
        began = nanoseconds()
        if pread(descriptor, target, 1, start + offset) != 1 or nanoseconds() - began > _CACHED_NANOSECONDS:
            return False
        offset += _PROBE_SPACING
    return True


@inline
def _advise(descriptor: int, start: int, end: int) -> None:
    while start < end:
        will_need(descriptor, start, min(end - start, _ADVICE_SIZE))
        start += _ADVICE_SIZE


@native
def mark_cached(mapping: int, pieces: int, count: int, flags_address: int) -> int:
    """Mark the pieces that are wholly in memory as done.

    Each lies at its `place` from `mapping` on. `flags_address` is room for PAGES_IN_PIECE bytes.
    """
    flags = span_at(flags_address, np.uint8, PAGES_IN_PIECE)
    for number in range(count):
        piece = record_at(pieces + number * _STRIDE, PIECE)
        first_page = piece.place // _PAGE_SIZE
        pages = (piece.place + piece.end - piece.start - 1) // _PAGE_SIZE - first_page + 1
        is_cached = 1 if mincore(mapping + first_page * _PAGE_SIZE, pages * _PAGE_SIZE, flags_address) == 0 else 0
        for page in range(pages):
            is_cached &= flags[page]
        piece.is_done = is_cached
    return 0


# Where the advice to read ahead is ignored, only more threads put more reads in flight.
_MOST_THREADS = 8
_PIECES_FOR_A_THREAD = 8


class PieceReader:
    """Reads from numbered files. One whose descriptor is -1 is opened by its path, for as long as it takes."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], descriptors: Sequence[int]) -> None:
        encoded = [os.fsencode(path) + b"\0" for path in paths]
        self._text = np.frombuffer(b"".join(encoded), np.uint8)
        self._paths = self._text.ctypes.data + np.cumsum([0, *map(len, encoded[:-1])])
        self._descriptors = np.array(descriptors)
        read_pieces.address  # noqa: B018  Compiled here, where an error or Ctrl-C reaches the caller.

    def cut(self, files: np.ndarray, starts: np.ndarray, sizes: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The pieces of some ranges, which are grouped by file. An empty range gives none."""
        counts = -(-sizes // PIECE_SIZE)
        ranges = np.repeat(np.arange(len(counts)), counts)
        offsets = (np.arange(len(ranges)) - (np.cumsum(counts) - counts)[ranges]) * PIECE_SIZE
        pieces = np.zeros(len(ranges), PIECE)
        pieces["descriptor"], pieces["path"] = self._descriptors[files[ranges]], self._paths[files[ranges]]
        pieces["start"], pieces["place"] = starts[ranges] + offsets, places[ranges] + offsets
        pieces["end"] = np.minimum(pieces["start"] + PIECE_SIZE, (starts + sizes)[ranges])
        return pieces

    def file_of(self, piece: np.void) -> int:
        return int(np.searchsorted(self._paths, piece["path"]))

    def read(self, pieces: np.ndarray, mode: int, target: np.ndarray | None, stop: np.ndarray) -> np.ndarray:
        """Returns the pieces that failed or were given up. Only the mode KEEP has a `target`."""

        def read_stretch(stretch: np.ndarray, room: np.ndarray) -> None:
            where = stretch.ctypes.data, len(stretch), room.ctypes.data
            reading = np.array([(*where, mode, stop.ctypes.data)], READING)
            read_pieces(reading.ctypes.data)

        threads = min(-(-len(pieces) // _PIECES_FOR_A_THREAD), _MOST_THREADS)
        bounds = np.linspace(0, len(pieces), threads + 1).astype(int).tolist()
        work = [
            (pieces[a:b], np.empty(PIECE_SIZE, np.uint8) if target is None else target) for a, b in pairwise(bounds)
        ]
        helpers = []
        try:
            for arguments in work[1:]:
                helper = threading.Thread(target=read_stretch, args=arguments, name="ffcv-read", daemon=True)
                helper.start()
                helpers.append(helper)
            if work:
                read_stretch(*work[0])
        finally:
            for helper in helpers:
                helper.join()
        return pieces[pieces["is_done"] == 0]
