"""Choosing a device without making a context on any other."""

import os
from typing import Any

import torch

from ..errors import ConfigError


def resolve_device(given: Any) -> torch.device:
    """From a `torch.device`, a string or a GPU's number. Plain "cuda" is the calling thread's current GPU."""
    try:
        device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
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
    if index >= torch.cuda.device_count():
        raise ConfigError(
            f'The device "{device}" was asked for, but torch finds only {torch.cuda.device_count()} GPUs, numbered '
            "from 0. Choose one of those, and start at most one rank for each."
        )
    return torch.device("cuda", index)


def default_device() -> torch.device:
    """This rank's GPU if there is one, else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if "LOCAL_RANK" in os.environ and torch.cuda.device_count() > 1:
        return resolve_device(int(os.environ["LOCAL_RANK"]))
    return resolve_device("cuda")
