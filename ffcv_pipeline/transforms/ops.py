"""Stages that change a batch's container, device, layout or type."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..cuda import default_device, resolve_device
from ..errors import PipelineError
from ..format.column import Column
from ..pipeline import State, dtypes
from ..pipeline.context import Context
from ..pipeline.stage import Stage
from ..pipeline.state import is_tensor, require_tensor
from ..pipeline.steps import BatchStep, Step
from .callables.checks import is_channels_last

__all__ = ["Convert", "ToDevice", "ToTensor", "ToTorchImage", "View"]

_TRANSPOSED = "the channels already come first. Keep only the first ToTorchImage()"


class ToTensor(Stage):
    """From an array to a tensor on the same memory."""

    fills_memory = False

    def bind(self, state: State, column: Column) -> Step:
        return BatchStep(replace(state, jit_mode=False, dtype=dtypes.as_torch(state.dtype)), _as_tensor, is_view=True)


def _as_tensor(batch: Any, context: Context) -> Any:
    if isinstance(batch, torch.Tensor):
        return batch
    if isinstance(batch, list):  # Instance masks are an array for each sample.
        return [_as_tensor(sample, context) for sample in batch]
    if not batch.flags.writeable or min(batch.strides, default=0) < 0:
        batch = batch.copy()
    return torch.from_numpy(batch)


class ToDevice(Stage):
    """Move a tensor to `device`: a `torch.device`, a device's name or a GPU's number.

    "auto" is this rank's GPU as each epoch starts, or the CPU if there is none.

    To a GPU, the copy is made from pinned memory on a side stream, ahead of the batch being asked for. Without
    `non_blocking`, the loader's thread waits for each copy.
    """

    fills_memory = False

    def __init__(self, device: torch.device | str | int, non_blocking: bool = True) -> None:
        if device != "auto":
            resolve_device(device)
        elif not torch.cuda.is_available():
            device = "cpu"
        self.device, self.non_blocking = device, non_blocking

    def bind(self, state: State, column: Column) -> Step:
        require_tensor(state)
        device = default_device() if self.device == "auto" else resolve_device(self.device)
        non_blocking = self.non_blocking

        def move(batch: Any, context: Context) -> Any:
            if isinstance(batch, list):
                return [move(sample, context) for sample in batch]
            if device.type == "cuda" and batch.device.type == "cpu" and context.transfers:
                return context.transfers.upload(batch, device, non_blocking)
            return batch.to(device)  # A copy to the CPU must be complete before anyone reads it.

        stays = device.type == state.device.type == "cpu"
        return BatchStep(replace(state, jit_mode=False, device=device), move, is_view=stays)


class ToTorchImage(Stage):
    """From batch x height x width x channels to batch x channels x height x width.

    Args:
        channels_last: Leave the memory as it is, which is torch's channels-last format, rather than copy it.
        convert_back_int16: View int16 as float16, for stages written to carry half precision that way.
    """

    fills_memory = False

    def __init__(self, channels_last: bool = True, convert_back_int16: bool = True) -> None:
        self.channels_last, self.convert_int16 = channels_last, convert_back_int16

    def bind(self, state: State, column: Column) -> Step:
        require_tensor(state)
        if not state.is_guess and state.channels_first:
            raise PipelineError(_TRANSPOSED)
        if not state.is_guess and len(state.shape) != 3:
            raise PipelineError(f"it works on images of height x width x channels, but gets shape {tuple(state.shape)}")
        is_view, converts = bool(self.channels_last), self.convert_int16

        def permute(batch: torch.Tensor, context: Context) -> torch.Tensor:
            if state.channels_first and is_channels_last(
                batch.shape[:0:-1]
            ):  # A user's stage may have moved them back.
                raise PipelineError(_TRANSPOSED)
            if converts and batch.dtype == torch.int16:
                batch = batch.view(torch.float16)
            batch = batch.permute(0, 3, 1, 2)
            return batch if is_view else batch.contiguous()

        dtype = torch.float16 if converts and state.dtype == torch.int16 else state.dtype
        shape = (*state.shape[-1:], *state.shape[:-1])
        return BatchStep(
            replace(state, jit_mode=False, shape=shape, dtype=dtype, channels_first=True), permute, is_view
        )


class _DtypeStage(Stage):
    fills_memory = False

    def __init__(self, target_dtype: Any) -> None:
        self.target_dtype = dtypes.checked(self, "target_dtype", target_dtype)


class Convert(_DtypeStage):
    """Cast an array or a tensor to `target_dtype`, which is NumPy's or torch's."""

    def bind(self, state: State, column: Column) -> Step:
        target = self.target_dtype

        def cast(batch: Any, context: Context) -> Any:
            is_array = isinstance(batch, np.ndarray)
            return batch.astype(dtypes.as_numpy(target)) if is_array else batch.to(dtypes.as_torch(target))

        return BatchStep(replace(state, dtype=_for_container(target, is_tensor(state))), cast)


class View(_DtypeStage):
    """See the bytes of an array or a tensor as `target_dtype`, which is NumPy's or torch's."""

    def bind(self, state: State, column: Column) -> Step:
        target, shape = self.target_dtype, state.shape
        dtype = _for_container(target, is_tensor(state))
        old_size = (state.dtype if is_tensor(state) else np.dtype(state.dtype)).itemsize
        if old_size != dtype.itemsize and not state.is_guess:
            if not shape or shape[-1] * old_size % dtype.itemsize:
                raise PipelineError(f"the last axis of {tuple(shape)} x {state.dtype} is no whole number of {dtype}")
            shape = (*shape[:-1], shape[-1] * old_size // dtype.itemsize)

        def view(batch: Any, context: Context) -> Any:
            return batch.view(_for_container(target, isinstance(batch, torch.Tensor)))

        return BatchStep(replace(state, dtype=dtype, shape=shape), view, is_view=True)


def _for_container(dtype: Any, of_tensor: bool) -> Any:
    return dtypes.as_torch(dtype) if of_tensor else dtypes.as_numpy(dtype)
