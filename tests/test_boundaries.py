"""No module imports another's private names, and no modules import each other in a circle.

A name with a leading underscore is used only inside the package, module or class that defines it. ruff holds attributes
to that rule (SLF001), but allows any import under the same root. import-linter keeps the packages in layers, but does
not see a circle that passes through an `__init__.py`.
"""

import ast
import sys
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1] / "ffcv_pipeline"


def private_imports(root):
    """The root's own private packages, such as `_jit`, are imported from inside the package that defines them."""
    shared = {path.stem for path in root.iterdir()}
    for path in sorted(root.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                for name in {*(node.module or "").split("."), *(alias.name for alias in node.names)} - shared:
                    if name.startswith("_") and not name.endswith("__"):
                        yield f"{path.relative_to(root)}:{node.lineno} imports {name}"


def circles(root):
    """The shortest circle through each import that is part of one.

    An import in a function or under TYPE_CHECKING counts: it hides a circle from Python, but a reader must still know
    both modules to understand either. The exception is TYPE_CHECKING in an `__init__.py`, which only tells type
    checkers of the names that the package exports lazily.
    """
    graph, at_run_time = (
        grimp.build_graph(root.name, cache_dir=None, exclude_type_checking_imports=flag) for flag in (False, True)
    )
    for path in root.rglob("__init__.py"):
        package = ".".join(path.parent.relative_to(root.parent).parts)
        for imported in graph.find_modules_directly_imported_by(package):
            if not at_run_time.direct_import_exists(importer=package, imported=imported):
                graph.remove_import(importer=package, imported=imported)
    found = {}
    for importer in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(importer) - {importer}):
            if chain := graph.find_shortest_chain(importer=imported, imported=importer):
                found.setdefault(frozenset(chain), [importer, *chain])
    return [" -> ".join(module.removeprefix(f"{root.name}.") for module in chain) for chain in found.values()]


def test_no_module_imports_a_private_name():
    assert list(private_imports(ROOT)) == []


def test_there_are_no_import_circles():
    found = circles(ROOT)
    assert not found, "\n".join(found)


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    """Makes a root with a shared module and the package `low`. Takes the files to add or replace."""

    def make(files):
        usual = {
            "__init__.py": "",
            "_shared.py": "def tool(): ...\n_secret = 1",
            "low/__init__.py": "from .base import Base",
            "low/_inner.py": "VALUE = 1",
            "low/base.py": "_LIMIT = 1\nclass Base: ...",
            "low/middle.py": "from . import Base, _inner",
        }
        for name, text in (usual | files).items():
            (tmp_path / "made_up" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "made_up" / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        assert "made_up" not in sys.modules
        return tmp_path / "made_up"

    return make


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("from ..low import Base\nfrom .. import _shared, __version__\nfrom .._shared import tool", None),
        ("from os import _exit", None),
        ("from ..low import _inner", "1 imports _inner"),
        ("def late():\n from ..low._inner import VALUE", "2 imports _inner"),
        ("from ..low.base import _LIMIT as limit", "1 imports _LIMIT"),
        ("from .._shared import _secret", "1 imports _secret"),
    ],
)
def test_each_kind_of_private_import_is_noticed(made_up, code, problem):
    root = made_up({"low/middle.py": "", "high/user.py": code})
    assert list(private_imports(root)) == ([f"high/user.py:{problem}"] if problem else [])


TYPE_CHECKING = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n "


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, []),
        ({"low/_inner.py": "from .middle import Middle"}, ["low._inner -> low.middle -> low._inner"]),
        ({"low/_inner.py": "def late():\n from . import middle"}, ["low._inner -> low.middle -> low._inner"]),
        ({"low/_inner.py": TYPE_CHECKING + "from . import middle"}, ["low._inner -> low.middle -> low._inner"]),
        ({"low/__init__.py": "from . import middle\nBase = object"}, ["low -> low.middle -> low"]),
        ({"low/__init__.py": TYPE_CHECKING + "from . import middle\nBase = object"}, []),
    ],
)
def test_each_kind_of_circle_is_noticed(made_up, files, expected):
    assert circles(made_up(files)) == expected
