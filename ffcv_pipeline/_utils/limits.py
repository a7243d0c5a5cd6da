"""Recognising that the process ran out of memory, threads or descriptors, which is not the fault of any file."""

import errno
import re
import resource

# How the system, torch and safetensors word a lack of memory.
_NO_MEMORY = re.compile(r"(can't|Cannot) allocate memory|bad_alloc|Could not allocate|: allocation failed")


def shortage(error: BaseException | None) -> str | None:
    """What ran out and which setting governs it, if that is what caused `error`."""
    while error is not None:
        number = error.errno if isinstance(error, OSError) else None
        if number == errno.EMFILE:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            return f"the process may have only {limit:,} files open. Raise `ulimit -n`"
        if number == errno.ENFILE:
            return "the system has too many files open. Raise its limit (fs.file-max on Linux)"
        if lacks_memory(error):
            return memory_limit() or "memory ran out. Free some"
        if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
            return memory_limit() or "no more threads may be started. Raise `ulimit -u`"
        error = error.__cause__
    return None


def memory_limit() -> str | None:
    """The same kind of text, if the process has a limit on its memory."""
    for kind, what, flag in ((resource.RLIMIT_AS, "address space", "-v"), (resource.RLIMIT_DATA, "data", "-d")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            return f"memory ran out, as the process may have only {limit >> 20:,} MiB of {what}. Raise `ulimit {flag}`"
    return None


def lacks_memory(error: BaseException) -> bool:
    """When a write to memory fails, torch raises another error in its wake, so the error before counts too."""
    return any(_is_a_failed_allocation(each) for each in (error, error.__context__) if each)


def _is_a_failed_allocation(error: BaseException) -> bool:
    """Native libraries and the dynamic linker tell it only in words."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    if isinstance(error, ImportError) and "failed to map segment" in str(error):
        return memory_limit() is not None
    is_opencvs = type(error).__module__ == "cv2" and "Insufficient memory" in str(error)
    return is_opencvs or _NO_MEMORY.search(str(error)) is not None
