"""Reading a config from YAML files, `--section.key=value` arguments and dicts.

Scalars stay text until pydantic converts each to its key's type. So `5e-5` is a number and a run named `007` or `no`
keeps its name, whatever YAML would have made of them, and a file and the command line follow the same rules.
(pydantic-settings would read that name as 7, keep the last of two equal keys, and split `train-{0,1}.ffcv` in two.)
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import yaml
from pydantic import ValidationError

from ..._utils.credentials import without_credentials
from ..._utils.text import decode_text
from ...errors import ConfigError
from ..messages import nearest, warn
from . import arguments as model_arguments
from .keys import KEYS, Config

_IGNORED_KEYS = ("training.bn_wd", "data.gpu")
_DATASET_KEYS = ("data.train_dataset", "data.val_dataset")
_PATH_KEYS = (*_DATASET_KEYS, "data.classes", "data.images", "data.cache_dir", "logging.folder", "model.weights")
_NUMBERS_KEYS = ("data.mean", "data.std", "augmentation.crop_scale")
_ARGUMENTS = "model.arguments"
_PACKAGE = Path(__file__).parents[2]
# Inside the package once installed, and beside it in a checkout.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class Assignment(NamedTuple):
    """A value given to a key, and the file and line, or the command line, that gave it."""

    name: str
    value: Any
    origin: str


def load_config(files: Sequence[str], arguments: Sequence[str] = ()) -> Config:
    """The defaults, overridden by each file in turn and then by the arguments."""
    given = [setting for file in files for setting in _read(_find(file, Path()))]
    return build_config([*given, *parse_arguments(arguments)])


def assignments_in(source: Any) -> list[Assignment]:
    """From a recipe's name, a path, or a dict that is laid out like a file or has `section.key` names."""
    if isinstance(source, str | os.PathLike):
        return _read(_find(os.fspath(source), Path()))
    if not isinstance(source, Mapping):
        raise ConfigError(f"The config is a {type(source).__name__}. Give a recipe's name, a path or a dict.")
    given = assignments_in(source["extends"]) if "extends" in source else []
    for name, value in source.items():
        if name != "extends":
            is_section = "." not in str(name) and isinstance(value, Mapping)
            values = {f"{name}.{key}": member for key, member in value.items()} if is_section else {str(name): value}
            given += [Assignment(key, _plain(member), "the config") for key, member in values.items()]
    return given


def build_config(given: Sequence[Assignment]) -> Config:
    """The defaults, overridden by each assignment in turn. Those to `model.arguments` add up, name by name."""
    settings: dict[str, Assignment] = {}
    for setting in given:
        if setting.name in _IGNORED_KEYS:
            warn(f"{setting.origin}: {setting.name} is ignored, as it is by FFCV. You can remove it.")
        elif _is_argument(setting.name):
            name = setting.name.removeprefix(_ARGUMENTS).removeprefix(".")
            earlier = settings[_ARGUMENTS].value if _ARGUMENTS in settings else {}
            merged = model_arguments.merged(earlier, {name: setting.value} if name else setting.value, setting.origin)
            settings[_ARGUMENTS] = Assignment(_ARGUMENTS, merged, setting.origin)
        elif setting.name not in KEYS:
            shown = without_credentials(setting.name)
            raise ConfigError(f"{setting.origin}: there is no key {shown}. {_suggest_key(setting.name)}")
        else:
            settings[setting.name] = setting
    sections: dict[str, dict[str, Any]] = {}
    for setting in settings.values():
        section, name = setting.name.split(".")
        sections.setdefault(section, {})[name] = _prepared(setting)
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        raise ConfigError(without_credentials(_explain(error, settings))) from None


def _is_argument(name: str) -> bool:
    return name == _ARGUMENTS or name.startswith(f"{_ARGUMENTS}.")


def _plain(value: Any) -> Any:
    """Paths as text, and tuples and arrays as lists."""
    if isinstance(value, Mapping):
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _find(name: str, folder: Path, extended_by: Path | None = None) -> Path:
    """A file as seen from `folder`, or else the recipe of that name, with or without `configs/` and `.yaml`."""
    path = Path(os.path.expanduser(name))
    places = [folder / path] + ([RECIPES / path.name] if str(path.parent) in (".", "configs") else [])
    for place in places:
        for candidate in (place, Path(f"{place}.yaml")):
            if candidate.exists() and not candidate.is_dir() and not (extended_by and candidate.samefile(extended_by)):
                return candidate
    recipes = sorted(recipe.stem for recipe in RECIPES.glob("[!_]*.yaml"))
    raise ConfigError(
        (f"{extended_by} extends {name}, which" if extended_by else name)
        + f" is neither a file nor a recipe. The nearest recipe is {nearest(path.stem, recipes)}. "
        f"There are: {', '.join(recipes)}."
    )


def _read(path: Path, descendants: tuple[Path, ...] = ()) -> list[Assignment]:
    """A file's settings, after those of the file that it `extends`."""
    if path.resolve() in descendants:
        raise ConfigError(f"{path} ends up extending itself. Remove one of the `extends` lines.")
    settings: dict[str, Assignment] = {}
    for document in _parse(path):
        for setting in _settings(document, path):
            if setting.name in settings:
                raise ConfigError(
                    f"{setting.origin}: {setting.name} is set already ({settings[setting.name].origin}). Keep one."
                )
            settings[setting.name] = setting
    if not settings:
        raise ConfigError(f"{path} sets nothing. A config file has lines such as `training:` and `  epochs: 16`.")
    inherited = []
    if base := settings.pop("extends", None):
        inherited = _read(_find(str(base.value), path.parent, path), (*descendants, path.resolve()))
    return [*inherited, *settings.values()]


