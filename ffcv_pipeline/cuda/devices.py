"""Choosing a device without making a context on any other."""

import os
from typing import Any

import numpy as np
import torch

from ..errors import ConfigError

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
