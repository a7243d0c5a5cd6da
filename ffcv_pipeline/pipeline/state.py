"""What a batch looks like between two stages, and what a stage may require of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import PipelineError

if TYPE_CHECKING:
    import torch

__all__ = ["State"]


@dataclass
class State:
    """Change it with `dataclasses.replace`.

    Attributes:
        jit_mode: Whether the stage's function is compiled with Numba.
        shape: That of one sample.
        dtype: NumPy's for an array, torch's for a tensor.
        device: Where the batch is.
        channels_first: Whether ToTorchImage has moved the channels ahead of the height and the width.
        is_guess: Whether a module came before, which may have changed the shape and type without saying so.
    """

    jit_mode: bool
    device: torch.device
    shape: tuple[int, ...]
    dtype: Any
    channels_first: bool = field(default=False, kw_only=True, repr=False, compare=False)
    is_guess: bool = field(default=False, kw_only=True, repr=False, compare=False)


# Each error of a requirement continues the sentence "Cannot use this stage: ...".


def is_tensor(state: State) -> bool:
    return type(state.dtype).__module__ == "torch"


def require_array(state: State) -> None:
    if is_tensor(state):
        raise PipelineError("it works on arrays, but gets a tensor. Put it before ToTensor()")


def require_tensor(state: State) -> None:
    if state.jit_mode and not is_tensor(state):
        raise PipelineError("it works on tensors, but gets an array. Put ToTensor() before it")


def require_numbers(state: State) -> None:
    require_array(state)
    if np.dtype(state.dtype).kind not in "iuf" or 0 in state.shape:
        raise PipelineError(f"it works on numbers, but gets {np.dtype(state.dtype)} of shape {tuple(state.shape)}")


def require_uint8(state: State) -> None:
    if np.dtype(state.dtype) != np.uint8:
        raise PipelineError(
            f"it works on uint8 pixels, but gets {np.dtype(state.dtype)}. Put it before NormalizeImage or Convert"
        )


def require_image(state: State, *, rgb: bool = True) -> None:
    """With `rgb`, three channels of uint8; else any channels of any type."""
    require_array(state)
    if len(state.shape) != 3 or 0 in state.shape or (rgb and state.shape[2] != 3):
        wanted = "3" if rgb else "channels"
        raise PipelineError(f"it works on images of height x width x {wanted}, but gets shape {tuple(state.shape)}")
    if rgb:
        require_uint8(state)
