"""A loader's rank and its share of the cores, as given or as found."""

import os
from typing import Any

import torch

from .._utils import hooks
from .._utils.machine import usable_cores
from ..errors import ConfigError
from ..pipeline.arguments import whole_number

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def has_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def in_group() -> tuple[int, int]:
    """This process's rank and the number of ranks. Without a process group, it is the only one."""
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if has_group() else (0, 1)


def data_parallel() -> tuple[int, int]:
    """As `in_group`, but processes that a framework gives the same batches count as one rank."""
    found = (find() for find in hooks.find_ranks) if has_group() else ()
    return next(filter(None, found), None) or in_group()


def rank_and_world_size(rank: Any, world_size: Any) -> tuple[int, int]:
    if rank is None or world_size is None:
        if not has_group():
            raise ConfigError(
                "A distributed Loader must know its rank. Call torch.distributed.init_process_group first, or give "
                'both rank= and world_size=. If the group is made later, as by Lightning, give distributed="auto".'
            )
        rank = data_parallel()[0] if rank is None else rank
        world_size = data_parallel()[1] if world_size is None else world_size
    if whole_number("Loader", "rank", rank, 0) >= whole_number("Loader", "world_size", world_size, 1):
        raise ConfigError(f"Loader: rank is {rank}; with world_size={world_size}, give 0 to {world_size - 1}.")
    return int(rank), int(world_size)


def share_of_cores(world_size: int) -> int:
    """The usable cores divided among this node's ranks.

    Where the launcher does not say how many those are, as Lightning's does not, they are inferred from `world_size`.
    Asking the other ranks could hang, since one rank may use a loader that the others do not.
    """
    cores, neighbours = usable_cores(), _count("LOCAL_WORLD_SIZE")
    if not neighbours and world_size > 1:
        if _count("SLURM_NTASKS") == world_size and (allotted := _count("SLURM_CPUS_PER_TASK")):
            return min(cores, allotted)
        on_one_node = os.environ.get("MASTER_ADDR") in _LOOPBACK
        neighbours = world_size if on_one_node else min(torch.cuda.device_count() or world_size, world_size)
    return max(cores // (neighbours or 1), 1)


def _count(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
