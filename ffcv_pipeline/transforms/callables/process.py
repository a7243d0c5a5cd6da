"""A helper process for a transform that draws from `random` or `np.random`, whose states it then has to itself."""

import os
import pickle
import random
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import numpy as np
import torch

from ...errors import PipelineError
from .generators import call_each

# multiprocessing would either fork a process that has threads, or run the user's main script again.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


def pickled(transform: object) -> bytes:
    try:
        return cloudpickle.dumps(transform)
    except Exception as error:
        raise PipelineError(
            "its transform draws from `random` or `np.random`, so it must run in a helper process, but it cannot be "
            f"pickled ({error}). Draw with torch.rand or torch.randint instead"
        ) from error


class Helper:
    """The process starts at the first call, and ends with this object or with the program."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stop: weakref.finalize[..., Helper] | None = None
        self._transform: bytes | None = None

    def call_each(self, transform: bytes, samples: list[Any], seeds: list[int]) -> list[Any]:
        """The helper keeps its copy of the transform, with any state that it has, until the original changes."""
        with self._lock:
            if not (self._stop and self._stop.alive):
                self._start()
            try:
                request = None if transform == self._transform else transform, list(map(_compact, samples)), seeds
                self._connection.send_bytes(pickle.dumps(request))
                answer = pickle.loads(self._connection.recv_bytes())
            except BaseException as error:  # After half an exchange, the next answer would be for another batch.
                code = self._stop() if self._stop else None
                if isinstance(error, EOFError | OSError):
                    raise PipelineError(f"the process that runs its transform ended with exit code {code}") from None
                raise
            self._transform = None if isinstance(answer, BaseException) else transform
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)]
            # In a session of its own, Ctrl-C reaches only the caller.
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self._stop, self._transform = weakref.finalize(self, _kill, process, os.getpid()), None


def _compact(sample: Any) -> Any:
    """A pickled view would bring its whole batch along."""
    return sample.clone() if isinstance(sample, torch.Tensor) else sample


def _kill(process: "subprocess.Popen[bytes]", parent: int) -> int | None:
    if os.getpid() != parent:  # A forked child inherits the object, but the process is not its own.
        return None
    process.kill()
    return process.wait()


def serve(descriptor: int) -> None:
    """The helper's main function."""
    torch.set_num_threads(1)
    connection = Connection(descriptor)
    transform: Callable[[Any], Any]
    while True:
        try:
            request = connection.recv_bytes()
        except (EOFError, OSError):
            return
        try:
            new, samples, seeds = pickle.loads(request)
            if new is not None:
                transform = pickle.loads(new)
            answer = cloudpickle.dumps(call_each(transform, samples, seeds, _seed_globals))
        except Exception as error:
            answer = _pickled_error(error)
        sys.stdout.flush()
        try:
            connection.send_bytes(answer)
        except OSError:
            return


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed >> 32)


def _pickled_error(error: Exception) -> bytes:
    details = "".join(traceback.format_exception(error))
    error.add_note(f"In the helper process:\n{details}")
    try:
        answer = cloudpickle.dumps(error)
        pickle.loads(answer)  # An exception with arguments of its own often fails only here.
    except Exception:
        return pickle.dumps(PipelineError(f"its transform failed in the helper process:\n{details}"))
    return answer
