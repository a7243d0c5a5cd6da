"""Files that change or fail under an open loader, and limits that the process runs into."""

import contextlib
import os
import resource
import shutil
import signal
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from ffcv_pipeline import Loader, imagenet_loader
from ffcv_pipeline._utils.machine import available_memory
from ffcv_pipeline.errors import DatasetError, ResourceError
from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.formats.ffcv.files import FfcvFiles
from ffcv_pipeline.storage.stores import MappedStore, ProcessStore
from tests.support.limits import limited, short_of_address_space
from tests.support.pictures import picture, write_images, write_samples
from tests.support.processes import run_python
from tests.writer.helpers import remove_checksums

COUNT = 200
either_store = pytest.mark.parametrize("os_cache", [True, False])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's limits and page cache")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Files of one size, in which every pixel equals its image's label. No label is 0."""
    folder = tmp_path_factory.mktemp("originals")
    for name, shift in (("old", 0), ("new", 7)):
        labels = [(index + shift) % COUNT + 1 for index in range(COUNT)]
        samples = [(np.full((48, 48, 3), label, np.uint8), label) for label in labels]
        write_samples(folder / name, {"image": RGBImageField("raw"), "label": IntField()}, samples)
        remove_checksums(shutil.copy(folder / name, folder / f"{name}-ffcv"))
    return folder


@pytest.fixture
def path(originals, tmp_path):
    return shutil.copy(originals / "old", tmp_path / "a.ffcv")


def count_right(batches):
    count = 0
    for images, labels in batches:
        assert (np.asarray(images).reshape(len(labels), -1) == labels.numpy()).all()
        count += len(labels)
    return count


def overwrite(path, source):
    """As `rsync --inplace` does: the size never changes."""
    with open(path, "r+b") as file:
        file.write(source.read_bytes())


def overwrite_keeping_times(path, source):
    status = os.stat(path)
    overwrite(path, source)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def overwrite_some_images(path, source):
    start = int(Reader(path).metadata["f0"]["data_ptr"][COUNT // 2])
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), source.read_bytes()[start : start + 200_000], start)


@pytest.mark.parametrize("kind", ["", "-ffcv"])
@pytest.mark.parametrize("change", [overwrite, overwrite_keeping_times, overwrite_some_images])
def test_a_file_overwritten_in_place_gives_no_wrong_sample(originals, tmp_path, kind, change):
    path = shutil.copy(originals / f"old{kind}", tmp_path / "a.ffcv")
    reader, loaders = Reader(path), [Loader(path, 4, os_cache=os_cache) for os_cache in (True, False)]
    begun = [iter(loader) for loader in loaders]
    for batches in begun:
        next(batches)
    change(path, originals / f"new{kind}")
    for use in (*(lambda each=each: count_right(each) for each in begun + loaders), lambda: reader[0]):
        with pytest.raises(DatasetError, match=r"a\.ffcv has been overwritten since it was opened"):
            use()


@pytest.mark.parametrize("kind", ["", "-ffcv"])
def test_what_leaves_the_bytes_alone_is_harmless(originals, tmp_path, kind):
    path = shutil.copy(originals / f"old{kind}", tmp_path / "a.ffcv")
    reader, loaders = Reader(path), [Loader(path, 50, os_cache=os_cache) for os_cache in (True, False)]
    for change in (
        lambda: os.utime(path, (1, 1)),
        lambda: overwrite(path, originals / f"old{kind}"),
        lambda: path.chmod(0o400),
        lambda: shutil.copy(originals / "new", tmp_path / "next").replace(path),
    ):
        change()
        assert [count_right(loader) for loader in loaders] == [COUNT, COUNT]
        assert reader[3][0].max() == 4


@either_store
@pytest.mark.parametrize("left", [0, 0.9])
def test_a_file_cut_short_in_the_middle_of_a_window(path, os_cache, left):
    batches = iter(Loader(path, 1, os_cache=os_cache))
    for _ in range(140):  # The last window has begun.
        next(batches)
    os.truncate(path, int(left * Reader(path).metadata["f0"]["data_ptr"][-1]))
    with pytest.raises(DatasetError, match="truncated or overwritten since it was opened"):
        count_right(batches)


def test_bytes_that_change_while_they_are_decoded_crash_nothing(tmp_path):
    def harm(filler):
        with open(path, "r+b") as file:
            os.pwrite(file.fileno(), filler * (len(original) - start), start) if filler else file.truncate(start)

    path = write_images(tmp_path / "a.ffcv", [picture(0, 40, 40)] * 2000, write_mode="jpg")  # Mostly headers.
    original, start = path.read_bytes(), int(Reader(path).alloc_table["ptr"][0])
    for trial in range(40):
        path.write_bytes(original)
        batches = iter(imagenet_loader(path, batch_size=250, resolution=8, num_workers=8, device="cpu"))
        harming = threading.Thread(target=harm, args=[(b"\xff", b"\xc4", b"\x10", b"")[trial % 4]])
        harming.start()
        with pytest.raises(DatasetError, match="since it was opened"):
            next(batches)
            harming.join()
            next(batches)
        harming.join()


def first_region(store):
    with contextlib.closing(store.stream([SimpleNamespace(ids=np.arange(COUNT))])) as stream:
        return next(stream)[1]


def test_a_page_that_was_lost_for_a_moment_spoils_only_its_own_store(path, originals):
    tables = FfcvFiles(path)
    first_region(MappedStore(tables))  # It is gone at once, and the next one takes its place.
    store, other = MappedStore(tables), MappedStore(tables)
    data, pointer = first_region(store).data, int(tables.allocations.pointers[5])
    os.truncate(path, 0)
    assert data[pointer] == 0  # Unguarded, this kills the process.
    overwrite(path, originals / "old")
    with pytest.raises(DatasetError, match=f"byte {pointer:,} could not be read"):
        store.check()
    assert first_region(other).data[pointer] == 6


@linux_only
@either_store
def test_a_read_that_fails(path, os_cache):
    tables = FfcvFiles(path)
    store = MappedStore(tables) if os_cache else ProcessStore(tables, 10**9)
    with open(os.open(path, os.O_WRONLY), "wb") as unreadable:
        os.fsync(unreadable.fileno())
        os.posix_fadvise(tables.parts[0].fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.dup2(unreadable.fileno(), tables.parts[0].fd)
    if os_cache and os.stat(path).st_dev == os.stat("/dev/shm").st_dev:
        pytest.skip("this file system keeps files in memory")
    with pytest.raises(DatasetError, match=r"a\.ffcv: byte [\d,]+ cannot be read \(Bad file descriptor\)"):
        first_region(store)


FOREIGN_BUS_ERROR = """
import faulthandler, mmap, os, signal, sys, tempfile
from ffcv_pipeline.sources.formats.ffcv.files import FfcvFiles
from ffcv_pipeline.storage.stores import MappedStore

