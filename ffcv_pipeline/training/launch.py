"""From a config to running ranks: in this process, or in several under torch's launcher."""

import errno
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

import torch.distributed as dist
import yaml

from .._utils.machine import translate_resource_errors, usable_cores
from ..errors import ConfigError, Error
from . import advice, slurm
from .config import Config
from .data import inspect_datasets
from .dry_run import dry_run
from .loop import train
from .messages import under_launcher
from .model_arguments import YamlDumper
from .model_defaults import with_model_defaults
from .ranks import check_enough_gpus, gpu_count
from .stopping import Stopped, handle_stop_signals, handlers_restored

_SECONDS_TO_STOP = 120  # For the ranks to finish a step and save. Before torch 2.12 the launcher allows 30 regardless.


def run(config: Config, *, dry: bool = False) -> int:
    """Do what `config` says, and return the exit status."""
    with handlers_restored(), translate_resource_errors("training"):
        return _run(config, dry)


def _run(config: Config, dry: bool) -> int:
    config = with_model_defaults(config)
    if not dry and (ranks := ranks_to_start(config)):
        with tempfile.NamedTemporaryFile("w", prefix="ffcv-pipeline-", suffix=".yaml") as file:
            # Only its owner can read the file, which has the datasets' credentials.
            yaml.dump(config.model_dump(mode="json"), file, YamlDumper)
            file.flush()
            return start_ranks(config, ranks, ["-m", "ffcv_pipeline", "train", "--config-file", file.name])
    try:
        with as_rank(config, meet=not dry):
            advice.review_config(config)
            if dry:
                dry_run(config, _rank_count(config))
            else:
                train(config)
    except Stopped as stopped:
        return stopped.exit_status
    return 0


def ranks_to_start(config: Config) -> int:
    """0 if this process is a rank itself. What would fail on every rank is refused before any is started."""
    is_started = under_launcher() or slurm.is_one_of_several_tasks() or dist.is_initialized()
    if is_started or (ranks := _rank_count(config)) == 1:
        return 0
    check_enough_gpus(ranks, "Set dist.world_size to auto; training.global_batch_size keeps the size of a step.")
    inspect_datasets(config)
    return ranks


@contextmanager
def as_rank(config: Config, *, meet: bool = True) -> Iterator[None]:
    """Under srun, make this task a rank as torchrun would have."""
    if slurm.is_one_of_several_tasks() and not dist.is_initialized():
        slurm.become_rank()
        if meet:
            _store = slurm.meet_tasks(config, int(os.environ["RANK"]), _rank_count(config))
    yield


def _rank_count(config: Config) -> int:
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
    logging.disable(logging.ERROR)  # The ranks explain themselves, better than the launcher does.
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
    """A rank that exits has said why. One that a signal killed could not, unless it was the launcher's SIGTERM."""
    for rank, status in statuses.items():
        if status < 0 and (status != -signal.SIGTERM or max(statuses.values()) < 0):
            cause = " If you did not do that, it probably ran out of memory: lower training.batch_size."
            raise Error(f"Rank {rank} was killed by {signal.Signals(-status).name}." + cause * (status == -9))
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
