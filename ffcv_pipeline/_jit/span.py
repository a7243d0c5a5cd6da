"""Spans: an address and a length.

`span[i]` reads (integers widen to 64 bits), `span[i] = x` writes, `len(span)` counts elements and `span + n` drops the
first n. Unlike with an array, an index costs nothing for the sake of negative values.
"""

import operator
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .primitive import I8, I64, Code, primitive

Span: TypeAlias = Any
_ALIGNMENT = 64


class SpanType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.widened = types.int64 if isinstance(dtype, types.Integer) else dtype
        super().__init__(f"span({dtype})")


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, [("data", types.CPointer(span.dtype)), ("length", types.int64)])


def _make(code: Code, span: SpanType, pointer: Any, length: Any) -> Any:
    pointer = code.builder.bitcast(pointer, code.ir_type(span.dtype).as_pointer())
    return cgutils.make_anonymous_struct(code.builder, [pointer, length], code.ir_type(span))


def _parts(code: Code, span: Any) -> tuple[Any, Any]:
    return code.builder.extract_value(span, 0), code.builder.extract_value(span, 1)


def _item_size(span: SpanType) -> Any:
    return I64(span.dtype.bitwidth // 8)


def elements(code: Code, span: Any, index: Any, count: Any) -> Any:
    """A pointer to `count` elements from `index`. Every access goes through here, and so through the bounds check."""
    builder = code.builder
    data, length = _parts(code, span)
    if numba.config.BOUNDSCHECK:
        before = builder.icmp_signed("<", builder.or_(index, count), I64(0))
        with builder.if_then(builder.or_(before, builder.icmp_signed(">", builder.add(index, count), length))):
            code.call("abort", ir.VoidType())
    return builder.gep(data, [index])


@primitive(lambda address, dtype, length: SpanType(dtype.dtype))
def span_at(code: Code, address: Any, dtype: Any, length: Any) -> Any:
    """The `length` elements of a NumPy scalar type at an address."""
    return _make(code, code.result, code.builder.inttoptr(address, I8.as_pointer()), length)


@primitive(lambda address, dtype: dtype.dtype)
def record_at(code: Code, address: Any, dtype: Any) -> Any:
    """The record of a structured dtype at an address."""
    return code.builder.inttoptr(address, code.ir_type(code.result))


@primitive(types.int64)
def address_of(code: Code, span: Any) -> Any:
    return code.builder.ptrtoint(_parts(code, span)[0], I64)


@primitive(lambda span, dtype: SpanType(dtype.dtype))
def view(code: Code, span: Any, dtype: Any) -> Any:
    """The same memory as another type."""
    data, length = _parts(code, span)
    size = code.builder.mul(length, _item_size(code.types[0]))
    return _make(code, code.result, data, code.builder.sdiv(size, _item_size(code.result)))


@primitive(lambda space, dtype, count: types.Tuple([SpanType(dtype.dtype), space]))
def carve(code: Code, space: Any, dtype: Any, count: Any) -> Any:
    """Cut `count` elements off a span of bytes; returns them and the rest, which stays aligned.

    The rest has a negative length when the space was too small. Check that before touching any piece.
    """
    builder, (piece_type, rest_type) = code.builder, code.result
    data, length = _parts(code, space)
    size = builder.mul(count, _item_size(piece_type))
    size = builder.and_(builder.add(size, I64(_ALIGNMENT - 1)), I64(-_ALIGNMENT))
    rest = _make(code, rest_type, builder.gep(data, [size]), builder.sub(length, size))
    return code.context.make_tuple(builder, code.result, [_make(code, piece_type, data, count), rest])


@primitive(types.void)
def copy(code: Code, target: Any, source: Any, count: Any) -> None:
    """Copy `count` elements between spans of one type that do not overlap."""
    target, source = elements(code, target, I64(0), count), elements(code, source, I64(0), count)
    cgutils.raw_memcpy(code.builder, target, source, count, _item_size(code.types[0]))


@primitive(types.void)
def clear(code: Code, target: Any, count: Any) -> None:
    """Zero the first `count` elements."""
    size = code.builder.mul(count, _item_size(code.types[0]))
    cgutils.memset(code.builder, elements(code, target, I64(0), count), size, 0)


def _span_operator(function: Any, typer: Any, *others: Any) -> Any:
    """Give spans a Python operator, whose second operand is an index."""

    def decorate(emit: Any) -> None:
        type_callable(function)(lambda _: typer)

        @lower_builtin(function, SpanType, *others)
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            values = list(values)
            if others:
                values[1] = context.cast(builder, values[1], signature.args[1], types.int64)
            return emit(Code(context, builder, signature.args, signature.return_type), *values)

    return decorate


@_span_operator(len, lambda span: types.int64 if isinstance(span, SpanType) else None)
def _length(code: Code, span: Any) -> Any:
    return _parts(code, span)[1]


@_span_operator(operator.add, lambda span, count: span if isinstance(span, SpanType) else None, types.Integer)
def _drop(code: Code, span: Any, count: Any) -> Any:
    rest = code.builder.sub(_parts(code, span)[1], count)
    return _make(code, code.result, elements(code, span, count, I64(0)), rest)


@_span_operator(operator.getitem, lambda span, i: span.widened if isinstance(span, SpanType) else None, types.Integer)
def _read(code: Code, span: Any, index: Any) -> Any:
    value = code.builder.load(elements(code, span, index, I64(1)), align=1)
    return code.context.cast(code.builder, value, code.types[0].dtype, code.result)


@_span_operator(
    operator.setitem,
    lambda span, i, value: types.void if isinstance(span, SpanType) else None,
    types.Integer,
    types.Any,
)
def _write(code: Code, span: Any, index: Any, value: Any) -> Any:
    value = code.context.cast(code.builder, value, code.types[2], code.types[0].dtype)
    code.builder.store(value, elements(code, span, index, I64(1)), align=1)
    return code.context.get_dummy_value()
