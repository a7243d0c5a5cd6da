"""The folder that keeps what was fetched."""

import errno
import fcntl
import gc
import os
import shutil
import signal
import stat
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import xxhash

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.storage.remote import cache
from tests.storage.numbered import SIZE, labels, loading, write_numbered
from tests.writer.helpers import flip, patch, remove_checksums

COUNT = 40
ALL = COUNT * SIZE
either_kind = pytest.mark.parametrize("prepare", [str, remove_checksums], ids=["ours", "ffcv"])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cached")
    return [write_numbered(folder / f"{number}", range(100 * number, 100 * number + COUNT)) for number in range(3)]


@pytest.fixture(scope="module")
def urls(running_bucket, paths):
    return [running_bucket.put(path, f"cached/{path.name}") for path in paths]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def held(folder):
    return sum(path.stat().st_size for kind in ("*.samples", "*.tables") for path in folder.rglob(kind))


def fetched_by(bucket, loader, path):
    """The bytes that an epoch fetches. It must give what the local file does."""
    local = loading(path, rank=loader.rank, world_size=loader.world_size, order=type(loader.traversal_order))
    local.set_epoch(loader.next_epoch)
    bucket.proxy.reset()
    assert labels(loader) == labels(local)
    return bucket.proxy.fetched


@either_kind
def test_later_epochs_and_runs_fetch_nothing(bucket, paths, folder, tmp_path, prepare):
    url = bucket.over_http(bucket.put(prepare(shutil.copy(paths[0], tmp_path)), "again")) + "?token=hunter2"
    loader = loading(url, cache_dir=folder)
    assert [fetched_by(bucket, loader, paths[0]) for _ in range(2)] == [ALL, 0]
    later = loading(url, cache_dir=folder)
    assert later.state_dict() and labels(later) == labels(loading(paths[0])) and bucket.proxy.fetched == 0
    assert not any(b"hunter2" in path.read_bytes() + bytes(path) for path in folder.rglob("*.*"))


def test_adding_a_file_fetches_only_that(bucket, urls, paths, folder):
    assert fetched_by(bucket, loading(urls[1:], cache_dir=folder), paths[1:]) == 2 * ALL
    assert fetched_by(bucket, loading(Reader(urls), cache_dir=folder), paths) == ALL


def in_a_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def test_ranks_share_it(bucket, urls, paths, folder):
    ranks = [loading(urls[0], rank=rank, world_size=2, cache_dir=folder) for rank in range(2)]
    bucket.proxy.reset()
    children = [in_a_child(lambda rank=rank: labels(rank)) for rank in ranks]
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
    assert bucket.proxy.fetched <= 1.07 * ALL
    assert fetched_by(bucket, loading(urls[0], cache_dir=folder), paths[0]) == 0


def test_the_same_samples_from_two_ranks_are_kept_once(bucket, urls, folder):
    loader = loading(urls[0], cache_dir=folder)
    before = held(folder)
    children = [in_a_child(lambda: labels(loader)) for _ in range(3)]
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    assert held(folder) - before == ALL + COUNT * cache.SLOT.itemsize


@either_kind
def test_a_replaced_object_is_never_served(bucket, paths, folder, tmp_path, prepare):
    old, new = (prepare(shutil.copy(path, tmp_path)) for path in paths[:2])
    loader = loading(url := bucket.put(old, "changing"), cache_dir=folder)
    list(loader)
    bucket.put(new, "changing")
    with pytest.raises(DatasetError, match="has been replaced"):
        next(iter(loader))
    assert fetched_by(bucket, loading(url, cache_dir=folder), paths[1]) == ALL


