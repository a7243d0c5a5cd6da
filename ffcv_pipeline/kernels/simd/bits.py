"""Single instructions on 64-bit words that Python has no spelling for."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types

from ..._jit import Code, primitive
from ..._jit.primitive import I8, I32, I64
from ..._jit.span import elements

_BIT = ir.IntType(1)
# A constant as a plain integer. Numba compiles a routine once more for each constant that it is called with.
variable = cast(Callable[[int], int], np.int64)


@primitive(types.int64)
def big_endian_word(code: Code, data: Any, index: Any) -> Any:
    """The eight bytes from `index`, the first of them in the highest place."""
    pointer = code.builder.bitcast(elements(code, data, index, I64(8)), I64.as_pointer())
    return code.builder.bswap(code.builder.load(pointer, align=1))


@primitive(types.int64)
def top_bits(code: Code, word: Any, count: Any) -> Any:
    """The highest `count` bits, for a count from 1 to 64. Only its lowest six bits are looked at."""
    return code.builder.lshr(word, code.builder.and_(code.builder.neg(count), I64(63)))


@primitive(types.int64)
def shift_right(code: Code, word: Any, count: Any) -> Any:
    """Shifts zeros in. Only the count's lowest six bits are looked at."""
    return code.builder.lshr(word, code.builder.and_(count, I64(63)))


@primitive(types.int64)
def wrapping_add(code: Code, first: Any, second: Any) -> Any:
    """Numba's own `+` tells the compiler that the sum cannot overflow, and the result is undefined if it does."""
    return code.builder.add(first, second)


@primitive(types.int64)
def trailing_zeros(code: Code, word: Any) -> Any:
    """64 for a word of zero."""
    return code.builder.cttz(word, _BIT(0))


@primitive(types.int64)
def without_lowest_one(code: Code, word: Any) -> Any:
    return code.builder.and_(word, code.builder.sub(word, I64(1)))


@primitive(types.int64)
def lowest_bits(code: Code, word: Any, count: Any) -> Any:
    """Only the count's lowest six bits are looked at."""
    builder = code.builder
    return builder.and_(word, builder.not_(builder.shl(I64(-1), builder.and_(count, I64(63)))))


@primitive(types.int64)
def count_ones(code: Code, word: Any) -> Any:
    return code.builder.ctpop(word)


@primitive(types.void)
def prefetch(code: Code, data: Any, index: Any) -> None:
    """Start to bring an element into the cache. It never faults, so the index may lie outside the span."""
    pointer = code.builder.gep(code.builder.extract_value(data, 0), [index])
    code.call("llvm.prefetch.p0", ir.VoidType(), code.builder.bitcast(pointer, I8.as_pointer()), I32(0), I32(2), I32(1))


@primitive(types.int64)
def in_register(code: Code, word: Any) -> Any:
    """The word, in a register. The compiler may neither put off working it out nor move a memory access past it."""
    return code.builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0,~{memory}", [word], side_effect=True)


@primitive(types.boolean)
def unlikely(code: Code, condition: Any) -> Any:
    """The condition, with a hint to keep the code for its being true out of the way."""
    return code.call("llvm.expect.i1", _BIT, condition, _BIT(0))
