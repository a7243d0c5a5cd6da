"""What is known of torchvision's and Kornia's transforms: which are random, and what input they would get wrong.

They are recognised by their classes' names, so neither library has to be imported. Each error continues the sentence
"Cannot use this stage: ...".
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ...errors import PipelineError
from ...pipeline import State
from ...pipeline.geometry import unless_declared_still
from ...pipeline.state import is_tensor, require_tensor

_TORCHVISION, _KORNIA = "torchvision.transforms", "kornia."
# Besides those whose names start with "Rand".
_RANDOM = {"AugMix", "AutoAugment", "ColorJitter", "ElasticTransform", "GaussianNoise", "ScaleJitter"}
_RANDOM |= {"TrivialAugmentWide"}
_RANDOM_WITHIN = {"GaussianBlur": "sigma", "JPEG": "quality"}  # Unless both ends of that range are equal.
# Their one random choice is whether to act at all.
_SWITCHES = {"RandomApply", "RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale", "RandomInvert"}
_SWITCHES |= {"RandomPosterize", "RandomSolarize", "RandomAutocontrast", "RandomEqualize", "RandomAdjustSharpness"}
_CONTAINERS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder", "Identity"}
_TAKE_ARRAYS = {"ToImage", "ToTensor", "ToPILImage"}
_ANY_LAYOUT = _CONTAINERS | {"Lambda", "ToImage", "ToTensor", "ToPureTensor", "ToDtype", "ConvertImageDtype"}
_ANY_LAYOUT |= {"RandomInvert", "RandomPosterize", "RandomSolarize", "GaussianNoise"}
# They take floating-point pixels to lie from 0 to 1, and clip the rest.
_UNIT_RANGE = {"AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide", "ColorJitter", "GaussianNoise"}
_UNIT_RANGE |= {"RandomPhotometricDistort", "RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAutocontrast"}
_UNIT_RANGE |= {"RandomEqualize", "RandomAdjustSharpness", "ToPILImage"}
_KORNIA_COLOURS = ("Color", "Brightness", "Contrast", "Saturation", "Hue", "Gamma", "Solarize", "Posterize", "Invert")
_UNKNOWN_RANGE = {"Lambda", "Denormalize", "LinearTransformation", "ToPILImage", ""}
_MOVING_POLICIES = {"AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide"}
_STILL = ((_ANY_LAYOUT | _UNIT_RANGE) - _MOVING_POLICIES - {"Lambda"}) | set(_RANDOM_WITHIN)
_STILL |= {"Grayscale", "RandomGrayscale", "RandomChannelPermutation", "RandomErasing", "RGB", "Normalize"}
_FAR_ABOVE_ONE = 16  # No picture that was scaled to 1 and normalised reaches this.
_OVERSHOOT = 0.25  # Bicubic resizing leaves the range by up to this.
_SCALING = "v2.ToDtype(torch.float32, scale=True)"


def draws_once_a_call(transform: object) -> bool:
    """Whether it holds a random transform of torchvision's, which would treat all images of a batch alike."""
    return any(_is_random(part) for part in _parts(transform))


def is_kornia_augmentation(transform: object) -> bool:
    return any(_name_in(part, "kornia.augmentation") for part in _parts(transform))


def hidden_motion(stage: object, transform: object) -> str | None:
    """Why masks, boxes and keypoints cannot follow it, unless it is known or declared to leave pixels in place."""
    is_still = all(_name_in(part, _TORCHVISION) in _STILL for part in _parts(transform))
    return None if is_still else unless_declared_still(transform) and unless_declared_still(stage)


def input_check(transform: object, state: State) -> Callable[[Any], None]:
    """Refuses now what the `state` shows to be wrong. The function returned checks the first batch that it is given."""
    parts = [(part, _name_in(part, _TORCHVISION) or _name_in(part, _KORNIA)) for part in _parts(transform)]
    if not state.is_guess and (state.jit_mode or is_tensor(state)):  # A user's plain function may return either kind.
        _check_layout(parts, state.shape, is_array=not is_tensor(state))
    require_tensor(state)
    is_checked = False

    def check(batch: Any) -> None:
        nonlocal is_checked
        if not is_checked and isinstance(batch, np.ndarray | torch.Tensor):
            is_checked = True
            _check_layout(parts, batch.shape[1:], isinstance(batch, np.ndarray))
            if isinstance(batch, torch.Tensor) and batch.numel() and any(_needs_range(*part) for part in parts):
                _check_range(parts, batch)

    return check


