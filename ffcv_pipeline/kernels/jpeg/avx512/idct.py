"""The arithmetic of `idct` on four blocks at a time: a pair from each of two MCUs, with coefficients in coded order."""

from typing import Any

from numba import types
from numba.core import cgutils

from ...._jit import Code, Span, inline, primitive, routine
from ...simd import Vector, VectorType, join, load, multiply_q15, pack_bytes, shuffle, store
from ..idct import CODED_AT, FRACTION, PAIR, Planes, transform_blocks

_BY_COLUMN = CODED_AT.T.ravel().tolist()  # Where each column's coefficients are coded.
_At = tuple[int, int]


@inline
def reconstruct_two(
    first: Span, first_at: _At, second: Span, second_at: _At, steps: Span, scale: Span, planes: Planes
) -> None:
    """Write two MCUs, each at its row and column (counted in MCUs) of the planes."""
    stride = planes.stride
    (one, one_chroma), (other, other_chroma) = _corners(planes, first_at), _corners(planes, second_at)
    _reconstruct_pairs(first, second, steps, scale, one, other, stride)
    _reconstruct_pairs(first + PAIR, second + PAIR, steps, scale, one + 8 * stride, other + 8 * stride, stride)
    if len(planes.chroma):
        one, other = planes.chroma + one_chroma, planes.chroma + other_chroma
        _reconstruct_pairs(first + 2 * PAIR, second + 2 * PAIR, steps + PAIR, scale, one, other, stride)


@inline
def _corners(planes: Planes, at: _At) -> tuple[Span, int]:
    """The luma from the corner of an MCU on, and the offset of its chroma, which may be absent."""
    row, column = at
    return planes.luma + (row * planes.stride + column) * 16, row * 8 * planes.stride + column * 16


@routine
def _reconstruct_pairs(
    first: Span, second: Span, steps: Span, scale: Span, one: Span, other: Span, stride: int
) -> None:
    coded = _as_columns((load(first, 0, 64), load(first, 64, 64), load(second, 0, 64), load(second, 64, 64)))
    columns = (
        _dequantise(coded[0], steps, scale, 0),
        _dequantise(coded[1], steps, scale, 1),
        _dequantise(coded[2], steps, scale, 2),
        _dequantise(coded[3], steps, scale, 3),
        _dequantise(coded[4], steps, scale, 4),
        _dequantise(coded[5], steps, scale, 5),
        _dequantise(coded[6], steps, scale, 6),
        _dequantise(coded[7], steps, scale, 7),
    )
    rows = transform_blocks(columns)
    _store_rows(one, other, stride, 0, rows[0], rows[1])
    _store_rows(one, other, stride, 2, rows[2], rows[3])
    _store_rows(one, other, stride, 4, rows[4], rows[5])
    _store_rows(one, other, stride, 6, rows[6], rows[7])


def _eights(code: Code, first: Any, second: Any, numbers: tuple[int, ...]) -> Any:
    """Runs of eight lanes, chosen by number from two vectors laid end to end."""
    return shuffle(code, first, second, [8 * number + lane for number in numbers for lane in range(8)])


@primitive(types.UniTuple(VectorType(types.int16, 32), 8))
def _as_columns(code: Code, blocks: Any) -> Any:
    """From four blocks in coded order to eight vectors, each holding one column of all four."""
    columns = []
    for half in (_BY_COLUMN[:32], _BY_COLUMN[32:]):
        a, b, c, d = (shuffle(code, block, block, half) for block in cgutils.unpack_tuple(code.builder, blocks))
        for two_columns in ((0, 1, 4, 5), (2, 3, 6, 7)):
            left, right = _eights(code, a, b, two_columns), _eights(code, c, d, two_columns)
            columns += [_eights(code, left, right, (0, 2, 4, 6)), _eights(code, left, right, (1, 3, 5, 7))]
    return cgutils.pack_array(code.builder, columns)


@inline
def _dequantise(coefficients: Vector, steps: Span, scale: Span, column: int) -> Vector:
    step, factor = load(steps, 16 * column, 16), load(scale, 16 * column, 16)
    return multiply_q15(coefficients * join(step, step), join(factor, factor))


@primitive(types.UniTuple(VectorType(types.uint8, 16), 4))
def _as_rows(code: Code, packed: Any) -> Any:
    """From two rows of each of four blocks to the first pair's two rows, then the second pair's."""
    ordered = _eights(code, packed, packed, (0, 2, 1, 3, 4, 6, 5, 7))
    rows = [shuffle(code, ordered, ordered, range(start, start + 16)) for start in range(0, 64, 16)]
    return cgutils.pack_array(code.builder, rows)


@inline
def _store_rows(one: Span, other: Span, stride: int, y: int, upper: Vector, lower: Vector) -> None:
    rows = _as_rows(pack_bytes(upper >> FRACTION, lower >> FRACTION))
    store(one, y * stride, rows[0])
    store(one, (y + 1) * stride, rows[1])
    store(other, y * stride, rows[2])
    store(other, (y + 1) * stride, rows[3])
