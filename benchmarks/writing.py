"""Converting at `500 0.5 90`. FFCV's writer reads an ImageFolder, as its documentation shows."""

import os

from benchmarks.rounds import COMPARISON, alternate, compare, header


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
