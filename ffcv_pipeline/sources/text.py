"""Reading text that an editor or a spreadsheet has saved."""

import codecs
import re
from pathlib import Path

from . import names

SEPARATORS = ",;\t|"


def read_lines(path: Path) -> list[str]:
    try:
        return decode_lines(path.read_bytes())
    except OSError as error:
        raise names.unreadable(path, error) from error


def decode_lines(data: bytes) -> list[str]:
    """Lines in any of the usual encodings and with any line ending."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    elif b"\0" in data[:2]:  # UTF-16 without its mark
        text = data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", errors="replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return re.split("\r\n|\r|\n", text.replace("\ufeff", "").rstrip("\x1a"))
