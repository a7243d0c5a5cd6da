"""What this process may use of the machine, container limits included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMINFO = Path("/proc/meminfo")


def usable_cores() -> int:
    """Cores left by the affinity mask and the cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


def available_memory() -> int:
    """Bytes that the page cache could grow to: what is free or reclaimable, within the cgroup limit."""
    meminfo = _words(_MEMINFO)
    if "MemAvailable:" in meminfo:
        memory = int(meminfo[meminfo.index("MemAvailable:") + 1]) * 1024
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            memory = min(memory, int(limit[0]))
    return memory


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders (version 1 or 2) and their ancestors, any of which can set the limit."""
    for line in _words(_CGROUP_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers == "" or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
