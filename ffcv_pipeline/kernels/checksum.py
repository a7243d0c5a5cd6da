"""Checking a sample's stored values against their checksums, which are XXH3-64 with the default secret and no seed.

The steps and constants are those of the xxHash specification. The `xxhash` package gives the same hashes, but needs
the GIL for every call.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .._jit import Code, Span, inline, primitive, record_at, routine, span_at, view
from .._jit.primitive import I64
from ..format.layout import ALLOCATION
from .sample import DAMAGED, DONE, Image, sample_kernel
from .simd import Vector, load, shuffle, store
from .simd.bits import prefetch, shift_right, wrapping_add

_PRIME32_1, _PRIME32_2, _PRIME32_3 = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D
_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5, _PRIME_MX1, _PRIME_MX2 = np.frombuffer(
    bytes.fromhex(
        "9E3779B185EBCA87 C2B2AE3D27D4EB4F 165667B19E3779F9 85EBCA77C2B2AE63 27D4EB2F165667C5"
        "165667919E3779F9 9FB21C651E98DF25"
    ),
    ">i8",
).tolist()
_SECRET = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
    "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
    "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)
_ACCUMULATORS = np.array([_PRIME32_3, _PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME32_2, _PRIME_5, _PRIME32_1])
# The kernel's constants: the secret, and then the accumulators' first values.
CONSTANTS = np.frombuffer(_SECRET + _ACCUMULATORS.tobytes(), np.uint8)
_SECRET_SIZE, _STRIPE, _STRIPES_IN_BLOCK = len(_SECRET), 64, 16
_PREFETCH_DISTANCE = 1024
_ENTRY_SIZE = ALLOCATION.itemsize

# `entries` is the address of `count` ALLOCATION records, sorted by sample, and `checksums` that of an int64 for each.
# A value lies in memory at `origin` plus its pointer, which the caller guarantees. A sample of -1 is passed over.
CHECK = np.dtype([(name, np.int64) for name in ("sample", "origin", "entries", "checksums", "count")], align=True)


@sample_kernel(CHECK)
def check_sample(source: Image, target: Image, check: np.record, constants: Span, scratch: Span) -> int:
    if len(scratch) < _STRIPE:
        return -_STRIPE
    first, last = 0, check.count if check.sample >= 0 else 0
    while first < last:
        middle = (first + last) >> 1
        if np.int64(record_at(check.entries + middle * _ENTRY_SIZE, ALLOCATION).sample_id) < check.sample:
            first = middle + 1
        else:
            last = middle
    for number in range(first, check.count):
        entry = record_at(check.entries + number * _ENTRY_SIZE, ALLOCATION)
        if np.int64(entry.sample_id) != check.sample:
            break
        value = span_at(check.origin + np.int64(entry.ptr), np.uint8, np.int64(entry.size))
        if _xxh3(value, constants, scratch) != span_at(check.checksums, np.int64, check.count)[number]:
            return DAMAGED
    return DONE


@primitive(types.int64)
def _multiply(code: Code, first: Any, second: Any) -> Any:
    return code.builder.mul(first, second)


@primitive(types.int64)
def _fold(code: Code, first: Any, second: Any) -> Any:
    """The two halves of the unsigned 128-bit product, combined by exclusive or."""
    builder, wide = code.builder, ir.IntType(128)
    product = builder.mul(builder.zext(first, wide), builder.zext(second, wide))
    return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), I64)


@primitive(types.int64)
def _reverse_bytes(code: Code, word: Any) -> Any:
    return code.builder.bswap(word)


@primitive(lambda vector: vector)
def _swap_pairs(code: Code, vector: Any) -> Any:
    return shuffle(code, vector, vector, [lane ^ 1 for lane in range(vector.type.count)])


@inline
def _word(data: Span, at: int) -> int:
    return view(data + at, np.int64)[0]


@inline
def _half_word(data: Span, at: int) -> int:
    return view(data + at, np.uint32)[0]


@inline
def _stripe(data: Span, at: int) -> Vector:
    return load(view(data + at, np.uint64), 0, 8)


@inline
def _mix(data: Span, at: int, secret: Span, secret_at: int) -> int:
    return _fold(_word(data, at) ^ _word(secret, secret_at), _word(data, at + 8) ^ _word(secret, secret_at + 8))


@inline
def _avalanche(value: int) -> int:
    value = _multiply(value ^ shift_right(value, 37), _PRIME_MX1)
    return value ^ shift_right(value, 32)


@routine
def _xxh3(data: Span, secret: Span, scratch: Span) -> int:
    size = len(data)
    if size <= 16:
        return _hash_short(data, secret)
    value = _multiply(size, _PRIME_1)
    if size <= 128:
        for i in range((size - 1) // 32 + 1):
            value = wrapping_add(value, _mix(data, 16 * i, secret, 32 * i))
            value = wrapping_add(value, _mix(data, size - 16 * (i + 1), secret, 32 * i + 16))
    elif size <= 240:
        for i in range(8):
            value = wrapping_add(value, _mix(data, 16 * i, secret, 16 * i))
        value = wrapping_add(_avalanche(value), _mix(data, size - 16, secret, 119))
        for i in range(8, size // 16):
            value = wrapping_add(value, _mix(data, 16 * i, secret, 16 * (i - 8) + 3))
    else:
        store(view(scratch, np.uint64), 0, _accumulate_all(data, secret))
        for at in range(0, _STRIPE, 16):
            value = wrapping_add(value, _mix(scratch, at, secret, 11 + at))
    return _avalanche(value)


@inline
def _hash_short(data: Span, secret: Span) -> int:
    size = len(data)
    if size > 8:
        low = _word(data, 0) ^ _word(secret, 24) ^ _word(secret, 32)
        high = _word(data, size - 8) ^ _word(secret, 40) ^ _word(secret, 48)
        return _avalanche(wrapping_add(wrapping_add(size, _reverse_bytes(low)), wrapping_add(high, _fold(low, high))))
    if size >= 4:
        value = (_half_word(data, size - 4) | _half_word(data, 0) << 32) ^ _word(secret, 8) ^ _word(secret, 16)
        value ^= (value << 49 | shift_right(value, 15)) ^ (value << 24 | shift_right(value, 40))
        value = _multiply(value, _PRIME_MX2)
        value = _multiply(value ^ (shift_right(value, 35) + size), _PRIME_MX2)
        return value ^ shift_right(value, 28)
    value = _word(secret, 56) ^ _word(secret, 64)
    if size:
        combined = data[size - 1] | size << 8 | data[0] << 16 | data[size >> 1] << 24
        value = combined ^ _half_word(secret, 0) ^ _half_word(secret, 4)
    value = _multiply(value ^ shift_right(value, 33), _PRIME_2)
    value = _multiply(value ^ shift_right(value, 29), _PRIME_3)
    return value ^ shift_right(value, 32)


@inline
def _accumulate(sums: Vector, stripe: Vector, key: Vector) -> Vector:
    keyed = stripe ^ key
    return sums + (_swap_pairs(stripe) + (keyed & 0xFFFFFFFF) * (keyed >> 32))


@inline
def _accumulate_all(data: Span, secret: Span) -> Vector:
    sums = _stripe(secret, _SECRET_SIZE)
    stripes = (len(data) - 1) // _STRIPE
    for first in range(0, stripes, _STRIPES_IN_BLOCK):
        count = min(stripes - first, _STRIPES_IN_BLOCK)
        for number in range(count):
            at = (first + number) * _STRIPE
            prefetch(data, at + _PREFETCH_DISTANCE)
            sums = _accumulate(sums, _stripe(data, at), _stripe(secret, 8 * number))
        if count == _STRIPES_IN_BLOCK:
            sums = (sums ^ (sums >> 47) ^ _stripe(secret, _SECRET_SIZE - _STRIPE)) * _PRIME32_1
    return _accumulate(sums, _stripe(data, len(data) - _STRIPE), _stripe(secret, _SECRET_SIZE - _STRIPE - 7))
