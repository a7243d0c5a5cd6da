"""What is taken out of a URL before it is shown or saved."""

import sys
import traceback
from pathlib import Path

import pytest

from ffcv_pipeline import DatasetWriter, cli
from ffcv_pipeline._utils.credentials import without_credentials
from ffcv_pipeline.errors import Error
from ffcv_pipeline.fields import IntField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.samples import open_source
from tests.support.servers import serving


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:hunter2@host:8443/a.ffcv", "https://host:8443/a.ffcv"),
        ("/home/https:/me:hunter2@host/a.csv?sig=1", "/home/https:/host/a.csv"),
        ("s3:/KEY:secret@bucket/a?x=1", "s3:/bucket/a"),
        ("pipe:curl -s -u me:hunter2 host/a.tar", "pipe:curl -s -u *** host/a.tar"),
        ("['curl', '-H', 'Authorization:Bearer hf_abc']", "['curl', '-H', 'Authorization:Bearer ***']"),
        ("https://token@host/a.ffcv", "https://host/a.ffcv"),
        ("s3://KEY:se/cr+et@bucket/a.ffcv", "s3://bucket/a.ffcv"),
        ("sftp://me:p@ss@host/a.ffcv", "sftp://host/a.ffcv"),
        ("https://host/a.ffcv?X-Amz-Signature=a%2Fb&X-Amz-Expires=9", "https://host/a.ffcv"),
        ("https://host/a.ffcv?token", "https://host/a.ffcv"),
        ("az://box/a.ffcv?sv=1&sig=abc%3D", "az://box/a.ffcv"),
        (
            "403, url='http://a:b@host/x?sig=1', then https://host/y?sig=2.",
            "403, url='http://host/x', then https://host/y.",
        ),
        ('["https://host/a?s=1", "https://host/b?s=2"]', '["https://host/a", "https://host/b"]'),
    ],
)
def test_credentials_are_taken_out(given, shown):
    assert without_credentials(given) == shown


@pytest.mark.parametrize(
    "text",
    [
        "data/what?a=b@c.ffcv",
        "logs:/a@b/c?d=e",
        "s3://bucket/train-??.ffcv",
        "hf://datasets/someone/set@main/a.ffcv",
        "http://localhost:9000/photos@2x.ffcv",
        "abfs://box@account.dfs.core.windows.net/a.ffcv",
    ],
)
def test_other_text_is_left_alone(text):
    assert without_credentials(text) == text


SECRET = "hunter2hunter2"


@pytest.fixture(params=["http://me:{secret}@{host}/t.csv", "http://{host}/t.csv?X-Amz-Signature={secret}"])
def url(request, tmp_path, monkeypatch):
    """Nothing is there."""
    monkeypatch.chdir(tmp_path)
    with serving(content=None) as server:
        yield request.param.format(secret=SECRET, host=server.url.removeprefix("http://"))


@pytest.mark.parametrize(
    "arguments",
    [
        "write URL a.ffcv",
        "write . a.ffcv --images=URL",
        "write . a.ffcv --masks URL",
        "write . a.ffcv --shard URL",
        "write . a.ffcv URL",
        "info URL",
        "verify URL",
        "preview a.ffcv --output URL",
        "export URL a.onnx",
        "demo --folder URL",
    ],
)
def test_no_argument_of_a_command_leaks(url, tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.setattr(sys, "argv", ["ffcv-pipeline", *arguments.replace("URL", url).split()])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(SystemExit) as caught:
        cli.main()
    shown = "".join(capsys.readouterr())
    assert caught.value.code and "127.0.0.1" in shown and "hunter2" not in shown and not list(tmp_path.iterdir())


def writer(name="a.ffcv"):
    return DatasetWriter(name, {"label": IntField()}, num_workers=1, progress=False)


@pytest.mark.parametrize(
    "call",
    [
        Reader,
        open_source,
        lambda url: open_source([url, url + "2"]),
        lambda url: Reader(Path(url)),
        lambda url: Reader("a.ffcv", cache_dir=url),
        lambda url: Reader("a.ffcv", cache_dir=Path(url)),
        lambda url: Reader("a.ffcv", cache_dir="cache", cache_dir_bytes=url),
        lambda url: writer(Path(url)).from_indexed_dataset([(1,)]),
        lambda url: writer().from_webdataset([url], lambda shard: shard.to_tuple("cls")),
    ],
)
def test_no_argument_in_python_leaks(url, call):
    with pytest.raises((Error, OSError)) as caught:
        call(url)
    assert "127.0.0.1" in str(caught.value) and "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_login_that_the_client_takes_for_the_bucket(bucket):
    url = f"s3://KEY:{SECRET}/more@data/a.ffcv"
    with pytest.raises(Error, match="Invalid bucket name") as caught:
        Reader(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
