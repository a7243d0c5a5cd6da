"""A URL as the output, on servers that the tests start on loopback."""

import http.server
import re
import tempfile
import threading
from pathlib import Path

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from ffcv_pipeline.cli.write import command
from ffcv_pipeline.errors import ConfigError, WriteError
from ffcv_pipeline.fields import IntField
from ffcv_pipeline.storage.remote import objects
from tests.sources import layouts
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
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

        def do_PUT(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(replies[len(received) - 1])
            self.end_headers()

    expected = write(tmp_path / "local", FIELDS, SAMPLES).read_bytes()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.ffcv?signature=topsecret"
        try:
            if replies[-1] == 201:
                write(url, FIELDS, SAMPLES)
            else:
                with pytest.raises(WriteError, match="dataset is kept as") as caught:
                    write(url, FIELDS, SAMPLES)
                assert "topsecret" not in str(caught.value)
        finally:
            server.shutdown()
    assert received == [expected] * len(replies)
    assert [path.read_bytes() for path in scratch.iterdir()] == [expected] * (replies[-1] != 201)
