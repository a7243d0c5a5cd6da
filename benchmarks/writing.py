"""Converting at `500 0.5 90`. FFCV's writer reads an ImageFolder, as its documentation shows."""

import os
import subprocess
import sys

from benchmarks.data import WORKERS
from benchmarks.rounds import COMPARISON, alternate, compare, header, row, spread

# Prints the CPU seconds of the assembling process and of its workers. The clock starts at the line that gives the
# expected size, because the imports and the listing before it keep no worker waiting.
_CPU_SECONDS = f"""
import os, sys, time
from pathlib import Path
from ffcv_pipeline.convert.conversion import Conversion, Settings
from ffcv_pipeline.sources.samples import open_source

samples = open_source(Path(sys.argv[1]), {WORKERS}, split="train")
conversion = Conversion(samples, Settings(500, 0.5, 90, 0, True, False), sys.argv[2])
marks = []
conversion.run({WORKERS}, lambda line: marks.append(time.process_time()))
print(time.process_time() - marks[0], os.times().children_user + os.times().children_system)
"""


def run(data, rounds):
    path, count = data.work / "written.ffcv", len(list(data.root.glob("train/*/*")))

    def rate(library):
        seconds = data.write(library, 0.5, path)
        path.unlink()
        os.sync()
        return count / seconds

    header(*COMPARISON)
    rates = alternate({"ours": lambda: rate("ours"), "FFCV": lambda: rate("ffcv")}, min(rounds, 3), warm_up=False)
    compare("writing `500 0.5 90`", rates, "FFCV")
    print()
    report_assembler(data.root, path, min(rounds, 3))


def report_assembler(root, path, rounds):
    """With a core each, the assembling process is busy all the time once it has that many workers."""
    command = [sys.executable, "-c", _CPU_SECONDS, root, path]
    seconds = [[*map(float, subprocess.check_output(command, text=True).split())] for _ in range(rounds)]
    path.unlink()
    header("the assembling process's share of the CPU time", "workers that it can keep busy")
    shares = [assembler / (assembler + workers) for assembler, workers in seconds]
    row(spread(shares, ".1%"), spread([workers / assembler for assembler, workers in seconds]))
