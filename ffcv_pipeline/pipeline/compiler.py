"""Compiling users' own operations, and the state that Numba keeps for them: random generators and a thread pool."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba import _helperlib
from numba.core.compiler_lock import global_compiler_lock

__all__ = ["Compiler"]


class Compiler:
    """Settings for users' operations. Built-in stages are always compiled, and run on the loader's workers."""

    is_enabled = True
    num_threads: int | None = None

    @classmethod
    def set_enabled(cls, enabled: bool) -> None:
        """Unless `enabled`, operations planned afterwards run as plain Python, where a debugger can follow them."""
        cls.is_enabled = enabled

    @classmethod
    def set_num_threads(cls, n: int) -> None:
        """Use `n` threads for parallel loops. Below 1 means the default: the loader's `num_workers`."""
        cls.num_threads = n if n >= 1 else None

    @classmethod
    def get_iterator(cls) -> Callable[..., Any]:
        """Use it as `range` in a function with `is_parallel = True`."""
        return numba.prange

    @classmethod
    def compile(cls, code: Callable[..., Any], signature: Any = None) -> Callable[..., Any]:
        """Compile `code` as the loader would, for one Numba `signature` or else at its first call."""
        if not cls.is_enabled or numba.extending.is_jitted(code):
            return code
        parallel = bool(getattr(code, "is_parallel", False)) and pool_is_usable()
        nogil = not hasattr(code, "without_memory")  # A built-in stage's function goes back to Python.
        return numba.njit(signature, fastmath=True, nogil=nogil, error_model="numpy", parallel=parallel)(code)


# The pool aborts the process if two threads use it at once, or if a child does after its parent.
_lock = threading.RLock()
_is_usable = True


def pool_is_usable() -> bool:
    return _is_usable


def start_pool() -> None:
    """TBB prepares for a fork only on the thread that started it, so that must be the caller's."""
    import torch

    if _is_usable:
        threads = torch.get_num_threads()
        numba.get_num_threads()
        if torch.get_num_threads() != threads:  # Numba's OpenMP pool shares this count with torch.
            torch.set_num_threads(threads)


@contextlib.contextmanager
def pool_held(threads: int | None) -> Iterator[None]:
    """Hold the pool for a user's compiled code. `threads` is None if that is not known to be parallel."""
    with _lock:
        if threads and _is_usable:  # The count belongs to the calling thread alone.
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        yield


def seed_numba(seed: int) -> None:
    """Seed `np.random` and `random` as compiled code sees them. That state belongs to the calling thread alone."""
    for state in (_helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()):
        _helperlib.rnd_seed(state, seed)
        seed ^= 0x9E3779B9


def _after_fork() -> None:
    global _lock, _is_usable
    _lock = threading.RLock()
    with contextlib.suppress(ValueError):  # Raised if the parent never started the pool.
        numba.threading_layer()
        _is_usable = False


os.register_at_fork(after_in_child=_after_fork)
# A child forked in the middle of a compilation would inherit the compiler locked for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)
