"""Stages that change a batch's container, device, layout or type."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..cuda import resolve_device
from ..errors import PipelineError
from ..pipeline import State
from ..pipeline._builtin import BatchOperation, is_tensor, require_tensor
from ..pipeline._context import Context
from . import _dtypes

__all__ = ["Convert", "ToDevice", "ToTensor", "ToTorchImage", "View"]


class ToTensor(BatchOperation):
    """From an array to a tensor on the same memory."""

    def _declare(self, state: State) -> State:
        return replace(state, jit_mode=False, dtype=_dtypes.as_torch(state.dtype))

    def _apply(self, batch: Any, context: Context) -> torch.Tensor:
        if isinstance(batch, torch.Tensor):
            return batch
        if not batch.flags.writeable or min(batch.strides, default=0) < 0:
            batch = batch.copy()
        return torch.from_numpy(batch)


class ToDevice(BatchOperation):
    """Move a tensor to a `torch.device`, a device's name or a GPU's number.

    To a GPU, the copy is made from pinned memory on a side stream, ahead of the batch being asked for.
    """

    def __init__(self, device: torch.device | str | int, non_blocking: bool = True) -> None:
        resolve_device(device)
        self.device, self.non_blocking = device, non_blocking

    def _declare(self, state: State) -> State:
        require_tensor(state)
        return replace(state, jit_mode=False, device=resolve_device(self.device))

    def _is_light(self) -> bool:
        return self._output.device.type == self._input.device.type == "cpu"

    def _apply(self, batch: torch.Tensor, context: Context) -> torch.Tensor:
        device = self._output.device if hasattr(self, "_output") else resolve_device(self.device)
        if device.type == "cuda" and batch.device.type == "cpu" and context.transfers:
            return context.transfers.upload(batch, device, self.non_blocking)
        return batch.to(device)  # A copy to the CPU must be complete before anyone reads it.


class ToTorchImage(BatchOperation):
    """From batch x height x width x channels to batch x channels x height x width.

    Args:
        channels_last: Leave the memory as it is, which is torch's channels-last format, rather than copy it.
        convert_back_int16: View int16 as float16, for stages written to carry half precision that way.
    """

    def __init__(self, channels_last: bool = True, convert_back_int16: bool = True) -> None:
        self.channels_last, self.convert_int16 = channels_last, convert_back_int16

    def _declare(self, state: State) -> State:
        require_tensor(state)
        if not state._is_guess and (len(state.shape) != 3 or state._channels_first):
            raise PipelineError(f"it works on images of height x width x channels, but gets shape {tuple(state.shape)}")
        dtype = torch.float16 if self.convert_int16 and state.dtype == torch.int16 else state.dtype
        shape = (*state.shape[-1:], *state.shape[:-1])
        return replace(state, jit_mode=False, shape=shape, dtype=dtype, _channels_first=True)

    def _is_light(self) -> bool:
        return self.channels_last

    def _apply(self, batch: torch.Tensor, context: Context) -> torch.Tensor:
        if self.convert_int16 and batch.dtype == torch.int16:
            batch = batch.view(torch.float16)
        batch = batch.permute(0, 3, 1, 2)
        return batch if self.channels_last else batch.contiguous()


class _Retyping(BatchOperation):
    def __init__(self, target_dtype: Any) -> None:
        self.target_dtype = _dtypes.checked(self, "target_dtype", target_dtype)

    def _dtype(self, for_tensor: bool) -> Any:
        return _dtypes.as_torch(self.target_dtype) if for_tensor else _dtypes.as_numpy(self.target_dtype)


class Convert(_Retyping):
    """Cast an array or a tensor."""

    def _declare(self, state: State) -> State:
        return replace(state, dtype=self._dtype(is_tensor(state)))

    def _is_light(self) -> bool:
        return False

    def _apply(self, batch: Any, context: Context) -> Any:
        return batch.astype(self._dtype(False)) if isinstance(batch, np.ndarray) else batch.to(self._dtype(True))


class View(_Retyping):
    """See the bytes of an array or a tensor as another type."""

    def _declare(self, state: State) -> State:
        dtype = self._dtype(is_tensor(state))
        old_size = (state.dtype if is_tensor(state) else np.dtype(state.dtype)).itemsize
        if old_size == dtype.itemsize or state._is_guess:
            return replace(state, dtype=dtype)
        if not state.shape or state.shape[-1] * old_size % dtype.itemsize:
            raise PipelineError(f"the last axis of {tuple(state.shape)} x {state.dtype} is no whole number of {dtype}")
        return replace(state, dtype=dtype, shape=(*state.shape[:-1], state.shape[-1] * old_size // dtype.itemsize))

    def _apply(self, batch: Any, context: Context) -> Any:
        return batch.view(self._dtype(isinstance(batch, torch.Tensor)))