def test_a_full_cache_keeps_what_it_has_and_warns_once(bucket, urls, paths, folder):
    loader = loading(urls[0], cache_dir=folder, cache_dir_bytes=ALL * 3 // 4, order=OrderOption.SEQUENTIAL)
    with pytest.warns(UserWarning, match=r"is full.*cache_dir_bytes") as caught:
        first, second, third = (fetched_by(bucket, loader, paths[0]) for _ in range(3))
    assert first == ALL and second == third < ALL / 2 and len(caught) == 1
    assert held(folder) <= ALL * 3 // 4


def test_only_what_nobody_uses_is_evicted(bucket, urls, paths, folder):
    def opened(number):
        return loading(urls[number], cache_dir=folder, cache_dir_bytes=5 * ALL // 2)

    folder.mkdir()
    (folder / "mine.samples").touch()
    in_use = opened(0)
    list(in_use), list(opened(1)), gc.collect()
    with warnings.catch_warnings(action="error", category=UserWarning):
        list(newest := opened(2))
    assert held(folder) <= 5 * ALL // 2 and (folder / "mine.samples").exists()
    assert fetched_by(bucket, in_use, paths[0]) == fetched_by(bucket, newest, paths[2]) == 0


def test_it_survives_a_kill_while_it_is_locked_and_half_written(bucket, urls, paths, folder):
    def be_killed():
        cache._write_slots = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
        list(loading(urls[0], cache_dir=folder))

    assert os.waitpid(in_a_child(be_killed), 0)[1] == signal.SIGKILL and held(folder) > ALL
    loader = loading(urls[0], cache_dir=folder)
    assert [fetched_by(bucket, loader, paths[0]) for _ in range(2)] == [ALL, 0]
    assert len(list(folder.rglob("*.lease"))) == 1


def swap_two_slots(path):
    content = path.read_bytes()
    path.write_bytes(content[16:32] + content[:16] + content[32:])


DAMAGE = {
    "flipped": lambda path: flip(path, path.stat().st_size // 2),
    "truncated": lambda path: os.truncate(path, 9000),
    "deleted": os.unlink,
    "swapped": swap_two_slots,
    "huge offset": lambda path: patch(path, 0, np.int64(2**63 - 1).tobytes()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_mends_itself(bucket, paths, folder, tmp_path, damage):
    url = bucket.put(remove_checksums(shutil.copy(paths[0], tmp_path)), "unchecked")
    list(running := loading(url, cache_dir=folder))
    assert fetched_by(bucket, running, paths[0]) == 0
    for make_loader in (lambda: running, lambda: loading(url, cache_dir=folder)):
        for path in [*folder.rglob("*.samples"), *folder.rglob("*.tables")]:
            DAMAGE[damage](path)
        loader = make_loader()
        assert fetched_by(bucket, loader, paths[0]) > 0 and fetched_by(bucket, loader, paths[0]) == 0


def test_no_damaged_or_misplaced_table_is_returned(folder):
    disk, data = cache.DiskCache(folder), np.random.default_rng(0).integers(0, 256, 20_000, np.uint8)
    disk.queue_tables("a", [(7, data)])
    disk.save_tables()
    [path] = folder.rglob("*.tables")
    content = path.read_bytes()
    assert [(offset, found.tobytes()) for offset, found in disk.load_tables("a")] == [(7, data.tobytes())]
    for place, bit in [(place, bit) for place in [*range(200), *range(-130, 0)] for bit in (1, 2, 16)]:
        damaged = bytearray(content)
        damaged[place] ^= bit
        path.write_bytes(damaged)
        assert [(offset, found.tobytes()) for offset, found in disk.load_tables("a")] in ([], [(7, data.tobytes())])
    disk.queue_tables("b", [(7, data[::-1])])
    disk.save_tables()
    [other] = set(folder.rglob("*.tables")) - {path}
    other.replace(path)
    assert disk.load_tables("a") == []


def test_a_folder_of_release_0_2_is_used_and_made_private(bucket, urls, paths, folder):
    list(loading(urls[0], cache_dir=folder))
    [samples], [tables] = folder.rglob("*.samples"), folder.rglob("*.tables")
    content = samples.read_bytes()
    slots = np.frombuffer(content, cache.SLOT, COUNT).copy()
    slots["checksum"] = [xxhash.xxh3_64_intdigest(content[start : start + SIZE]) for start in slots["offset"]]
    patch(samples, 0, slots.tobytes())
    with zipfile.ZipFile(tables, "a") as archive:
        archive.comment = b""
    samples.parent.chmod(0o755)
    bucket.proxy.reset()
    assert labels(loading(urls[0], cache_dir=folder)) == labels(loading(paths[0])) and bucket.proxy.fetched == 0
    assert stat.S_IMODE(samples.parent.stat().st_mode) == 0o700


def test_only_its_owner_can_read_it(bucket, urls, folder):
    before = os.umask(0)
    try:
        list(loading(urls[0], cache_dir=folder))
    finally:
        os.umask(before)
    modes = {path.suffix or path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}
    assert modes.pop("ffcv-pipeline-1") == 0o700
    assert {".samples", ".tables", ".lease"} <= modes.keys() and set(modes.values()) == {0o600}


def test_another_users_subfolder_is_left_alone(bucket, urls, paths, folder, monkeypatch):
    (theirs := folder / "ffcv-pipeline-1").mkdir(parents=True)
    real, foreign = type(theirs).stat, SimpleNamespace(st_uid=os.geteuid() + 1, st_mode=theirs.stat().st_mode)
    monkeypatch.setattr(type(theirs), "stat", lambda path, **given: foreign if path == theirs else real(path, **given))
    loader = loading(urls[0], cache_dir=folder)
    assert [fetched_by(bucket, loader, paths[0]) for _ in range(2)] == [ALL, 0]
    assert not os.listdir(theirs) and held(folder / f"ffcv-pipeline-1-{os.geteuid()}") > ALL


@pytest.mark.filterwarnings("ignore:The cache in .* is full")
@pytest.mark.parametrize("limit", [None, 1])
def test_opening_many_files_lists_it_no_more_often_than_opening_one(bucket, urls, tmp_path, monkeypatch, limit):
    listings, real = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(str(path)) or real(path))
    for name, given in (("one", urls[:1]), ("all", urls)):
        Reader(given, cache_dir=tmp_path / name, cache_dir_bytes=limit)
    one, several = (listings.count(str(tmp_path / name / "ffcv-pipeline-1")) for name in ("one", "all"))
    assert one == several > 0 and len(list(tmp_path.glob("all/*/*.tables"))) == (0 if limit else len(urls))


def test_a_suspended_run_costs_one_wait_and_one_warning(bucket, urls, paths, folder, monkeypatch):
    list(loading(urls[1], cache_dir=folder))
    waits, real = [], cache.filelock.FileLock
    monkeypatch.setattr(cache, "_LOCK_TIMEOUT", 0.05)
    monkeypatch.setattr(
        cache.filelock, "FileLock", lambda *given, **named: waits.append(given[1]) or real(*given, **named)
    )
    with open(folder / "ffcv-pipeline-1/lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.warns(UserWarning, match="locked by another process.*suspended") as caught:
            loader = loading(urls[:2], cache_dir=folder)
            assert [fetched_by(bucket, loader, paths[:2]) for _ in range(2)] == [ALL, ALL]
    assert len(caught) == 1 and waits[0] > 0 and set(waits[1:]) == {0}
    assert [fetched_by(bucket, loader, paths[:2]) for _ in range(2)] == [ALL, 0]


def test_the_folder_may_be_deleted_at_any_time(bucket, urls, paths, folder):
    loader = loading(urls[0], cache_dir=folder)
    list(loader), list(loader)
    shutil.rmtree(folder)
    assert [fetched_by(bucket, loader, paths[0]) for _ in range(2)] == [ALL, 0]


def test_a_folder_that_cannot_be_used(bucket, urls, paths, folder, monkeypatch):
    with pytest.raises(ConfigError, match=r"cache_dir=.* cannot be used"):
        loading(urls[0], cache_dir=paths[0])

    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", full)
    with pytest.warns(UserWarning, match=r"cannot be written to \(No space left"):
        assert fetched_by(bucket, loading(urls[0], cache_dir=folder), paths[0]) == ALL
