"""Keys that were left unset and that the model knows better: from its `model.json`, or from timm."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from .config import TIMM, Config, is_own_code
from .model.architectures import check_architecture, timm_description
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
        config = _filled(config, _from_timm(getattr(given, "pretrained_cfg", {}), config))
    else:
        check_architecture(config.model.arch)
        if config.model.arch.startswith(TIMM):
            config = _filled(config, _from_timm(timm_description(config.model.arch), config))
    return config if config.augmentation.horizontal_flip else _filled(config, {"validation.lr_tta": False})


def _filled(config: Config, values: dict[str, Any]) -> Config:
    return config.with_values({name: value for name, value in values.items() if not config.is_set(name)})


def _from_timm(described: Mapping[str, Any], config: Config) -> dict[str, Any]:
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
