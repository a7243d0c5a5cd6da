"""Choosing a step's precision, its layers and whether it runs in a CUDA graph, with the reason for each choice."""

from dataclasses import dataclass

import torch
from torch import nn

from ...cuda import layers
from ...cuda.layer_check import FIRST_USE
from ...errors import ConfigError
from ..config import TrainingSection
from ..distributed.collectives import first_problem
from ..distributed.ranks import Ranks
from ..messages import warn
from ..model.fused import first_custom_part, is_resnet, why_not_fused
from ..model.layers import synchronizes_statistics

_NO_GPU = "there is no GPU"


@dataclass(frozen=True)
class Method:
    """It is the same on all ranks. A reason is None where the faster way is in use."""

    dtype: torch.dtype
    why_not_fused: str | None
    why_no_graph: str | None
    overlaps: bool  # Whether several ranks reduce their gradients through DDP, rather than in one all-reduce.

    def describe(self) -> str:
        fused = f"off, as {self.why_not_fused}" if self.why_not_fused else "on"
        graph = f"off, as {self.why_no_graph}" if self.why_no_graph else "on"
        return f"fused layers: {fused}\nCUDA graph: {graph}"


def choose_method(model: nn.Module, settings: TrainingSection, ranks: Ranks) -> Method:
    """All ranks call this together."""
    dtype = precision(settings, ranks.device)
    unfused = _why_not_fused(model, settings, dtype, ranks.device)
    if not unfused:
        unfused = _why_no_kernels(ranks, is_demanded=settings.fused is True)
    elif settings.fused is True and not settings.eval_only:
        warn(f"training.fused=1 has no effect, as {unfused}.")
    if ranks.count > 1 and not settings.eval_only and synchronizes_statistics(model, settings.freeze_bn):
        _check_sync_batch_norm(settings, ranks.device)
    unwanted = _why_no_graph(model, settings)
    no_graph = unwanted if ranks.device.type == "cuda" else _NO_GPU
    return Method(dtype, unfused, no_graph, overlaps=unwanted is not None)


def precision(settings: TrainingSection, device: torch.device) -> torch.dtype:
    if settings.precision == "auto":
        return torch.float16 if device.type == "cuda" else torch.float32
    if (
        settings.precision == "bfloat16"
        and device.type == "cuda"
        and not torch.cuda.is_bf16_supported(including_emulation=False)
    ):
        raise ConfigError("training.precision is bfloat16, which this GPU lacks. Use float16.")
    return getattr(torch, settings.precision)


def _why_not_fused(model: nn.Module, settings: TrainingSection, dtype: torch.dtype, device: torch.device) -> str | None:
    if device.type != layers.DEVICE_TYPE:
        return _NO_GPU
    if reason := why_not_fused(model):
        return reason
    reasons = {
        "nothing is trained": settings.eval_only,
        "training.fused is 0 (auto is faster)": not settings.fused,
        "training.compile is 1 (they need 0)": settings.compile,
        "training.precision is float32 (they need float16 or bfloat16)": dtype == torch.float32,
        "training.freeze_bn is 1 (they need 0)": settings.freeze_bn,
        "training.channels_last is 0 (they need 1)": not settings.channels_last,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _why_no_kernels(ranks: Ranks, *, is_demanded: bool) -> str | None:
    """A rank on torch's layers would hold up the others, so the kernels are used on all ranks or on none."""
    problem = first_problem(FIRST_USE.problem(ranks.device), ranks)
    if problem is None:
        return None
    if is_demanded or not problem.lacks_cupy:
        warn(f"Training uses torch's slower layers, and training.fused=0 would not try ours. {problem.text}")
    return f"they need CuPy. {problem.text}" if problem.lacks_cupy else "their kernels failed the check against torch"


def _why_no_graph(model: nn.Module, settings: TrainingSection) -> str | None:
    if settings.cuda_graph != "auto":
        return None if settings.cuda_graph else "training.cuda_graph is 0 (1 is faster, unless the network is slow)"
    if settings.compile:
        return "training.compile is 1 (training.cuda_graph=1 tries both)"
    if not is_resnet(model):
        return "auto is for torchvision's ResNets (training.cuda_graph=1 tries this model)"
    if part := first_custom_part(model):  # A graph would freeze whatever that decides in Python.
        return f"the model has {part} (training.cuda_graph=1 tries it)"
    return None


def _check_sync_batch_norm(settings: TrainingSection, device: torch.device) -> None:
    if device.type != "cuda":
        raise ConfigError("On several ranks, torch's SyncBatchNorm needs GPUs. Use BatchNorm2d, or a single rank.")
    if settings.cuda_graph is True:
        raise ConfigError(
            "The model's SyncBatchNorm communicates between ranks, which must not happen in a CUDA graph. "
            "Pass --training.cuda_graph=0, or use BatchNorm2d."
        )
