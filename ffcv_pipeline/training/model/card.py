"""`model.json`: what a run's weights need in order to be used, and the settings that it stands for.

Version 2 added `arguments` and `validation`. For a card of version 1, the latter is in the run's `params.json`.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ConfigError
from ...presets import IMAGENET_MEAN, IMAGENET_STD
from ..config import GIVEN, Config, is_own_code
from ..run.folder import BEST_WEIGHTS, FINAL_WEIGHTS, MODEL_CARD, PARAMS, write_json

Card = dict[str, Any]
VERSION = 2
# The config key behind each member of these two parts of a card.
_PREPROCESSING = {
    "center_crop_ratio": "validation.crop_ratio",
    "resolution": "validation.resolution",
    "interpolation": "data.interpolation",
    "mean": "data.mean",
    "std": "data.std",
}
_VALIDATION = {
    "flip_averaging": "validation.lr_tta",
    "precision": "training.precision",
    "batch_size": "validation.batch_size",
}


def normalisation(config: Config) -> dict[str, list[float]]:
    return {
        "mean": list(config.data.mean or IMAGENET_MEAN.tolist()),
        "std": list(config.data.std or IMAGENET_STD.tolist()),
    }


def write_card(folder: Path, config: Config, num_classes: int, class_names: list[str] | None) -> None:
    values = _values(config)
    fixed = {"channels": "RGB", "layout": "NCHW", "pixel_range": [0, 255]}
    card = {
        "version": VERSION,
        "arch": values["model.arch"],
        "arguments": values["model.arguments"],
        "num_classes": num_classes,
        "class_names": class_names,
        "preprocessing": fixed | {name: values[key] for name, key in _PREPROCESSING.items()},
        "validation": {name: values[key] for name, key in _VALIDATION.items()},
    }
    write_json(folder / MODEL_CARD, card)


def read_card(folder: Path) -> Card:
    """A run's card, brought up to the current version."""
    path = folder / MODEL_CARD
    if not path.is_file():
        runs = sorted(str(card.parent) for card in folder.glob(f"*/{MODEL_CARD}"))
        hint = f"Name one of the runs in it, such as {runs[-1]}." if runs else "Name the folder that training printed."
        raise ConfigError(f"{folder} is not a run folder: it has no {MODEL_CARD}. {hint}")
    try:
        card = json.loads(path.read_bytes())
        if card["version"] == 1:
            card |= {"version": VERSION, "arguments": {}, "validation": _validation_in_params(folder)}
        if card["version"] == VERSION:
            Config().with_values(settings_in(card))
            if (names := card["class_names"]) is not None and list(map(type, names)) != [str] * card["num_classes"]:
                raise ValueError("There should be a name for each class")
            return card
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{path} is damaged. Running the training command again rewrites it.") from error
    raise ConfigError(f"{path} has version {card['version']}, which this release cannot read. Upgrade ffcv-pipeline.")


def card_beside(weights: str | None) -> Card | None:
    """The card in the folder of a file of weights. Other tools use the name too, and their files are passed over."""
    if weights is None or not os.path.isfile(weights) or not (path := Path(weights).with_name(MODEL_CARD)).is_file():
        return None
    is_ours = path.with_name(PARAMS).exists() or b'"center_crop_ratio"' in path.read_bytes()
    return read_card(path.parent) if is_ours else None


def settings_of_run(file: str | Path | None) -> dict[str, Any]:
    """Every key of the run that a file of weights or a checkpoint lies in. It is empty if there is no such run."""
    if file is None or not os.path.isfile(file) or not (path := Path(file).with_name(PARAMS)).is_file():
        return {}
    with suppress(ValueError):  # Other tools use the name too.
        if isinstance(settings := json.loads(path.read_bytes()), dict):
            return settings
    return {}


def settings_in(card: Card) -> dict[str, Any]:
    """The config keys under which the run validated its weights."""
    return {
        **{f"model.{name}": card[name] for name in ("arch", "arguments", "num_classes")},
        **{key: card["preprocessing"][name] for name, key in _PREPROCESSING.items()},
        **{key: card["validation"][name] for name, key in _VALIDATION.items()},
    }


def differences(card: Card, config: Config) -> dict[str, tuple[Any, Any]]:
    """The card's value and the config's, for each key that differs and would change the accuracy."""
    then, now = settings_in(card), _values(config)
    changed = {}
    for key in (*_PREPROCESSING.values(), "validation.lr_tta", "model.arguments"):
        is_text = isinstance(then[key], str | dict)
        if not (then[key] == now[key] if is_text else np.allclose(then[key], now[key])):
            changed[key] = then[key], now[key]
    return changed


def ask_for_factory(card: Card, flag: str) -> None:
    """A run folder may come from anyone, so it never decides what is imported."""
    if card["arch"].endswith(GIVEN):
        raise ConfigError(
            f"This run's model was a {card['arch']}. Name a function that makes it: {flag}=package.module:factory."
        )
    if card["arch"].startswith("__main__:"):
        raise ConfigError(
            f"This run's factory, {card['arch']}, stood in a script or a notebook. Put it in a module that can be "
            f"imported, and name it: {flag}=package.module:factory."
        )
    if is_own_code(card["arch"]):
        raise ConfigError(
            f"This run's model comes from the factory {card['arch']}, and a run folder alone never imports code. "
            f"If you trust that factory and the arguments in {MODEL_CARD}, pass {flag}={card['arch']}."
        )


def weights_in(folder: Path, *, best: bool) -> Path:
    """A run's final weights, or its best ones if those are asked for or the run is unfinished."""
    names = [BEST_WEIGHTS] if best else [FINAL_WEIGHTS, BEST_WEIGHTS]
    path = next((folder / name for name in names if (folder / name).exists()), None)
    if path is None:
        raise ConfigError(
            f"{folder} has no {' or '.join(names)} yet. A run writes its best weights when it validates, and its "
            "final ones at its end."
        )
    return path


def _values(config: Config) -> dict[str, Any]:
    return config.flat() | {f"data.{name}": values for name, values in normalisation(config).items()}


def _validation_in_params(folder: Path) -> dict[str, Any]:
    values = Config().flat()
    if (folder / PARAMS).is_file():
        values |= json.loads((folder / PARAMS).read_bytes())
    return {name: values[key] for name, key in _VALIDATION.items()}
