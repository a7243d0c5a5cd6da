"""Folders in place: starting on as many files as ImageNet has, and an epoch in which each open takes 5 ms longer."""

import ctypes
import json
import os
import shutil
import subprocess
import sys

import llvmlite.binding
import numba
import numpy as np

from benchmarks.rounds import alternate, epoch_rate, header, ratios, row, spread
from ffcv_pipeline._jit import span_at

FILES, CLASSES = 1_281_167, 1000
DISTINCT_PHOTOS = 250  # The files are hard links to these.
DELAY_MICROSECONDS = 5000
_KEPT = []  # Native code holds the addresses of these for as long as the process lives.

# The first loader compiles the kernels and pays for the imports, so the second shows what the folder costs.
_START = """
import json, sys, time
import psutil
from benchmarks.contenders import Library

def peak():
    with open("/proc/self/status") as status:
        return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])

def start(folder):
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # The peak starts anew.
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    loader = ours.training(folder)
    listed, listing_bytes = time.perf_counter(), peak() - before
    next(iter(loader))
    return listed - started, time.perf_counter() - started, listing_bytes / 1e6, (peak() - before) / 1e6

ours = Library("ffcv_pipeline")
start(sys.argv[1])
print(json.dumps(start(sys.argv[2])))
"""


def run(data, rounds):
    measure_start(data, rounds)
    print()
    measure_slow_opens(data, rounds)


def measure_start(data, rounds):
    command = [sys.executable, "-c", _START, data.root / "train", many_files(data)]
    results = alternate({"start": lambda: json.loads(subprocess.check_output(command))}, rounds)["start"]
    loader_seconds, batch_seconds, loader_memory, batch_memory = zip(*results, strict=True)
    header(f"{FILES:,} files, with a warm directory cache", "seconds", "peak memory added, MB")
    row("until the loader is made", spread(loader_seconds, ".1f"), spread(loader_memory))
    row("until its first batch, with the files that are read ahead", spread(batch_seconds, ".1f"), spread(batch_memory))


def measure_slow_opens(data, rounds):
    delay = slow_down_opens()
    from benchmarks.contenders import EPOCH, Library  # Only now, so that the kernels are linked to the slow `open`.

    loader = Library("ffcv_pipeline").training(data.repeated(EPOCH) / "train")

    def with_delay(microseconds):
        def measure():
            delay[0] = microseconds
            return epoch_rate(loader)()

        return measure

    rates = alternate({"slow": with_delay(DELAY_MICROSECONDS), "usual": with_delay(0)}, rounds)
    header("work", "5 ms more an open, images/s", "as it is, images/s", "ratio")
    row("a whole epoch", *map(spread, rates.values()), spread(ratios(*rates.values()), ".2f"))


def slow_down_opens():
    """Make native code wait before each `open`. Returns an array that holds the microseconds."""
    libc, delay = ctypes.CDLL(None), np.zeros(1, np.uint32)
    sleep = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(("usleep", libc))
    real_open = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("open", libc))
    address = delay.ctypes.data

    @numba.cfunc("int32(int64, int32)")
    def slow_open(path, flags):
        microseconds = span_at(address, np.uint32, 1)[0]
        if microseconds:
            sleep(microseconds)
        return real_open(path, flags)

    llvmlite.binding.add_symbol("open", slow_open.address)
    _KEPT.append((slow_open, delay))
    return delay


def many_files(data):
    """Class folders with ImageNet's names. They are kept for later runs."""
    root = data.work / f"{FILES}_links"
    if not (root / "done").exists():
        shutil.rmtree(root, ignore_errors=True)
        (root / "photos").mkdir(parents=True)
        originals = sorted((data.root / "train").glob("*/*"))[:DISTINCT_PHOTOS]
        photos = [shutil.copy(photo, root / f"photos/{number}.JPEG") for number, photo in enumerate(originals)]
        for label, numbers in enumerate(np.array_split(np.arange(FILES), CLASSES)):
            (folder := root / f"train/n{label:08}").mkdir(parents=True)
            for number in numbers.tolist():
                os.link(photos[number % len(photos)], f"{folder}/n{label:08}_{number}.JPEG")
        (root / "done").touch()
    return root / "train"
