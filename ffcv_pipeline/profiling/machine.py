"""The machine, as this process sees it."""

import platform
import re
from pathlib import Path

import torch
from numba.core.registry import cpu_target

from .._utils.machine import available_memory, usable_cores
from .report import Machine


def describe_machine(gpu: torch.device | None) -> Machine:
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return Machine(
        cpu=cpu_name(),
        usable_cores=usable_cores(),
        vector_bits=512 if "+avx512bw" in features else 256 if "+avx2" in features else 128,
        memory_bytes=available_memory(),
        gpu=torch.cuda.get_device_name(gpu) if gpu else None,
    )


def cpu_name() -> str:
    information = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", information.read_text() if information.exists() else "", re.MULTILINE)
    return found[1] if found else platform.processor() or platform.machine()
