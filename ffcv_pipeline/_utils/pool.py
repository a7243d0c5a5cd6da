"""Forked workers whose results come back in order. A failure or a death reaches the caller; no worker outlives it."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import pickle
import random
import select
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self

import cv2
import numpy as np

from ..errors import Error, WriteError
from .credentials import without_credentials
from .limits import memory_limit, shortage

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED_BLOCK = 1 << 25
_SECONDS_BETWEEN_CHECKS = 1.0
_NO_MORE = object()

# Runs in a worker. It keeps `progress[0]` at the place in the task that it has reached, for the report of its death.
Work = Callable[[Any, memoryview], Any]


class WorkerTraceback(Exception):
    """Where in a worker the error arose."""


@dataclass
class _Worker:
    process: BaseProcess
    connection: Connection
    progress: memoryview
    number: int | None = None  # of the task in hand
    task: Any = None


class Pool:
    """A context manager. Workers are forked, so `work` need not pickle; tasks and results must.

    A worker has one task at a time. So it is always listening when the parent sends, and the two cannot block each
    other however large the messages are.

    Args:
        describe: Names a task and a place in it, to finish "A worker died on ...".
        close: File descriptors that the workers must not keep open.
    """

    def __init__(self, size: int, work: Work, describe: Callable[[Any, int], str], close: Iterable[int] = ()) -> None:
        self._size, self._work, self._describe, self._close = size, work, describe, list(close)
        self._workers: list[_Worker] = []
        self._busy: dict[int, _Worker] = {}  # by the descriptor of its connection
        self._replies = select.poll()  # of the busy ones

    def __enter__(self) -> Self:
        # OpenCV's threads do not survive a fork, and stopping them afterwards can hang. So they stop before it.
        threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        try:
            for _ in range(self._size):
                self._start_worker()
        except BlockingIOError as error:
            self.__exit__()
            raise WriteError(
                f"Cannot start {self._size} workers: no more processes are allowed. Raise `ulimit -u`, or use fewer."
            ) from error
        except BaseException:
            self.__exit__()
            raise
        finally:
            cv2.setNumThreads(threads)
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()
            worker.process.close()
            worker.connection.close()

    def map(self, tasks: Iterable[Any], window: int) -> Iterator[tuple[Any, Any]]:
        """Each task with its result. Task n + `window` is not drawn until the caller has done with result n."""
        remaining = iter(tasks)
        finished: dict[int, tuple[Any, Any]] = {}
        sent = delivered = 0
        while True:
            for worker in self._workers:
                if worker.number is None and sent < delivered + window:
                    if (task := next(remaining, _NO_MORE)) is _NO_MORE:
                        break
                    self._send(worker, sent, task)
                    sent += 1
            if delivered == sent:
                return
            if delivered in finished:
                yield finished.pop(delivered)
                delivered += 1
                finished.update(self._collect(timeout=0))
            else:
                finished.update(self._collect(timeout=_SECONDS_BETWEEN_CHECKS))

    def _send(self, worker: _Worker, number: int, task: Any) -> None:
        worker.number, worker.task, worker.progress[0] = number, task, 0
        self._busy[worker.connection.fileno()] = worker
        self._replies.register(worker.connection, select.POLLIN)
        try:
            worker.connection.send_bytes(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        except OSError:
            raise self._death(worker) from None

    def _collect(self, timeout: float) -> Iterator[tuple[int, tuple[Any, Any]]]:
        ready = self._replies.poll(1000 * timeout)
        for descriptor, _ in ready:
            self._replies.unregister(descriptor)
            worker = self._busy.pop(descriptor)
            yield worker.number or 0, (worker.task, self._receive(worker))
            worker.number = None
        for worker in self._busy.values() if timeout and not ready else ():
            if not worker.process.is_alive():  # Its own child may hold the pipe open.
                raise self._death(worker)

    def _receive(self, worker: _Worker) -> Any:
        try:
            result, error, trace = pickle.loads(worker.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._death(worker) from None
        if error is not None:
            raise error from WorkerTraceback(f"\n{without_credentials(trace)}")
        return result

    def _death(self, worker: _Worker) -> WriteError:
        worker.process.join(_SECONDS_BETWEEN_CHECKS)
        code = worker.process.exitcode or 0
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        hint = " If memory ran out, use fewer workers." if code == -signal.SIGKILL else ""
        if code != -signal.SIGKILL and (limit := memory_limit()):  # Native code often aborts where it cannot allocate.
            hint = f" Perhaps {limit}."
        return WriteError(f"A writing worker {how} on {self._describe(worker.task, worker.progress[0])}.{hint}")

    def _start_worker(self) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        progress = memoryview(mmap.mmap(-1, 8)).cast("q")
        process = context.Process(target=self._serve, args=(theirs, ours, progress, os.getpid()))
        # Ctrl-C goes to the whole group, and is the parent's to handle. It is held back until the child ignores it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process.start()
            self._workers.append(_Worker(process, ours, progress))
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _serve(self, connection: Connection, parents_end: Connection, progress: memoryview, parent: int) -> None:
        for inherited in (parents_end, *(worker.connection for worker in self._workers)):
            inherited.close()
        for descriptor in self._close:
            os.close(descriptor)
        _prepare_worker(parent, len(self._workers))
        try:
            while True:
                connection.send_bytes(self._answer(pickle.loads(connection.recv_bytes()), progress))
        except (EOFError, OSError):
            return  # The parent has gone.

    def _answer(self, task: Any, progress: memoryview) -> bytes:
        reply: tuple[Any, Error | None, str]
        try:
            reply = self._work(task, progress), None, ""
        except Exception as error:
            reply = None, self._failure(error, task, progress[0]), traceback.format_exc()
        sys.stdout.flush()  # What the dataset printed would be lost when the worker is stopped.
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def _failure(self, error: Exception, task: Any, place: int) -> Error:
        if cause := shortage(error):
            return WriteError(f"Cannot write {self._describe(task, place)}: {cause}, or use fewer workers.")
        if isinstance(error, Error):
            return error
        return WriteError(f"Cannot write {self._describe(task, place)}: {type(error).__name__}: {error}")


def _prepare_worker(parent: int, number: int) -> None:
    gc.freeze()  # Otherwise a collection goes through all the parent's objects, and so copies their pages.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    if sys.platform == "linux":  # Elsewhere an orphan ends when it next uses its pipe.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # Left alone, glibc gives an image's memory back to the system, which then clears it again for the next image.
        # These settings cannot be undone, so they belong here, after the fork, and never in the user's process.
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED_BLOCK)
    if os.getppid() != parent:
        os._exit(1)
    # Left as they were forked, the generators would give every worker's samples the same random augmentations.
    seeds = np.random.SeedSequence([np.random.randint(1 << 31), number]).generate_state(3).tolist()
    np.random.seed(seeds[0])
    random.seed(seeds[1])
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP hangs in the child of a process that has used it.
        torch.default_generator.manual_seed(seeds[2])
