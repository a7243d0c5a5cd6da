"""Reads stay large, and cached bytes are not copied, whatever the system makes of advice and tells of its cache."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from ffcv_pipeline.fields import NDArrayField
from tests.support.pictures import write_samples

COUNT, SIZE = 120, 400_000
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")

# In a process of its own, because the kernels are bound to the C library once.
EPOCHS = """
import ctypes, json, os, resource, sys, types
import llvmlite.binding, numpy as np

path, system, user = sys.argv[1:]
with open(path, "rb") as file:
    os.fsync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
if system == "ignoring":
    llvmlite.binding.add_symbol("posix_fadvise", ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value)
elif system == "lacking":
    del os.posix_fadvise

from ffcv_pipeline.sources.formats.ffcv.files import FfcvFiles
from ffcv_pipeline.storage.stores import MappedStore
from ffcv_pipeline.storage import local

tables, io = FfcvFiles(path), os.open("/proc/self/io", os.O_RDONLY)
store = MappedStore(tables)
if user == "stranger":  # Linux tells one that every page is cached.
    if os.geteuid() == 0:
        os.seteuid(65534)
    else:
        local._system_tells_what_is_cached = lambda *file: False
    store = MappedStore(tables)

def counters():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    read = dict(line.split(b": ") for line in os.pread(io, 4096, 0).splitlines())
    return np.array([usage.ru_majflt, usage.ru_inblock * 512, int(read[b"rchar"]), int(read[b"syscr"])])

order = np.random.default_rng(0).permutation(tables.num_samples)
for _ in range(2):
    before = counters()
    for batch, region in store.stream(types.SimpleNamespace(ids=ids) for ids in order.reshape(-1, 8)):
        for sample in batch.ids:
            assert (region.data[tables.extents[0][sample] : tables.extents[1][sample] : 4096] == sample).all()
    print(json.dumps(dict(zip(("faults", "from_disk", "read", "calls"), (counters() - before).tolist()))))
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    samples = [(np.full(SIZE, index, np.uint8),) for index in range(COUNT)]
    return write_samples(tmp_path_factory.mktemp("cold") / "a.ffcv", {"x": NDArrayField(np.uint8, (SIZE,))}, samples)


@pytest.mark.parametrize(("system", "user"), [("ignoring", "owner"), ("ignoring", "stranger"), ("lacking", "owner")])
def test_a_cold_epoch_is_read_in_large_pieces(path, tmp_path, system, user):
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(tmp_path)} if system == "lacking" else {})
    done = subprocess.run(
        [sys.executable, "-c", EPOCHS, path, system, user], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    cold, warm = map(json.loads, done.stdout.splitlines())
    if cold["from_disk"] < COUNT * SIZE / 10:
        pytest.skip("this file system keeps files in memory")
    assert cold["faults"] < COUNT / 4  # Unread, a sample costs 98.
    assert cold["calls"] < (1.2 if user == "owner" else 2.5) * COUNT and cold["from_disk"] < 1.1 * path.stat().st_size
    assert warm["read"] < (SIZE if user == "owner" else COUNT * SIZE / 3)  # A busy machine spoils a stranger's probes.
