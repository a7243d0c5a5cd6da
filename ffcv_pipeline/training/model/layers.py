"""What the trainer reads from any model, and the changes that recipes make to one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import ConfigError

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def logits_in(output: Any) -> Tensor:
    """A model's output itself, its member `logits`, or the first of a tuple."""
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if isinstance(logits, tuple | list) and logits:
        logits = logits[0]
    if not isinstance(logits, Tensor):
        raise ConfigError(
            f"The model returns a {type(output).__name__} with no logits. It should return them as a tensor, first in "
            "a tuple, or under the name `logits`."
        )
    return logits


def blur_filter(channels: int) -> Tensor:
    taps = torch.tensor([0.25, 0.5, 0.25])
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1)


class BlurredConv(nn.Module):
    """A strided convolution behind a low-pass filter, against aliasing. The names are those in FFCV's saved weights."""

    blur_filter: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.register_buffer("blur_filter", blur_filter(conv.in_channels))
        self.conv = conv

    def forward(self, images: Tensor) -> Tensor:
        return self.conv(nn.functional.conv2d(images, self.blur_filter, padding=1, groups=self.conv.in_channels))


def add_blurpool(model: nn.Module) -> None:
    for parent in [module for module in model.modules() if not isinstance(module, BlurredConv)]:
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Conv2d) and max(child.stride) > 1 and child.in_channels >= 16:
                setattr(parent, name, BlurredConv(child))


def has_blurpool(weights: dict[str, Tensor]) -> bool:
    return any(
        name.endswith(".blur_filter") and name.replace(".blur_filter", ".conv.weight") in weights for name in weights
    )


def synchronizes_statistics(model: nn.Module, freeze_bn: bool) -> bool:
    """Whether the ranks communicate in the middle of its training pass."""
    return not freeze_bn and any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())


def portable_weights(model: nn.Module) -> dict[str, Any]:
    """A state dict that loads anywhere: on the CPU, in the default layout. A module's extra state stays as it is."""
    weights = dict(model.state_dict())
    for name, value in weights.items():
        if isinstance(value, Tensor):
            weights[name] = value.detach().cpu().contiguous() if value.layout == torch.strided else value.cpu()
    return weights
