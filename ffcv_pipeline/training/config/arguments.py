"""The values of `model.arguments`. No declaration gives their types, so they have those that YAML reads."""

import json
import re
from typing import Any

import yaml

from ...errors import ConfigError
from ..messages import first_line

_MAX_CHARACTERS = 2**16  # YAML's aliases can make a few lines stand for gigabytes.


class YamlLoader(yaml.SafeLoader):
    """Reads `5e-5` as a number, as YAML 1.2 and JSON do."""


class YamlDumper(yaml.SafeDumper):
    """Quotes text that `YamlLoader` would take for a number."""


yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789"), YamlLoader, YamlDumper
)


def from_text(text: str, origin: str) -> Any:
    try:
        node = yaml.compose(text, YamlLoader)
    except yaml.YAMLError as error:
        raise _invalid_value(origin, first_line(error)) from None
    return None if node is None else from_node(node, origin)


def from_node(node: yaml.Node, origin: str) -> Any:
    try:
        value = YamlLoader("").construct_document(node)
        length = 0
        for piece in json.JSONEncoder().iterencode(value):
            if (length := length + len(piece)) > _MAX_CHARACTERS:
                raise ValueError("it is too long")
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise _invalid_value(origin, first_line(error)) from None
    return _with_pythons_none(value)


def merged(earlier: dict[str, Any], value: Any, origin: str) -> dict[str, Any]:
    """`value` on top of the earlier arguments. `none` removes them all."""
    if value is None or value == "none":
        return {}
    if not isinstance(value, dict):
        raise ConfigError(
            f"{origin}: model.arguments takes names with values. In a file, put `NAME: VALUE` lines below it; on the "
            "command line, write --model.arguments.NAME=VALUE."
        )
    return earlier | value


def _with_pythons_none(value: Any) -> Any:
    """These go to a Python function, so people write `None`, which would otherwise be text and count as true."""
    if isinstance(value, dict):
        return {name: _with_pythons_none(member) for name, member in value.items()}
    return None if value == "None" else value


def _invalid_value(origin: str, cause: str) -> ConfigError:
    return ConfigError(
        f"{origin}: a value in model.arguments cannot be read ({cause}). Give numbers, text, true, false, null, or "
        "lists of them, and put text with special characters in quotes."
    )
