"""An epoch's threads: the workers, which run kernels, and the batch thread, which runs everything else in order."""

import atexit
import ctypes
import os
import threading
import time
from collections import deque

from ...kernels import runner
from ...pipeline.program import Pipe, Program, Worker
from .job import Job, Runner

_WAKE = 1  # For the batch thread, in place of a finished program's address.
_SECONDS_TO_EXIT = 1e-4
_SECONDS_TO_STOP = 1  # Only a user's stage takes longer. It is left to finish by itself.


class _Stopped(BaseException):
    """Unwinds the batch thread, past any handler in a user's stage."""


def _interrupt(thread: threading.Thread) -> None:
    """At exit only. A thread that is still inside torch or the compiler when those are torn down can crash."""
    if thread.is_alive() and thread.ident:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(_Stopped))
        thread.join(_SECONDS_TO_STOP)


class Task:
    """A job in flight."""

    def __init__(self, job: Job, threads: Runner) -> None:
        self.job, self.coroutine = job, job.run(threads)
        self.resumptions = 0
        self.program: Program | None = None
        self.error: BaseException | None = None
        self.done = threading.Event()


class Threads:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._to_workers, self._to_batch_thread = Pipe(), Pipe()
        self._running: dict[int, Program] = {}  # This keeps a program's memory alive while workers may touch it.
        self._tasks: deque[Task] = deque()
        self._is_started = self._is_stopped = False
        runner.serve.address  # noqa: B018  Compiled here, where an error or Ctrl-C reaches the caller.
        self._threads = [threading.Thread(target=self._work, name="ffcv-worker", daemon=True) for _ in range(workers)]
        self._threads.append(threading.Thread(target=self._run_batches, name="ffcv-batch", daemon=True))

    def start(self) -> None:
        for thread in self._threads:
            thread.start()
        self._is_started = True

    def submit(self, job: Job) -> Task:
        task = Task(job, self)
        self._resume(task, first=True)
        self._tasks.append(task)
        if task.program:
            self._dispatch(task.program)
        else:
            self._to_batch_thread.send(_WAKE)
        return task

    def stop(self) -> None:
        self._is_stopped = True
        for program in list(self._running.values()):
            program.cancel()
        self._to_workers.send(runner.STOP, self._workers)
        self._to_batch_thread.send(runner.STOP)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
        # If a thread is busy, or Ctrl-C came while one was starting, the garbage collector sees to these.
        if self._is_started and not any(thread.is_alive() for thread in self._threads):
            self._running.clear()
            self._to_workers.close()
            self._to_batch_thread.close()
            # `join` returns before a thread's destructors have run. Until TBB's has, it cannot prepare for a fork.
            while os.path.exists(f"/proc/self/task/{self._threads[-1].native_id}") and time.monotonic() < deadline:
                time.sleep(_SECONDS_TO_EXIT)
        elif threading.main_thread().is_alive():
            atexit.register(_interrupt, self._threads[-1])
        else:
            _interrupt(self._threads[-1])

    def _work(self) -> None:
        Worker(self._running).serve(self._to_workers.read_end, self._to_batch_thread.write_end)

    def _dispatch(self, program: Program) -> None:
        workers = min(self._workers, program.count)
        program.share_among(workers)
        self._to_workers.send(program.address, workers)

    def _resume(self, task: Task, *, first: bool = False) -> None:
        task.program = None
        try:
            task.program = next(task.coroutine)
        except StopIteration:
            task.done.set()
        except BaseException as error:
            if isinstance(error, _Stopped) or (first and not isinstance(error, Exception)):
                raise
            task.error = error  # Raised when this batch's time comes, after those before it.
            task.done.set()
        if task.program:
            self._running[task.program.address] = task.program
        task.resumptions += 1

    def _run_batches(self) -> None:
        try:
            while True:
                while self._advance_one():
                    pass
                self._receive()
        except BaseException as error:
            while self._tasks:
                task = self._tasks.popleft()
                if not task.done.is_set():
                    task.error = StopIteration() if isinstance(error, _Stopped) else error
                    task.done.set()
                task.coroutine.close()

    def _advance_one(self) -> bool:
        """Move the oldest job that is ready. None overtakes another, so every stage sees the batches in order."""
        while self._tasks and self._tasks[0].done.is_set():
            self._tasks.popleft()
        ahead = None
        for task in list(self._tasks):
            if self._is_stopped:
                raise _Stopped
            if task.done.is_set():
                continue
            is_waiting = task.program is not None and task.program.address in self._running
            if not is_waiting and (ahead is None or ahead.resumptions > task.resumptions):
                self._resume(task)
                if task.program:
                    self._dispatch(task.program)
                return True
            ahead = task
        return False

    def _receive(self) -> None:
        for address in self._to_batch_thread.receive():
            if address == runner.STOP:
                raise _Stopped
            self._running.pop(address, None)

    def run(self, program: Program) -> None:
        """On the batch thread: have the workers run a program, and return when it is done."""
        if program.count:
            self._running[program.address] = program
            self._dispatch(program)
            while program.address in self._running:
                self._receive()