store = MappedStore(FfcvFiles(sys.argv[1]))
faulthandler.enable()  # It displaces the store's handler, and hands the signal back to it.
store.check()
for step in sys.argv[3:]:
    getattr(faulthandler, step)()
if sys.argv[2] == "sent":
    os.kill(os.getpid(), signal.SIGBUS)
else:
    file = tempfile.TemporaryFile()
    file.truncate(100)
    mapping = mmap.mmap(file.fileno(), 100)
    file.truncate(0)
    mapping[0]
"""


@pytest.mark.parametrize("kind", ["sent", "fault"])
@pytest.mark.parametrize(("steps", "reports"), [("", {1}), ("disable", {0}), ("disable enable", {1, 2})])
def test_a_bus_error_that_is_not_ours_takes_its_usual_course(path, kind, steps, reports):
    done = run_python("-c", FOREIGN_BUS_ERROR, path, kind, *steps.split(), timeout=100)
    assert done.returncode == -signal.SIGBUS and done.stderr.count("Fatal Python error: Bus error") in reports


def test_too_few_descriptors(path, originals):
    tables = Reader([path, originals / "new"]).dataset.storage  # Mapping one file takes no further descriptor.
    MappedStore(tables)
    for use in (lambda: Reader(path), lambda: MappedStore(tables)):
        message = r"a\.ffcv, the process may have only 3 files open.*ulimit -n"
        with pytest.raises(ResourceError, match=message), limited(resource.RLIMIT_NOFILE, 3):
            use()


@linux_only
def test_too_little_address_space(tmp_path):
    path = write_samples(tmp_path / "a.ffcv", {"image": RGBImageField("raw")}, [(np.zeros((6000, 6000, 3), "u1"),)])
    tables = FfcvFiles(path)
    MappedStore(tables)
    store = ProcessStore(tables, 10**9)
    for use, message in (
        (lambda: MappedStore(tables), r"mapping the [\d,]+ bytes of .*a\.ffcv.*ulimit -v.*os_cache=False"),
        (lambda: list(store.stream([SimpleNamespace(ids=np.arange(1))])), r"reading .*a\.ffcv.*ulimit -v"),
        (lambda: Reader(path)[0], r"reading .*a\.ffcv.*ulimit -v"),
    ):
        with pytest.raises(ResourceError, match=message), short_of_address_space():
            use()


def test_memory_high_counts_as_a_limit(tmp_path, monkeypatch):
    (tmp_path / "membership").write_text("0::/\n")
    monkeypatch.setattr("ffcv_pipeline._utils.machine._CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("ffcv_pipeline._utils.machine._CGROUP_MEMBERSHIP", tmp_path / "membership")
    for most, high, expected in (("max", 2000, 2000), (3000, 2000, 2000), (1000, "max", 1000)):
        (tmp_path / "memory.max").write_text(f"{most}\n")
        (tmp_path / "memory.high").write_text(f"{high}\n")
        assert available_memory() == expected
