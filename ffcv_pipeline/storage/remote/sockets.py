"""A time-out for connections that stall.

A limit on a whole request ends transfers that are only slow, and aiohttp's `sock_read` does not run while a request is
being sent. Watching the socket covers connecting, sending, waiting and receiving alike.
"""

import asyncio
import contextlib
import errno
import fcntl
import socket
import termios
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Idle checks are counted instead of seconds, so the time that a process spends suspended is not taken for a stall.
_CHECKS = 4


@dataclass(frozen=True)
class SocketFactory:
    """aiohttp's `socket_factory`. It is a value, so that fsspec reuses the file system that was made with it."""

    timeout: float

    def __call__(self, address_info: tuple[Any, ...]) -> socket.socket:
        connection = _WatchedSocket(*address_info[:3])
        connection.watch(self.timeout / _CHECKS)
        return connection


class _WatchedSocket(socket.socket):
    """Fails with TimeoutError once no byte has moved in either direction. Only the event loop's thread uses it."""

    _transfers = 0
    _has_stalled = False

    def watch(self, interval: float, before: object = None, idle_checks: int = 0) -> None:
        if self.fileno() < 0:
            return
        progress = self._transfers, self._unacknowledged()
        idle_checks = idle_checks + 1 if progress == before else 0
        if idle_checks < _CHECKS:
            asyncio.get_running_loop().call_later(interval, self.watch, interval, progress, idle_checks)
            return
        self._has_stalled = True
        with contextlib.suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)  # This wakes the loop, whose next call raises.

    def _unacknowledged(self) -> bytes | None:
        """The length of the kernel's send queue, which can take long to drain after the last `send`. Linux only."""
        try:
            return fcntl.ioctl(self, termios.TIOCOUTQ, bytes(4))
        except OSError:
            return None

    def _transfer(self, call: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if self._has_stalled:
            raise TimeoutError(errno.ETIMEDOUT, "The connection stalled")
        result = call(*arguments)
        self._transfers += 1
        return result

    def recv(self, *arguments: Any) -> Any:
        return self._transfer(super().recv, arguments)

    def recv_into(self, *arguments: Any) -> Any:
        return self._transfer(super().recv_into, arguments)

    def send(self, *arguments: Any) -> Any:
        return self._transfer(super().send, arguments)

    def sendmsg(self, *arguments: Any) -> Any:
        return self._transfer(super().sendmsg, arguments)
