"""Vectors for native code, as portable LLVM IR that each CPU maps to the widest registers it has.

Vectors of one type combine with `+ - * & | ^ << >>`, and a number on the right stands for all lanes. Integer lanes
wrap around. Lane counts must be constants.
"""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from ..._jit import Code, primitive
from ..._jit.primitive import I32, I64
from ..._jit.span import elements

Vector: TypeAlias = Any


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def shuffle(code: Code, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """For primitives: the given lanes of two vectors laid end to end."""
    return code.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def broadcast(code: Code, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    value = code.context.cast(code.builder, value, given, vector.dtype)
    single = code.builder.insert_element(ir.Constant(code.ir_type(vector), ir.Undefined), value, I32(0))
    return shuffle(code, single, single, [0] * vector.lanes)


def _filled(vector: Any, value: int) -> Any:
    return ir.Constant(vector.type, [value] * vector.type.count)


def _define_operator(functions: tuple[Any, Any], signed: str, unsigned: str, floating: str | None = None) -> None:
    def typer(left: Any, right: Any) -> Any:
        fits = isinstance(left, VectorType) and (right == left or isinstance(right, types.Number))
        return left if fits else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        right = broadcast(Code(context, builder, signature.args, vector), values[1], signature.args[1], vector)
        name = floating if vector.is_float else signed if getattr(vector.dtype, "signed", False) else unsigned
        return getattr(builder, str(name))(values[0], right)

    for function in functions:
        type_callable(function)(lambda _: typer)
        lower_builtin(function, VectorType, types.Any)(generate)


# Floating-point operations are never fused, so that every CPU gives the same pixels.
_define_operator((operator.add, operator.iadd), "add", "add", "fadd")
_define_operator((operator.sub, operator.isub), "sub", "sub", "fsub")
_define_operator((operator.mul, operator.imul), "mul", "mul", "fmul")
_define_operator((operator.and_, operator.iand), "and_", "and_")
_define_operator((operator.or_, operator.ior), "or_", "or_")
_define_operator((operator.xor, operator.ixor), "xor", "xor")
_define_operator((operator.lshift, operator.ilshift), "shl", "shl")
_define_operator((operator.rshift, operator.irshift), "ashr", "lshr")


def _same(vector: Any, *_: Any) -> Any:
    return vector


@primitive(lambda span, index, lanes: VectorType(span.dtype, lanes.literal_value))
def load(code: Code, span: Any, index: Any, lanes: Any) -> Any:
    pointer = elements(code, span, index, lanes)
    return code.builder.load(code.builder.bitcast(pointer, code.ir_type(code.result).as_pointer()), align=1)


@primitive(lambda span, index, vector: types.void if span.dtype == vector.dtype else None)
def store(code: Code, span: Any, index: Any, vector: Any) -> None:
    pointer = elements(code, span, index, I64(vector.type.count))
    code.builder.store(vector, code.builder.bitcast(pointer, vector.type.as_pointer()), align=1)


@primitive(lambda value, dtype, lanes: VectorType(dtype.dtype, lanes.literal_value))
def splat(code: Code, value: Any, dtype: Any, lanes: Any) -> Any:
    return broadcast(code, value, code.types[0], code.result)


@primitive(lambda vector, dtype: VectorType(dtype.dtype, vector.lanes))
def convert(code: Code, vector: Any, dtype: Any) -> Any:
    """Each lane as another type, as a C cast does it."""
    old, new = code.types[0], code.result
    if old.is_float != new.is_float:
        name = "fptosi" if old.is_float else "sitofp" if old.dtype.signed else "uitofp"
    elif new.dtype.bitwidth == old.dtype.bitwidth:
        return vector
    elif new.dtype.bitwidth < old.dtype.bitwidth:
        name = "fptrunc" if old.is_float else "trunc"
    else:
        name = "fpext" if old.is_float else "sext" if old.dtype.signed else "zext"
    return getattr(code.builder, name)(vector, code.ir_type(new))


@primitive(lambda first, second: VectorType(first.dtype, 2 * first.lanes))
def join(code: Code, first: Any, second: Any) -> Any:
    return shuffle(code, first, second, range(code.result.lanes))


@primitive(lambda vector: types.UniTuple(VectorType(vector.dtype, vector.lanes // 2), 2))
def halves(code: Code, vector: Any) -> Any:
    half = vector.type.count // 2
    return cgutils.pack_array(code.builder, [shuffle(code, vector, vector, range(i, i + half)) for i in (0, half)])


def _parts(vector: Any, count: Any) -> Any:
    return types.UniTuple(VectorType(vector.dtype, vector.lanes // count.literal_value), count.literal_value)


@primitive(_parts)
def split(code: Code, vector: Any, count: Any) -> Any:
    """Into `count` equal parts."""
    size = code.result.dtype.lanes
    parts = [shuffle(code, vector, vector, range(start, start + size)) for start in range(0, vector.type.count, size)]
    return cgutils.pack_array(code.builder, parts)


@primitive(_same)
def even_and_odd(code: Code, first: Any, second: Any) -> Any:
    """The even lanes of the first vector, and the odd lanes of the second."""
    lanes = first.type.count
    return shuffle(code, first, second, [lane + lanes * (lane % 2) for lane in range(lanes)])


@primitive(types.int64)
def lanes_equal(code: Code, vector: Any, value: Any) -> Any:
    """An integer whose bit i says whether lane i equals the value."""
    lanes = code.builder.icmp_unsigned("==", vector, broadcast(code, value, code.types[1], code.types[0]))
    return code.builder.zext(code.builder.bitcast(lanes, ir.IntType(vector.type.count)), I64)


@primitive(_same)
def multiply_q15(code: Code, vector: Any, factor: Any) -> Any:
    """16 or 32 int16 lanes times `factor` / 32768, rounded to nearest. Both paths give the same bits."""
    builder = code.builder
    factor = broadcast(code, factor, code.types[1], code.result)
    if vector.type.count == 32 and code.has_feature("avx512bw"):
        return code.call("llvm.x86.avx512.pmul.hr.sw.512", vector.type, vector, factor)
    if vector.type.count == 16 and code.has_feature("avx2"):
        return code.call("llvm.x86.avx2.pmul.hr.sw", vector.type, vector, factor)
    wide = ir.VectorType(I32, vector.type.count)
    product = builder.mul(builder.sext(vector, wide), builder.sext(factor, wide))
    rounded = builder.add(product, _filled(product, 1 << 14))
    return builder.trunc(builder.ashr(rounded, _filled(product, 15)), vector.type)


@primitive(lambda first, second: VectorType(types.uint8, 2 * first.lanes))
def pack_bytes(code: Code, first: Any, second: Any) -> Any:
    """Two vectors of 16 or 32 int16, clamped to bytes, in turns of eight."""
    lanes = first.type.count
    if lanes == 32 and code.has_feature("avx512bw"):
        return code.call("llvm.x86.avx512.packuswb.512", code.ir_type(code.result), first, second)
    if lanes == 16 and code.has_feature("avx2"):
        return code.call("llvm.x86.avx2.packuswb", code.ir_type(code.result), first, second)
    order = [group + source + i for group in range(0, lanes, 8) for source in (0, lanes) for i in range(8)]
    both = shuffle(code, first, second, order)
    both = code.call(f"llvm.smax.v{2 * lanes}i16", both.type, both, _filled(both, 0))
    both = code.call(f"llvm.smin.v{2 * lanes}i16", both.type, both, _filled(both, 255))
    return code.builder.trunc(both, code.ir_type(code.result))


@primitive(_same)
def transpose_8x8(code: Code, rows: Any) -> Any:
    """Eight vectors of int16 are 8 x 8 matrices side by side. Transpose each in its place."""
    lanes = code.result.dtype.lanes

    def interleave(first: Any, second: Any, width: int, start: int) -> Any:
        groups = [left + start + offset for left in range(0, lanes, 8) for offset in range(0, 4, width)]
        return shuffle(
            code, first, second, [g + source + i for g in groups for source in (0, lanes) for i in range(width)]
        )

    vectors = cgutils.unpack_tuple(code.builder, rows)
    for width in (1, 2, 4):
        pairs = [(vectors[i], vectors[i + width]) for i in range(8) if not i & width]
        vectors = [interleave(first, second, width, start) for first, second in pairs for start in (0, 4)]
    return cgutils.pack_array(code.builder, vectors)


@primitive(_same)
def swap_middle_quarters(code: Code, vector: Any) -> Any:
    """After `pack_bytes`, this puts each of its two vectors back in one piece."""
    quarter = vector.type.count // 4
    return shuffle(code, vector, vector, [q * quarter + i for q in (0, 2, 1, 3) for i in range(quarter)])


@primitive(_same)
def reverse_triples(code: Code, vector: Any) -> Any:
    """The last 15 of 16 bytes are five RGB pixels. Put them first, in reverse order."""
    return shuffle(code, vector, vector, [13 - 3 * pixel + channel for pixel in range(5) for channel in range(3)] + [0])
