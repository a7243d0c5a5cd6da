"""A model's own rate, on a batch that is ready."""

import copy
import time
from typing import Any

import torch

from ..errors import ConfigError
from ..training.models import build_model

_CPU_BATCH = 8  # A CPU gains nothing from more, and a whole batch would take minutes.


def prepare_model(model: str | torch.nn.Module) -> torch.nn.Module:
    """One that may be trained and thrown away."""
    with torch.random.fork_rng(devices=[]):
        return build_model(model) if isinstance(model, str) else copy.deepcopy(model)


def model_rate(model: torch.nn.Module, inputs: Any, seconds: float) -> float:
    """Of training steps, in mixed precision on a GPU."""
    if not isinstance(inputs, torch.Tensor):
        raise ConfigError("To time a model, the loader's first output must be the tensor that the model takes.")
    device, on_gpu = inputs.device, inputs.is_cuda
    inputs = inputs if on_gpu else inputs[:_CPU_BATCH]
    inputs = inputs.float() if inputs.is_floating_point() and not on_gpu else inputs
    model.to(device).train()
    if inputs.ndim == 4 and inputs.is_contiguous(memory_format=torch.channels_last):
        model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.9)

    def step() -> None:
        with torch.autocast(device.type, enabled=on_gpu):
            loss = model(inputs).float().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        try:
            step()
        except (RuntimeError, ValueError, AssertionError) as error:
            raise ConfigError(
                f"The model cannot train on a batch of {inputs.dtype} of shape {tuple(inputs.shape)}: "
                f"{str(error).partition(chr(10))[0]} Try another batch size or resolution."
            ) from error
        steps, started = 0, _now(device)
        while steps < 2 or _now(device) - started < seconds:
            step()
            steps += 1
        return steps * len(inputs) / (_now(device) - started)


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
