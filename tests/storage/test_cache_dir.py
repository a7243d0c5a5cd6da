"""The folder that keeps what was fetched."""

import errno
import gc
import os
import shutil
import signal
import warnings

import pytest

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.storage.remote import cache
from tests.storage.numbered import SIZE, labels, loading, write_numbered
from tests.writer.helpers import flip, remove_checksums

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


@pytest.mark.parametrize(
    "harm",
    [lambda path: flip(path, path.stat().st_size // 2), lambda path: os.truncate(path, 9000), os.unlink],
    ids=["flipped", "truncated", "deleted"],
)
def test_a_damaged_cache_mends_itself(bucket, paths, folder, tmp_path, harm):
    url = bucket.put(remove_checksums(shutil.copy(paths[0], tmp_path)), "unchecked")
    list(loading(url, cache_dir=folder))
    for path in [*folder.rglob("*.samples"), *folder.rglob("*.tables")]:
        harm(path)
    loader = loading(url, cache_dir=folder)
    assert fetched_by(bucket, loader, paths[0]) > 0 and fetched_by(bucket, loader, paths[0]) == 0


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
