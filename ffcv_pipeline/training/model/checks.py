"""Finding out before the first step what would make a model fail later in the run."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import ConfigError
from ..config import Config, is_torchvision, schedules
from ..messages import first_line
from .architectures import blank_images, check_size, logits_in
from .layers import portable_weights

NO_GRADIENT = (
    "The model's logits have no gradient. Remove any .detach() or torch.no_grad() between them and the layers that "
    "should learn."
)


def initialize_lazy_layers(model: nn.Module, config: Config) -> None:
    """They get their shapes from a first forward pass, and loading weights or adding BlurPool needs those."""

    def lazy() -> list[str]:
        return [name for name, tensor in _tensors(model).items() if nn.parameter.is_lazy(tensor)]

    if lazy():
        key = "validation.resolution" if config.training.eval_only else "resolution.max_res"
        check_size(model, config, key, config.flat()[key])
    if unused := lazy():
        raise ConfigError(
            f"{config.model.arch}: {unused[0]} belongs to a lazy layer that does not run in evaluation mode, so it "
            "has no shape. Give that layer its size, or remove it."
        )


def check_model(model: nn.Module, config: Config, num_classes: int) -> None:
    """Some architectures take one size only, or none below a limit. Finding that out at epoch 65 is too late."""
    _check_tensors(model, config)
    sizes = {config.validation.resolution: "validation.resolution"} if config.validation_dataset else {}
    if not config.training.eval_only:
        sizes[schedules.resolution(config, 0)] = "resolution.min_res"
        sizes[schedules.resolution(config, config.training.epochs - 1)] = "resolution.max_res"
    for size, name in sizes.items():
        if (shape := check_size(model, config, name, size)) != (1, num_classes):
            raise ConfigError(
                f"{config.model.arch} gives logits of shape {shape} for one image, not (1, {num_classes}). "
                "Keep the batch's dimension and give the model one output for each class, or set model.num_classes."
            )
    if not (config.training.eval_only or is_torchvision(config.model.arch)):
        _check_gradient(model, config)
        _check_saving(model, config.model.arch)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _check_tensors(model: nn.Module, config: Config) -> None:
    for name, tensor in _tensors(model).items():
        is_trained = tensor.requires_grad and not config.training.eval_only
        if tensor.is_meta:
            problem = "is on the meta device, so it has no values. Build the model on the CPU"
        elif is_trained and tensor.dtype != torch.float32:
            problem = (
                f"is {tensor.dtype}, but what is trained must be torch.float32. Return model.float(), and set "
                "training.precision for mixed precision"
            )
        elif is_trained and not tensor.isfinite().all():
            problem = (
                "has values that are not finite, so it cannot be trained. If it is a mask, make it a buffer or freeze "
                "it. Otherwise check the starting weights"
            )
        else:
            continue
        raise ConfigError(f"{config.model.arch}: {name} {problem}.")


def _check_gradient(model: nn.Module, config: Config) -> None:
    """Training mode is tried only where evaluation mode gives no gradient, as a pass in it can change a model."""
    images = blank_images(model, schedules.resolution(config, 0))
    if not any(parameter.requires_grad for parameter in model.parameters()):
        return  # The optimiser refuses that.
    with torch.enable_grad(), torch.random.fork_rng([images.device] if images.is_cuda else []):
        if logits_in(model(images)).requires_grad:
            return
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        model.train()
        logits = logits_in(model(torch.cat([images, images])))  # Batch norm needs two.
    model.eval()
    with torch.no_grad():
        for name, buffer in buffers.items():
            model.get_buffer(name).copy_(buffer)
    if not logits.requires_grad:
        raise ConfigError(NO_GRADIENT)


def _check_saving(model: nn.Module, arch: str) -> None:
    """A checkpoint is read without running any code, so it can hold only tensors and plain values."""

    def round_trip(value: Any) -> Any:
        torch.save(value, buffer := io.BytesIO())
        buffer.seek(0)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(buffer, weights_only=True)

    try:
        weights = portable_weights(model)
        model.load_state_dict(weights)
    except (RuntimeError, TypeError, KeyError) as error:
        raise ConfigError(
            f"{arch} cannot load its own state dict ({' '.join(str(error).split())[:300]}), so a run of it could not "
            "be resumed or evaluated. Make model.load_state_dict(model.state_dict()) work."
        ) from error
    for name, value in weights.items():
        try:
            if type(value) is not Tensor:
                round_trip(value)
        except Exception as error:  # An object can refuse to be pickled in any way.
            raise ConfigError(
                f"{arch}: {name} in its state dict holds a {type(value).__name__} that a checkpoint cannot "
                f"({first_line(error)[:80]}). Use only tensors, numbers, text, and lists and dicts of those."
            ) from error
