"""Starting weights: fetching them, whoever saved them, and fitting them to the model."""

import errno
import json
import re
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from ..._utils.extras import require
from ..._utils.machine import translate_resource_errors
from ...errors import ConfigError, ResourceError
from ..config import TIMM, Config, is_own_code, is_torchvision
from ..messages import first_line, say, warn
from ..run.folder import is_zip, passes_crc_check
from .architectures import build_model, find_heads, pretrained_timm_model, timm_description, torchvision_weights
from .card import card_beside, normalisation
from .checks import initialize_lazy_layers
from .classes import are_imagenet_wnids, imagenet_classes
from .layers import add_blurpool, has_blurpool

Weights = dict[str, Any]  # Tensors, and any extra state of a module.
_HUB = "hf-hub:"


class HubError(ConfigError):
    """A file could not be fetched from the Hugging Face Hub."""


def starting_model(config: Config, num_classes: int, given: nn.Module | None = None) -> tuple[nn.Module, bool]:
    """The model that a new run begins with, and whether its head is a trained one."""
    blurred = trained_head = False
    if config.model.pretrained and config.model.arch.startswith(TIMM):
        model, theirs = pretrained_timm_model(config.model.arch, num_classes, config.model.arguments)
        if not (trained_head := theirs == num_classes):
            _start_new_head(model, find_heads(model, config), theirs, num_classes, config)
    else:
        model = given if given is not None else build_model(config.model.arch, num_classes, config.model.arguments)
        initialize_lazy_layers(model, config)
        if config.has_starting_weights:
            weights = _fetch(config)
            if blurred := has_blurpool(weights):
                add_blurpool(model)
            trained_head = _load(model, _with_plain_names(weights, model.state_dict()), config)
    if blurred and not (config.training.use_blurpool or config.training.eval_only):
        say("The starting weights were trained with BlurPool, so the model has it.")
    elif config.has_starting_weights and config.training.use_blurpool and not blurred:
        warn(
            "The starting weights were trained without BlurPool, and adding it lowers their accuracy until they "
            "are retrained. To leave it out, pass --training.use_blurpool=0."
        )
    if config.training.use_blurpool and not blurred:
        add_blurpool(model)
    return model, trained_head


def read_weights(path: Path) -> Weights:
    """The tensors in a file. Nothing in the file is executed."""
    if not path.is_file():
        hint = f"Name a file in it, such as {path / 'final_weights.pt'}." if path.is_dir() else "Check the path."
        raise ConfigError(f"There is no file of weights at {path}. {hint}")
    safetensors = path.suffix == ".safetensors" and require("safetensors.torch", "hub", "Reading safetensors")
    _check_crc(path, "Copy it again, or take the weights from the run's checkpoint.pt.")
    try:
        with translate_resource_errors(f"loading {path}"), warnings.catch_warnings(action="ignore"):
            saved = safetensors.load_file(path) if safetensors else torch.load(path, "cpu", weights_only=True)
    except (PermissionError, ResourceError):
        raise
    except Exception as error:  # Unpickling damaged bytes can raise nearly anything.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # A wild seek gives EINVAL.
            raise ConfigError(f"{path} could not be read ({error.strerror}). Check its storage.") from error
        raise ConfigError(
            f"{path} is damaged, or holds more than tensors, and loading such a file could run code from it. "
            "Copy it again, or save it with torch.save(model.state_dict(), ...)."
        ) from error
    for wrapper in ("model", "state_dict", "model_state_dict"):
        if isinstance(saved, dict) and isinstance(saved.get(wrapper), dict):
            saved = saved[wrapper]
    weights = {str(name): value for name, value in saved.items()} if isinstance(saved, dict) else {}
    if not weights or not all(isinstance(weights[name], Tensor) or name.endswith("_extra_state") for name in weights):
        raise ConfigError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), ...).")
    return weights


def _check_crc(path: Path, fix: str) -> None:
    """Safetensors and the files of torch before 1.6 have none."""
    with translate_resource_errors(f"loading {path}"), path.open("rb") as file:
        if is_zip(file) and not passes_crc_check(file):
            raise ConfigError(f"{path} is damaged: its contents do not match their checksums. {fix}")


def classes_of_weights(config: Config, in_dataset: list[str] | None) -> list[str] | None:
    """The names of the starting weights' outputs, where they are known."""
    model, imagenet = config.model, imagenet_classes()
    if card := card_beside(model.weights):
        return card["class_names"]
    if model.pretrained and not model.arch.startswith(TIMM):
        described: dict[str, Any] = {"num_classes": len(imagenet)}
    elif model.pretrained:
        described = timm_description(model.arch)
    elif model.weights and model.weights.startswith(_HUB):
        described = _hub_config(model.weights)
    else:  # Nothing says what a bare file was trained on, but 1,000 outputs that are scored on wnids are ImageNet's.
        described = {"num_classes": model.num_classes} if in_dataset and are_imagenet_wnids(in_dataset) else {}
    if isinstance(names := described.get("label_names"), list):
        return list(map(str, names))
    return imagenet if described.get("num_classes") == len(imagenet) else None


def _with_plain_names(weights: Weights, wanted: Container[str]) -> Weights:
    """Without what wrappers and older models have added to the names, unless the model itself has them so."""
    plain = {}
    for name, value in weights.items():
        while name not in wanted and name.startswith(("module.", "_orig_mod.")):  # From DDP and torch.compile.
            name = name.partition(".")[2]
        if name not in wanted:
            name = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", name)  # As DenseNet's were published.
        if name in wanted or not name.startswith(("aux1.", "aux2.", "AuxLogits.")):
            plain[name] = value
    return plain


