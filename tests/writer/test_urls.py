"""A URL as the output, on servers that the tests start on loopback."""

import re
import tempfile
import time
from pathlib import Path

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from ffcv_pipeline.cli.write import command
from ffcv_pipeline.errors import ConfigError, DatasetError, WriteError
from ffcv_pipeline.fields import BytesField, IntField
from ffcv_pipeline.format import layout
from ffcv_pipeline.storage.remote import objects, urls
from tests.sources import layouts
from tests.support.servers import Handler, serving, use_as_s3
from tests.writer.helpers import Lazy, write

FIELDS, SAMPLES = {"n": IntField()}, [(1,), (2,)]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The temporary folder, which is also the current one."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path / "scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(objects, "ATTEMPTS", 3)
    monkeypatch.setattr(objects, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "scratch"


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setitem(fsspec.config.conf, "s3", {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint})
        files = fsspec.filesystem("s3")
        files.mkdir("written")
        yield files
        files.clear_instance_cache()
    server.stop()


def test_the_command_writes_the_local_files_bytes_and_keeps_a_complete_shard(s3, tmp_path, scratch, capsys):
    layouts.class_folders(tmp_path)
    for name in (tmp_path / "local", "s3://written/command/a.ffcv", "s3://written/command/a.ffcv"):
        command(tmp_path, name, "train", workers=2, shard="1/2")
    assert re.search("Wrote s3://written/command/a.ffcv: 10 images.*already complete", capsys.readouterr().out, re.S)
    assert s3.cat_file("written/command/a.ffcv") == (tmp_path / "local").read_bytes()
    assert (s3.find("written/command"), list(scratch.iterdir())) == (["written/command/a.ffcv"], [])


def test_only_a_dataset_is_replaced_and_only_by_a_whole_one(s3, tmp_path):
    s3.pipe({"written/x/notes.txt": b"my notes", "written/x/notes.ffcv": b"my notes"})
    with pytest.raises(WriteError, match="is not a dataset"):
        write("s3://written/x/notes.txt", FIELDS, SAMPLES)
    with pytest.raises(WriteError, match="is not a dataset"):
        command(tmp_path, "s3://written/x/notes.ffcv")
    for samples in ([(5,)], SAMPLES):
        write("s3://written/x/data", FIELDS, samples)
    with pytest.raises(WriteError, match="sample 0"):
        write("s3://written/x/data", FIELDS, [("a",)])
    assert s3.cat_file("written/x/data") == write(tmp_path / "local", FIELDS, SAMPLES).read_bytes()
    assert s3.cat_file("written/x/notes.txt") == s3.cat_file("written/x/notes.ffcv") == b"my notes"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("s3://absent/a.ffcv", "no such object or bucket"),
        ("s3://written", "a folder or a bucket"),
        ("s3://written/a/", "a folder or a bucket"),
        (Path("s3://written/a.ffcv"), "Give a URL as a str"),
        ("nonsense://a/b", "no protocol"),
    ],
)
def test_a_wrong_url_is_refused_before_any_work(s3, scratch, name, message):
    with pytest.raises((WriteError, ConfigError), match=message):
        write(name, FIELDS, Lazy(1, lambda _: 1 // 0))
    assert not list(scratch.iterdir())


def test_other_file_systems(tmp_path):
    expected = write(tmp_path / "local", FIELDS, SAMPLES).read_bytes()
    write(f"file://{tmp_path}/new/a.ffcv", FIELDS, SAMPLES)
    write("memory://written/a.ffcv", FIELDS, SAMPLES)
    memory = fsspec.filesystem("memory")
    assert (tmp_path / "new/a.ffcv").read_bytes() == expected
    assert memory.cat("/written", recursive=True, on_error="omit") == {"/written/a.ffcv": expected}
    memory.rm("/written", recursive=True)


@pytest.mark.parametrize("replies", [[503, 500, 201], [503, 503, 503], [403]])
def test_an_upload_is_retried_and_one_that_fails_keeps_the_dataset(tmp_path, scratch, replies):
    class Flaky(Handler):
        def do_PUT(self):
            received.append(self.body())
            self.reply(replies[len(received) - 1])

    received, expected = [], write(tmp_path / "local", FIELDS, SAMPLES).read_bytes()
    with serving(Flaky) as server:
        url = f"{server.url}/a.ffcv?signature=topsecret"
        if replies[-1] == 201:
            write(url, FIELDS, SAMPLES)
        else:
            with pytest.raises(WriteError, match="dataset is kept as") as caught:
                write(url, FIELDS, SAMPLES)
            assert "topsecret" not in str(caught.value)
    assert received == [expected] * len(replies)
    assert [path.read_bytes() for path in scratch.iterdir()] == [expected] * (replies[-1] != 201)


@pytest.fixture(params=["http", "s3"])
def url_on(request, monkeypatch, tmp_path):
    """Gives the URL of a name on a server, as a web server's or as a bucket's."""

    def url(server, name):
        if request.param == "http":
            return f"{server.url}/bucket/{name}"
        use_as_s3(server, monkeypatch, tmp_path)
        return f"s3://bucket/{name}"

    return url


@pytest.mark.parametrize(("failures", "message"), [(2, "is not a dataset"), (100, "the request failed")])
def test_a_server_error_does_not_count_as_nothing_there(url_on, failures, message):
    class Busy(Handler):
        def do_GET(self):
            self.reply(503) if len(self.server.requests) <= failures else super().do_GET()

    with serving(Busy, b"the only copy") as server, pytest.raises(WriteError, match=message):
        write(url_on(server, "photos.tar"), FIELDS, SAMPLES)
    assert server.content == b"the only copy"


def test_a_shard_that_cannot_be_read_for_now_is_not_replaced_by_another(tmp_path):
    class Busy(Handler):
        def do_GET(self):
            is_header = self.headers["Range"] in (None, f"bytes=0-{layout.HEADER.itemsize - 1}")
            super().do_GET() if is_header else self.reply(503)

    layouts.class_folders(tmp_path)
    command(tmp_path, tmp_path / "first", "train", workers=1, shard="0/2")
    with serving(Busy, (tmp_path / "first").read_bytes()) as server, pytest.raises(DatasetError, match="503"):
        command(tmp_path, f"{server.url}/a.ffcv", "train", workers=1, shard="1/2")
    assert server.content == (tmp_path / "first").read_bytes()


def test_where_the_server_will_not_tell_what_is_there_only_a_free_name_is_written(url_on, tmp_path, scratch):
    class WriteOnly(Handler):
        def do_GET(self):
            self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")

        do_DELETE = do_GET

    expected = write(tmp_path / "local", FIELDS, SAMPLES).read_bytes()
    with serving(WriteOnly) as server:
        write(url := url_on(server, "a.ffcv"), FIELDS, SAMPLES)
        assert server.content == expected
        server.content = b"the only copy"
        with pytest.raises(WriteError, match=r"a\.ffcv exists.*not replaced.*dataset is kept as"):
            write(url, FIELDS, SAMPLES)
    assert server.content == b"the only copy" and [path.read_bytes() for path in scratch.iterdir()] == [expected]


def test_a_url_that_is_signed_for_a_put_is_sent_as_given():
    target = "/split%3Dtrain/a.ffcv?Signature=ab%2Fcd%3A"
    with serving() as server:
        write(server.url + target, FIELDS, SAMPLES)
    assert {request.path for request in server.requests} == {target}
    assert server.requests[-1].command == "PUT" and "Content-Type" not in server.requests[-1].headers


def test_an_upload_that_moves_outlasts_the_time_out(url_on, tmp_path, monkeypatch):
    class Slow(Handler):
        def body(self):
            size, step = int(self.headers["Content-Length"]), 1 << 16
            return b"".join(time.sleep(0.03) or self.rfile.read(min(step, size - at)) for at in range(0, size, step))

    monkeypatch.setattr(urls, "TIMEOUT", 0.5)  # The 2 MiB take twice as long.
    monkeypatch.setattr(objects, "ATTEMPTS", 1)
    dataset = {"data": BytesField()}, [(bytes(1 << 20),)] * 2
    with serving(Slow) as server:
        write(url_on(server, "a.ffcv"), *dataset)
    assert server.content == write(tmp_path / "local", *dataset).read_bytes() and len(server.content) >= 2 << 20


@pytest.mark.parametrize("asks_for_the_body", [False, True])
def test_an_upload_that_stalls_times_out(url_on, monkeypatch, asks_for_the_body):
    class Stalling(Handler):
        def handle_expect_100(self):
            return super().handle_expect_100() if asks_for_the_body or self.is_trial else True

        def do_PUT(self):
            super().do_PUT() if self.is_trial else self.server.closing.wait()

    monkeypatch.setattr(urls, "TIMEOUT", 0.2)
    monkeypatch.setattr(objects, "ATTEMPTS", 2)
    with serving(Stalling) as server, pytest.raises(WriteError, match=r"no reply came in time.*dataset is kept as"):
        write(url_on(server, "a.ffcv"), {"data": BytesField()}, [(bytes(1 << 20),)] * 8)
