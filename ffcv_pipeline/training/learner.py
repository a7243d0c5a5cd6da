"""A model with its optimiser: one step over micro-batches, and inference."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import ConfigError
from .config import Config
from .messages import first_line
from .models import BATCH_NORMS, head_name, portable_weights
from .ranks import Ranks


class Learner:
    def __init__(self, model: nn.Module, config: Config, ranks: Ranks, global_batch_size: int) -> None:
        self._settings, self._ranks, self._global_batch_size = config.training, ranks, global_batch_size
        self._layout = torch.channels_last if config.training.channels_last else torch.contiguous_format
        self.dtype = _precision(config, ranks.device)
        self.model = model.to(ranks.device, memory_format=self._layout)  # type: ignore[call-overload]
        self._optimizer = _optimizer(model, config)
        self._scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.dtype == torch.float16)
        self._parallel = _parallel(model, ranks) if ranks.count > 1 else None
        self._forward: Any = self._parallel or model
        if config.training.compile:
            self._forward = torch.compile(self._forward, dynamic=False)
        self._batch_norms = [module for module in model.modules() if isinstance(module, BATCH_NORMS)]
        self._statistics = [value for norm in self._batch_norms for value in norm.buffers() if value.dim()]
        self._last_good_statistics = [value.clone() for value in self._statistics]

    def step(self, batches: Iterable[Sequence[Tensor]], count: int, rate: float, number: int) -> float:
        """Learn from this rank's `count` micro-batches of step `number`, and return the mean loss on all ranks.

        Labels are class numbers or probabilities. If the loss or the gradient is not finite, the model stays as it
        was and the result is NaN.
        """
        self._begin(rate, number)
        loss_sum = torch.zeros((), device=self._ranks.device)
        for index, (images, labels) in enumerate(batches):
            accumulating = self._parallel.no_sync() if self._parallel and index < count - 1 else nullcontext()
            with accumulating, _explained("training"):
                logits = self._logits(self._forward, images)
                loss = nn.functional.cross_entropy(
                    logits, labels, reduction="sum", label_smoothing=self._settings.label_smoothing
                )
                # The ranks' gradients get averaged, so this leaves the mean over the global batch.
                self._scaler.scale(loss * (self._ranks.count / self._global_batch_size)).backward()
            loss_sum += loss.detach()
        self._scaler.unscale_(self._optimizer)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.clip_grad_norm or math.inf)
        total_loss, total_norm = self._ranks.gather(loss_sum, norm).sum(0).tolist()
        # While the scaler still has room to back off, an overflowing gradient is its business and no failure.
        usable = math.isfinite(total_loss) and (math.isfinite(total_norm) or self._scaler.get_scale() > 1)
        if usable:
            self._scaler.step(self._optimizer)
        else:
            _copy(self._statistics, self._last_good_statistics)
        self._scaler.update()
        self._optimizer.zero_grad()
        return total_loss / self._global_batch_size if usable else math.nan

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """Logits, without any exchange with other ranks."""
        self.model.eval()
        with _explained("validation"):
            return self._logits(self.model, images)

    def is_finite(self) -> bool:
        """A step with a finite loss can still overflow the weights."""
        return all(parameter.isfinite().all() for parameter in self.model.parameters())

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": portable_weights(self.model),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])

    def _begin(self, rate: float, number: int) -> None:
        self.model.train()
        if self._settings.freeze_bn:
            for norm in self._batch_norms:
                norm.eval()
        _copy(self._last_good_statistics, self._statistics)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["ratio"]
        # Dropout is a function of the step, as the batches are, so a checkpoint needs no random state.
        seed = int(np.random.SeedSequence([self._settings.seed, number, self._ranks.rank]).generate_state(1)[0])
        (torch.cuda if self._ranks.device.type == "cuda" else torch.default_generator).manual_seed(seed)

    def _logits(self, network: nn.Module, images: Tensor) -> Tensor:
        with torch.autocast(self._ranks.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext():
            return network(images.contiguous(memory_format=self._layout)).float()


def _precision(config: Config, device: torch.device) -> torch.dtype:
    name = config.training.precision
    if name == "auto":
        return torch.float16 if device.type == "cuda" else torch.float32
    if name == "bfloat16" and device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise ConfigError("training.precision is bfloat16, which this GPU lacks. Use float16.")
    return getattr(torch, name)


def _optimizer(model: nn.Module, config: Config) -> torch.optim.Optimizer:
    head = model.get_submodule(head_name(model))
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for module in model.modules():
        ratio = 1.0 if module is head else config.lr.backbone_ratio
        decay = 0.0 if isinstance(module, (*BATCH_NORMS, nn.LayerNorm, nn.GroupNorm)) else config.training.weight_decay
        for parameter in module.parameters(recurse=False):
            groups.setdefault((ratio, decay), []).append(parameter)
    listed = [{"params": members, "ratio": ratio, "weight_decay": decay} for (ratio, decay), members in groups.items()]
    if config.training.optimizer == "adamw":
        return torch.optim.AdamW(listed, config.lr.lr, betas=(config.training.momentum, 0.999))
    return torch.optim.SGD(listed, config.lr.lr, momentum=config.training.momentum)


def _parallel(model: nn.Module, ranks: Ranks) -> DistributedDataParallel:
    on_gpu = ranks.device.type == "cuda"
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Newer torch renames broadcast_buffers.
        # Training does not read batch norm's statistics, and validation shares them first.
        parallel = DistributedDataParallel(model, [ranks.device.index] if on_gpu else None, broadcast_buffers=False)
    if not on_gpu and ranks.count > 2:
        parallel.register_comm_hook(ranks.count, _mean_in_rank_order)
    return parallel


def _mean_in_rank_order(count: int, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """The order in which all-reduce adds three or more terms depends on their place in the bucket, and buckets are
    rearranged after a process's first step. A resumed run would then differ from an unbroken one in the last bit."""
    terms = [torch.empty_like(bucket.buffer()) for _ in range(count)]
    dist.all_gather(terms, bucket.buffer())
    mean: torch.futures.Future[Tensor] = torch.futures.Future()
    mean.set_result(sum(terms[1:], terms[0]) / count)
    return mean


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)


@contextmanager
def _explained(section: str) -> Iterator[None]:
    """Name the key behind the failures of a forward or backward pass that a setting can cure."""
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        hint = " With training.global_batch_size set, a step keeps its size." if section == "training" else ""
        raise ConfigError(f"The GPU ran out of memory. Lower {section}.batch_size.{hint}") from error
    except (RuntimeError, ValueError) as error:
        if "more than 1 value per channel" in str(error):
            raise ConfigError(
                "A rank got a single image, too few for batch norm at this resolution. "
                "Raise training.batch_size or training.global_batch_size."
            ) from error
        if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise ConfigError(
                f"torch.compile failed ({first_line(error)}). It needs a C++ compiler; or pass --training.compile=0."
            ) from error
        raise
