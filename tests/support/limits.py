"""Lowering this process's limits for a moment."""

import contextlib
import resource

import psutil


@contextlib.contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def short_of_address_space():
    return limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + (20 << 20))
