"""Checking the arguments of stages. Each function returns the value in the form that the stage uses."""

import math
import warnings
from typing import Any

import numpy as np

from ..errors import ConfigError


def refuse(owner: object, name: str, value: Any, wanted: str) -> ConfigError:
    return ConfigError(f"{type(owner).__name__}: {name} is {value!r:.80}; give {wanted}.")


def _numbers(value: Any) -> np.ndarray:
    """Empty unless `value` is one or more finite numbers."""
    try:
        numbers = np.asarray(value)
    except (TypeError, ValueError):
        return np.empty(0)
    return numbers if numbers.dtype.kind in "biuf" and np.isfinite(numbers).all() else np.empty(0)


def _between(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"


def number(owner: object, name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    given = _numbers(value)
    if given.ndim or not low <= given <= high:
        raise refuse(owner, name, value, f"a number {_between(low, high)}")
    return float(given)


def whole_number(owner: object, name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    given = _numbers(value)
    if given.ndim or not low <= given <= high or given % 1:
        raise refuse(owner, name, value, f"a whole number {_between(low, high)}")
    return int(given)


def probability(owner: object, name: str, value: Any) -> float:
    return number(owner, name, value, 0, 1)


def size(owner: object, name: str, value: Any) -> tuple[int, int]:
    """(height, width), from those or from one number for both."""
    given = _numbers(value)
    if given.shape not in ((), (1,), (2,)) or (given < 1).any() or (given % 1).any():
        raise refuse(owner, name, value, "(height, width) as whole numbers of at least 1")
    return int(given.flat[0]), int(given.flat[-1])


def interval(owner: object, name: str, value: Any, *, above_zero: bool = False) -> tuple[float, float]:
    given = _numbers(value)
    if given.shape != (2,) or given[0] > given[1] or given[0] < 0 or (above_zero and given[0] == 0):
        raise refuse(owner, name, value, f"(low, high) with 0 {'<' if above_zero else '<='} low <= high")
    return float(given[0]), float(given[1])


def warn_of_unit_scale(owner: object, name: str, values: Any) -> None:
    """torchvision's recipes give colours from 0 to 1, which on whole-number pixels are all but black."""
    numbers = np.ravel(values)
    if numbers.min() >= 0 and 0 < numbers.max() < 1:
        warnings.warn(
            f"{type(owner).__name__}: {name} is {numbers.tolist()}, but these pixels run from 0 to 255. Multiply it "
            "by 255.",
            stacklevel=2,
        )
