"""Atomics, calls through pointers, and the few system calls that threads make without the GIL."""

import os
import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .primitive import I8, I32, I64, Code, primitive
from .span import elements


@primitive(types.int64)
def fetch_add(code: Code, counters: Any, index: Any, amount: Any) -> Any:
    """Add to an int64 atomically and return its old value. Orders all memory accesses around it."""
    return code.builder.atomic_rmw("add", elements(code, counters, index, I64(1)), amount, "seq_cst")


@primitive(types.int64)
def call(code: Code, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call the `Native` of three arguments at an address."""
    pointer = code.builder.inttoptr(function, ir.FunctionType(I64, [I64] * 3).as_pointer())
    return code.builder.call(pointer, [first, second, third])


def _transfer(code: Code, name: str, descriptor: Any, address: Any, *rest: Any) -> Any:
    buffer = code.builder.inttoptr(address, I8.as_pointer())
    return code.call(name, I64, code.builder.trunc(descriptor, I32), buffer, *rest)


@primitive(types.int64)
def read(code: Code, descriptor: Any, address: Any, size: Any) -> Any:
    return _transfer(code, "read", descriptor, address, size)


@primitive(types.int64)
def write(code: Code, descriptor: Any, address: Any, size: Any) -> Any:
    return _transfer(code, "write", descriptor, address, size)


@primitive(types.int64)
def pread(code: Code, descriptor: Any, address: Any, size: Any, offset: Any) -> Any:
    return _transfer(code, "pread", descriptor, address, size, offset)


@primitive(types.void)
def will_need(code: Code, descriptor: Any, offset: Any, size: Any) -> None:
    """Ask the system to start reading part of a file into the page cache, where it has a way to ask."""
    if hasattr(os, "posix_fadvise"):
        code.call("posix_fadvise", I32, code.builder.trunc(descriptor, I32), offset, size, I32(os.POSIX_FADV_WILLNEED))


@primitive(types.int64)
def nanoseconds(code: Code) -> Any:
    builder = code.builder
    now = cgutils.alloca_once(builder, I64, size=2)
    code.call("clock_gettime", I32, I32(time.CLOCK_MONOTONIC), now)
    return builder.add(builder.mul(builder.load(now), I64(10**9)), builder.load(builder.gep(now, [I64(1)])))
