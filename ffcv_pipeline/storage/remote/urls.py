"""Opening a URL's file system through fsspec, with the settings that large transfers and signed URLs need."""

import logging
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ..._utils.credentials import without_credentials
from ..._utils.extras import require
from ...errors import ConfigError, MissingExtraError
from .failures import is_missing, translate_storage_errors

CONNECTIONS = 32  # The most requests that are in flight at once.
TIMEOUT = 60.0  # Seconds for which a connection may move no byte.
# A client's own read time-out, as a multiple of TIMEOUT. It matters only if the event loop bypasses our sockets.
_BACKSTOP = 10

_URL = re.compile(r"(?:[a-z][a-z0-9_]*::)*([a-z][a-z0-9+._-]+)://", re.IGNORECASE)
_COLLAPSED_URL = re.compile(r"(s3a?|gs|gcs|az|abfss?|https?|s?ftp|hdfs|hf|oss|memory):/[^/]", re.IGNORECASE)
_ILLEGAL_IN_URL = re.compile(r'[^!-~]|["<>]|%(?![0-9A-Fa-f]{2})')
# The module and the extra that serve each protocol. For any other, fsspec says what to install.
_BACK_ENDS = {
    **dict.fromkeys(("s3", "s3a"), ("s3fs", "s3")),
    **dict.fromkeys(("gs", "gcs"), ("gcsfs", "gcs")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "http")),
}

# Without a handler, Python prints a traceback for each failed renewal of credentials, which is retried or reported.
logging.getLogger("aiobotocore.credentials").addHandler(logging.NullHandler())


def is_url(name: object) -> bool:
    """Whether `name` is text such as `s3://bucket/key`. A `Path` never is, since it cannot hold the two slashes."""
    return isinstance(name, str) and _URL.match(name) is not None


def restore_url(name: str | os.PathLike[str]) -> str | None:
    """The URL that `name` was, if a `Path` has dropped one of its two slashes."""
    text = os.fsdecode(name)
    return text.replace(":/", "://", 1) if _COLLAPSED_URL.match(text) else None


def open_url(url: str) -> tuple[Any, str]:
    """fsspec's file system for `url`, and the path within it. The file system serves only the process that asked."""
    match = _URL.match(url)
    assert match, "the caller checks is_url"
    protocol, rest, shown = match[1].lower(), url[match.end() :], without_credentials(url)
    module, extra = _BACK_ENDS.get(protocol, ("", ""))
    if module:
        require(module, extra, f"Reaching {shown}")
    import fsspec  # torch needs it too, so it is always there.

    with translate_storage_errors(url):
        if protocol not in {*fsspec.available_protocols(), *fsspec.registry}:
            raise ConfigError(f"{shown}: fsspec knows no protocol {protocol!r}. Use one such as s3, gs or https.")
        try:
            options = {}
            if module:
                names = [name for name in _BACK_ENDS if _BACK_ENDS[name][1] == extra]
                configured = {key: value for name in names for key, value in fsspec.config.conf.get(name, {}).items()}
                options[protocol] = _OPTIONS[extra](configured)
            location = match[0].lower() + (_escape(rest) if extra == "http" else rest)
            if extra == "http" and "::" not in match[0]:  # fsspec would take a `::` in the address for a chain of URLs.
                return fsspec.filesystem(protocol, **options[protocol]), location
            filesystem, path = fsspec.url_to_fs(location, **options)
        except ImportError as error:
            raise MissingExtraError(f"Reaching {shown} needs another package. fsspec says: {error}") from None
    if extra == "s3":
        filesystem.retries = 1  # s3fs would repeat botocore's attempts 25 times over, within each of ours.
    return filesystem, path


def find_objects(filesystem: Any, pattern: str) -> list[str]:
    """The paths of the objects that match. A listing that fails raises, where fsspec's `glob` would leave it out."""
    from fsspec.utils import glob_translate

    parts = pattern.split("/")
    first = next(place for place, part in enumerate(parts) if re.search(r"[*?[]", part))

    def walk(folder: str) -> Iterator[str]:
        try:
            entries = filesystem.ls(folder, detail=True)
        except FileNotFoundError as error:
            if not is_missing(error):
                raise
            return
        for entry in entries:
            name = entry["name"].rstrip("/")
            depth = name.count("/") + 1
            if entry["type"] != "directory":
                if re.match(glob_translate(pattern), name):
                    yield name
            elif len(name) > len(folder.rstrip("/")) and (
                "**" in parts[:depth]
                or (depth < len(parts) and re.match(glob_translate("/".join(parts[:depth])), name))
            ):
                yield from walk(entry["name"])

    # One listing is whole or empty, and some back ends narrow it to the pattern's prefix.
    if first == len(parts) - 1 and "**" not in pattern and (matches := filesystem.glob(pattern, detail=True)):
        return [name for name, entry in matches.items() if entry["type"] != "directory"]
    return list(dict.fromkeys(walk("/".join(parts[:first]) + "/")))


def _escape(location: str) -> str:
    """Escape only what a request cannot hold, since a signature covers the URL's exact spelling."""
    authority, slash, target = location.partition("/")
    login, at, host = authority.rpartition("@")
    login, target = (_ILLEGAL_IN_URL.sub(lambda found: quote(found[0]), text) for text in (login, target))
    return f"{login}{at}{host if host.isascii() else host.encode('idna').decode()}{slash}{target}"


# Each of these takes the user's fsspec configuration for the protocol, and lets it override our settings.


def _http_options(configured: dict[str, Any]) -> dict[str, Any]:
    import aiohttp

    client = {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=TIMEOUT, sock_read=_BACKSTOP * TIMEOUT),
        "trust_env": True,  # For http_proxy, https_proxy and no_proxy.
        "requote_redirect_url": False,
        "skip_auto_headers": ["Content-Type"],  # Some signatures cover it.
        **configured.get("client_kwargs", {}),
    }
    # A server that compresses a reply ignores the range, or applies it to the compressed bytes.
    client["headers"] = {"Accept-Encoding": "identity", **client.get("headers", {})}
    return {"encoded": True, "client_kwargs": client, "get_client": configured.get("get_client", _http_session)}


async def _http_session(**options: Any) -> Any:
    import aiohttp

    from .sockets import SocketFactory

    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(socket_factory=SocketFactory(TIMEOUT))
    return aiohttp.ClientSession(**options)


def _s3_options(configured: dict[str, Any]) -> dict[str, Any]:
    import aiobotocore.config

    from .sockets import SocketFactory

    config: dict[str, Any] = {"max_pool_connections": CONNECTIONS, "read_timeout": TIMEOUT}
    if hasattr(aiobotocore.config, "SocketFactoryType"):  # Older releases refuse the argument.
        config |= {"connector_args": {"socket_factory": SocketFactory(TIMEOUT)}, "read_timeout": _BACKSTOP * TIMEOUT}
    return {"config_kwargs": config | configured.get("config_kwargs", {})}


def _gcs_options(configured: dict[str, Any]) -> dict[str, Any]:
    import aiohttp

    session = {"trust_env": True, **configured.get("session_kwargs", {})}
    timeout = session.get("timeout", aiohttp.ClientTimeout(total=None, sock_connect=TIMEOUT, sock_read=TIMEOUT))
    return {"session_kwargs": session, "requests_timeout": configured.get("requests_timeout", timeout)}


_OPTIONS = {"http": _http_options, "s3": _s3_options, "gcs": _gcs_options}
