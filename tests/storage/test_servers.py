"""Reading from servers with signed URLs, proxies, compression, slow links and expiring credentials."""

import gzip
import json
import os
import socket
import time

import fsspec
import pytest

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.storage.remote import objects, urls
from tests.storage.numbered import SIZE, write_numbered
from tests.support.servers import Handler, serving, use_as_s3

COUNT = 4


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("served") / "a.ffcv", range(COUNT)).read_bytes()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(objects, "FIRST_PAUSE", 0)


def assert_readable(url):
    reader = Reader(url)
    assert [set(reader[number][0].tolist()) for number in range(len(reader))] == [{number} for number in range(COUNT)]


SIGNED = "/split%3Dtrain/10%3A00%7e.ffcv?Expires=9&Signature=ab%2Fcd%3f~_&role=iam::1"


@pytest.mark.parametrize(
    ("given", "sent"),
    [(SIGNED, SIGNED), ("/moved", SIGNED), ("/été 100%.ffcv?s=a%2Fb", "/%C3%A9t%C3%A9%20100%25.ffcv?s=a%2Fb")],
)
def test_a_signed_url_keeps_its_spelling(content, given, sent):
    class Signed(Handler):
        def do_GET(self):
            if self.path == "/moved":
                return self.reply(302, headers={"Location": self.server.url + SIGNED})
            super().do_GET() if (self.command, self.path) == ("GET", sent) else self.reply(403)

    with serving(Signed, content) as server:
        assert_readable(server.url + given)


def test_a_login_and_configured_headers_arrive(content, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "https", {"client_kwargs": {"headers": {"X-Key": "1"}}})
    with serving(content=content) as server:
        assert_readable(server.url.replace("://", "://me:p%40ss@") + "/a.ffcv")
    seen = {(request.headers["Authorization"], request.headers["X-Key"]) for request in server.requests}
    assert seen == {("Basic bWU6cEBzcw==", "1")}


@pytest.mark.parametrize("protocol", ["http", "s3"])
@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_environments_proxy_is_used(content, monkeypatch, tmp_path, protocol, is_exempt):
    with serving(content=content) as server, serving(content=content) as proxy, monkeypatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("http_proxy", proxy.url)
        if is_exempt:
            patch.setenv("no_proxy", "127.0.0.1")
        use_as_s3(server, patch, tmp_path)
        assert_readable(f"{server.url}/a.ffcv" if protocol == "http" else "s3://bucket/a.ffcv")
    assert (bool(server.requests), bool(proxy.requests)) == (is_exempt, not is_exempt)


def test_a_server_that_compresses_on_request(content):
    class Compressing(Handler):
        def do_GET(self):
            if "gzip" in self.headers.get("Accept-Encoding", "gzip"):
                return self.reply(200, gzip.compress(content, 1), {"Content-Encoding": "gzip"})
            super().do_GET()

    with serving(Compressing, content) as server:
        assert_readable(f"{server.url}/a.ffcv")


def test_a_pattern_on_a_web_server_with_an_index(content):
    class Indexed(Handler):
        def do_GET(self):
            links = {"/set": ["a/", "b/", "../"], "/set/a": ["1.ffcv", "notes.txt"], "/set/b": ["2.ffcv"]}
            if listed := links.get(self.path.rstrip("/")):
                page = "".join(f'<a href="{link}">{link}</a>' for link in listed)
                return self.reply(200, page.encode(), {"Content-Type": "text/html"})
            super().do_GET()

    with serving(Indexed, content) as server:
        expected = [f"{server.url}/set/a/1.ffcv", f"{server.url}/set/b/2.ffcv"]
        assert Reader(f"{server.url}/set/*/*.ffcv").files == Reader(f"{server.url}/set/**/*.ffcv").files == expected
        assert Reader(f"{server.url}/set/a/*.ffcv").files == expected[:1]


@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_a_reply_that_keeps_arriving_outlasts_the_time_out(content, monkeypatch, tmp_path, protocol):
    class Slow(Handler):
        def send(self, body):
            for start in range(0, len(body), SIZE // 20):  # A sample takes twice the time-out.
                time.sleep(0.05)
                self.wfile.write(body[start : start + SIZE // 20])

    with serving(content=content) as server:
        use_as_s3(server, monkeypatch, tmp_path)
        reader = Reader(f"{server.url}/a.ffcv" if protocol == "http" else "s3://bucket/a.ffcv")
        server.RequestHandlerClass = Slow
        monkeypatch.setattr(urls, "TIMEOUT", 0.5)
        assert (reader[3][0] == 3).all()


# Credentials that are about to expire, so that each request renews them. It fails once for each line in `failures`.
RENEW = """
cd "$(dirname "$0")"
if [ -s failures ]; then tail -n +2 failures > rest; mv rest failures; echo "the token service is busy" >&2; exit 1; fi
cat issued
"""


def test_a_failed_renewal_of_credentials_is_retried(content, monkeypatch, tmp_path):
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 500))
    issued = {"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Expiration": expiry}
    (tmp_path / "issued").write_text(json.dumps(issued))
    (tmp_path / "renew").write_text(RENEW)
    failures = tmp_path / "failures"
    with serving(content=content) as server:
        use_as_s3(server, monkeypatch, tmp_path, f"sh {tmp_path / 'renew'}")
        failures.write_text("\n")
        reader = Reader("s3://bucket/a.ffcv")
        failures.write_text("\n" * 2)
        assert reader[1][1] == 1 and not failures.read_text()
        failures.write_text("\n" * 100)
        with pytest.raises(DatasetError, match=r"credentials could not be obtained.*token service is busy"):
            reader[2]


def test_missing_credentials_are_named(content, monkeypatch, tmp_path):
    with serving(content=content) as server:
        use_as_s3(server, monkeypatch, tmp_path)
        (tmp_path / "aws").write_text("")
        with pytest.raises(DatasetError, match=r"access is denied \(Unable to locate credentials"):
            Reader("s3://bucket/a.ffcv")


def test_the_hub_sends_only_the_wanted_range(tmp_path, monkeypatch):
    class Hub(Handler):
        def do_GET(self):
            if "/resolve/" in self.path:
                return super().do_GET()
            listing = [{"type": "file", "path": "a.ffcv", "size": len(self.server.content), "oid": "1"}]
            self.reply(200, json.dumps(listing if "/tree/" in self.path else {"id": "someone/set"}).encode())

    def only_loopback(host, *arguments, resolve=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    constants = pytest.importorskip("huggingface_hub.constants")
    with serving(Hub, write_numbered(tmp_path / "a.ffcv", range(40), 1 << 16).read_bytes()) as server:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)  # The client has the real Hub built in.
        reader = Reader("hf://datasets/someone/set/a.ffcv")
        server.sent = 0
        assert (reader[1][0] == 1).all()
    assert 1 << 16 <= server.sent < 1.1 * (1 << 16)
