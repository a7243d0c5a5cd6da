"""The options of `write` that choose and label images, for the commands that load a source in place."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

from . import write

# The attributes of `sources.options.Options`, which is too slow to import for `--help`.
_NAMES = (
    *("split", "val_fraction", "format", "classes", "limit", "no_labels", "no_text", "encoding", "images"),
    *("upright", "background", "pixel_range", "image_column", "label_column", "text_column", "split_column"),
    *("allow_missing_shards", "masks", "colours", "annotations", "ignore_index"),
)


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add those that `command` does not declare itself. The ones that the user sets arrive in its `**options`."""
    own, of_write = inspect.signature(command).parameters, inspect.signature(write.command).parameters
    added = {name: _in_own_panel(of_write[name]) for name in _NAMES if name not in own}

    @functools.wraps(command)
    def wrapper(*arguments: Any, **values: Any) -> None:
        given = {name: value for name, value in values.items() if name not in added or value != added[name].default}
        command(*arguments, **given)

    declared = [parameter for parameter in own.values() if parameter.kind is not parameter.VAR_KEYWORD]
    vars(wrapper)["__signature__"] = inspect.Signature([*declared, *added.values()])
    return wrapper


def _in_own_panel(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, option = get_args(parameter.annotation)
    option = copy.copy(option)
    option.rich_help_panel = f"In place: {option.rich_help_panel}" if option.rich_help_panel else "Images in place"
    return parameter.replace(annotation=Annotated[kind, option])
