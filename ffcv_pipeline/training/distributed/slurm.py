"""Making one run of the tasks that `srun` starts, where no torchrun stands between."""

import json
import os
import re
import socket
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from ..._utils.machine import usable_cores
from ...errors import ConfigError
from ..config import Config, may_change_on_resume
from ..messages import first_line, under_launcher, warn
from .ranks import gpu_count

_RENDEZVOUS_SECONDS = 600
_PORTS = range(20_000, 29_000)  # Below those that Linux hands out, and below torchrun's.
_SEPARATE_RUNS = "For a separate run in each task, start it as `env -u SLURM_STEP_NUM_TASKS ffcv-pipeline train ...`."


def is_one_of_several_tasks() -> bool:
    """SLURM_NTASKS would not tell: a batch script has it too, and runs once."""
    return not under_launcher() and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _in_interactive_shell()


def become_rank() -> None:
    """Set the variables that torchrun would have set."""
    environment = os.environ
    ranks, ranks_here = int(environment["SLURM_STEP_NUM_TASKS"]), _tasks_on_this_node()
    environment["RANK"], environment["WORLD_SIZE"] = environment["SLURM_PROCID"], str(ranks)
    environment["LOCAL_RANK"] = environment.get("SLURM_LOCALID", "0")
    environment.setdefault("MASTER_ADDR", "127.0.0.1" if ranks_here == ranks else _first_node())
    step = 16 * int(environment.get("SLURM_JOB_ID", 0)) + int(environment.get("SLURM_STEP_ID", 0))
    environment.setdefault("MASTER_PORT", str(_PORTS[step % len(_PORTS)]))  # Jobs may share a node.
    if ranks_here == ranks and sys.platform == "linux":
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # The loader divides the cores that it sees by this number. A task that is bound to its own sees only those.
    if usable_cores() >= int(environment.get("SLURM_CPUS_ON_NODE", 0)):
        environment["LOCAL_WORLD_SIZE"] = str(ranks_here)
        if "OMP_NUM_THREADS" not in environment:
            torch.set_num_threads(max(usable_cores() // ranks_here, 1))
    if ranks_here < gpu_count():
        warn(
            f"A task uses one GPU, and this node has {gpu_count()} GPUs for {ranks_here} of them. "
            f"To use them all, give srun --ntasks-per-node={gpu_count()}."
        )


def rendezvous(config: Config, rank: int, ranks: int) -> dist.Store:
    """Wait for the other tasks, and refuse to go on if they were meant for other runs, as in a sweep.

    Keep the store until the run ends: the process group shares its server, which is rank 0's.
    """
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    ours = {
        name: value
        for name, value in config.flat().items()
        if not may_change_on_resume(name) or name == "logging.run_name"
    }
    timeout = timedelta(seconds=_RENDEZVOUS_SECONDS)
    try:
        store = dist.TCPStore(address, port, ranks, rank == 0, timeout, wait_for_workers=False, multi_tenant=True)
        store.set(f"settings/{rank}", json.dumps(ours))
        settings = [json.loads(store.get(f"settings/{other}")) for other in range(ranks)]
        store.set(f"met/{rank}", "")
        if rank == 0:  # Its server must outlast the others' reading, even if it is about to refuse.
            store.wait([f"met/{other}" for other in range(ranks)])
    except RuntimeError as error:
        raise ConfigError(
            f"Task {rank} on {socket.gethostname()} could not meet all of srun's {ranks} tasks at {address}:{port} "
            f"({first_line(error)}). MASTER_ADDR and MASTER_PORT choose another place. {_SEPARATE_RUNS}"
        ) from error
    for other, theirs in enumerate(settings):
        for name, value in theirs.items():
            if value != settings[0].get(name):
                raise ConfigError(
                    f"srun's {ranks} tasks are the ranks of one run, but {name} is {settings[0].get(name)} in task 0 "
                    f"and {value} in task {other}. {_SEPARATE_RUNS}"
                )
    return store


def _in_interactive_shell() -> bool:
    """`srun --pty -n8 bash` gives task 0 a terminal, and a command typed there has no peers.

    Tasks that are started from that shell inherit SLURM_PTY_PORT, but not the terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _tasks_on_this_node() -> int:
    """From a list such as "8(x3),4"."""
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", os.environ["SLURM_STEP_NUM_TASKS"])
    counts = [
        int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed) for _ in range(int(times or 1))
    ]
    return counts[min(int(os.environ.get("SLURM_NODEID", 0)), len(counts) - 1)]


def _first_node() -> str:
    """From a list such as "gpu[03-05,09],big1"."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]
