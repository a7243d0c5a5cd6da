"""A torchvision ResNet's training pass over the fused kernels. Its modules, and so its weights, stay as they are."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from ...cuda import layers
from ...cuda.layer_check import FIRST_USE
from .layers import BlurredConv, blur_filter

Model = TypeVar("Model", bound=nn.Module)

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_STOCK_PACKAGES = ("torch.", "torchvision.", "ffcv_pipeline.")
_STOCK_MODULES = (
    *(ResNet, BasicBlock, Bottleneck, BlurredConv, nn.Sequential, nn.Identity, nn.Flatten, nn.Dropout, nn.ReLU),
    *(nn.Conv2d, nn.Linear, nn.BatchNorm2d, nn.GroupNorm, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
)


def fuse(model: Model) -> Model:
    """A model with the same modules and state dict, which trains through the fused kernels where it can.

    The kernels cover torchvision's ResNets on a GPU, under float16 or bfloat16 autocast. Anything else, and evaluation,
    goes through torch's layers. The result shares its parameters with `model`. It is only faster inside a CUDA graph.
    """
    if type(model) is not ResNet or not _has_usual_blur(model):
        return model
    fused = copy.copy(model)
    fused.__class__ = FusedResNet
    return fused


def is_resnet(model: nn.Module) -> bool:
    """A subclass of torchvision's may compute anything, so it does not count."""
    return type(model) in (ResNet, FusedResNet)


def why_not_fused(model: nn.Module) -> str | None:
    """What about the model itself keeps it on torch's layers, if anything."""
    if not is_resnet(model):
        return "the kernels are for torchvision's ResNets"
    if _has_hooks(module for module in model.modules() if module is not model):  # Its own are called either way.
        return "the model has hooks, which the kernels would not call"
    return None if _has_usual_parts(model) else "the model's blocks are not torchvision's"


def first_custom_part(model: nn.Module) -> str | None:
    """Something in a ResNet that runs other code than torch's, torchvision's and ours, if there is anything."""
    for module in model.modules():
        kind = type(module)
        if kind not in (*_STOCK_MODULES, FusedResNet) or not kind.forward.__module__.startswith(_STOCK_PACKAGES):
            return f"a custom {kind.__name__}"
    tensor_hooks = (getattr(parameter, name, None) for parameter in model.parameters() for name in _TENSOR_HOOKS)
    return "hooks" if _has_hooks(model.modules()) or any(tensor_hooks) else None


class FusedResNet(ResNet):
    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or not self._can_fuse(images):
            return super().forward(images)
        return _Pass().run(self, images.contiguous(memory_format=torch.channels_last))

    def _can_fuse(self, images: Tensor) -> bool:
        kind = images.device.type
        return (
            kind == layers.DEVICE_TYPE
            and images.ndim == 4
            and torch.is_autocast_enabled(kind)
            and any(norm.training for norm in self.modules() if isinstance(norm, nn.BatchNorm2d))
            and not why_not_fused(self)
            and FIRST_USE.passes(images.device)
        )


class _Pass:
    """One forward pass. Each layer that the kernels do not cover goes through its own module."""

    def __init__(self) -> None:
        self._counters: list[Any] = []  # Of the batch norms that took the kernels.

    def run(self, model: ResNet, images: Tensor) -> Tensor:
        stem = self._norm(model.bn1, _convolve(model.conv1, images), relu=True)
        main = skip = layers.max_pool(stem) if layers.covers(stem) else model.maxpool(stem)
        del stem  # It is the largest activation, and the backward pass does not need it.
        for block in _blocks(model):
            main, skip = self._block(block, main, skip)
        if self._counters:
            torch._foreach_add_(self._counters, 1)
        return model.fc(model.avgpool(main).flatten(1))

    def _block(self, block: Any, main: Tensor, skip: Tensor) -> tuple[Tensor, Tensor]:
        """`main` and `skip` are equal, and so are the two results."""
        if block.downsample is not None:
            conv, norm = block.downsample
            skip = self._norm(norm, _convolve(conv, skip), relu=False)
        main = _convolve(block.conv2, self._norm(block.bn1, _convolve(block.conv1, main), relu=True))
        if type(block) is BasicBlock:
            return self._join(block.bn2, main, skip)
        return self._join(block.bn3, _convolve(block.conv3, self._norm(block.bn2, main, relu=True)), skip)

    def _norm(self, norm: nn.Module, x: Tensor, *, relu: bool) -> Tensor:
        if not layers.covers_norm(norm, x):
            return norm(x).relu_() if relu else norm(x)
        self._counters.append(norm.num_batches_tracked)
        return layers.batch_norm(norm, x, relu=relu)

    def _join(self, norm: nn.Module, x: Tensor, skip: Tensor) -> tuple[Tensor, Tensor]:
        if not layers.covers_norm(norm, x) or (skip.shape, skip.dtype) != (x.shape, x.dtype):
            result = (norm(x) + skip).relu_()
            return result, result
        self._counters.append(norm.num_batches_tracked)
        return layers.batch_norm_with_skip(norm, x, skip)


def _convolve(module: nn.Module, x: Tensor) -> Tensor:
    if type(module) is not BlurredConv or not layers.covers(x):
        return module(x)
    conv = module.conv
    if type(conv) is nn.Conv2d and (conv.kernel_size, conv.stride, conv.padding) == ((1, 1), (2, 2), (0, 0)):
        # It reads every second pixel, so only those are blurred.
        return nn.functional.conv2d(layers.blur(x, halve=True), conv.weight, conv.bias, groups=conv.groups)
    return conv(layers.blur(x, halve=False))


def _stages(model: ResNet) -> tuple[Any, ...]:
    return model.layer1, model.layer2, model.layer3, model.layer4


def _blocks(model: ResNet) -> list[Any]:
    return [block for stage in _stages(model) for block in stage]


def _has_usual_parts(model: ResNet) -> bool:
    """Whether the modules that `_Pass` stands in for, and never calls, are the ones that it assumes."""
    pool = model.maxpool
    return (
        type(model.relu) is nn.ReLU
        and type(pool) is nn.MaxPool2d
        and (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode) == (3, 2, 1, 1, False)
        and all(type(stage) is nn.Sequential for stage in _stages(model))
        and all(
            type(block) in (BasicBlock, Bottleneck)
            and type(block).forward.__module__ == ResNet.__module__
            and type(block.relu) is nn.ReLU
            and (block.downsample is None or (type(block.downsample) is nn.Sequential and len(block.downsample) == 2))
            for block in _blocks(model)
        )
    )


def _has_usual_blur(model: nn.Module) -> bool:
    """The filter is saved with the weights, so a file could hold another than the kernel's."""
    filters = [module.blur_filter for module in model.modules() if isinstance(module, BlurredConv)]
    return all(torch.equal(found.float().cpu(), blur_filter(len(found))) for found in filters)


def _has_hooks(modules: Iterable[nn.Module]) -> bool:
    """Torch has no public way to ask."""
    return any(getattr(torch_module, f"_global{hooks}") for hooks in _HOOKS) or any(
        "forward" in vars(module) or any(getattr(module, hooks) for hooks in _HOOKS) for module in modules
    )
