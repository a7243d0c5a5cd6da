"""The vector operations that augmentations need beyond `simd`. All are portable IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..._jit import Code, primitive
from ..._jit.primitive import I64
from ..._jit.span import elements
from . import VectorType, broadcast, shuffle


def _extreme(code: Code, relation: str, first: Any, second: Any) -> Any:
    second = broadcast(code, second, code.types[1], code.result)
    return code.builder.select(_related(code, relation, first, second), first, second)


def _related(code: Code, relation: str, first: Any, second: Any) -> Any:
    if code.types[0].is_float:
        return code.builder.fcmp_ordered(relation, first, second)
    compare = code.builder.icmp_signed if code.types[0].dtype.signed else code.builder.icmp_unsigned
    return compare(relation, first, second)


@primitive(lambda first, second: first)
def minimum(code: Code, first: Any, second: Any) -> Any:
    return _extreme(code, "<", first, second)


@primitive(lambda first, second: first)
def maximum(code: Code, first: Any, second: Any) -> Any:
    return _extreme(code, ">", first, second)


@primitive(lambda first, second, then, otherwise: then)
def where_equal(code: Code, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    return code.builder.select(_related(code, "==", first, second), then, otherwise)


@primitive(lambda dtype, lanes: VectorType(dtype.dtype, lanes.literal_value))
def lane_numbers(code: Code, dtype: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on."""
    return ir.Constant(code.ir_type(code.result), list(range(code.result.lanes)))


@primitive(types.int64)
def sum_of_lanes(code: Code, vector: Any) -> Any:
    """For int64 lanes."""
    return code.call(f"llvm.vector.reduce.add.v{vector.type.count}i64", I64, vector)


@primitive(lambda pixels: types.UniTuple(VectorType(pixels.dtype, pixels.lanes // 3), 3))
def split_channels(code: Code, pixels: Any) -> Any:
    """From interleaved RGB to a vector for each channel."""
    channels = [shuffle(code, pixels, pixels, range(channel, pixels.type.count, 3)) for channel in range(3)]
    return cgutils.pack_array(code.builder, channels)


@primitive(lambda red, green, blue: VectorType(red.dtype, 3 * red.lanes))
def merge_channels(code: Code, red: Any, green: Any, blue: Any) -> Any:
    count = red.type.count
    first, second = shuffle(code, red, green, range(2 * count)), shuffle(code, blue, blue, range(2 * count))
    return shuffle(code, first, second, [channel * count + lane for lane in range(count) for channel in range(3)])


class _Access:
    """Where a vector goes that may reach past a span's end: the span itself if it fits, else a copy on the stack."""

    def __init__(self, code: Code, span: Any, index: Any, vector: Any) -> None:
        builder = code.builder
        left = builder.sub(builder.extract_value(span, 1), index)
        self.is_cut = builder.icmp_signed("<", left, I64(vector.count))
        self.count = builder.select(self.is_cut, left, I64(vector.count))
        self.item_size = I64(code.types[0].dtype.bitwidth // 8)
        self.in_span = builder.bitcast(elements(code, span, index, self.count), vector.as_pointer())
        with builder.goto_entry_block():
            self.on_stack = builder.alloca(vector)
        self.pointer = builder.select(self.is_cut, self.on_stack, self.in_span)

    def copy(self, code: Code, target: Any, source: Any) -> None:
        cgutils.raw_memcpy(code.builder, target, source, self.count, self.item_size)


@primitive(lambda span, index, lanes: VectorType(span.dtype, lanes.literal_value))
def load_within(code: Code, span: Any, index: Any, lanes: Any) -> Any:
    """Like `load`, with zeros for the lanes past the span's end. The index itself must lie in the span."""
    vector = code.ir_type(code.result)
    access = _Access(code, span, index, vector)
    with code.builder.if_then(access.is_cut, likely=False):
        code.builder.store(ir.Constant(vector, None), access.on_stack, align=1)
        access.copy(code, access.on_stack, access.in_span)
    return code.builder.load(access.pointer, align=1)


@primitive(lambda span, index, vector: types.void if span.dtype == vector.dtype else None)
def store_within(code: Code, span: Any, index: Any, vector: Any) -> None:
    """Like `store`, without the lanes past the span's end. The index itself must lie in the span."""
    access = _Access(code, span, index, vector.type)
    code.builder.store(vector, access.pointer, align=1)
    with code.builder.if_then(access.is_cut, likely=False):
        access.copy(code, access.in_span, access.on_stack)
