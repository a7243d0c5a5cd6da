"""Finding out, without calling it, whether a transform can draw from the global state of `random` or `np.random`.

Those states are shared by all threads, so even a trial call would take draws away from the caller. The transform's
bytecode is read instead, which also finds a branch that is rarely taken.
"""

import dis
import functools
import itertools
import random
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch

_GLOBAL_STATE = [random, np.random, *(getattr(np.random, name) for name in np.random.__all__ if name.islower())]
_GLOBAL_STATE += [getattr(random, name) for name in random.__all__ if name.islower()]
_GLOBAL_STATE += [random.random.__self__, np.random.rand.__self__]  # type: ignore[attr-defined]
_GLOBAL_IDS = {id(value) for value in _GLOBAL_STATE if value is not np.random.default_rng}
# Their code draws from the global state only when it is given one of the objects above.
_NOT_READ = {"cv2", "numba", "numpy", "PIL", "torch", *sys.stdlib_module_names}
# Attributes that Python, torch or functools use without the transform's code naming them.
_IMPLICIT = {"__call__", "__getitem__", "__init__", "__iter__", "__next__", "__wrapped__", "forward"}
_MOST_ITEMS = 1000  # A longer container holds data, not transforms.


def uses_global_random(transform: object) -> bool:
    """Follows what the code refers to. Of an object, it follows the attributes whose names any such code uses."""
    names, pending, seen = set(_IMPLICIT), [transform], dict[int, object]()  # `seen` keeps the ids from being reused.
    unnamed: dict[str, list[object]] = {}  # The values of attributes that no code has named so far.
    while pending:
        value = pending.pop()
        if id(value) in _GLOBAL_IDS:
            return True
        if id(value) in seen or isinstance(value, ModuleType):
            continue
        seen[id(value)] = value
        pending += _contents(value)
        if isinstance(value, FunctionType) and _is_read(value.__globals__.get("__name__")):
            for code in _with_nested(value.__code__):
                pending += _referenced(code, value)
                pending += [attribute for name in code.co_names for attribute in unnamed.pop(name, ())]
                names.update(code.co_names)
        for name, attribute in _attributes(value):
            (pending if name in names else unnamed.setdefault(name, [])).append(attribute)
    return False


def _is_read(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _NOT_READ


def _contents(value: Any) -> Iterable[object]:
    """What is reached through a value whatever the names of its attributes."""
    match value:
        case dict() | list() | tuple() | set() | frozenset():
            return itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
        case torch.nn.Module():
            return value.children()
        case functools.partial():
            return value.func, value.args, value.keywords
        case FunctionType():
            return value.__defaults__, value.__kwdefaults__
        case property():
            return (value.fget,)
    is_method = type(value).__name__ in ("method", "classmethod", "staticmethod")
    return (value.__func__, getattr(value, "__self__", None)) if is_method else ()


def _attributes(value: object) -> Iterator[tuple[str, object]]:
    """Those of an instance and of its classes. No property is evaluated."""
    for cls in (value if isinstance(value, type) else type(value)).__mro__:
        if _is_read(cls.__module__):
            for name, attribute in list(vars(cls).items()):
                is_slot = isinstance(attribute, MemberDescriptorType) and isinstance(value, cls)
                yield name, getattr(value, name, None) if is_slot else attribute
    if not isinstance(value, type) and type(value).__dictoffset__:
        yield from list(getattr(value, "__dict__", {}).items())


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _referenced(code: CodeType, function: FunctionType) -> Iterator[object]:
    """The globals, enclosed variables and imports that the code loads, with `module.a.b` resolved to its end."""
    variables: dict[str, object] = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    value: object = None
    for operation, name in _instructions(code):
        if isinstance(value, ModuleType) and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            value = vars(value).get(name)
        elif isinstance(value, ModuleType) and operation == "IMPORT_FROM":
            variables[name] = vars(value).get(name)
        elif isinstance(value, ModuleType) and operation.startswith("STORE_"):
            variables.setdefault(name, value)
        else:
            yield value
            if operation == "IMPORT_NAME":  # `import a.b` binds the name `a`.
                value, top = sys.modules.get(name), name.partition(".")[0]
                variables[top] = sys.modules.get(top)
            elif operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                value = function.__globals__.get(name)
            else:
                value = variables.get(name) if operation.startswith(("LOAD_DEREF", "LOAD_FAST")) else None


@functools.lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    """Each operation with the name that it takes. Of two loads in one instruction, that is the last."""
    found = [(one.opname, one.argval) for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    return [
        (operation, name[-1] if "FAST" in operation and isinstance(name, tuple) else name) for operation, name in found
    ]
