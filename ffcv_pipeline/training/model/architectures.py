"""Building the model that `model.arch` names, checking its input sizes, and finding its head."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import import_module
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from ..._utils.extras import require
from ..._utils.machine import translate_resource_errors
from ...errors import ConfigError, Error
from ..config import GIVEN, TIMM, Config, is_own_code, is_torchvision
from ..messages import first_line, nearest
from .layers import logits_in

# One output only, and the input scaling that torchvision's weights for these two expect.
_INCEPTION_ARGUMENTS = {"aux_logits": False, "transform_input": True, "init_weights": True}


def build_model(arch: str, num_classes: int = 1000, arguments: Mapping[str, Any] | None = None) -> nn.Module:
    """A freshly initialised classifier."""
    check_architecture(arch)
    arguments = {**(arguments or {}), "num_classes": num_classes}
    if is_own_code(arch):
        return _call_factory(arch, arguments)
    try:
        if arch.startswith(TIMM):
            return _timm().create_model(arch.removeprefix(TIMM), **arguments)
        defaults = _INCEPTION_ARGUMENTS if arch in ("googlenet", "inception_v3") else {}
        return torchvision.models.get_model(arch, **defaults | arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise ConfigError(
            f"{arch} cannot be built ({first_line(error)}). Check model.arguments; --model.arguments=none drops any "
            "that a recipe has set."
        ) from error


def check_architecture(arch: str) -> None:
    if arch.endswith(GIVEN):
        raise ConfigError(
            f"model.arch stands for a {arch}. Pass that as model= again, or name a function that makes it: "
            "--model.arch=package.module:factory."
        )
    if arch.startswith(TIMM):
        timm_description(arch)
    elif is_own_code(arch):
        import_factory(arch)
    elif arch not in (known := torchvision.models.list_models(module=torchvision.models)):
        raise ConfigError(
            f"model.arch: torchvision has no classification model {arch!r}. Did you mean {nearest(arch, known)}? "
            "For others, write timm:NAME or package.module:factory."
        )


def timm_description(arch: str) -> dict[str, Any]:
    """timm's `pretrained_cfg`, which has the preprocessing of the model's weights. It needs no network."""
    timm, name = _timm(), arch.removeprefix(TIMM)
    if not timm.is_model(name):
        raise ConfigError(
            f"model.arch: timm has no model {name!r}. Did you mean {TIMM}{nearest(name, timm.list_models())}?"
        )
    try:
        described = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*") or [name.partition(".")[0]]
        raise ConfigError(
            f"model.arch: timm has no weights {name!r}. Did you mean {TIMM}{nearest(name, known)}?"
        ) from error
    return described.to_dict() if described else {}


def torchvision_weights(arch: str) -> Any:
    """Those that `model.pretrained` stands for."""
    published = torchvision.models.get_model_weights(arch)
    return getattr(published, "IMAGENET1K_V1", published.DEFAULT)


def pretrained_timm_model(arch: str, num_classes: int, arguments: Mapping[str, Any]) -> tuple[nn.Module, int]:
    """The model, and the number of classes that its weights have. With any other number, its head is new."""
    try:
        with translate_resource_errors(f"loading the weights of {arch}"):
            model = _timm().create_model(arch.removeprefix(TIMM), pretrained=True, num_classes=num_classes, **arguments)
    except Error:
        raise
    except Exception as error:  # The hub's errors have no common base.
        raise ConfigError(
            f"model.pretrained: {arch} could not be built with timm's weights ({first_line(error)}). Check "
            "model.arguments and the network, or download its model.safetensors and pass that as --model.weights=FILE."
        ) from error
    return model, timm_description(arch).get("num_classes", 0)


def import_factory(arch: str) -> Callable[..., Any]:
    """The working directory is searched too, last, as it would be under `python -m`."""
    module, _, name = arch.partition(":")
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", arch) or module.endswith(".py"):
        raise ConfigError(
            f"model.arch is {arch!r}, but a factory is written package.module:factory. For the function `make` in "
            "models/net.py, that is models.net:make. Weights from the Hugging Face Hub go in model.weights."
        )
    if not {"", os.getcwd()} & set(sys.path):
        sys.path.append(os.getcwd())
    try:
        imported = import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"model.arch: {module} could not be imported ({first_line(error)}). It must be installed, in the working "
            "directory or on PYTHONPATH, with all that it imports."
        ) from error
    try:
        factory: Any = reduce(getattr, name.split("."), imported)
    except AttributeError:
        factory = None
    if not callable(factory) or isinstance(factory, nn.Module):
        raise ConfigError(
            f"model.arch: {module} ({getattr(imported, '__file__', None) or 'no file'}) has no function or class "
            f"{name}. Name one that takes num_classes and returns a torch.nn.Module."
        )
    return factory


def _call_factory(arch: str, arguments: dict[str, Any]) -> nn.Module:
    """What the factory itself raises keeps its traceback, which leads to the user's own code."""
    factory = import_factory(arch)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise ConfigError(
            f"{arch} cannot be called with {', '.join(sorted(arguments))} ({first_line(error)}). It gets num_classes "
            "and model.arguments, by name."
        ) from error
    model = factory(**arguments)
    if not isinstance(model, nn.Module):
        raise ConfigError(f"{arch} returned a {type(model).__name__}, but it should return a torch.nn.Module.")
    return model


