"""What this process may use of the machine, container limits included."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import Error, ResourceError
from .limits import lacks_memory, shortage

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMINFO = Path("/proc/meminfo")
# Past memory.high a process is not killed, but its cache is reclaimed all the same.
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def usable_cores() -> int:
    """Cores left by the affinity mask and the cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        quota = _read_fields(group / "cpu.max") or _read_fields(group / "cpu.cfs_quota_us") + _read_fields(
            group / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


def available_memory() -> int:
    """Bytes that the page cache could grow to: what is free or reclaimable, within the cgroup limit."""
    meminfo = _read_fields(_MEMINFO)
    if "MemAvailable:" in meminfo:
        memory = int(meminfo[meminfo.index("MemAvailable:") + 1]) * 1024
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups("memory"):
        limits = [word for name in _MEMORY_LIMITS for word in _read_fields(group / name)]
        memory = min([memory, *(int(limit) for limit in limits if limit.isdigit())])
    return memory


@contextmanager
def translate_resource_errors(doing: str, remedy: str = "") -> Iterator[None]:
    """Turn a lack of memory, threads or descriptors into a ResourceError that names the limit. Other errors pass.

    `doing` follows "while": "reading train.ffcv". `remedy` is a sentence for a lack of memory.
    """
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if not (lack := shortage(error)):
            raise
        is_memory = lacks_memory(error)
        failure = ResourceError(f"While {doing}, {lack}. {remedy if is_memory else ''}".rstrip())
        failure.errno = errno.ENOMEM if is_memory else getattr(error, "errno", None)
        raise failure from error


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders (version 1 or 2) and their ancestors, any of which can set the limit."""
    for line in _read_fields(_CGROUP_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers == "" or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _read_fields(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
