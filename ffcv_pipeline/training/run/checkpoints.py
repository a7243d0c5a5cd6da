"""Saving all that a run needs to continue, finding it again, and checking that it is the same run."""

from pathlib import Path
from typing import Any

import torch

from ..._utils.machine import translate_resource_errors
from ...errors import ConfigError, ResourceError
from ..config import Config, may_change_on_resume
from ..messages import first_line, warn
from .folder import FINAL_WEIGHTS, passes_crc_check, write_tensors

Checkpoint = dict[str, Any]
VERSION = 3  # 2 added "average", and 3 added "head". Runs of earlier versions use neither.
LATEST = "checkpoint.pt"
PREVIOUS = "checkpoint_previous.pt"


def save_checkpoint(folder: Path, checkpoint: Checkpoint, *, keep_old: bool = True) -> None:
    previous = folder / PREVIOUS if keep_old else None
    write_tensors(folder / LATEST, {"version": VERSION, **checkpoint}, keep_old_as=previous)


def existing_checkpoints(folder: Path) -> list[Path]:
    """The newest first."""
    return [path for path in (folder / LATEST, folder / PREVIOUS) if path.exists()]


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest intact checkpoint, or None if the run has yet to write one."""
    paths = existing_checkpoints(folder)
    for path in paths:
        if checkpoint := _read(path):
            if path != paths[0]:
                # Left in place, it would displace the good one at the next save.
                aside = paths[0].replace(folder / "checkpoint_damaged.pt")
                warn(f"{paths[0]} is damaged, so the run continues from {path.name}. It is kept as {aside.name}.")
            return checkpoint
    if paths:
        raise ConfigError(
            f"Every checkpoint in {folder} is damaged ({', '.join(path.name for path in paths)}). "
            "Restore one, or start afresh under another logging.run_name."
        )
    if (folder / FINAL_WEIGHTS).exists():
        raise ConfigError(f"{folder} holds a finished run and no checkpoint. Choose another logging.run_name.")
    return None


def _read(path: Path) -> Checkpoint | None:
    """None only if the bytes are shown to be damaged. Any other failure may be gone at the next attempt."""
    try:
        with translate_resource_errors(f"loading {path}", "The file is left as it is."), path.open("rb") as file:
            if not passes_crc_check(file):
                return None
            file.seek(0)
            checkpoint = torch.load(file, "cpu", weights_only=True)
        version = checkpoint["version"]
    except ResourceError:
        raise
    except Exception as error:
        if "PytorchStreamReader" in str(error):  # It reads parts of the archive's headers that zipfile passes over.
            return None
        raise ConfigError(
            f"{path} could not be loaded ({first_line(error)}), and is left as it is. Check the storage and the free "
            f"memory, and run again. Without this file, a run continues from {PREVIOUS} if there is one."
        ) from error
    if version not in range(1, VERSION + 1):
        raise ConfigError(
            f"{path} is a checkpoint of version {version}, and this release reads up to version {VERSION}. "
            "Upgrade ffcv-pipeline."
        )
    return checkpoint


def check_same_run(checkpoint: Checkpoint, config: Config, fingerprints: dict[str, Any], folder: Path) -> None:
    """Refuse settings or data under which the rest of the run would not be the one that was begun."""
    now = config.flat()
    then = Config().flat() | checkpoint["config"]  # A key added since then had its default.
    fixed = [name for name in now if not may_change_on_resume(name)]
    if config.training.global_batch_size == "auto":
        fixed.remove("training.global_batch_size")  # The run keeps the size that it began with.
    elif config.training.global_batch_size:
        then["training.global_batch_size"] = checkpoint["global_batch_size"]
    elif then["training.global_batch_size"] is None:
        fixed.append("training.batch_size")
    if not checkpoint.get("head", {}).get("is_new"):
        fixed.remove("lr.new_head_ratio")  # It has no effect.
    conflicts = [f"{name} was {then[name]} and is now {now[name]}" for name in fixed if then[name] != now[name]]
    conflicts += [
        f"{name} ({now[name]}) holds other samples than it did"
        for name, fingerprint in fingerprints.items()
        if checkpoint["fingerprints"].get(name, fingerprint) != fingerprint
    ]
    if then["data.order"] != now["data.order"]:
        conflicts.append(f"unless you pass --data.order={then['data.order']}, the order follows data.in_memory")
    if conflicts:
        raise ConfigError(
            f"The config contradicts the run in {folder}: {'; '.join(conflicts)}. Put that back to continue the run, "
            f"or choose another logging.run_name (to start from these weights: --model.weights={folder / LATEST})."
        )