def is_channels_last(shape: Sequence[int]) -> bool:
    """Whether one sample's shape can only be height x width x channels."""
    return len(shape) == 3 and shape[2] in (1, 3, 4) and shape[0] not in (1, 3, 4)


def refuse_unit_pixels(batch: torch.Tensor, mean: Any) -> None:
    """For a normalisation whose mean is on the scale of 0 to 255."""
    if not (batch.is_floating_point() and batch.numel() and float(np.min(mean)) > _FAR_ABOVE_ONE):
        return
    if batch.min() > -_OVERSHOOT and batch.max() < 1 + _OVERSHOOT and batch.any():
        raise PipelineError(
            "it gets pixels from 0 to 1, but its mean is for pixels from 0 to 255. Divide its mean and std by 255"
        )


def _check_layout(parts: list[tuple[Any, str]], shape: Sequence[int], is_array: bool) -> None:
    for part, name in parts:
        if name in ("", "Lambda") or (is_array and name in _TAKE_ARRAYS):  # Nothing is known of the layout after it.
            return
        if is_array and name not in _CONTAINERS:
            needed = "ToTensor() and ToTorchImage()" if is_channels_last(shape) else "ToTensor()"
            raise PipelineError(
                f"{type(part).__name__} works on tensors, but gets a NumPy array. Put {needed} before it"
            )
        if name not in _ANY_LAYOUT and is_channels_last(shape):
            raise PipelineError(
                f"{type(part).__name__} needs channels x height x width, but gets height x width x channels. Put "
                "ToTorchImage() before it, and not after it"
            )


def _needs_range(part: Any, name: str) -> bool:
    return name == "Normalize" or _needs_unit_range(part, name)


def _needs_unit_range(part: Any, name: str) -> bool:
    if _name_in(part, _KORNIA):
        return any(word in name for word in _KORNIA_COLOURS)
    return name in _UNIT_RANGE and getattr(part, "clip", True)


def _check_range(parts: list[tuple[Any, str]], batch: torch.Tensor) -> None:
    """Takes the lowest and highest value through the conversions. On a GPU, reading them waits, once an epoch."""
    ends = torch.stack([batch.min(), batch.max()]).cpu()
    for part, name in parts:
        low, high = ends.tolist()
        if name in ("ToDtype", "ConvertImageDtype"):
            ends = part(ends.view(1, 1, 2)).view(2)
        elif not ends.is_floating_point():
            if name in _UNKNOWN_RANGE:
                return
        elif name == "Normalize":
            mean, std = (torch.as_tensor(value).cpu().reshape(-1, 1) for value in (part.mean, part.std))
            if high > _FAR_ABOVE_ONE and mean.max() < 1 and std.max() <= 1 and (mean.any() or std.min() < 1):
                raise PipelineError(
                    f"it gets pixels from 0 to 255, but Normalize's mean is for pixels from 0 to 1. Convert the uint8 "
                    f"pixels with {_SCALING} instead"
                )
            refuse_unit_pixels(ends, mean.numpy())
            ends = torch.stack(((ends - mean) / std).aminmax())
        elif _needs_unit_range(part, name) and not -_OVERSHOOT < low <= high < 1 + _OVERSHOOT:
            raise PipelineError(
                f"{name} clips floating-point pixels to 0 to 1, but gets {low:.3g} to {high:.3g}. Normalise after it, "
                f"not before, and if you convert the pixels before it, do so with {_SCALING}"
            )
        elif name in _UNKNOWN_RANGE:
            return


def _parts(transform: Any) -> Iterator[Any]:
    """The transform and all that it is composed of, in the order in which they are applied."""
    inner = getattr(transform, "transforms", None)
    if not isinstance(inner, list | tuple | torch.nn.ModuleList):
        inner = transform.children() if isinstance(transform, torch.nn.Module) else ()
    if not isinstance(transform, torch.nn.Sequential | torch.nn.ModuleList):
        yield transform
    for part in inner:
        yield from _parts(part)


def _name_in(transform: object, package: str) -> str:
    """The name of the package's class that it is or derives from, or an empty string."""
    return next((cls.__name__ for cls in type(transform).__mro__ if cls.__module__.startswith(package)), "")


def _is_random(part: Any) -> bool:
    name = _name_in(part, _TORCHVISION)
    if name in _RANDOM_WITHIN:
        return len(set(np.ravel(getattr(part, _RANDOM_WITHIN[name])))) > 1
    if name in _SWITCHES and part.p in (0, 1):
        return False
    return name in _RANDOM or name.startswith(("Rand", "_Random"))
