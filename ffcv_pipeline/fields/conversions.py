"""Converting what a dataset returns into what a field stores, where that changes no meaning."""

import sys
from typing import Any

import numpy as np


def as_array(value: Any) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    torch = sys.modules.get("torch")  # No tensor can exist unless someone else has imported torch.
    if torch is not None and isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats may lose precision but not overflow. Every other type must hold the values exactly."""
    if array.dtype == dtype:
        return array
    numeric = array.dtype.kind in "biuf" and dtype.kind in "biufc"
    if not numeric and array.dtype.kind != dtype.kind:
        raise TypeError(f"expected values of type {dtype}, got {array.dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        changed = np.isfinite(array) & ~np.isfinite(result) if dtype.kind in "fc" else result != array
    if changed.any():
        raise ValueError(
            f"the {array.dtype} value {array[changed][0]} cannot be stored as {dtype}. "
            "Convert it yourself, or change the field's type"
        )
    return result


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The elements in C order, copied only if they are not stored so."""
    return array.ravel().view(np.uint8)


def as_scalar(value: Any) -> Any:
    """The Python object inside a NumPy scalar, or inside an array, tensor or list of one element."""
    array = as_array(value)
    if array.size != 1:
        raise ValueError(f"expected one number, got shape {array.shape}. Use an NDArrayField for several")
    return array.item()
