"""Numba's disk cache, made safe for kernels that span several files and for many processes starting at once."""

import contextlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import caching
from numba.core.registry import cpu_target

_RELATIVE_IMPORT = re.compile(rb"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def open_cache(function: Callable[..., Any]) -> Any:
    """The cache in NUMBA_CACHE_DIR, `__pycache__` or the user's cache folder; none if all are read-only."""
    try:
        return _Cache(function)
    except RuntimeError:
        return caching.NullCache()


class _Cache(caching.FunctionCache):
    """Holds one compiled function under a name that covers everything it was made from.

    Numba itself watches only the function's own file, and numbers the variants in a shared index, which processes on
    different CPUs with one home folder can overwrite for each other.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        target = cpu_target.target_context.codegen().magic_tuple()
        digest = xxhash.xxh3_64(repr((target, numba.__version__, bool(numba.config.BOUNDSCHECK))).encode())
        sources: dict[Path, bytes] = {}
        _collect_sources(Path(inspect.getfile(function)), sources)
        for text in sources.values():
            digest.update(text)
        name = f"{self._impl.filename_base}-{digest.hexdigest()}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, source_stamp=None)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return "only"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first loads all of Numba's library support, which is slow and which native code never uses.
        try:
            return self._load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # A damaged entry is compiled again.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next start's time.
            super().save_overload(signature, result)


def _collect_sources(path: Path, sources: dict[Path, bytes]) -> None:
    """Add a module's text, and that of everything it reaches through relative imports."""
    if path in sources or not path.is_file():
        return
    sources[path] = path.read_bytes()
    for dots, module, names in _RELATIVE_IMPORT.findall(sources[path]):
        base = path.parents[len(dots) - 1].joinpath(*module.decode().split("."))
        for imported in (base, *(base / name for name in re.findall(r"\w+", names.decode()))):
            _collect_sources(imported.with_suffix(".py"), sources)
            _collect_sources(imported / "__init__.py", sources)
