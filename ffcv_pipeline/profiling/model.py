"""A model's own rate, through the trainer's step, on a batch that is ready."""

import copy
import time
from typing import Any

import torch
from torch import Tensor

from ..errors import ConfigError
from ..training.config import TrainingSection
from ..training.distributed.ranks import Ranks
from ..training.messages import first_line
from ..training.model.architectures import build_model
from ..training.step.optimizers import fused_sgd
from ..training.step.reports import Reports
from ..training.step.training_step import TrainingStep

_CPU_BATCH = 8  # A CPU gains nothing from more, and a whole batch would take minutes.


def prepare_model(model: str | torch.nn.Module) -> torch.nn.Module:
    """One that may be trained and thrown away."""
    with torch.random.fork_rng(devices=[]):
        return build_model(model) if isinstance(model, str) else copy.deepcopy(model)


def model_rate(model: torch.nn.Module, inputs: Any, seconds: float) -> float:
    """Images a second with the trainer's defaults: on a GPU, mixed precision, and for a ResNet fused and in a graph."""
    if not isinstance(inputs, Tensor):
        raise ConfigError("To time a model, the loader's first output must be the tensor that the model takes.")
    if not inputs.is_cuda:
        with torch.random.fork_rng(devices=[]):
            return _rate(model, (inputs.float() if inputs.is_floating_point() else inputs)[:_CPU_BATCH], seconds)
    tunes, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True  # As the trainer does.
    try:
        with torch.cuda.device(inputs.device), torch.random.fork_rng(devices=[inputs.device]):
            return _rate(model, inputs, seconds)
    finally:
        torch.backends.cudnn.benchmark = tunes


def _rate(model: torch.nn.Module, inputs: Tensor, seconds: float) -> float:
    ranks = Ranks(0, 1, inputs.device)
    model.to(inputs.device, torch.float32).train()
    if inputs.ndim == 4 and inputs.is_contiguous(memory_format=torch.channels_last):
        model.to(memory_format=torch.channels_last)
    settings = TrainingSection.model_validate({"precision": "bfloat16" if inputs.dtype == torch.bfloat16 else "auto"})
    batch = [(inputs, torch.zeros(len(inputs), dtype=torch.int64, device=inputs.device))]
    try:
        step = TrainingStep(model, fused_sgd(model.parameters(), 0.0, 0.9), _loss, settings, ranks, len(inputs))
        step(batch, 1).item()
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ConfigError(
            f"The model cannot train on a batch of {inputs.dtype} of shape {tuple(inputs.shape)}: "
            f"{first_line(error)}. Try another batch size or resolution."
        ) from error
    reports, steps, started = Reports(ranks), 0, time.perf_counter()
    while steps < 2 or time.perf_counter() - started < seconds:
        steps += 1
        reports.add(steps, 0.0, step(batch, 1), signal_number=0)  # As in training, this bounds the GPU's queue.
    reports.flush()
    rate = steps * len(inputs) / (time.perf_counter() - started)
    step.release_memory()
    return rate


def _loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """A model that is no classifier has no loss that we could know, and any will do for timing it."""
    if outputs.ndim == 2 and len(outputs) == len(labels):
        return torch.nn.functional.cross_entropy(outputs, labels, reduction="sum")
    return outputs.mean()
