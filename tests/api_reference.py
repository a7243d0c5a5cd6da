"""Generates docs/api.md from the docstrings of the public modules: python -m tests.api_reference"""

import enum
import functools
import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = [
    f"ffcv_pipeline.{name}"
    for name in (
        *("presets", "loader", "fields.decoders", "transforms", "pipeline", "traversal_order"),
        *("writer", "fields", "reader", "profiling", "training", "errors", "integrations.accelerate"),
    )
]
# What the loader, the writer and the reader call on built-in stages, fields and orders.
_INTERNAL = (
    "bind",
    "serialise",
    "serialise_with",
    "deserialise",
    "faults",
    "pointers",
    "shared_members",
    "arrange",
    "count_repeats",
    "prepare",
    "shrunk_size",
    "to_rgb",
    "third_column_is_visibility",
)
_INTRODUCTION = """\
# API reference

<!-- Generated from the docstrings by: python -m tests.api_reference -->

Every public class and function, by the module to import it from. A class shows the methods and properties that it
adds; the others are described under the class that it extends."""
# A Google-style section, and one of its entries. An entry may name several arguments, and go on over more lines.
_SECTION = re.compile(r"^(Args|Attributes|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}([\w*, ]+):(.*(?:\n {5}.*)*)", re.MULTILINE)


@functools.cache
def public_names():
    """Each module with its names and their values. A name that two modules export stands under the first."""
    seen, listed = set(), []
    for module in map(importlib.import_module, [*MODULES, "ffcv_pipeline"]):
        if names := {name: getattr(module, name) for name in sorted(module.__all__) if name not in seen}:
            listed.append((module, names))
            seen.update(names)
    return listed


def is_definition(value):
    return inspect.isclass(value) or inspect.isfunction(value)


def docstring(value):
    """Its own, and not the signature that a dataclass gets in place of one."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def entries(section):
    """The names and the text of each entry in the body of a section."""
    return [(re.findall(r"\w+", names), " ".join(text.split())) for names, text in _ENTRY.findall(section)]


def described_arguments(text):
    """The names that a docstring explains: those with an entry, and those in code within its sentences."""
    listed = [entry for _, section in _SECTION.findall(text) for entry in entries(section)]
    quoted = re.findall(r"\w+", " ".join(re.findall(r"`([^`]*)`", text)))
    return {*quoted, *(name for names, meaning in listed if meaning for name in names)}


def parameters(value):
    """Without `self`, private ones and annotations, whose spelling depends on the versions of Python and NumPy."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, enum.Enum | BaseException)):
        return None
    found = inspect.signature(value).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self" and each.name[0] != "_"]


def public_bases(cls):
    """The nearest first."""
    public = [value for _, names in public_names() for value in names.values() if inspect.isclass(value)]
    return [base for base in cls.__mro__[1:] if base in public]


def members(cls):
    """The public methods and properties that no public base has, or that the class describes anew."""
    found, bases = {}, public_bases(cls)
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if name.startswith("_") or name in _INTERNAL or not (inspect.isroutine(member) or isinstance(member, property)):
            continue
        if ":meta private:" in (member.__doc__ or ""):  # Sphinx's mark for what only the package itself uses.
            continue
        owner = next(base for base in cls.__mro__ if name in vars(base))
        is_inherited = any(hasattr(base, name) for base in bases) and not (owner is cls and docstring(member))
        if not is_inherited and owner.__module__.split(".")[0] == cls.__module__.split(".")[0]:
            found[name] = getattr(cls, name)
    return found


def entry(name, value):
    if not is_definition(value):
        shown = [round(number, 6) for number in value.tolist()] if hasattr(value, "tolist") else value
        return f"### {name}\n\nA constant" + (f": `{shown}`." if isinstance(shown, list | int | float) else ".")
    parts = [f"### {name}", "" if parameters(value) is None else f"`{_call(name, value)}`", _markdown(docstring(value))]
    if inspect.isclass(value):
        parts += [f"Extends [{base.__name__}](#{base.__name__.lower()})." for base in public_bases(value)[:1]]
        if issubclass(value, enum.Enum):
            parts.append(f"One of {', '.join(f'`{member.name}`' for member in value)}.")
        for member_name, member in members(value).items():
            parts += [f"**`{_call(f'{name}.{member_name}', member)}`**", _markdown(docstring(member))]
    return "\n\n".join(filter(None, parts))


def _call(name, value):
    found = parameters(value)
    text = "" if found is None else str(inspect.Signature(found))
    text = re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", text)  # An enum's member, as one would type it.
    return name + re.sub(r" at 0x\w+", "", text)  # An object's address would differ from run to run.


def _markdown(text):
    def as_list(section):
        items = (f"- {', '.join(f'`{name}`' for name in names)}: {text}\n" for names, text in entries(section[2]))
        return f"{section[1]}:\n\n{''.join(items)}"

    return _SECTION.sub(as_list, text).strip()


def render():
    index, parts = ["| module | names |", "|---|---|"], []
    for module, names in public_names():
        index.append(f"| `{module.__name__}` | {', '.join(f'[{name}](#{name.lower()})' for name in names)} |")
        parts += [f"## {module.__name__}", _markdown(docstring(module)), *(entry(*item) for item in names.items())]
    top = ", ".join(f"`{name}`" for name in importlib.import_module("ffcv_pipeline").__all__)
    shortcuts = f"These can also be imported from `ffcv_pipeline` itself: {top}."
    return "\n\n".join([_INTRODUCTION, "\n".join(index), shortcuts, *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
