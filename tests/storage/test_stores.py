import os
import sys
import threading

import numpy as np
import psutil
import pytest

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BytesField, IntField, NDArrayField
from ffcv_pipeline.fields.decoders import NDArrayDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.reader import Reader
from tests.loader.making import augmenting
from tests.support.pictures import write_samples

SAMPLES, SIZE = 7680, 20_000
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")


class Filled:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return np.full(SIZE // 4, index, np.int32), index


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    fields = {"data": NDArrayField(np.int32, (SIZE // 4,)), "label": IntField()}
    path = write_samples(tmp_path_factory.mktemp("large") / "f.ffcv", fields, Filled())
    next(iter(Loader(path, 1)))  # So that the kernels are loaded before anything is counted.
    return path


def streaming(path, **arguments):
    return Loader(
        path, 60, os_cache=False, order=OrderOption.QUASI_RANDOM, pipelines={"data": [NDArrayDecoder()]}, **arguments
    )


@linux_only
@pytest.mark.parametrize("ranks", [1, 8])
def test_a_rank_reads_its_share_once_in_bounded_memory(large_file, ranks):
    loader, process = streaming(large_file, cache_bytes=15 * 10**6, rank=0, world_size=ranks), psutil.Process()
    read, memory, peak = process.io_counters().read_chars, process.memory_info().rss, 0
    for data, labels in loader:
        assert (data == labels.numpy()).all()
        peak = max(peak, process.memory_info().rss)
    assert process.io_counters().read_chars - read == pytest.approx(SAMPLES * SIZE / ranks, rel=0.02)
    assert peak - memory < 15e6 + 15e6


@linux_only
def test_resuming_reads_only_what_remains(large_file):
    loader = streaming(large_file)
    loader.load_state_dict(loader.state_dict() | {"position": SAMPLES - 600})
    read = psutil.Process().io_counters().read_chars
    assert len(list(loader)) == 10
    assert psutil.Process().io_counters().read_chars - read < 700 * SIZE


@linux_only
def test_the_mapped_file_is_read_ahead_along_the_order(large_file):
    def is_cached(sample):
        try:
            return os.preadv(file.fileno(), [bytearray(1)], pointers[sample] + SIZE // 2, os.RWF_NOWAIT) == 1
        except BlockingIOError:
            return False

    pointers, order = Reader(large_file).metadata["f0"].tolist(), np.random.default_rng(0).permutation(SAMPLES)
    copy = large_file.with_name("cold.ffcv")
    with copy.open("w+b") as file:
        file.write(large_file.read_bytes())
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        try:
            if is_cached(order[-1]):
                pytest.skip("this file system keeps files in memory")
        except OSError:
            pytest.skip("this file system cannot say what is cached")
        before = psutil.Process().io_counters().read_bytes
        batches = iter(Loader(copy, 10, indices=order, batches_ahead=0))
        for _ in range(64):
            next(batches)
        for thread in threading.enumerate():
            if thread.name == "ffcv-read":
                thread.join()
        read = psutil.Process().io_counters().read_bytes - before
    assert 2 * 640 * SIZE < read < SAMPLES * SIZE * 0.6


@pytest.mark.parametrize("os_cache", [True, False])
def test_values_of_any_size(tmp_path, os_cache):
    random = np.random.default_rng(0)
    values = [random.integers(1, 256, size, np.uint8) for size in (5, 0, 20_000_000, 70, 0)]
    path = write_samples(tmp_path / "f", {"blob": BytesField()}, [(value,) for value in values])
    for _ in range(2):
        for (batch,), value in zip(
            Loader(path, 1, os_cache=os_cache, batches_ahead=1, verify=True), values, strict=True
        ):
            assert (batch[0, : len(value)].numpy() == value).all() and not batch[0, len(value) :].any()


@pytest.mark.parametrize("os_cache", [True, False])
def test_verify_names_the_damaged_sample(image_file, tmp_path, os_cache):
    rows, data = Reader(image_file).metadata["f0"], bytearray(image_file.read_bytes())
    sample = int(np.flatnonzero(rows["mode"])[5])
    data[int(rows["data_ptr"][sample]) + 100] ^= 1
    (tmp_path / "f.ffcv").write_bytes(data)
    assert len(list(augmenting(tmp_path / "f.ffcv", os_cache=os_cache, verify=False))) == 6
    for verify in (None, True):
        with pytest.raises(DatasetError, match=rf"f\.ffcv: sample {sample} fails its checksum"):
            list(augmenting(tmp_path / "f.ffcv", os_cache=os_cache, verify=verify))


@pytest.mark.parametrize("os_cache", [True, False])
def test_a_file_cut_short_between_epochs(image_file, tmp_path, os_cache):
    (tmp_path / "f.ffcv").write_bytes(image_file.read_bytes())
    loader = augmenting(tmp_path / "f.ffcv", os_cache=os_cache)
    os.truncate(tmp_path / "f.ffcv", 4096)
    with pytest.raises(DatasetError, match="since it was opened"):
        list(loader)


def test_the_default_can_come_from_the_environment(image_file, monkeypatch):
    assert augmenting(image_file).os_cache
    monkeypatch.setenv("FFCV_DEFAULT_CACHE_PROCESS", "1")
    assert not augmenting(image_file).os_cache and augmenting(image_file, os_cache=True).os_cache


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_one_warning_when_random_order_cannot_fit(image_file, tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("1000000\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr("ffcv_pipeline._utils.machine._CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("ffcv_pipeline._utils.machine._CGROUP_MEMBERSHIP", tmp_path / "membership")
    with pytest.warns(UserWarning, match=r"0\.001 GB of memory.*QUASI_RANDOM") as caught:
        loader = augmenting(image_file)
        list(loader), list(loader)
        list(augmenting(image_file, order=OrderOption.QUASI_RANDOM))
    assert len(caught) == 1
