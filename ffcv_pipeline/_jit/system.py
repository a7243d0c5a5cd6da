"""Atomics, calls through pointers, and the few system calls that threads make without the GIL."""

from typing import Any

from llvmlite import ir
from numba import types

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
def madvise(code: Code, address: Any, size: Any, advice: Any) -> None:
    code.call("madvise", I32, code.builder.inttoptr(address, I8.as_pointer()), size, code.builder.trunc(advice, I32))
