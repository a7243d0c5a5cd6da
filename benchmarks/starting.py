"""From `Loader(...)` to the first batch in a new process, and the memory that iterating takes."""

import json
import subprocess
import sys
import time

import psutil

from benchmarks.contenders import BATCH, Library
from benchmarks.rounds import alternate, header, ratios, row, spread


def in_new_process(module, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def anonymous_memory():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def measure(name, path):
    library = Library(name)
    before, started = anonymous_memory(), time.perf_counter()
    loader = library.training(path)
    batches = iter(loader)
    next(batches)
    seconds = time.perf_counter() - started
    peak = max(anonymous_memory() for epoch in (batches, loader) for _ in epoch)
    return {"seconds": seconds, "megabytes": (peak - before) / 1e6}


def run(data, rounds):
    files = {"ffcv_pipeline": data.file("ours", 1), "ffcv": data.file("ffcv", 1)}
    contenders = {name: lambda name=name: in_new_process("starting", name, files[name]) for name in files}
    ours, theirs = alternate(contenders, min(rounds, 3)).values()
    header("measure", "ours", "FFCV", "FFCV / ours")
    for title, key, form in [
        ("seconds to the first batch", "seconds", ".2f"),
        ("MB added in two epochs", "megabytes", ".0f"),
    ]:
        a, b = ([result[key] for result in results] for results in (ours, theirs))
        row(title, spread(a, form), spread(b, form), spread(ratios(b, a), ".1f"))
    print(f"\nFive batches are {5 * BATCH * 160 * 160 * 3 / 1e6:.0f} MB.")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
