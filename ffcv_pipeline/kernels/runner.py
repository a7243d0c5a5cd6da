"""The loop of a worker thread, which takes samples through their kernels without ever needing the GIL.

A program is a batch and a list of steps. To start one, its address is written to a pipe once for each worker wanted.
Each worker that reads it claims samples from a counter until none are left and goes straight on to the next program.
The last one to let go of a program writes its address to a second pipe.
"""

import numpy as np

from .._jit import inline, native, record_at, span_at
from .._jit.system import call, fetch_add, nanoseconds, read, write
from .sample import DONE, STEP, WORKSPACE

# `next_slot` and `holders` come first: they are the two counters. `timings` is 0 or an int64 array, one a step.
_PROGRAM_FIELDS = ("next_slot", "holders", "count", "steps", "step_count", "reserved", "timings")
PROGRAM = np.dtype([(name, np.int64) for name in _PROGRAM_FIELDS], align=True)
_NEXT_SLOT, _HOLDERS = 0, 1
# `program` comes first: the pipe is read into it. `result` is what step `step` gave for the sample in `slot`.
WORKER = np.dtype([(name, np.int64) for name in ("program", "slot", "step", "result")], align=True)
NO_SLOT = -1
NO_PIPE = -1
STOP = 0  # In place of a program's address.
ADDRESS_SIZE = 8
_STEP_SIZE = STEP.itemsize


@native
def serve(worker_address: int, workspace_address: int, inbox: int, outbox: int) -> int:
    """Run programs until told to stop (returns 0) or until a sample needs help from Python (returns 1).

    Called again, it starts that sample afresh, unless `slot` has been set to NO_SLOT. With NO_PIPE it runs just the
    program that the worker holds.
    """
    worker, workspace = record_at(worker_address, WORKER), record_at(workspace_address, WORKSPACE)
    while True:
        while worker.program == STOP:
            if inbox == NO_PIPE or (read(inbox, worker_address, ADDRESS_SIZE) >= 0 and worker.program == STOP):
                return 0
        program, counters = record_at(worker.program, PROGRAM), span_at(worker.program, np.int64, 2)
        workspace.reserved = program.reserved
        if worker.slot == NO_SLOT:
            worker.slot = fetch_add(counters, _NEXT_SLOT, 1)
        while worker.slot < program.count:
            if not _run_sample(program, worker, workspace, workspace_address):
                return 1
            worker.slot = fetch_add(counters, _NEXT_SLOT, 1)
        if fetch_add(counters, _HOLDERS, -1) == 1 and outbox != NO_PIPE:
            while write(outbox, worker_address, ADDRESS_SIZE) < 0:  # A signal can interrupt it.
                pass
        worker.program, worker.slot = STOP, NO_SLOT


@inline
def _run_sample(program: np.record, worker: np.record, workspace: np.record, workspace_address: int) -> bool:
    workspace.kept, workspace.can_keep = 0, True
    if workspace.size < program.reserved:
        worker.result = workspace.size - program.reserved
        return False
    for index in range(program.step_count):
        step = program.steps + index * _STEP_SIZE
        started = nanoseconds() if program.timings else 0
        result = call(record_at(step, STEP).kernel, step, worker.slot, workspace_address)
        if program.timings:
            fetch_add(span_at(program.timings, np.int64, program.step_count), index, nanoseconds() - started)
        if result != DONE:
            worker.step, worker.result = index, result
            return False
    return True
