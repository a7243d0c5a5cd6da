"""The loss, and the forward and backward pass of a micro-batch, which accumulates into fixed tensors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from ..config import TrainingSection
from ..model.layers import logits_in

Criterion = Callable[[Tensor, Tensor], Tensor]  # From float32 logits and labels to the sum of the images' losses.

_ALIGNMENT = 4  # Fused optimisers read four floats at a time, if each gradient starts at such a multiple.


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    """A CUDA graph cannot use autocast's cache of weights."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, cache_enabled=False)


def flat_views(parameters: Sequence[Tensor], device: torch.device, extra: int = 0) -> tuple[Tensor, list[Tensor]]:
    """One float32 tensor of zeros, with `extra` at its end, and views of it with the parameters' shapes and layouts."""
    sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
    flat = torch.zeros(sum(sizes) + extra, dtype=torch.float32, device=device)
    pieces = zip(flat.split([*sizes, extra]), parameters, strict=False)
    return flat, [piece.as_strided(parameter.shape, parameter.stride()) for piece, parameter in pieces]


class Accumulator:
    """Adds micro-batches to `sums`, which holds the gradients, multiplied by `scale`, and then the loss.

    Each parameter's `.grad` is a view of `sums`, so one all-reduce serves for all, and a CUDA graph can keep the
    addresses. A graph keeps Python's numbers too, so whatever changes during a run must be a tensor, as `scale` is.

    Args:
        weight: What the criterion's sum is multiplied by.
    """

    def __init__(
        self, network: nn.Module, criterion: Criterion, dtype: torch.dtype, scale: Tensor, weight: float
    ) -> None:
        self.network, self.scale = network, scale
        self._criterion, self._dtype, self._weight = criterion, dtype, weight
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.sums, self._gradients = flat_views(parameters, scale.device, extra=1)
        self.loss = self.sums[-1:]
        for parameter, gradient in zip(parameters, self._gradients, strict=True):
            parameter.grad = gradient

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        with mixed_precision(images.device, self._dtype):
            logits = logits_in(self.network(images))
        loss = self._criterion(logits.float(), labels) * self._weight
        (loss * self.scale).backward()
        self.loss.add_(loss.detach())

    def gradient_norm(self) -> Tensor:
        """Without the loss scale. One sum over all of `sums` would lose digits on the CPU."""
        norms = torch._foreach_norm(self._gradients)  # noqa: SLF001
        return torch.linalg.vector_norm(torch.stack(norms)) / self.scale


def build_criterion(settings: TrainingSection) -> Criterion:
    if settings.loss == "bce":
        return partial(binary_cross_entropy, smoothing=settings.label_smoothing, threshold=settings.bce_threshold)
    return partial(nn.functional.cross_entropy, reduction="sum", label_smoothing=settings.label_smoothing)


def binary_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float, threshold: float | None) -> Tensor:
    """Summed over the images and averaged over the classes, which is the scale that timm's rates are chosen for."""
    classes = logits.shape[1]
    if labels.ndim == 1:  # one_hot would read the labels back to check them.
        labels = labels[:, None] == torch.arange(classes, device=labels.device)
    targets = labels.to(logits.dtype) * (1 - smoothing) + smoothing / classes
    if threshold is not None:
        targets = (targets > threshold).to(logits.dtype)
    return nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / classes
