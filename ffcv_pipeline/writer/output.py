"""Where a dataset goes: a file on a disk, or an object that fsspec uploads once it is complete."""

import os
import secrets
import tempfile
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import xxhash

from .._utils.credentials import without_credentials
from .._utils.progress import Progress
from ..errors import ConfigError, WriteError
from ..format import layout
from ..storage.remote.failures import http_status, is_missing
from ..storage.remote.objects import retried
from ..storage.remote.urls import is_url, open_url, restore_url
from .partial_file import PartialFile
from .replacing import check_head, check_replaceable, is_named_as_a_dataset

Name = str | os.PathLike[str]

_WEB = {"http", "https"}
# Their objects appear whole or not at all, and renaming one would copy it.
_ATOMIC = {"s3", "s3a", "gs", "gcs", "az", "abfs", "oss", "hf", *_WEB}
# These can make an upload conditional on the name being free.
_CONDITIONAL = {"s3", "s3a", "gs", "gcs", *_WEB}
# Replies that leave open whether an object exists. Without the right to list, S3 answers 403 for a missing key, and so
# does any server to a GET of a URL that is signed for a PUT.
_WILL_NOT_TELL = {
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
}


def shown(name: Name) -> str:
    """For messages."""
    return without_credentials(os.fsdecode(name)) if is_url(name) else os.fsdecode(name)


def open_output(name: Name, show_progress: bool = True) -> PartialFile:
    name = _resolved(name)
    return _Upload(name, show_progress) if is_url(name) else PartialFile(name)


def check_output(name: Name, hint: str = "") -> None:
    """Raise WriteError if something is there that is not a dataset, whatever it is called."""
    name = _resolved(name)
    if is_url(name):
        _Object(name).check_replaceable(trust_name=False)
    else:
        check_replaceable(name, hint=hint)


def written_at(name: Name) -> int | None:
    """The latest moment, in nanoseconds, at which it can have been written. None if the store does not tell."""
    name = _resolved(name)
    if not is_url(name):
        return os.stat(name).st_mtime_ns
    files, path = open_url(name)

    def ask() -> int | None:
        with suppress(NotImplementedError):
            return int(files.modified(path).timestamp() + 1) * 10**9  # Stores keep whole seconds.
        return None

    return retried(name, ask)


def _resolved(name: Name) -> str:
    name = os.fsdecode(name)
    if name.lower().startswith("file://"):
        return name[len("file://") :]
    if url := restore_url(name):
        raise ConfigError(
            f"{url} was given with one slash after the colon, as a Path leaves it. Give a URL as a str, with both."
        )
    return name


class _Object:
    def __init__(self, url: str) -> None:
        self.url = url
        self._files, self._path = open_url(url)
        protocols = self._files.protocol
        self._protocols = {protocols} if isinstance(protocols, str) else set(protocols)
        self._only_if_absent = False  # Set where the server will not tell what an upload would replace.

    def check_replaceable(self, trust_name: bool) -> None:
        retried(self.url, lambda: self._check_replaceable(trust_name), WriteError)

    def _check_replaceable(self, trust_name: bool) -> None:
        name, status, self._only_if_absent = shown(self.url), None, False
        self._files.invalidate_cache()
        try:
            status = self._files.info(self._path)
        except Exception as error:
            self._only_if_absent = http_status(error) in _WILL_NOT_TELL and bool(self._protocols & _CONDITIONAL)
            if not self._only_if_absent and not is_missing(error):
                raise
        if self.url.endswith("/") or (status and status["type"] != "file"):
            raise WriteError(f"{name} is a folder or a bucket. Give the name of a file to write.")
        if status and status["size"] != 0 and not (trust_name and is_named_as_a_dataset(name)):
            check_head(name, self._files.cat_file(self._path, start=0, end=layout.HEADER.itemsize))

    def check_writable(self) -> None:
        """Now, rather than after hours of work. A web server is skipped: its URL may allow only one name."""
        if self._protocols & _WEB:
            return
        trial = self._temporary_name()

        def write_trial() -> None:
            if not self._protocols & _ATOMIC:
                self._files.makedirs(self._path.rpartition("/")[0] or "/", exist_ok=True)
            self._files.pipe_file(trial, b"")

        retried(self.url, write_trial, WriteError)
        with suppress(Exception):  # The right to write need not come with the right to delete.
            self._files.rm_file(trial)

    def upload(self, local: Path, show_progress: bool) -> None:
        retried(self.url, lambda: self._put(local, show_progress), WriteError)

    def _upload_options(self, size: int) -> dict[str, Any]:
        if not self._protocols & _WEB:
            return {"mode": "create"} if self._only_if_absent else {}
        headers = {**self._files.kwargs.get("headers", {}), "Content-Length": str(size)}
        return {"method": "put", "headers": headers | ({"If-None-Match": "*"} if self._only_if_absent else {})}

    def _put(self, local: Path, show_progress: bool) -> None:
        from fsspec.callbacks import Callback

        size = local.stat().st_size
        options = self._upload_options(size)
        target = self._path if self._protocols & _ATOMIC else self._temporary_name()
        with Progress(f"{os.path.basename(shown(self.url))}, MB uploaded", size // 10**6, enabled=show_progress) as bar:
            done = 0

            def advance(size: int, value: int) -> None:
                nonlocal done
                bar.advance(value // 10**6 - done)
                done = value // 10**6

            try:
                self._files.put_file(str(local), target, callback=Callback(hooks={"bar": advance}), **options)
                if target != self._path:
                    self._files.mv(target, self._path)
            except BaseException as error:
                if target != self._path:
                    with suppress(Exception):
                        self._files.rm_file(target)
                is_taken = isinstance(error, FileExistsError) or http_status(error) == HTTPStatus.PRECONDITION_FAILED
                if self._only_if_absent and is_taken:
                    raise WriteError(
                        f"{shown(self.url)} exists, and cannot be read to check that it is a dataset, so it is not "
                        "replaced. Choose another name, or remove the object."
                    ) from None
                raise

    def _temporary_name(self) -> str:
        folder, slash, name = self._path.rpartition("/")
        return f"{folder}{slash}.{name}.{secrets.token_hex(4)}.partial"


class _Upload(PartialFile):
    """The tables at the start of a dataset are written last, so it is built in the temporary folder and then sent."""

    _MODE = 0o600
    REMEDY_FOR_ROOM = "Set TMPDIR to a folder with more room, or write it in parts with --shard."

    def __init__(self, url: str, show_progress: bool) -> None:
        self._object, self._shows_progress = _Object(url), show_progress
        self._object.check_replaceable(trust_name=True)
        # One name for each URL, so that a second writer is refused and a killed one's file is cleared.
        digest = xxhash.xxh3_64_hexdigest(os.fsencode(shown(url)))
        super().__init__(Path(tempfile.gettempdir(), f"ffcv-upload-{os.getuid()}-{digest}"))
        self.name = shown(url)

    def __enter__(self) -> Self:
        self._object.check_writable()
        return super().__enter__()

    def replaces_a_local_file(self) -> bool:
        return False

    def commit(self) -> None:
        with self.reporting():
            os.fsync(self.fd)
        self.size = self._temporary.stat().st_size
        try:
            self._object.check_replaceable(trust_name=True)  # Again, because writing can take hours.
            self._object.upload(self._temporary, self._shows_progress)
        except WriteError as error:
            kept = self._temporary.rename(self.folder / f"ffcv-not-uploaded-{secrets.token_hex(4)}.ffcv")
            raise WriteError(f"{error} The finished dataset is kept as {kept}: copy it there yourself.") from None
