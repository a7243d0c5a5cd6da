"""Progress of long work: one bar on a terminal, sparse plain lines in a log."""

import sys
import time
from datetime import timedelta
from types import TracebackType
from typing import Self, TextIO, cast

from rich import progress
from rich.console import Console

from .display import Display
from .text import printable

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """A context manager that reports on standard error. `total` may be unknown. It never fails for lack of a screen."""

    def __init__(self, label: str, total: int | None, *, done: int = 0, enabled: bool = True) -> None:
        self._label, self._total, self._enabled = _one_line(label), total, enabled
        self._display = Display(sys.stderr)
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._bar: progress.Progress | None = None
        if enabled and self._display.isatty():
            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=None),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.fields[note]}", markup=False),
                console=Console(file=cast(TextIO, self._display)),
                transient=True,
                auto_refresh=False,  # A refresh thread could hold a lock at the moment the writer forks.
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task(self._label, total=total, completed=done, note="")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, count: int = 1, note: str = "") -> None:
        """Count work as done. `note` stands beside the bar."""
        self._done += count
        now = time.monotonic()
        if self._bar and now - self._last_line > 0.1:
            self._last_line = now
            self._bar.update(self._task, completed=self._done, note=_one_line(note), refresh=True)
        elif self._enabled and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self._display.write(f"{self._label}: {self._position(now)}  {_one_line(note)}".rstrip() + "\n")

    def _position(self, now: float) -> str:
        gained = self._done - self._done_at_start
        if not self._total or not gained:
            return f"{self._done:,}"
        left = (now - self._started) * max(self._total - self._done, 0) / gained
        return f"{self._done:,} of {self._total:,}, {timedelta(seconds=round(left))} left"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
