"""Datasets on moto's S3 server, behind a proxy that adds 30 ms and faults."""

import itertools
import multiprocessing
import pickle
import shutil
import sys
import time
import traceback

import fsspec
import pytest

from ffcv_pipeline.errors import ConfigError, DatasetError, MissingExtraError
from ffcv_pipeline.inspection.summary import summarise
from ffcv_pipeline.inspection.verification import Verification
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.profiling import profile
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.storage.remote import objects
from tests.loader.making import augmenting, samples
from tests.storage.numbered import SIZE, labels, loading, write_numbered
from tests.writer.helpers import PAGE, flip, remove_checksums

COUNT = 120
either_protocol = pytest.mark.parametrize("protocol", ["s3", "http"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("remote") / "a.ffcv", range(COUNT))


@pytest.fixture(scope="module")
def urls(running_bucket, path):
    url = running_bucket.put(path, "a.ffcv")
    return {"s3": url, "http": running_bucket.over_http(url) + "?token=hunter2"}


def is_for_samples(request):
    return PAGE <= request.start < PAGE + COUNT * SIZE


def test_images_are_those_of_the_local_file(bucket, image_file):
    url = bucket.put(image_file, "images.ffcv")
    with pytest.warns(UserWarning, match=r"many small requests in every epoch.*QUASI_RANDOM"):
        remote, local = augmenting(url, verify=True), augmenting(image_file)
    assert [samples(remote), samples(remote)] == [samples(local), samples(local)]
    assert remote.state_dict() == local.state_dict()
    assert (Reader(url)[5][0] == Reader(image_file)[5][0]).all()


@either_protocol
def test_opening_reads_the_tables_only(bucket, urls, path, protocol):
    loader = loading(urls[protocol])
    assert len(bucket.proxy.ranges) <= 5 and not any(map(is_for_samples, bucket.proxy.ranges))
    assert labels(loader) == labels(loading(path))
    assert "hunter2" not in f"{loader.reader!r} {loader.reader.files} {loader.state_dict()} {summarise(urls[protocol])}"


def test_requests_are_large_concurrent_and_bounded_by_cache_bytes(bucket, tmp_path, monkeypatch):
    url = bucket.put(write_numbered(tmp_path / "large", range(96), size=1 << 18), "large")
    loader = loading(url, 48)
    bucket.proxy.reset()
    with monkeypatch.context() as patch:
        patch.setattr(bucket.proxy, "latency", 0.5)  # So that requests overlap even on a busy machine.
        assert len(labels(loader)) == 2
    assert bucket.proxy.fetched == 24 << 20 and len(bucket.proxy.ranges) == bucket.proxy.most_at_once == 3
    loader = loading(url, 1, order=OrderOption.SEQUENTIAL, cache_bytes=8 << 20)
    bucket.proxy.reset()
    batches = iter(loader)
    next(batches)
    time.sleep(0.3)
    assert 0 < bucket.proxy.fetched <= 6 << 20


def test_a_rank_fetches_only_its_share(bucket, urls, path):
    loader = loading(urls["s3"], 10, rank=1, world_size=4)
    bucket.proxy.reset()
    assert labels(loader) == labels(loading(path, 10, rank=1, world_size=4))
    assert 1 <= bucket.proxy.fetched / (COUNT * SIZE / 4) <= 1.07


def test_patterns_and_mixtures(bucket, tmp_path):
    paths = [write_numbered(tmp_path / f"{n}", range(10 * n, 10 * n + 10)) for n in (2, 10, 11)]
    remove_checksums(paths[1])
    for each in paths[:2]:
        bucket.put(each, f"set/part-{each.name}.ffcv")
    bucket.put(paths[2], "set/odd[1].ffcv")
    mixed = loading(["s3://data/set/part-*.ffcv", paths[2]])
    assert mixed.reader.files[:2] == ["s3://data/set/part-2.ffcv", "s3://data/set/part-10.ffcv"]
    assert labels(mixed) == labels(loading(paths)) and mixed.reader.fingerprint == Reader(paths).fingerprint
    assert Reader("s3://data/set/odd[1].ffcv")[0][1] == 110
    assert list(Verification("s3://data/set/*").problems()) == []


@pytest.mark.parametrize("pattern", ["*/part-*.ffcv", "**/*.ffcv", "?/*", "b/*.ffcv"])
def test_a_listing_that_fails_does_not_shorten_a_dataset(bucket, tmp_path, pattern):
    path = write_numbered(tmp_path / "a", range(2))
    names = [bucket.put(path, f"tree/{folder}/part-0.ffcv") for folder in "ab"][pattern.startswith("b") :]
    faults = iter([503, 503])
    bucket.proxy.fault = lambda request: next(faults, None) if "prefix=tree%2Fb%2F" in request.path else None
    assert Reader(f"s3://data/tree/{pattern}").files == names and not list(faults)
    bucket.proxy.fault = lambda request: 503 if "prefix=tree%2Fb%2F" in request.path else None
    with pytest.raises(DatasetError, match="the request failed"):
        Reader(f"s3://data/tree/{pattern}")


def test_a_back_end_that_is_not_asynchronous(path):
    fsspec.filesystem("memory").put_file(str(path), "/sets/a.ffcv")
    try:
        for url in ("memory://sets/*.ffcv", path.as_uri()):
            assert labels(loading(url)) == labels(loading(path))
    finally:
        fsspec.filesystem("memory").rm("/sets", recursive=True)


@either_protocol
@pytest.mark.parametrize("fault", [500, 503, 429, "stall", "cut", "short", "flip"])
def test_passing_faults_are_retried(bucket, urls, path, monkeypatch, protocol, fault):
    loader, faults = loading(urls[protocol], COUNT), iter([fault] * (1 if fault == "stall" else 2))
    if fault == "stall":
        monkeypatch.setattr("ffcv_pipeline.storage.remote.urls.TIMEOUT", 0.5)
    bucket.proxy.fault = lambda request: next(faults, None) if request.end else None
    assert labels(loader) == labels(loading(path, COUNT)) and not list(faults)


@either_protocol
def test_faults_while_opening_are_retried(bucket, urls, protocol):
    faults = itertools.cycle([503, 503, None])
    bucket.proxy.fault = lambda request: next(faults) if request.start == 0 else None
    assert len(Reader(urls[protocol])) == COUNT


@pytest.mark.parametrize(
    ("protocol", "fault", "message", "most_requests"),
    [
        ("s3", 500, "request failed", objects.ATTEMPTS),
        ("http", 503, r"request failed \(503", objects.ATTEMPTS),
        ("http", "short", "the reply had 240,000 of 480,000 bytes", objects.ATTEMPTS),
        ("http", "stall", "no reply came in time", 4),  # aiohttp repeats each of two attempts.
        ("s3", "stall", "no reply came in time", 4),
        ("s3", "flip", r"sample 60 fails its checksum", 3),
        ("s3", 403, "access is denied", 1),
        ("http", 401, "access is denied", 1),
        ("http", 404, "there is no such object", 1),
        ("s3", "whole", "does not serve ranges", 1),
        ("http", "whole", "does not serve ranges", 1),
    ],
)
def test_lasting_faults_end_in_a_clear_error(bucket, urls, monkeypatch, protocol, fault, message, most_requests):
    loader = loading(urls[protocol], COUNT)
    if fault == "stall":
        monkeypatch.setattr("ffcv_pipeline.storage.remote.urls.TIMEOUT", 0.2)
    bucket.proxy.reset()
    bucket.proxy.fault = lambda request: fault if request.end else None
    with pytest.raises(DatasetError, match=rf"a\.ffcv: .*{message}") as caught:
        list(loader)
    assert 1 <= len(bucket.proxy.ranges) <= most_requests
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_what_cannot_be_opened(bucket, urls, monkeypatch):
    for name, message in [
        ("s3://data/absent", "s3://data/absent: there is no such object"),
        ("s3://no-bucket/a", "there is no such object or bucket"),
        ("s3://data/absent-*", "No object matches"),
        ("s3://data", "is a folder"),
        (f"{bucket.proxy.url}/data/absent?token=hunter2", "data/absent: there is no such object"),
        ([urls["http"]] * 2, "a.ffcv is named twice"),
    ]:
        with pytest.raises(DatasetError, match=message) as caught:
            Reader(name)
        assert "hunter2" not in str(caught.value)
    bucket.proxy.fault = lambda request: 403
    for name in (*urls.values(), "s3://data/*.ffcv"):
        with pytest.raises(DatasetError, match="access is denied"):
            Reader(name)
    with pytest.raises(ConfigError, match="no protocol 's4'"):
        Reader("s4://data/a.ffcv")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(MissingExtraError, match=r"needs s3fs.*pip install"):
        Reader(urls["s3"])


@pytest.mark.parametrize("prepare", [str, remove_checksums], ids=["ours", "ffcv"])
@pytest.mark.parametrize("count", [COUNT, 10])
def test_an_object_that_is_replaced_gives_no_wrong_sample(bucket, path, tmp_path, prepare, count):
    url = bucket.put(prepare(shutil.copy(path, tmp_path / "old")), "replaced")
    loader = loading(url, COUNT)
    bucket.put(prepare(write_numbered(tmp_path / "new", range(1000, 1000 + count))), "replaced")
    for use in (lambda: list(loader), lambda: loader.reader[50]):
        with pytest.raises(DatasetError, match="has been replaced since it was opened"):
            use()


def test_verifying_tells_damage_from_a_failing_server(bucket, path, tmp_path):
    flip(damaged := shutil.copy(path, tmp_path), PAGE + 7 * SIZE)
    verification, faults = Verification(bucket.put(damaged, "damaged")), iter(["flip"])
    bucket.proxy.fault = lambda request: next(faults, None)
    assert list(verification.problems()) == [(7, "fails its checksum")]
    bucket.proxy.fault = lambda request: 500
    with pytest.raises(DatasetError, match="request failed"):
        list(verification.problems())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes(bucket, urls, path, method):
    loader, context = loading(urls["s3"]), multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    if method == "fork":
        child, expected = context.Process(target=lambda: theirs.send(labels(loader))), labels(loading(path))
    else:  # Nothing of this module is imported there, and so neither is torch.
        child, expected = (
            context.Process(target=exec, args=("out.send(reader[9][1])", {"reader": loader.reader, "out": theirs})),
            9,
        )
    child.start()
    theirs.close()
    assert ours.recv() == expected
    child.join()
    assert labels(pickle.loads(pickle.dumps(loader))) == labels(loader) == labels(loading(path))


def test_profiling_measures_the_server(bucket, urls):
    report = profile(loading(urls["http"], COUNT), seconds=0.2, quiet=True)
    assert report.storage.cached_share == 0 and report.storage.random_bytes_per_second < SIZE * 32 / 0.03
    assert "hunter2" not in str(report) and "fits in memory" not in str(report)