def _fetch(config: Config) -> Weights:
    source = config.model.weights
    if source is None:
        return _from_torchvision(config.model.arch)
    return _from_hub(source, config) if source.startswith(_HUB) else read_weights(Path(source))


def _from_torchvision(arch: str) -> Weights:
    chosen = torchvision_weights(arch)
    if (cached := Path(torch.hub.get_dir(), "checkpoints", Path(chosen.url).name)).is_file():
        _check_crc(cached, "Delete it, and it will be downloaded again.")
    try:
        with translate_resource_errors(f"loading {chosen.url}"):
            return chosen.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except ResourceError:
        raise
    except Exception as error:
        raise ConfigError(
            f"model.pretrained: torchvision's weights could not be fetched ({first_line(error)}). "
            f"Download {chosen.url} elsewhere, and pass it as --model.weights=FILE instead."
        ) from error


def _hub_file(source: str, name: str) -> Path:
    hub = require("huggingface_hub", "hub", "Fetching hf-hub: weights")
    try:
        return Path(hub.hf_hub_download(source.removeprefix(_HUB), name))
    except Exception as error:  # The client's errors have no common base, and they change with its HTTP library.
        raise HubError(
            f"model.weights: {source} could not be fetched ({first_line(error)}). Check the name and the "
            "network, or download its model.safetensors elsewhere and pass that file."
        ) from error


def _hub_config(repository: str) -> dict[str, Any]:
    path = _hub_file(repository, "config.json")
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"model.weights: the config.json of {repository} is damaged. Download its model.safetensors, and pass "
            "that file with its preprocessing."
        ) from error


def hub_preprocessing(source: str | None) -> dict[str, Any]:
    """What a repository says of its weights, in timm's terms. It is empty for weights from anywhere else."""
    if not (source and source.startswith(_HUB)):
        return {}
    described = _hub_config(source)
    return described.get("pretrained_cfg", described)  # Older repositories have it at the top.


def _from_hub(repository: str, config: Config) -> Weights:
    arch, expected = _hub_config(repository).get("architecture"), hub_preprocessing(repository)
    if is_torchvision(config.model.arch) and arch != config.model.arch and arch in torchvision.models.list_models():
        raise ConfigError(f"{repository} is a {arch}, but model.arch is {config.model.arch}. Set it to {arch}.")
    if expected.get("interpolation") in {"bilinear", "bicubic"} - {config.data.interpolation}:
        warn(
            f"{repository} was trained on {expected['interpolation']} resizing, but data.interpolation is "
            f"{config.data.interpolation}. Pass --data.interpolation={expected['interpolation']} to match it."
        )
    for name, ours in normalisation(config).items():
        if any(abs(255 * theirs - value) > 1 for theirs, value in zip(expected.get(name, ()), ours, strict=False)):
            theirs = ",".join(f"{255 * value:g}" for value in expected[name])
            warn(f"{repository} expects another {name}, so it starts less accurate. Pass --data.{name}={theirs}.")
    return read_weights(_hub_file(repository, "model.safetensors"))


def _load(model: nn.Module, weights: Weights, config: Config) -> bool:
    """Load everything but a head of another size, and say whether the head was loaded."""
    fresh = model.state_dict()
    all_fit = all(name in weights and _shape(weights[name]) == _shape(value) for name, value in fresh.items())
    heads = [] if all_fit else find_heads(model, config)
    head = [name for name in fresh if name.startswith(tuple(f"{module}." for module in heads))]
    # Files from before torch 0.4.1 have no counters.
    body = [name for name in fresh if name not in head and not name.endswith("num_batches_tracked")]
    mismatches = [f"{name} is missing" for name in body if name not in weights]
    mismatches += [f"{name} is left over" for name in weights if name not in fresh]
    mismatches += [
        f"{name} has shape {_shape(weights[name])}, not {_shape(fresh[name])}"
        for name in body
        if name in weights and _shape(weights[name]) != _shape(fresh[name])
    ]
    if mismatches:
        fix = "Set model.arch to the architecture that they were trained for"
        if is_own_code(config.model.arch):
            fix += ", or model.head to the module that should be new"
        raise ConfigError(
            f"The weights in {config.model.weights} do not fit {config.model.arch}: {mismatches[0]} "
            f"({len(mismatches)} such differences). {fix}."
        )
    head_fits = all(name in weights and _shape(weights[name]) == _shape(fresh[name]) for name in head)
    if not head_fits:
        last = next(
            name for name in reversed(head) if name not in weights or _shape(weights[name]) != _shape(fresh[name])
        )
        _start_new_head(model, heads, len(weights.get(last, ())), len(fresh[last]), config)
        weights = {name: value for name, value in weights.items() if name not in head}
    model.load_state_dict(fresh | weights)
    return head_fits


def _shape(value: Any) -> tuple[int, ...] | None:
    return tuple(value.shape) if isinstance(value, Tensor) else None


def _start_new_head(model: nn.Module, heads: list[str], theirs: int, ours: int, config: Config) -> None:
    sizes = f"The starting weights have {theirs} classes and this run has {ours}"
    keep = f"If the classes are some of the weights' own, pass --model.num_classes={theirs}."
    if config.training.eval_only:
        raise ConfigError(f"{sizes}, and a new head is not worth validating. {keep}")
    # From zero, even the first few steps decide the predictions, which random weights would drown out.
    for head in () if is_own_code(config.model.arch) else map(model.get_submodule, heads):
        for parameter in head.parameters() if type(head) is nn.Linear else ():
            nn.init.zeros_(parameter)
    say(f"{sizes}, so the head ({', '.join(heads)}) is replaced by a new one. {keep if theirs > ours else ''}")