def _parse(path: Path) -> list[yaml.Node]:
    with path.open("rb") as file:
        data = file.read(2**20 + 1)
    if len(data) > 2**20:
        raise ConfigError(f"{path} is too large to be a config. --config-file takes a YAML file or a recipe's name.")
    text = decode_text(data, path, error_type=ConfigError, advice="Save it as UTF-8.")
    if found := re.search(r"^ *([\w.]+:)?[\t\N{NO-BREAK SPACE}]", text, re.MULTILINE):  # As pasted from a web page.
        line = text.count("\n", 0, found.end()) + 1
        raise ConfigError(f"{path}, line {line}: YAML allows no tab or no-break space here. Use plain spaces.")
    try:
        return [document for document in yaml.compose_all(text, model_arguments.YamlLoader) if not _is_null(document)]
    except yaml.reader.ReaderError as error:
        line, problem = text.count("\n", 0, error.position) + 1, "it holds a control character"
    except yaml.MarkedYAMLError as error:
        unfinished = error.context_mark if (error.context or "").startswith("while scanning") else None
        mark = unfinished or error.problem_mark
        line, problem = mark.line + 1 if mark else 1, str(error.problem)
    raise ConfigError(f"{path}, line {line}: this is not valid YAML ({problem}). Check its colon and its indentation.")


def _settings(node: yaml.Node, path: Path, section: str = "") -> Iterator[Assignment]:
    if not isinstance(node, yaml.MappingNode):
        raise ConfigError(
            f"{path}, line {node.start_mark.line + 1}: expected `key: value` lines, with a space after each colon"
            + (f", indented under `{section}:`." if section else ".")
        )
    for key, value in node.value:
        name = f"{section}.{key.value}" if section else str(key.value)
        origin = f"{path}, line {key.start_mark.line + 1}"
        if name in Config.model_fields and _is_null(value):
            continue
        if _is_argument(name):
            yield Assignment(name, model_arguments.from_node(value, origin), origin)
        elif name in Config.model_fields or (not section and name not in KEYS and isinstance(value, yaml.MappingNode)):
            yield from _settings(value, path, name)
        elif isinstance(value, yaml.ScalarNode):
            yield Assignment(name, None if _is_null(value) else value.value, origin)
        elif isinstance(value, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in value.value):
            yield Assignment(name, [item.value for item in value.value], origin)
        else:
            raise ConfigError(f"{origin}: {name} takes a value, not more keys. Check the indentation below it.")


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def parse_arguments(arguments: Sequence[str]) -> Iterator[Assignment]:
    """Not argparse, which refuses `--logging.run_name -x`, nor Click, which takes the next flag for a missing value."""
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--"):
            raise ConfigError(
                f"Unexpected argument {without_credentials(argument)!r}. Settings are written --section.key=value, "
                "and a recipe or a file follows --config-file."
            )
        value: Any
        name, equals, value = argument[2:].partition("=")
        name = name.replace("-", "_")
        if not equals and remaining and not remaining[0].startswith("--"):
            value = remaining.pop(0)
            # A shell has expanded a glob into several names.
            while name in _DATASET_KEYS and remaining and not remaining[0].startswith("--"):
                value = [*(value if isinstance(value, list) else [value]), remaining.pop(0)]
        elif not equals and (name in KEYS or _is_argument(name)):
            raise ConfigError(f"{argument} has no value. Write {argument}=VALUE; a switch takes 0 or 1.")
        if _is_argument(name):
            value = model_arguments.from_text(value, "command line")
        yield Assignment(name, value, "command line")


def _prepared(setting: Assignment) -> Any:
    """The value as pydantic should see it: `none` unsets a key that can be unset, and `~` is the home folder."""
    if setting.name in _DATASET_KEYS and isinstance(setting.value, list):
        return [os.path.expanduser(name) if isinstance(name, str) else name for name in setting.value]
    if setting.name in _NUMBERS_KEYS and isinstance(setting.value, int | float):
        return [setting.value]
    if not isinstance(setting.value, str):
        return setting.value
    if KEYS[setting.name].default is None and setting.value.lower() in ("", "none", "null"):
        return None
    if setting.name in _NUMBERS_KEYS:
        return setting.value.strip("[]() ").replace(",", " ").split()
    return os.path.expanduser(setting.value) if setting.name in _PATH_KEYS else setting.value


def _suggest_key(name: str) -> str:
    if name.replace("_", "-") in ("dry-run", "dryrun", "dry", "config", "config-files", "configfile"):
        return f"Did you mean {nearest(name, ('--dry-run', '--config-file'))}?"
    misplaced = [known for known in KEYS if known.split(".")[1] == name.split(".")[-1].lower()]
    return f"Did you mean {nearest(name, misplaced or KEYS)}?"


def _explain(error: ValidationError, settings: dict[str, Assignment]) -> str:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"][:2]))
        problems.setdefault(name, []).append(problem["msg"].removeprefix("Value error, "))
    lines = []
    for name, reasons in problems.items():
        if name not in settings:  # A rule that spans keys, whose message names them.
            lines += reasons
            continue
        _, value, origin = settings[name]
        expected = " or ".join(
            reason.removeprefix("Input should be ").split(", unable")[0] for reason in dict.fromkeys(reasons)
        )
        expected = expected.replace("a valid boolean", "0, 1, true or false")
        given = "has no value" if value is None else f"is {value!r}"
        lines.append(f"{origin}: {name} {given}, but should be {expected}.")
        if get_origin(KEYS[name].annotation) is Literal and value:
            lines[-1] += f" Did you mean {nearest(str(value), get_args(KEYS[name].annotation))}?"
    return "\n".join(lines)
