"""Classifying the errors of fsspec's back ends, and translating them into ours."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from ..._utils.credentials import credentials_in, without_credentials
from ..._utils.machine import translate_resource_errors
from ...errors import DatasetError, Error

# The exception classes, by module, with which the clouds' clients say that they have no credentials...
_NO_CREDENTIALS = {
    "botocore.exceptions": ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "SSOError"),
    "google.auth.exceptions": ("DefaultCredentialsError",),
    "azure.core.exceptions": ("ClientAuthenticationError",),
}
# ... and that the service or program which issues credentials has failed, perhaps only for a moment.
_FAILED_RENEWAL = {
    "botocore.exceptions": ("CredentialRetrievalError", "TokenRetrievalError"),
    "google.auth.exceptions": ("RefreshError",),
}
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|CONNECTION_STRING")
_SHORTEST_SECRET = 8
_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class UnreachableError(DatasetError):
    """The server did not answer properly, so nothing is known about the object."""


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
        cause = _describe(error, url)
        if _is_caused_by(error, _FAILED_RENEWAL):
            problem = f"credentials could not be obtained ({cause}). Check their source, or log in again"
        elif _is_denied(error):
            problem = f"access is denied ({cause}). Check your credentials, and that they cover this name"
        elif is_missing(error):
            problem = "there is no such object or bucket. Check the name, and the endpoint if you have set one"
        else:
            problem = f"the request failed ({cause}). Check the server and the network, and try again"
        if kind is DatasetError and is_transient(error):
            kind = UnreachableError
        raise kind(f"{shown}: {problem}.") from None


def is_transient(error: BaseException) -> bool:
    """Whether the same request may well succeed when it is made again."""
    if not isinstance(error, Exception) or isinstance(error, Error | MemoryError):
        return False
    if _is_caused_by(error, _FAILED_RENEWAL):
        return True
    if status := http_status(error):
        is_client_error = HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR
        return status in _WORTH_RETRYING or not (is_client_error or status == HTTPStatus.NOT_IMPLEMENTED)
    final = FileNotFoundError, FileExistsError, ValueError, TypeError, NotImplementedError
    return not isinstance(_causes(error)[-1], final) and not _is_denied(error)


def is_missing(error: BaseException) -> bool:
    """fsspec's HTTP back end raises FileNotFoundError whatever went wrong, so the cause decides."""
    if status := http_status(error):
        return status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
    return isinstance(_causes(error)[-1], FileNotFoundError)


def is_timeout(error: BaseException) -> bool:
    return any(
        isinstance(cause, TimeoutError) or getattr(cause, "errno", None) == errno.ETIMEDOUT for cause in _causes(error)
    )


def http_status(error: BaseException) -> int | None:
    """The HTTP status, where aiohttp, gcsfs, botocore, or the clients of the Hub and Azure keep it."""
    for cause in _causes(error):
        members = vars(cause)
        if isinstance(response := members.get("response"), dict):
            in_response = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            in_response = getattr(response, "status_code", None)
        for status in (members.get("status"), members.get("code"), in_response):
            if isinstance(status, int) and status >= HTTPStatus.OK:
                return status
    return None


def _is_denied(error: BaseException) -> bool:
    return (
        http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        or any(isinstance(cause, PermissionError) for cause in _causes(error))
        or _is_caused_by(error, _NO_CREDENTIALS)
    )


def _is_caused_by(error: BaseException, classes: dict[str, tuple[str, ...]]) -> bool:
    """A client that has not been imported cannot have raised anything, so none is imported for this."""
    loaded = tuple(
        getattr(sys.modules[home], name) for home in classes if home in sys.modules for name in classes[home]
    )
    return any(isinstance(cause, loaded) for cause in _causes(error))


def _causes(error: BaseException) -> list[BaseException]:
    """`error` and what led to it. botocore keeps the cause among its errors' keyword arguments."""
    causes: list[BaseException] = []
    cause: object = error
    while isinstance(cause, BaseException) and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or vars(cause).get("kwargs", {}).get("error")
    return causes


def _describe(error: BaseException, url: str) -> str:
    if is_timeout(error):
        return "no reply came in time"
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    text = without_credentials(str(error) or type(error).__name__)
    for name, value in os.environ.items():  # A client quotes a header that it finds malformed.
        if _SECRET_VARIABLE.search(name) and len(value.strip()) >= _SHORTEST_SECRET:
            text = text.replace(value.strip(), f"${name}")
    for secret in credentials_in(url):  # It may also quote a part of the URL, such as what it takes for the bucket.
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text.rstrip(".")
