"""Choosing a GPU without making a context on any other, and moving batches to it behind the model's work.

Torch's caching allocators own all memory. The pinned one holds a block back until the copies made from it are done,
provided that they were made from a tensor on its own storage. The device one holds a block back until every stream
that it was told of has passed the point where the block was freed.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from ..errors import ConfigError


class SideStreams:
    """A loader's stream on each GPU that its pipelines use. They last, because device memory is cached by stream."""

    def __init__(self) -> None:
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def begin_epoch(self, devices: Sequence[torch.device]) -> dict[torch.device, torch.cuda.Stream]:
        """Call this on the user's thread, whose stream may still be preparing tensors that stages will read."""
        for device in devices:
            with torch.cuda.device(device):
                if device not in self._streams:
                    self._streams[device] = torch.cuda.Stream(device)
                self._streams[device].wait_stream(torch.cuda.current_stream(device))
        return {device: self._streams[device] for device in devices}


class Transfers:
    """One batch's pinned memory and its work on the side streams. With no streams, it never touches CUDA."""

    def __init__(self, streams: dict[torch.device, torch.cuda.Stream]) -> None:
        self._streams = streams
        self._pinned: list[torch.Tensor] = []
        self._events: dict[torch.device, torch.cuda.Event] = {}

    def pinned_bytes(self, size: int, device: torch.device) -> torch.Tensor:
        with torch.cuda.device(device):  # Pinning makes a context on the thread's current GPU.
            self._pinned.append(torch.empty(size, dtype=torch.uint8, pin_memory=True))
        return self._pinned[-1]

    def use_side_stream(self, device: torch.device | None) -> None:
        """Move the loader's own thread to a GPU and its side stream, and never back, which could be to GPU 0.

        A stage on the CPU gets the first GPU, in case it calls `.cuda()` or pins memory without saying so.
        """
        if device := device or next(iter(self._streams), None):
            torch.cuda.set_device(device)
            torch.cuda.set_stream(self._streams[device])

    def upload(self, batch: torch.Tensor, device: torch.device, non_blocking: bool) -> torch.Tensor:
        """Copy from the CPU on the current stream."""
        owned = self._on_pinned_storage(batch)
        if owned is None or _has_gaps(batch):  # Torch would copy it from pageable memory, which blocks.
            owned = torch.empty_like(batch, pin_memory=True).copy_(batch)
        return owned.to(device, non_blocking=non_blocking)

    def _on_pinned_storage(self, batch: torch.Tensor) -> torch.Tensor | None:
        """The same elements, seen through the tensor that owns them rather than through NumPy."""
        for owner in self._pinned:
            offset, item_size = batch.data_ptr() - owner.data_ptr(), batch.element_size()
            if 0 <= offset < len(owner) and offset % item_size == 0:
                elements = owner[: len(owner) // item_size * item_size].view(batch.dtype)
                return elements.as_strided(batch.shape, batch.stride(), offset // item_size)
        return None

    def finish(self) -> None:
        """Mark the end of the batch's work on the side streams."""
        self._events = {device: stream.record_event() for device, stream in self._streams.items()}
        self._pinned.clear()

    def hand_over(self, outputs: Any) -> None:
        """Make the caller's current streams wait for the batch, and keep its memory until they are done with it."""
        for device, event in self._events.items():
            current = torch.cuda.current_stream(device)
            current.wait_event(event)
            for output in tree_leaves(outputs):
                if isinstance(output, torch.Tensor) and output.device == device:
                    output.record_stream(current)


def _has_gaps(batch: torch.Tensor) -> bool:
    last = sum((size - 1) * stride for size, stride in zip(batch.shape, batch.stride(), strict=True))
    return last + 1 != batch.numel()


# torchrun and mpirun come first, because either may itself be one Slurm task.
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


def resolve_device(given: Any) -> torch.device:
    """From a `torch.device`, a string or a GPU's number. Plain "cuda" is the calling thread's current GPU."""
    try:
        device = torch.device("cuda", int(given)) if isinstance(given, int | np.integer) else torch.device(given)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(f'{given!r} is not a device. Give "cpu", "cuda", "cuda:0" or a GPU\'s number.') from error
    if device.type != "cuda":
        return torch.device("cpu") if device.type == "cpu" else device
    if not torch.cuda.is_available():
        raise ConfigError(
            f'The device "{device}" was asked for, but torch finds no CUDA GPU. Use "cpu", or check that nvidia-smi '
            "works, that CUDA_VISIBLE_DEVICES hides nothing, and that this torch is a CUDA build."
        )
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= (count := torch.cuda.device_count()):
        raise ConfigError(
            f'The device "{device}" was asked for, but torch finds no GPU beyond "cuda:{count - 1}". '
            "Choose one that exists, check CUDA_VISIBLE_DEVICES, and start at most one rank for each GPU."
        )
    return torch.device("cuda", index)


def default_device() -> torch.device:
    """This rank's GPU if there is one, else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if chosen := torch.cuda.current_device():  # Only `set_device` moves a thread off GPU 0.
        return torch.device("cuda", chosen)
    local_rank = next((int(os.environ[name]) for name in _LOCAL_RANKS if os.environ.get(name, "").isdecimal()), 0)
    return torch.device("cuda", local_rank % torch.cuda.device_count())  # A scheduler may show a rank only its own.
