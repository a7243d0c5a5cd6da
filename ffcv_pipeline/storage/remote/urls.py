"""Reaching object storage through fsspec, and translating its back ends' errors."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from ..._utils.extras import require
from ..._utils.machine import translate_resource_errors
from ..._utils.text import without_credentials
from ...errors import ConfigError, DatasetError, Error, MissingExtraError

CONNECTIONS = 32  # The most requests that are in flight at once.

_URL = re.compile(r"(?:[a-z][a-z0-9_]*::)*([a-z][a-z0-9+._-]+)://", re.IGNORECASE)
# The module and the extra that serve each protocol. For any other, fsspec says what to install.
_BACK_ENDS = {
    **dict.fromkeys(("s3", "s3a"), ("s3fs", "s3")),
    **dict.fromkeys(("gs", "gcs"), ("gcsfs", "gcs")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "http")),
}
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|CONNECTION_STRING")
_SHORTEST_SECRET = 8
# How the clouds' clients say that they have no credentials, before any server has been asked.
_CREDENTIAL_ERRORS = {
    "botocore.exceptions": "NoCredentialsError PartialCredentialsError ProfileNotFound SSOError TokenRetrievalError",
    "google.auth.exceptions": "DefaultCredentialsError RefreshError",
    "azure.core.exceptions": "ClientAuthenticationError",
}
_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def is_url(name: object) -> bool:
    """Whether `name` is text such as `s3://bucket/key`. A `Path` never is, since it cannot hold the two slashes."""
    return isinstance(name, str) and _URL.match(name) is not None


def open_url(url: str) -> tuple[Any, str]:
    """fsspec's file system for `url`, and the path within it. The file system serves only the process that asked."""
    match = _URL.match(url)
    assert match, "the caller checks is_url"
    protocol, shown = match[1].lower(), without_credentials(url)
    if protocol in _BACK_ENDS:
        require(*_BACK_ENDS[protocol], f"Reaching {shown}")
    import fsspec  # torch needs it too, so it is always there.

    with translate_storage_errors(url):
        if protocol not in {*fsspec.available_protocols(), *fsspec.registry}:
            raise ConfigError(f"{shown}: fsspec knows no protocol {protocol!r}. Use one such as s3, gs or https.")
        options = {}
        if protocol in ("s3", "s3a") and "::" not in url[: match.end()]:  # botocore would make only ten connections.
            configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"max_pool_connections": CONNECTIONS, **configured}
        try:
            return fsspec.url_to_fs(url[: match.end()].lower() + url[match.end() :], **options)
        except ImportError as error:
            raise MissingExtraError(f"Reaching {shown} needs another package. fsspec says: {error}") from None


@contextmanager
def translate_storage_errors(url: str, kind: type[Error] = DatasetError) -> Iterator[None]:
    """Turn a back end's error into one of `kind` that names the cause and the fix.

    The back end's own error is left out of the traceback, because it may quote a signed URL.
    """
    shown = without_credentials(url)
    try:
        with translate_resource_errors(f"reaching {shown}"):
            yield
    except Error as error:
        raise error from None
    except Exception as error:
        if _is_denied(error):
            problem = f"access is denied ({_describe(error)}). Check your credentials, and that they cover this name"
        elif _is_missing(error):
            problem = "there is no such object or bucket. Check the name, and the endpoint if you have set one"
        else:
            problem = f"the request failed ({_describe(error)}). Check the server and the network, and try again"
        raise kind(f"{shown}: {problem}.") from None


def is_transient(error: BaseException) -> bool:
    """Whether the same request may well succeed when it is made again."""
    if not isinstance(error, Exception) or isinstance(error, Error | MemoryError):
        return False
    if status := http_status(error):
        return status in _WORTH_RETRYING or not HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR
    is_final = isinstance(_causes(error)[-1], FileNotFoundError | ValueError | TypeError | NotImplementedError)
    return not is_final and not _is_denied(error)


def _is_denied(error: Exception) -> bool:
    loaded = _CREDENTIAL_ERRORS.keys() & sys.modules.keys()
    kinds = [getattr(sys.modules[module], name) for module in loaded for name in _CREDENTIAL_ERRORS[module].split()]
    is_local = any(isinstance(cause, (PermissionError, *kinds)) for cause in _causes(error))
    return is_local or http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def _is_missing(error: Exception) -> bool:
    """fsspec's HTTP back end raises FileNotFoundError whatever went wrong, so the cause decides."""
    if status := http_status(error):
        return status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
    return isinstance(_causes(error)[-1], FileNotFoundError)


def http_status(error: Exception) -> int | None:
    """The HTTP status, where aiohttp, gcsfs or botocore keeps it."""
    for cause in _causes(error):
        members = vars(cause)
        response = members["response"] if isinstance(members.get("response"), dict) else {}
        for status in (
            members.get("status"),
            members.get("code"),
            response.get("ResponseMetadata", {}).get("HTTPStatusCode"),
        ):
            if isinstance(status, int) and status >= HTTPStatus.OK:
                return status
    return None


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__) is not None and cause not in causes:
        causes.append(cause)
    return causes


def _describe(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    if isinstance(error, TimeoutError):
        return "no reply came in time"
    words = without_credentials(str(error) or type(error).__name__)
    for name, value in os.environ.items():  # A client quotes a header that it finds malformed.
        if _SECRET_VARIABLE.search(name) and len(value.strip()) >= _SHORTEST_SECRET:
            words = words.replace(value.strip(), f"${name}")
    return words.rstrip(".")
