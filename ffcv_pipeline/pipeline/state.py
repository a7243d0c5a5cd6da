"""What a batch looks like between two stages."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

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
    """

    jit_mode: bool
    device: torch.device
    shape: tuple[int, ...]
    dtype: Any
    # Set by ToTorchImage, and by a module, which may change the shape and type without saying so.
    _channels_first: bool = field(default=False, kw_only=True, repr=False, compare=False)
    _is_guess: bool = field(default=False, kw_only=True, repr=False, compare=False)
