"""Files are opened many at a time, libraries decode in parallel, and what is read ahead stays within `cache_bytes`."""

import threading

import pytest

from ffcv_pipeline.sources.samples import Samples
from ffcv_pipeline.storage import buffers
from tests.in_place.photos import class_folders, encoded, epoch, loading, same
from tests.sources.layouts import put
from tests.support.processes import run_python

# The first 16 opens of native code wait for each other.
MEETING_OPENS = """
import ctypes, itertools, os, sys, threading
import llvmlite.binding

barrier, count = threading.Barrier(16, timeout=60), itertools.count()

@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int)
def meeting_open(path, flags):
    if next(count) < barrier.parties:
        barrier.wait()
    return os.open(path, flags)

llvmlite.binding.add_symbol("open", ctypes.cast(meeting_open, ctypes.c_void_p).value)
from tests.in_place.photos import epoch, loading

print(len(epoch(loading(sys.argv[1], 4, num_workers=1))[0]), next(count), barrier.broken)
"""


def test_opens_overlap_and_each_file_is_opened_once(tmp_path):
    done = run_python("-c", MEETING_OPENS, class_folders(tmp_path))
    assert done.stdout.split() == ["24", "24", "False"], done.stderr


def test_libraries_decode_on_the_workers_at_once(tmp_path, monkeypatch):
    barrier, threads, pixels = threading.Barrier(2, timeout=60), set(), Samples.pixels

    def meeting_pixels(*arguments):
        threads.add(threading.current_thread())
        barrier.wait()
        return pixels(*arguments)

    monkeypatch.setattr(Samples, "pixels", meeting_pixels)
    assert len(epoch(loading(class_folders(tmp_path, 6, kind="PNG"), 6))[0]) == 6
    assert [thread.name for thread in threads] == ["ffcv-worker"] * 2


@pytest.mark.parametrize("padding", [100_000, 3_000_000])
def test_batches_larger_than_cache_bytes(tmp_path, monkeypatch, padding):
    """A JPEG may have any number of fill bytes before a marker."""
    for number in range(12):
        data = encoded(number)
        put(tmp_path / f"small/{number:02}.jpg", data)
        put(tmp_path / f"large/{number:02}.jpg", data[:-2] + b"\xff" * padding + data[-2:])
    expected, sizes, own_pages = epoch(loading(tmp_path / "small", 6)), [], buffers.own_pages
    monkeypatch.setattr(buffers, "own_pages", lambda size: (sizes.append(size), own_pages(size))[1])
    loader = loading(tmp_path / "large", 6, cache_bytes=8_000_000, num_workers=1)
    assert same(epoch(loader), expected) and 0 < sum(sizes) <= 8_000_000
