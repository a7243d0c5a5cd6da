"""Turning a signal into a request to stop, which the loop honours at the end of a step."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from ..messages import under_launcher

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(Exception):
    """The ranks have agreed to stop, because one of them got this signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.exit_status = 128 + signal_number


def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> dict[signal.Signals, Any]:
    """Returns the handlers that it replaced. A signal that is ignored, as under nohup, stays ignored.

    Python gives signals to the main thread alone, so in another they are left to the program.
    """
    if threading.current_thread() is not threading.main_thread():
        return {}
    handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, handler) for number in handled}


@contextmanager
def handlers_restored() -> Iterator[None]:
    previous = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is not handler and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


class StopRequest:
    """A context manager inside which SIGTERM, SIGINT and SIGHUP are only noted.

    Left by `Stopped`, it goes on noting them, up to an enclosing `handlers_restored`. Signals often come twice, and the
    second must not kill a rank that waits for rank 0 to save.
    """

    def __enter__(self) -> Self:
        self._received = 0
        self._launcher = os.getppid() if under_launcher() else None
        self._previous = handle_stop_signals(self._note)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not isinstance(error, Stopped):
            for number, handler in self._previous.items():
                signal.signal(number, handler)

    @property
    def signal_number(self) -> int:
        """What this rank was asked to stop by, or 0. A rank whose launcher was killed must not run on unseen."""
        orphaned = self._launcher is not None and os.getppid() != self._launcher
        return self._received or (signal.SIGHUP.value if orphaned else 0)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # Only Ctrl-C twice means at once. A launcher passes the second one on as SIGTERM.
        is_ctrl_c = number == signal.SIGINT or (number == signal.SIGTERM and "TORCHELASTIC_RUN_ID" in os.environ)
        if self._received == signal.SIGINT and is_ctrl_c:
            raise KeyboardInterrupt
        self._received = self._received or number
