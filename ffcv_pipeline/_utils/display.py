"""Showing things during long work, which must go on when the terminal has closed or the log's disk is full."""

import contextlib
import os
from typing import TextIO


class Display:
    """Stands for standard output or error. Each write goes out at once, or is dropped; none raises."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream  # None if the process began with that descriptor closed.
        self.encoding = getattr(stream, "encoding", None) or "utf-8"

    def write(self, text: str) -> None:
        if self._stream is None:
            return
        try:
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                _drop_buffered(self._stream)

    def flush(self) -> None:
        self.write("")

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()


def _drop_buffered(stream: TextIO) -> None:
    """Python would try again as it exits, and replace the exit status with 120."""
    descriptor = stream.fileno()
    with open(os.dup(descriptor), "wb") as original, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
        try:
            stream.flush()
        finally:
            os.dup2(original.fileno(), descriptor)
