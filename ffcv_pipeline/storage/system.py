"""The system calls that only storage's native code makes."""

import mmap
import os
import signal
from typing import Any

from numba import types

from .._jit import Code, primitive
from .._jit.primitive import I8, I32, I64

MAP_FIXED = 0x10  # On Linux and macOS alike.


def _pointer(code: Code, address: Any) -> Any:
    return code.builder.inttoptr(address, I8.as_pointer())


@primitive(types.int64)
def open_for_reading(code: Code, path: Any) -> Any:
    """A descriptor, or -1. The reads are exact, so the system is told to add nothing to them."""
    descriptor = code.call("open", I32, _pointer(code, path), I32(os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC))
    if hasattr(os, "posix_fadvise"):
        code.call("posix_fadvise", I32, descriptor, I64(0), I64(0), I32(os.POSIX_FADV_RANDOM))
    return code.builder.sext(descriptor, I64)


@primitive(types.int64)
def file_size(code: Code, descriptor: Any) -> Any:
    """-1 for a pipe."""
    return code.call("lseek", I64, code.builder.trunc(descriptor, I32), I64(0), I32(os.SEEK_END))


@primitive(types.void)
def close(code: Code, descriptor: Any) -> None:
    code.call("close", I32, code.builder.trunc(descriptor, I32))


@primitive(types.int64)
def mincore(code: Code, address: Any, size: Any, flags: Any) -> Any:
    """Write a byte for each page at `flags`, whose lowest bit is set if the page is in memory. Gives 0 on success."""
    return code.builder.sext(code.call("mincore", I32, _pointer(code, address), size, _pointer(code, flags)), I64)


@primitive(types.int64)
def map_zeros(code: Code, address: Any, size: Any) -> Any:
    """Put read-only zeros in place of whatever is mapped there. Gives `address` on success."""
    flags = I32(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED)
    start = code.call(
        "mmap", I8.as_pointer(), _pointer(code, address), size, I32(mmap.PROT_READ), flags, I32(-1), I64(0)
    )
    return code.builder.ptrtoint(start, I64)


@primitive(types.void)
def set_bus_error_action(code: Code, action: Any) -> None:
    """`action` is the address of a `struct sigaction`."""
    code.call("sigaction", I32, I32(int(signal.SIGBUS)), _pointer(code, action), _pointer(code, I64(0)))


@primitive(types.void)
def get_signal_action(code: Code, number: Any, action: Any) -> None:
    """Write the signal's `struct sigaction` at the address `action`."""
    code.call("sigaction", I32, code.builder.trunc(number, I32), _pointer(code, I64(0)), _pointer(code, action))


@primitive(types.void)
def raise_bus_error(code: Code) -> None:
    code.call("raise", I32, I32(int(signal.SIGBUS)))
