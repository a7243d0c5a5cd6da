"""The public surface as plain data, and the ways in which a later one can break a program written for it."""

import enum
import importlib
import inspect
import pkgutil
import typing
from unittest import mock

import numpy as np
import torch
import typer

import ffcv_pipeline
from ffcv_pipeline import cli, fields, transforms
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.training.config import KEYS
from ffcv_pipeline.training.config.files import RECIPES
from tests.released import loader_cases, stage_cases
from tests.released.batches import load

# Users import from these, and from each module in them that has an `__all__` and no leading underscore.
PUBLIC = "errors fields loader pipeline presets profiling reader transforms traversal_order writer".split()  # noqa: SIM905
PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__", "__next__")
INTERNAL_ATTRIBUTES = ("tables",)  # A Reader's, for the package's own use. No document of a release names it.
REQUIRED = "<required>"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def describe(files):
    modules = {name: importlib.import_module(name) for name in _module_names()}
    names = {name: sorted(module.__all__) for name, module in modules.items() if hasattr(module, "__all__")}
    objects = {name: getattr(modules[module], name) for module in reversed(names) for name in names[module]}
    return {
        "modules": {
            module: {name: _identity(getattr(modules[module], name)) for name in names[module]} for module in names
        },
        "objects": {_identity(value): _describe(value) for value in objects.values() if _is_definition(value)},
        "attributes": {name: _attributes(value) for name, value in instances(files).items()},
        "commands": _commands(),
        "config": {name: {"default": key.default, "choices": _choices(key.annotation)} for name, key in KEYS.items()},
        "recipes": sorted(path.stem for path in RECIPES.glob("*.yaml")),
    }


def instances(files):
    """An object of each class whose attributes a program may read."""
    stages = [*(stage_cases.GEOMETRY | stage_cases.COLOUR | stage_cases.CROP_DECODERS).values()]
    stages += [(label_half, arguments) for _, label_half, arguments in stage_cases.MIXERS.values()]
    loader = load(files["mixed"])
    made = [
        *(cls(*arguments) for cls, arguments in stages),
        *(transforms.Convert(np.int8), transforms.View(np.int8), transforms.ToDevice("cpu"), transforms.ToTorchImage()),
        *(transforms.Squeeze(1), transforms.MixupToOneHot(3), transforms.ReplaceLabel([0], 1)),
        transforms.ModuleWrapper(torch.nn.Flatten()),
        *(fields.RGBImageField(), fields.NDArrayField(np.int8, 2), fields.TorchTensorField(torch.int8, 2)),
        *(loader, loader.stats, loader.traversal_order, loader_cases.preset(files["mixed"]), Reader(files["mixed"])),
        ffcv_pipeline.DatasetWriter(files["mixed"].with_name("unwritten.ffcv"), {"label": fields.IntField()}),
        ffcv_pipeline.pipeline.PipelineSpec("image"),
    ]
    return {type(value).__name__: value for value in made}


def breaks(old, new, where=""):
    """A line for each thing in `old` that `new` has lost or changed. What `new` adds is no break."""
    if where.endswith("/parameters"):
        return [f"{where}: {problem}" for problem in _signature_breaks(old, new)]
    if where.endswith("/abstract"):  # One more of these would stop a user's subclass from being built.
        return [f"{where} has gained {name}" for name in new if name not in old]
    if isinstance(old, dict) and isinstance(new, dict):
        lost = [f"{where}/{key} is gone" for key in old if key not in new]
        return lost + [line for key in old if key in new for line in breaks(old[key], new[key], f"{where}/{key}")]
    if isinstance(old, list) and isinstance(new, list):
        return [f"{where} has lost {item}" for item in old if item not in new]
    return [] if old == new or old == REQUIRED else [f"{where} was {old!r}, and is {new!r}"]


def _signature_breaks(old, new):
    by_name = {name: (kind, default) for name, kind, default in new}
    positions = [name for name, kind, _ in new if kind in POSITIONAL]
    kinds = {kind for _, kind, _ in new}
    for position, (name, kind, default) in enumerate(old):
        if name.startswith("_"):  # It was never public.
            continue
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        elif kind in POSITIONAL and positions[position : position + 1] != [name]:
            yield f"{name} is no longer argument {position + 1}"
        elif kind != "POSITIONAL_ONLY" and by_name[name][0] == "POSITIONAL_ONLY":
            yield f"{name} can no longer be given by name"
        elif default not in (REQUIRED, by_name[name][1]):
            yield f"the default of {name} was {default}, and is {by_name[name][1]}"
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and default == REQUIRED and not kind.startswith("VAR_"):
            yield f"{name} is new, and has no default"


def _module_names():
    yield "ffcv_pipeline"
    for name in PUBLIC:
        module = importlib.import_module(f"ffcv_pipeline.{name}")
        yield module.__name__
        for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
            if not child.name.startswith("_"):
                yield f"{module.__name__}.{child.name}"


def _is_definition(value):
    return inspect.isclass(value) or inspect.isfunction(value)


def _identity(value):
    if _is_definition(value):
        return value.__name__
    if isinstance(value, np.ndarray | np.dtype):
        return str(value.tolist() if isinstance(value, np.ndarray) else value.descr)
    return "a value"


def _describe(value):
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    described = {"bases": sorted(base.__name__ for base in value.__mro__[1:] if _is_public_class(base))}
    if issubclass(value, enum.Enum):
        return described | {"members": {member.name: member.value for member in value}}
    if not issubclass(value, Exception):
        described["parameters"] = parameters(value)
    ours = [base for base in value.__mro__ if base.__module__.startswith("ffcv_pipeline")]
    names = {name for base in ours for name in vars(base) if name in PROTOCOLS or not name.startswith("_")}
    return described | {
        "abstract": sorted(getattr(value, "__abstractmethods__", ())),
        "members": {name: _member(value, name) for name in sorted(names)},
    }


def _is_public_class(cls):
    homes = ("errors", "fields", "fields.decoders", "loader", "pipeline", "traversal_order")
    exported = (getattr(importlib.import_module(f"ffcv_pipeline.{home}"), cls.__name__, None) for home in homes)
    return cls.__module__ == "builtins" or any(found is cls for found in exported)


def _member(cls, name):
    static = inspect.getattr_static(cls, name)
    if inspect.isroutine(getattr(cls, name)) and not hasattr(static, "attrname"):  # A cached_property has that.
        skipped = 1 if inspect.isfunction(static) else 0
        return {"parameters": parameters(getattr(cls, name))[skipped:]}
    return {"assignable": True} if getattr(static, "fset", None) else {}


def parameters(function):
    return [
        [name, parameter.kind.name, REQUIRED if parameter.default is parameter.empty else repr(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def _attributes(value):
    names = (name for name in dir(value) if not name.startswith("_") and name not in INTERNAL_ATTRIBUTES)
    return sorted(name for name in names if hasattr(value, name))


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _commands():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
        cli.main()
    group = typer.main.get_command(call.call_args.args[0])
    return {name: _flags(command) for name, command in group.commands.items()}


def _flags(command):
    """An option is known by each of its spellings, and an argument by its position."""
    flags, position = {}, 0
    for parameter in command.params:
        described = {
            "default": REQUIRED if parameter.required else str(getattr(parameter.default, "value", parameter.default)),
            "takes a value": not getattr(parameter, "is_flag", False),
        }
        if parameter.multiple or parameter.nargs == -1:
            described["repeats"] = True
        if parameter.param_type_name == "argument":
            position += 1
            flags[f"argument {position}"] = described
        else:
            flags |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], described)
    return flags
