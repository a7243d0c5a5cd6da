"""Keys that were left unset and that the model knows better: from its run, the Hub, timm or torchvision."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ..presets import IMAGENET_MEAN, IMAGENET_STD
from ..sources.opening import is_source
from .config import KEYS, TIMM, Config, is_own_code
from .model.architectures import check_architecture, timm_description, torchvision_weights
from .model.card import ask_for_factory, card_beside, settings_in, settings_of_run
from .model.weights import hub_preprocessing
from .run.checkpoints import existing_checkpoints
from .run.folder import choose_folder

_PREPROCESSING = ("data.mean", "data.std", "data.interpolation", "validation.crop_ratio", "validation.resolution")
_RENDERING = ("data.upright", "data.background", "data.pixel_range")
_TRAINING_SIDES = ("resolution.min_res", "resolution.max_res")


def with_model_defaults(config: Config, given: nn.Module | None = None) -> Config:
    """A key that has been set always stays. Doing this twice changes nothing."""
    if config.training.eval_only and (card := card_beside(config.model.weights)):
        if not config.is_set("model.arch"):
            ask_for_factory(card, "--model.arch")
        recorded = settings_in(card)
        arch = config.model.arch if config.is_set("model.arch") else card["arch"]
        if arch != card["arch"] and not (is_own_code(arch) and is_own_code(card["arch"])):
            del recorded["model.arguments"]
        if config.validation_dataset and is_source(config.validation_dataset):  # A converted file is rendered already.
            run = settings_of_run(config.model.weights)
            recorded |= {name: run[name] for name in _RENDERING if name in run}
        config = _filled(config, recorded)
    if config.has_starting_weights:
        config = _filled(config, _preprocessing_of_weights(config))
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


def _preprocessing_of_weights(config: Config) -> dict[str, Any]:
    """A run that is continued keeps what it began with, as its starting weights may have changed or gone since."""
    checkpoints = [] if config.training.eval_only else existing_checkpoints(choose_folder(config))
    if checkpoints and (begun := settings_of_run(checkpoints[0])):
        return {name: begun.get(name, KEYS[name].default) for name in (*_PREPROCESSING, *_TRAINING_SIDES)}
    if (card := card_beside(config.model.weights)) is None:
        return _preprocessing(hub_preprocessing(config.model.weights), config)
    recorded = {name: value for name, value in settings_in(card).items() if name in _PREPROCESSING}
    side = settings_of_run(config.model.weights).get("resolution.max_res", recorded["validation.resolution"])
    return recorded | _training_sides(side, config)


def _training_sides(side: int, config: Config) -> dict[str, int]:
    return {} if any(map(config.is_set, _TRAINING_SIDES)) else dict.fromkeys(_TRAINING_SIDES, side)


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
            values |= {"validation.resolution": side} | _training_sides(side, config)
    return values
