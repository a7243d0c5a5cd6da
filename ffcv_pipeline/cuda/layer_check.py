"""Comparing each function of `layers` with a reference in plain torch, at its first use on a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from . import layers
from .kernels import FirstUseCheck

Layer = Callable[[nn.Module, Tensor, Tensor], Sequence[Tensor]]  # From a batch norm, an input and a skip.

_SHAPE = (3, 128, 9, 7)  # Several blocks in each direction of each grid, and the last ones partly empty.


def _plain_blur(x: Tensor, stride: int) -> Tensor:
    taps = x.new_tensor([0.25, 0.5, 0.25])
    weight = torch.outer(taps, taps).repeat(x.shape[1], 1, 1, 1)
    return nn.functional.conv2d(x, weight, stride=stride, padding=1, groups=x.shape[1])


_REFERENCES: dict[str, tuple[Layer, Layer]] = {
    "batch norm": (
        lambda norm, x, skip: [layers.batch_norm(norm, x, relu=False)],
        lambda norm, x, skip: [norm(x)],
    ),
    "batch norm with ReLU": (
        lambda norm, x, skip: [layers.batch_norm(norm, x, relu=True)],
        lambda norm, x, skip: [norm(x).relu()],
    ),
    "batch norm with a skip": (
        lambda norm, x, skip: layers.batch_norm_with_skip(norm, x, skip),
        lambda norm, x, skip: [(norm(x) + skip).relu()] * 2,
    ),
    "blur": (
        lambda norm, x, skip: [layers.blur(x, halve=False)],
        lambda norm, x, skip: [_plain_blur(x, 1)],
    ),
    "halving blur": (
        lambda norm, x, skip: [layers.blur(x, halve=True)],
        lambda norm, x, skip: [_plain_blur(x, 2)],
    ),
    "max-pooling": (
        lambda norm, x, skip: [layers.max_pool(x)],
        lambda norm, x, skip: [nn.functional.max_pool2d(x, 3, 2, 1)],
    ),
}


def _check(gpu: torch.device) -> None:
    # The first use is inside the caller's forward pass, whose modes must not reach this one.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(gpu.type, enabled=False):
        for dtype in layers.KERNELS:
            for name, (ours, reference) in _REFERENCES.items():
                found, expected = _results(ours, gpu, dtype, dtype), _results(reference, gpu, dtype, torch.float64)
                tolerance = 2 * torch.finfo(dtype).eps
                if not all((a - b).norm() <= tolerance * b.norm() for a, b in zip(found, expected, strict=True)):
                    raise ArithmeticError(
                        f"The kernel for {name} gives wrong {dtype} values. Check that CuPy is built for torch's CUDA."
                    )


def _results(layer: Layer, gpu: torch.device, rounded_to: torch.dtype, dtype: torch.dtype) -> list[Tensor]:
    """A layer's output, gradients and statistics in float64, from inputs that are the same at every call."""
    generator = torch.Generator().manual_seed(0)

    def draw(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu") + 0.5
        return values.to(rounded_to).to(gpu, dtype)

    precise = torch.promote_types(dtype, torch.float32)
    norm = nn.BatchNorm2d(_SHAPE[1], device=gpu, dtype=precise)
    norm.weight, norm.bias = (nn.Parameter(draw(_SHAPE[1:2], precise)) for _ in range(2))
    x, skip = (draw(_SHAPE, dtype).requires_grad_() for _ in range(2))
    outputs = layer(norm, x, skip)
    inputs, dys = (x, skip, norm.weight, norm.bias), [draw(output.shape, dtype) for output in outputs]
    gradients = torch.autograd.grad(outputs, inputs, dys, allow_unused=True)
    results = (outputs[0], *gradients, norm.running_mean, norm.running_var)
    return [result.detach().double() for result in results if result is not None]


FIRST_USE = FirstUseCheck(_check, "The fused model uses torch's slower layers")
