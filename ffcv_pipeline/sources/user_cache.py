"""The user's cache folder, for the results of passes over a whole dataset. Nothing is ever written into a source."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

_VERSION = 1  # Of what the files hold. It is a part of their names.
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

Arrays = dict[str, np.ndarray]


def cache_path(kind: str, *key: object) -> Path:
    """`key` must change whenever the result may."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ffcv_pipeline")
    folder = Path(os.path.expanduser(os.environ.get("FFCV_PIPELINE_CACHE") or default), "datasets")
    return folder / f"{kind}-{xxhash.xxh3_128_hexdigest(ascii((_VERSION, key)).encode())}.npz"


def cached(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """One process computes the arrays while others wait for them. Without a usable cache folder, each computes them."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        # Damage fails the archive's checksums.
        with contextlib.suppress(*_DAMAGE), open(path, "rb") as file, np.load(file) as stored:
            return dict(stored)
        arrays = compute()
        with contextlib.suppress(OSError):
            partial = path.with_suffix(f".{os.getpid()}.partial")
            stack.callback(forget, partial)
            with open(partial, "wb") as output:
                np.savez(output, **arrays)  # type: ignore[arg-type]
            partial.replace(path)
        return arrays


def forget(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