def _timm() -> Any:
    return require("timm", "timm", "A timm: model")


def blank_images(model: nn.Module, side: int) -> torch.Tensor:
    """A batch of one, as validation's last may be, on the model's device."""
    device = next((parameter.device for parameter in model.parameters()), None)
    return torch.zeros(1, 3, side, side, device=device)


@torch.no_grad()
def check_size(model: nn.Module, config: Config, key: str, side: int) -> tuple[int, ...]:
    """Returns the shape of the logits."""
    model.eval()  # A model that overrides `train` may not return itself.
    try:
        output = model(blank_images(model, side))
    except (RuntimeError, AssertionError, ValueError) as error:
        fix = f"Change {key}"
        if re.search(r"to have \d+ channels, but got 3|should be the same|same dtype|expected scalar type", str(error)):
            fix = "A model must take float32 RGB images, of shape (batch, 3, height, width)"
        elif is_own_code(config.model.arch):
            fix += " if it needs another size. Otherwise correct its forward pass"
        raise ConfigError(
            f"{config.model.arch} cannot take an image of {side} px ({first_line(error)}). {fix}."
        ) from error
    return tuple(logits_in(output).shape)


def find_heads(model: nn.Module, config: Config) -> list[str]:
    """The names of its modules. A distilled model has two."""
    modules = dict(model.named_modules())
    if (named := config.model.head) is not None:
        if named not in modules:
            raise ConfigError(f"model.head: the model has no module {named!r}. Did you mean {nearest(named, modules)}?")
        return [named]
    layers = [name for name, module in modules.items() if isinstance(module, nn.Linear | nn.Conv2d)]
    if is_torchvision(config.model.arch):  # Each of them declares it last.
        return layers[-1:]
    declared = getattr(model, "pretrained_cfg", {}).get("classifier") or ()  # As timm's models do.
    declared = [declared] if isinstance(declared, str) else declared
    if found := [name for name in declared if name in modules] or _last_before_logits(model, layers, config):
        return found
    raise ConfigError(f"The head of {config.model.arch} is no linear or convolutional layer. Name it in model.head.")


def _last_before_logits(model: nn.Module, layers: list[str], config: Config) -> list[str]:
    """Of the layers that the logits depend on, the last to run. An unused or auxiliary one may be declared later."""
    outputs: list[tuple[str, Tensor]] = []

    def watch(name: str) -> Any:
        return model.get_submodule(name).register_forward_hook(lambda _, __, output: outputs.append((name, output)))

    name = "validation.resolution" if config.training.eval_only else "resolution.max_res"
    check_size(model, config, name, config.flat()[name])
    hooks = [watch(layer) for layer in layers]
    try:
        with torch.enable_grad():
            logits = logits_in(model(blank_images(model, config.flat()[name]).requires_grad_()))
            for layer, output in reversed(outputs):
                if output.requires_grad:
                    [gradient] = torch.autograd.grad(logits.sum(), output, retain_graph=True, allow_unused=True)
                    if gradient is not None:
                        return [layer]
    finally:
        for hook in hooks:
            hook.remove()
    return []
