"""Keys that were left unset and that the model knows better: from its `model.json`, from timm or from torchvision."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ..presets import IMAGENET_MEAN, IMAGENET_STD
from .config import TIMM, Config, is_own_code
from .model.architectures import check_architecture, timm_description, torchvision_weights
from .model.card import ask_for_factory, card_beside, settings_in


def with_model_defaults(config: Config, given: nn.Module | None = None) -> Config:
    """A key that has been set always stays. Doing this twice changes nothing."""
    if config.training.eval_only and (card := card_beside(config.model.weights)):
        if not config.is_set("model.arch"):
            ask_for_factory(card, "--model.arch")
        recorded = settings_in(card)
        arch = config.model.arch if config.is_set("model.arch") else card["arch"]
        if arch != card["arch"] and not (is_own_code(arch) and is_own_code(card["arch"])):
            del recorded["model.arguments"]
        config = _filled(config, recorded)
    if given is not None:
        config = _filled(config, _preprocessing(getattr(given, "pretrained_cfg", {}), config))
    else:
        check_architecture(config.model.arch)
        if config.model.arch.startswith(TIMM):
            config = _filled(config, _preprocessing(timm_description(config.model.arch), config))
        elif config.model.pretrained:
            config = _filled(config, _preprocessing(_describe_torchvision_weights(config.model.arch), config))
    return config if config.augmentation.horizontal_flip else _filled(config, {"validation.lr_tta": False})


def _filled(config: Config, values: dict[str, Any]) -> Config:
    return config.with_values({name: value for name, value in values.items() if not config.is_set(name)})


def _describe_torchvision_weights(arch: str) -> dict[str, Any]:
    """In timm's terms. ImageNet's mean and deviation are left out, as they are the defaults."""
    theirs = torchvision_weights(arch).transforms()
    [crop], [resize] = theirs.crop_size, theirs.resize_size
    described = {"input_size": crop, "crop_pct": crop / resize, "interpolation": theirs.interpolation.value}
    is_default = np.allclose([theirs.mean, theirs.std], [IMAGENET_MEAN / 255, IMAGENET_STD / 255])
    return described if is_default else described | {"mean": theirs.mean, "std": theirs.std}


def _preprocessing(described: Mapping[str, Any], config: Config) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in ("mean", "std"):
        if len(described.get(name, ())) == 3:
            values[f"data.{name}"] = [255 * value for value in described[name]]
    if described.get("interpolation") in ("bilinear", "bicubic"):
        values["data.interpolation"] = described["interpolation"]
    if described.get("crop_pct"):
        values["validation.crop_ratio"] = min(described["crop_pct"], 1)
    if size := config.model.arguments.get("img_size") or described.get("input_size"):
        side = size[-1] if isinstance(size, list | tuple) else size
        if isinstance(side, int) and side > 0:
            values["validation.resolution"] = side
            if not (config.is_set("resolution.min_res") or config.is_set("resolution.max_res")):
                values |= {"resolution.min_res": side, "resolution.max_res": side}
    return values
