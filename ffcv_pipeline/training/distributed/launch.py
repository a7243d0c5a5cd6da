"""From a config to running ranks: in this process, or in several under torch's launcher."""

import errno
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

import torch.distributed as dist

from ..._utils.machine import usable_cores
from ...errors import ConfigError, Error
from ..config import Config
from ..datasets import inspect_datasets
from ..messages import under_launcher
from . import slurm
from .ranks import check_enough_gpus, gpu_count
from .stopping import handle_stop_signals

_SECONDS_TO_STOP = 120  # For the ranks to finish a step and save. Before torch 2.12 the launcher allows 30 regardless.


def ranks_to_start(config: Config, inspect: Callable[[Config], object] = inspect_datasets) -> int:
    """0 if this process is a rank itself. What would fail on every rank is refused before any is started."""
    is_started = under_launcher() or slurm.is_one_of_several_tasks() or dist.is_initialized()
    if is_started or (ranks := rank_count(config)) == 1:
        return 0
    check_enough_gpus(ranks, "Set dist.world_size to auto; training.global_batch_size keeps the size of a step.")
    inspect(config)
    return ranks


@contextmanager
def as_rank(config: Config, *, rendezvous: bool = True) -> Iterator[None]:
    """Under srun, make this task a rank as torchrun would have."""
    if slurm.is_one_of_several_tasks() and not dist.is_initialized():
        slurm.become_rank()
        if rendezvous:
            _store = slurm.rendezvous(config, int(os.environ["RANK"]), rank_count(config))
    yield


def rank_count(config: Config) -> int:
    if under_launcher():
        return int(os.environ["WORLD_SIZE"])
    if not config.training.distributed:
        return 1
    return max(gpu_count(), 1) if config.dist.world_size == "auto" else config.dist.world_size


def start_ranks(config: Config, ranks: int, arguments: Sequence[str]) -> int:
    """Run Python with these arguments as each rank, and return the exit status."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    received: list[int] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        """The exception has the launcher signal the ranks and wait for them. A closing terminal often signals twice."""
        received.append(number)
        if len(received) == 1 or received[0] == number == signal.SIGINT:
            raise SignalException("Asked to stop", signal.Signals(number))

    os.environ.setdefault("OMP_NUM_THREADS", "1" if gpu_count() else str(max(usable_cores() // ranks, 1)))
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(_SECONDS_TO_STOP))
    if sys.platform == "linux":  # Gloo would listen at whatever the host's name resolves to, if it does resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    logging.disable(logging.ERROR)  # The ranks print their own errors, which are clearer than the launcher's.
    with tempfile.TemporaryDirectory(prefix="ffcv-pipeline-") as scratch:
        launch = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=ranks,
            run_id="ffcv-pipeline",
            rdzv_backend="static",
            rdzv_endpoint=f"{config.dist.address}:{_free_port(config.dist.address, config.dist.port)}",
            rdzv_configs={"rank": 0},
            local_addr=config.dist.address,
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(log_dir=scratch),
            signals_to_handle="SIGQUIT",  # For the others, its own handler would undo nohup and heed each repeat.
        )
        try:
            handle_stop_signals(pass_on)
            elastic_launch(launch, sys.executable)("-u", *arguments)
        except SignalException as error:
            return 128 + (received[0] if received else error.sigval)
        except ChildFailedError as error:
            return _exit_status({rank: failure.exitcode for rank, failure in error.failures.items()})
    return 0


def _exit_status(statuses: dict[int, int]) -> int:
    """A rank that exits has printed its error. One killed by a signal, other than the launcher's SIGTERM, has not."""
    for rank, status in statuses.items():
        if status < 0 and (status != -signal.SIGTERM or max(statuses.values()) < 0):
            message = f"Rank {rank} was killed by {signal.Signals(-status).name}."
            if status == -signal.SIGKILL:
                message += " If you did not do that, it probably ran out of memory: lower training.batch_size."
            raise Error(message)
    return max(statuses.values())


def _free_port(address: str, wanted: int) -> int:
    try:
        with socket.create_server((address, wanted)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        if wanted and error.errno == errno.EADDRINUSE:
            return _free_port(address, 0)
        raise ConfigError(
            f"Cannot listen at dist.address={address}, dist.port={wanted} ({error.strerror}). "
            "Use localhost; for several machines, use torchrun."
        ) from error
