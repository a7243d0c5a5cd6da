"""Converting at `500 0.5 90`. Our time is the whole command's, with its final sync; FFCV's is its writer's alone."""

import os
import time

from benchmarks.rounds import COMPARISON, alternate, compare, header


def run(data, rounds):
    path, count = data.work / "written.ffcv", len(list(data.root.glob("train/*/*")))

    def rate(library):
        started = time.perf_counter()
        seconds = data.write(library, 0.5, path) or time.perf_counter() - started
        path.unlink()
        os.sync()
        return count / seconds

    header(*COMPARISON)
    rates = alternate({"ours": lambda: rate("ours"), "FFCV": lambda: rate("ffcv")}, min(rounds, 3), warm_up=False)
    compare("writing `500 0.5 90`", rates, "FFCV")
