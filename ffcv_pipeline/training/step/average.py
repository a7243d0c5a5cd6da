"""An exponential moving average (EMA) of a model's weights, kept on its device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def lerp_(values: list[Tensor], targets: Sequence[Tensor], share: Tensor) -> None:
    """In place, in a few launches. A share of 0 changes no bit, as long as all the values are finite."""
    differences = torch._foreach_sub(list(targets), values)  # noqa: SLF001
    torch._foreach_mul_(differences, share)
    torch._foreach_add_(values, differences)


class WeightAverage:
    """Of the parameters that learn, and of floating-point buffers such as batch norm's statistics."""

    def __init__(self, model: nn.Module) -> None:
        saved = model.state_dict().keys()
        tensors: dict[str, Tensor] = {name: value for name, value in model.named_parameters() if value.requires_grad}
        for name, buffer in model.named_buffers():
            # A buffer with infinities is a mask, and its average would be NaN.
            if name in saved and buffer.is_floating_point() and buffer.isfinite().all():
                tensors[name] = buffer
        self._names, self._weights = list(tensors), [tensor.detach() for tensor in tensors.values()]
        self._averages = [weight.clone() for weight in self._weights]

    def update(self, share: Tensor) -> None:
        lerp_(self._averages, self._weights, share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the average into the model, in place so that CUDA graphs keep their addresses. It does not nest."""
        own = [weight.clone() for weight in self._weights]
        torch._foreach_copy_(self._weights, self._averages)
        try:
            yield
        finally:
            torch._foreach_copy_(self._weights, own)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: value.cpu().contiguous() for name, value in zip(self._names, self._averages, strict=True)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, average in zip(self._names, self._averages, strict=True):
            average.copy_(state[name])
