"""Users' text: decoding it, and making it safe to show."""

import json
import re
from collections.abc import Iterable

from ..errors import DatasetError, Error
from .credentials import without_credentials

# Control characters but the newline; the separators of lines and paragraphs; the marks that reverse the direction of
# what follows; and surrogates, which stand for the bytes of a file name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey written as a Python escape, and without URLs' credentials.

    Newlines and all scripts are kept.
    """
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), without_credentials(text))


def decode_text(
    data: bytes,
    name: object,
    encoding: str | None = None,
    *,
    error_type: type[Error] = DatasetError,
    advice: str = "Save it as UTF-8, or name its encoding, as in --encoding cp1252.",
) -> str:
    """Decode a file as its byte order mark says, or else as `encoding`, by default UTF-8. Lines end in "\\n".

    Raises `error_type` with the file's `name`, the line of the first invalid byte, and `advice`.
    """
    detected = json.detect_encoding(data)
    try:
        text = data.decode(encoding if encoding and detected == "utf-8" else detected)
    except UnicodeDecodeError as error:
        line = len(re.split(r"\r\n?|\n", error.object[: error.start].decode(error.encoding, "replace")))
        problem = f"the byte 0x{error.object[error.start]:02x} is not valid {(encoding or error.encoding).upper()}"
        raise error_type(f"{name}, line {line}: {problem}. {advice}") from error
    # Files that were joined keep their byte order marks in the middle, and DOS ends a file with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))


def format_list(items: Iterable[object], count: int = 3) -> str:
    """The first `count` items, for a message: "a, b, c and 12 more"."""
    listed = list(items)
    return ", ".join(map(str, listed[:count])) + (f" and {len(listed) - count:,} more" if len(listed) > count else "")
