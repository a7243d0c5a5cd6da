"""A run's process group and each rank's device. A single process is a group of one."""

import atexit
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..._utils.machine import translate_resource_errors, usable_cores
from ...errors import ConfigError, Error
from ..messages import first_line, under_launcher

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, *values: Any) -> torch.Tensor:
        """Every rank's numbers, one row a rank, the same on all of them. It waits for the device."""
        table = torch.zeros(self.count, len(values), dtype=torch.float64, device=self.device)
        for column, value in enumerate(values):
            table[self.rank, column] = value
        if self.count > 1:
            dist.all_reduce(table)
        return table.cpu()

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        box = [value]
        if self.count > 1:
            with translate_resource_errors("passing the checkpoint or the run's name between ranks"):
                dist.broadcast_object_list(box)
        return box[0]

    def broadcast_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank rank 0's batch-norm statistics, which are the ones that get saved."""
        if self.count > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def check_enough_gpus(ranks: int, remedy: str) -> None:
    if 0 < (gpus := gpu_count()) < ranks:
        raise ConfigError(f"{ranks} ranks on this machine need a GPU each, but it has {gpus}. {remedy}")


@contextmanager
def join_ranks(*, keep_group: bool = False) -> Iterator[Ranks]:
    """Take this rank's device, and meet the other ranks if a launcher started any.

    A process group that the program has made is used as it is, and left open. So is ours with `keep_group`.
    """
    rank = local_rank = 0
    count = 1
    if is_joined := dist.is_initialized():
        rank, count = dist.get_rank(), dist.get_world_size()
        local_rank = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device() if gpu_count() else 0))
    elif under_launcher():
        rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        if gpu_count() > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
            check_enough_gpus(int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1)), "Use --nproc-per-node=gpu.")
    on_gpu = gpu_count() > 0
    # A scheduler may show each rank only its own GPU. NCCL finds out if two ranks have the same one after all.
    device = torch.device("cuda", local_rank % gpu_count()) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)  # Before anything else touches CUDA, or it would do so on GPU 0.
        torch.backends.cudnn.benchmark = True
    elif torch.get_num_threads() > usable_cores():  # torch does not see a container's quota.
        torch.set_num_threads(usable_cores())
    if count == 1:
        yield Ranks(rank, count, device)
        return
    try:
        if not is_joined:
            dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
            # A rank that fails stays connected until it has said why, or the others' complaints would come first.
            # NCCL is then not torn down at all, as that can wait for ever for a rank that has gone.
            if not on_gpu:
                atexit.register(_leave_group)
        yield Ranks(rank, count, device)
    except RuntimeError as error:
        if re.search("Duplicate GPU|Multiple Ranks are using the same GPU", str(error)):
            raise ConfigError(
                f"Ranks need a GPU each, but two have the same one (rank {rank} sees {gpu_count()}). Start no more "
                "ranks on a machine than it has GPUs: --nproc-per-node=gpu for torchrun, --ntasks-per-node for srun."
            ) from error
        if isinstance(error, Error) or not (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
            raise
        raise Error(
            f"Rank {rank} lost contact with another rank ({first_line(error).split('. ')[0]}). "
            "The same logging.run_name continues from the last checkpoint."
        ) from error
    if not is_joined:
        atexit.unregister(_leave_group)
        if keep_group:
            atexit.register(_leave_group)
        else:
            _leave_group()


def _leave_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
