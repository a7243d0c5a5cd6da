"""A web server on loopback that holds one object. It is also enough of S3 for a client that asks for only that."""

import contextlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import pytest


class Handler(BaseHTTPRequestHandler):
    """Serves and replaces `server.content` under any name. Subclasses misbehave."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def parse_request(self):
        if is_valid := super().parse_request():
            self.server.requests.append(SimpleNamespace(command=self.command, path=self.path, headers=self.headers))
        return is_valid

    @property
    def is_trial(self):
        """Whether this is about the empty object with which the writer tests its rights."""
        return self.path.endswith(".partial")

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        content = self.server.content
        if "list-type=" in self.path:
            self.reply(200, b"<ListBucketResult/>")
        elif content is None:
            self.reply(404)
        elif "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.reply(206, content[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(content)}"})
        else:
            self.reply(200, content)

    def do_PUT(self):
        body = self.body()
        if self.headers["If-None-Match"] == "*" and self.server.content is not None:
            return self.reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        if not self.is_trial:
            self.server.content = body
        self.reply(200)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": '"1"', **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            self.send(body)

    def send(self, body):
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(handler=Handler, content=None):
    """The server has `url`, `content`, the `requests` so far, the bytes `sent`, and the event `closing`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        server.socket.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16
        )  # So that a slow reader holds up a sender.
        server.url, server.content = f"http://127.0.0.1:{server.server_port}", content
        server.requests, server.sent, server.closing = [], 0, threading.Event()
        server.handle_error = lambda *arguments: None  # Clients that give up close their connections.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def use_as_s3(server, monkeypatch, folder, credential_process=None):
    """Send `s3://` to `server`, and let the client look for credentials nowhere but here."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    source = "aws_access_key_id = dummy\naws_secret_access_key = dummy"
    if credential_process:
        source = f"credential_process = {credential_process}"
    (folder / "aws").write_text(f"[default]\nregion = us-east-1\nmax_attempts = 1\n{source}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "aws"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    pytest.importorskip("s3fs").S3FileSystem.clear_instance_cache()  # An instance keeps its credentials.
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url})
