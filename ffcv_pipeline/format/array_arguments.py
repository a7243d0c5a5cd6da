"""The type and shape of an array field, as its descriptor holds them."""

import json
import math
import re
from typing import Any

import numpy as np

from .layout import ARGUMENTS_LENGTH

MAX_DIMENSIONS = 32
_PREFIX = np.dtype([("shape", "<u8", MAX_DIMENSIONS), ("text_length", "<u8")])
_PLAIN_TYPE = re.compile(r"[<>|=][biufcSUVmM]\d{1,9}(\[\d{0,9}[A-Za-z]{1,2}\])?", re.ASCII)  # Never an object.
_LARGEST_ARRAY = 1 << 48


def pack(dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Raises ValueError for a type or shape that could not be read back."""
    if len(shape) > MAX_DIMENSIONS or any(not 0 < side < _LARGEST_ARRAY for side in shape):
        raise ValueError(f"the shape must have at most {MAX_DIMENSIONS} sides, each positive; got {shape}")
    text = json.dumps(dtype.descr).encode()
    prefix = np.zeros(1, _PREFIX)
    prefix["shape"][0, : len(shape)] = shape
    prefix["text_length"] = len(text)
    arguments = np.frombuffer((prefix.tobytes() + text).ljust(ARGUMENTS_LENGTH, b"\0"), np.uint8)
    if len(arguments) > ARGUMENTS_LENGTH or unpack(arguments) != (dtype, shape):
        raise ValueError(f"the file format cannot describe the type {dtype}")
    return arguments


def unpack(arguments: np.ndarray) -> tuple[np.dtype, tuple[int, ...]]:
    """Raises ValueError unless the bytes describe an array of plain data."""
    data = arguments.tobytes()
    prefix = np.frombuffer(data, _PREFIX, 1)[0]
    shape = tuple(np.trim_zeros(prefix["shape"], "b").tolist())
    try:
        dtype = _parse_type(json.loads(data[_PREFIX.itemsize :][: int(prefix["text_length"])].decode("ascii")))
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the array type cannot be understood ({error})") from None
    if not 0 < dtype.itemsize * math.prod(shape) < _LARGEST_ARRAY:
        raise ValueError(f"an array of type {dtype} and shape {shape} cannot be stored")
    return dtype, shape


def _parse_type(description: Any) -> np.dtype:
    match description:
        case str() if _PLAIN_TYPE.fullmatch(description):
            return np.dtype(description)
        case [["", str(plain)]]:
            return _parse_type(plain)
        case [_, *_] if all(isinstance(member, list) and len(member) in (2, 3) for member in description):
            return np.dtype([(name, _parse_type(kind), *map(tuple, shape)) for name, kind, *shape in description])
    raise ValueError(f"{description!r:.80} is not a type of plain data")
