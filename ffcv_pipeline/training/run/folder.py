"""A run's folder: its name, its lock, and atomic writes into it."""

import errno
import fcntl
import io
import json
import os
import re
import secrets
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import tenacity
import torch

from ..._utils.machine import translate_resource_errors
from ...errors import ConfigError, WriteError
from ..config import Config

PARAMS = "params.json"
MODEL_CARD = "model.json"
FINAL_WEIGHTS = "final_weights.pt"
BEST_WEIGHTS = "best_weights.pt"
LOG = "log"
_SECONDS_TO_WAIT_FOR_LOCK = 10  # For the ranks of an attempt that is still shutting down.


def new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def choose_folder(config: Config) -> Path:
    name = config.logging.run_name
    if name is None and int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) > 0:
        # Each restart must arrive at the same folder, and the job's id is all that they share.
        job = os.environ.get("TORCHELASTIC_RUN_ID", "none")
        if job == "none":
            raise ConfigError("torchrun may restart this job, which then must find its run. Pass --logging.run_name.")
        name = "job-" + re.sub(r"[^\w.-]", "_", job)
    return Path(config.logging.folder) / (name or new_run_name())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it. The system drops the lock when its holder dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder} ({error.strerror}). Choose another logging.folder.") from error
    deadline = tenacity.stop_after_delay(_SECONDS_TO_WAIT_FOR_LOCK)
    while_held = tenacity.retry_if_exception_type(BlockingIOError)
    retrying = tenacity.Retrying(stop=deadline, wait=tenacity.wait_fixed(0.2), retry=while_held)
    with lock:
        try:
            with suppress(OSError):  # Some cluster file systems have no locks: go on without.
                retrying(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except tenacity.RetryError:
            raise ConfigError(f"Another process is training in {folder}. End it, or change logging.run_name.") from None
        yield


def write_atomically(path: Path, data: bytes | memoryview, *, keep_old_as: Path | None = None) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise WriteError(
            f"{path} could not be written ({error.strerror}). What was there before is intact. "
            "Check the folder and its free space, and run again."
        ) from error


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2) + "\n").encode())


def write_tensors(path: Path, value: Any, *, keep_old_as: Path | None = None) -> None:
    buffer = io.BytesIO()  # Writing a file itself, torch reports a full disk as "unexpected pos".
    with translate_resource_errors(f"saving {path}", "What was there before is intact."):
        torch.save(value, buffer)
    write_atomically(path, buffer.getbuffer(), keep_old_as=keep_old_as)


class Run(NamedTuple):
    """A run that has finished.

    Attributes:
        folder: Holds its weights, its checkpoints and its `model.json`.
        log: Each line of its `log` as a dict, those from before any interruption included.
    """

    folder: Path
    log: list[dict[str, Any]]


def is_zip(file: BinaryIO) -> bool:
    """By its first bytes, as torch decides it."""
    return file.read(4) == b"PK\x03\x04"


def passes_crc_check(file: BinaryIO) -> bool:
    """torch writes CRCs, but does not check them. After `set_crc32_options(False)` it writes zeros."""
    try:
        with zipfile.ZipFile(file) as archive:
            return not any(member.CRC for member in archive.infolist()) or archive.testzip() is None
    except Exception as error:  # Damaged bytes can raise nearly anything, and a seek to before the start raises EINVAL.
        for cause in (error, error.__context__):  # zipfile calls a file that it cannot read "not a zip file".
            if isinstance(cause, MemoryError) or getattr(cause, "errno", None) not in (None, errno.EINVAL):
                raise cause from None  # type: ignore[misc]
        return False
