"""Checking the arguments of stages and loaders. Each function returns the value in the form that is used."""

import math
from typing import Any

import numpy as np

from ..errors import ConfigError


def refuse(owner: object, name: str, value: Any, wanted: str) -> ConfigError:
    """`owner` is the object that was given the argument, or a name for it."""
    title = owner if isinstance(owner, str) else type(owner).__name__
    return ConfigError(f"{title}: {name} is {value!r:.80}; give {wanted}.")


def numbers(value: Any) -> np.ndarray:
    """Empty unless `value` is one or more finite numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return np.empty(0)
    return array if array.dtype.kind in "biuf" and np.isfinite(array).all() else np.empty(0)


def _between(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"


def number(owner: object, name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    given = numbers(value)
    if given.ndim or not low <= given <= high:
        raise refuse(owner, name, value, f"a number {_between(low, high)}")
    return float(given)


def whole_number(owner: object, name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    """2.0 counts as whole."""
    if isinstance(value, int) and low <= value <= high:  # A seed may be too large for NumPy.
        return int(value)
    given = numbers(value)
    if given.ndim or not low <= given <= high or given % 1:
        raise refuse(owner, name, value, f"a whole number {_between(low, high)}")
    return int(given)


def probability(owner: object, name: str, value: Any) -> float:
    return number(owner, name, value, 0, 1)


def size(owner: object, name: str, value: Any) -> tuple[int, int]:
    """(height, width), from those or from one number for both."""
    given = numbers(value)
    if given.shape not in ((), (1,), (2,)) or (given < 1).any() or (given % 1).any():
        raise refuse(owner, name, value, "(height, width) as whole numbers of at least 1")
    return int(given.flat[0]), int(given.flat[-1])


def interval(owner: object, name: str, value: Any, *, above_zero: bool = False) -> tuple[float, float]:
    given = numbers(value)
    if given.shape != (2,) or given[0] > given[1] or given[0] < 0 or (above_zero and given[0] == 0):
        raise refuse(owner, name, value, f"(low, high) with 0 {'<' if above_zero else '<='} low <= high")
    return float(given[0]), float(given[1])


def refuse_unit_scale(owner: object, name: str, values: Any) -> None:
    """torchvision's recipes give colours from 0 to 1, which on whole-number pixels are all but black."""
    given = np.ravel(values)
    if given.min() >= 0 and 0 < given.max() < 1:
        raise ConfigError(
            f"{type(owner).__name__}: {name} is {given.tolist()}, but these pixels run from 0 to 255. Multiply it "
            "by 255."
        )
