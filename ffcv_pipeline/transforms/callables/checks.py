"""Ways in which a transform of torchvision's or Kornia's gives wrong pixels in a pipeline without raising an error.

They are recognised by their classes' names, so neither library has to be imported. Each message continues a sentence
that starts with the stage's name.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ...pipeline.geometry import unless_declared_still

_TORCHVISION, _KORNIA = "torchvision.transforms", "kornia."
# Besides those whose names start with "Rand".
_RANDOM = {"AugMix", "AutoAugment", "ColorJitter", "ElasticTransform", "GaussianNoise", "ScaleJitter"}
_RANDOM |= {"TrivialAugmentWide"}
_RANDOM_WITHIN = {"GaussianBlur": "sigma", "JPEG": "quality"}  # Unless both ends of that range are equal.
# Their one random choice is whether to act at all.
_SWITCHES = {"RandomApply", "RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale", "RandomInvert"}
_SWITCHES |= {"RandomPosterize", "RandomSolarize", "RandomAutocontrast", "RandomEqualize", "RandomAdjustSharpness"}
_ANY_LAYOUT = {"Compose", "RandomApply", "RandomChoice", "RandomOrder", "Identity", "Lambda", "ToImage", "ToTensor"}
_ANY_LAYOUT |= {"ToPureTensor", "ToDtype", "ConvertImageDtype", "RandomInvert", "RandomPosterize", "RandomSolarize"}
_ANY_LAYOUT |= {"GaussianNoise", "Normalize"}  # Normalize raises an error of its own.
# They take floating-point pixels to lie from 0 to 1, and cut off the rest.
_UNIT_RANGE = {"AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide", "ColorJitter", "GaussianNoise"}
_UNIT_RANGE |= {"RandomPhotometricDistort", "RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAutocontrast"}
_UNIT_RANGE |= {"RandomEqualize", "RandomAdjustSharpness"}
_KORNIA_COLOURS = ("Color", "Brightness", "Contrast", "Saturation", "Hue", "Gamma", "Solarize", "Posterize", "Invert")
_MAY_RESCALE = {"Lambda", "Normalize", "Denormalize", "LinearTransformation", ""}
_MOVING_POLICIES = {"AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide"}
_STILL = ((_ANY_LAYOUT | _UNIT_RANGE) - _MOVING_POLICIES - {"Lambda"}) | set(_RANDOM_WITHIN)
_STILL |= {"Grayscale", "RandomGrayscale", "RandomChannelPermutation", "RandomErasing", "RGB"}
_FAR_ABOVE_ONE = 16  # No picture that was scaled to 1 and normalised reaches this.


def about_randomness(transform: object) -> str | None:
    """For a transform that is called on whole batches."""
    for part in _parts(transform):
        if _is_random(part):
            return (
                f"is called on whole batches, so {type(part).__name__} draws once for all the samples of a batch, and "
                "not from the loader's seed. Wrap it in PerSample to draw for each sample."
            )
        if _name_in(part, "kornia.augmentation").startswith(("Rand", "Color", "AutoAugment", "TrivialAugment")):
            return (
                f"lets {type(part).__name__} draw from torch's global generator, so the loader's seed does not decide "
                "the batches, and a resumed run differs. Wrap it in PerSample."
            )
    return None


def about_motion(stage: object, transform: object) -> str | None:
    """Why masks, boxes and keypoints cannot follow it, unless it is known or declared to leave pixels in place."""
    is_still = all(_name_in(part, _TORCHVISION) in _STILL for part in _parts(transform))
    return None if is_still else unless_declared_still(transform) and unless_declared_still(stage)


def input_check(transform: object) -> Callable[[Any, Callable[[str], None]], None]:
    """A function of a batch and `warn`, which looks at the first batch that it is given."""
    pending = [list(_parts(transform))]

    def check(batch: Any, warn: Callable[[str], None]) -> None:
        if pending and (message := _about_input(pending.pop(), batch)):
            warn(message)

    return check


def _about_input(parts: list[Any], batch: Any) -> str | None:
    names = [_name_in(part, _TORCHVISION) or _name_in(part, _KORNIA) for part in parts]
    if not any(names):
        return None
    if isinstance(batch, np.ndarray):
        return "gets a NumPy array, which torchvision passes on unchanged. Put ToTensor() and ToTorchImage() before it."
    if not isinstance(batch, torch.Tensor):
        return None
    for part, name in zip(parts, names, strict=True):
        if name in ("", "Lambda"):  # From here on, nothing is known of the layout.
            break
        if name not in _ANY_LAYOUT and batch.ndim == 4 and batch.shape[3] in (1, 3) and batch.shape[1] not in (1, 3):
            return (
                f"gets height x width x channels, which {type(part).__name__} takes for channels x height x width. "
                "Put ToTorchImage() before it."
            )
    for part, name in zip(parts, names, strict=True):
        if batch.is_floating_point() and batch.numel() and (problem := _about_range(part, name, batch)):
            return problem
        if name in _MAY_RESCALE:
            break
    return None


def _about_range(part: Any, name: str, batch: torch.Tensor) -> str | None:
    """On a GPU, reading the pixels makes the loader's thread wait, once an epoch."""
    if name == "Normalize" and float(torch.as_tensor(part.mean).max()) < 1 and float(batch.max()) > _FAR_ABOVE_ONE:
        return (
            "gets pixels from 0 to 255, but Normalize's mean is for pixels from 0 to 1. Convert them with "
            "v2.ToDtype(torch.float32, scale=True), or use NormalizeImage."
        )
    needs_unit = name in _UNIT_RANGE or (_name_in(part, _KORNIA) and any(word in name for word in _KORNIA_COLOURS))
    if needs_unit and not -0.25 < float(batch.min()) <= float(batch.max()) < 1.25:  # Bicubic resizing overshoots.
        return (
            f"gets floating-point pixels outside 0 to 1, which {name} cuts off. Put it before NormalizeImage, and "
            "convert with v2.ToDtype(torch.float32, scale=True) rather than Convert."
        )
    return None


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
