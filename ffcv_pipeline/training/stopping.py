"""Turning a signal into a request to stop, which the loop honours at the end of a step."""

import os
import signal
from types import FrameType
from typing import Self

from .messages import under_launcher

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(Exception):
    """The ranks have agreed to stop, because one of them got this signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.exit_status = 128 + signal_number


class StopRequest:
    """A context manager inside which SIGTERM, SIGINT and SIGHUP are only noted."""

    def __enter__(self) -> Self:
        self._received = 0
        self._launcher = os.getppid() if under_launcher() else None
        # A signal that is ignored, as under nohup, stays ignored.
        heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        self._previous = {number: signal.signal(number, self._note) for number in heeded}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def signal_number(self) -> int:
        """What this rank was asked to stop by, or 0. A rank whose launcher was killed must not run on unseen."""
        orphaned = self._launcher is not None and os.getppid() != self._launcher
        return self._received or (signal.SIGHUP.value if orphaned else 0)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # Ctrl-C twice means at once. SIGTERM twice does not: a scheduler and the launcher may each send one.
        if self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
