"""The colours that stages paint with."""

from typing import Any

import numpy as np

from ..errors import PipelineError
from .arguments import numbers, refuse, refuse_unit_scale
from .state import State


def checked(owner: object, name: str, fill: Any) -> np.ndarray:
    """One number, or one for each channel. None is 0."""
    values = numbers(0 if fill is None else fill)
    if values.ndim > 1 or not values.size:
        raise refuse(owner, name, fill, "a number, or one for each channel")
    return values


def row(owner: object, fill: Any, width: int, state: State) -> np.ndarray:
    """`width` pixels of the state's type and channels. A grey suits any number of channels."""
    values, dtype, channels = np.ravel(fill), np.dtype(state.dtype), state.shape[2]
    if len(values) != channels and (values != values[0]).any():
        raise PipelineError(f"its colour {values.tolist()} does not suit images of {channels} channels")
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= values.min() <= values.max() <= np.iinfo(dtype).max:
        raise PipelineError(f"its colour {values.tolist()} lies outside the range of {dtype}")
    if dtype.kind in "iu":
        refuse_unit_scale(owner, "the colour", values)
    return np.tile(np.resize(values, channels).astype(dtype), width)
