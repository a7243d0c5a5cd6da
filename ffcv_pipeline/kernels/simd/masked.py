"""Vectors whose lanes go their own ways: comparisons give masks, which choose the lanes that an operation affects.

It is portable, but fast only with AVX-512. Masks combine with `&`.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types

from ..._jit import Code, primitive
from ..._jit.primitive import I32, I64
from ..._jit.span import elements
from . import VectorType, broadcast


def _mask(vector: Any, *_: Any) -> VectorType:
    return VectorType(types.boolean, vector.lanes)


def _suffix(vector: Any) -> str:
    return f"v{vector.type.count}i{vector.type.element.width}"


@primitive(_mask)
def below(code: Code, vector: Any, limit: Any) -> Any:
    """Compares with signs."""
    return code.builder.icmp_signed("<", vector, broadcast(code, limit, code.types[1], code.types[0]))


@primitive(_mask)
def at_least(code: Code, vector: Any, limit: Any) -> Any:
    return code.builder.icmp_signed(">=", vector, broadcast(code, limit, code.types[1], code.types[0]))


@primitive(types.int64)
def mask_bits(code: Code, mask: Any) -> Any:
    return code.builder.zext(code.builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


@primitive(lambda mask, chosen, other: other)
def where(code: Code, mask: Any, chosen: Any, other: Any) -> Any:
    return code.builder.select(mask, broadcast(code, chosen, code.types[1], code.result), other)


@primitive(lambda high, low, count: high)
def shift_in(code: Code, high: Any, low: Any, count: Any) -> Any:
    """`high` shifted left, with the top bits of `low` coming in. Counts are taken modulo the width of a lane."""
    return code.call(f"llvm.fshl.{_suffix(high)}", high.type, high, low, count)


@primitive(lambda vector: vector)
def bswap(code: Code, vector: Any) -> Any:
    return code.call(f"llvm.bswap.{_suffix(vector)}", vector.type, vector)


@primitive(lambda vector, count: vector)
def shift_zeros_in(code: Code, vector: Any, count: Any) -> Any:
    """To the right, whatever the sign."""
    return code.builder.lshr(vector, broadcast(code, count, code.types[1], code.result))


def _words_at(code: Code, span: Any, indices: Any, mask: Any) -> Any:
    """For each lane, a pointer to the 32 bits that start at an element."""
    builder, lanes = code.builder, indices.type.count
    if numba.config.BOUNDSCHECK:
        for lane in map(I32, range(lanes)):
            with builder.if_then(builder.extract_element(mask, lane)):
                index = builder.sext(builder.extract_element(indices, lane), I64)
                elements(code, span, index, I64(32 // code.types[0].dtype.bitwidth))
    # llvmlite knows nothing of a vector of indices, which gives a vector of pointers.
    pointers = builder.gep(builder.extract_value(span, 0), [I32(0)])
    pointers.indices = [indices]
    pointers.type = ir.VectorType(pointers.type, lanes)
    return builder.bitcast(pointers, ir.VectorType(I32.as_pointer(), lanes))


@primitive(lambda span, indices: indices)
def gather(code: Code, span: Any, indices: Any) -> Any:
    """For each int32 index, the 32 bits that start at that element."""
    mask = ir.Constant(ir.VectorType(ir.IntType(1), indices.type.count), [1] * indices.type.count)
    name = f"llvm.masked.gather.{_suffix(indices)}.v{indices.type.count}p0"
    pointers = _words_at(code, span, indices, mask)
    return code.call(name, indices.type, pointers, I32(1), mask, ir.Constant(indices.type, None))


@primitive(types.void)
def scatter(code: Code, span: Any, indices: Any, words: Any, mask: Any) -> None:
    """The reverse of `gather`."""
    name = f"llvm.masked.scatter.{_suffix(words)}.v{words.type.count}p0"
    code.call(name, ir.VoidType(), words, _words_at(code, span, indices, mask), I32(1), mask)


@primitive(lambda span, index, mask, other: other if span.dtype == other.dtype else None)
def expand(code: Code, span: Any, index: Any, mask: Any, other: Any) -> Any:
    """`other`, with the elements from `index` on in its chosen lanes. There must be enough for all lanes."""
    pointer = elements(code, span, index, I64(other.type.count))
    return code.call(f"llvm.masked.expandload.{_suffix(other)}", other.type, pointer, mask, other)
