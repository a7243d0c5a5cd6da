"""The original photos, in place and packed without loss, beside DALI and TurboLoader; and converted files beside FFCV.

Every loader makes a random resized crop to 160 px and a flip with two workers, from a warm page cache. With `--quick`
the epochs are half as long and a fifth as many photos are written, which gives start-up more weight in that row.
"""

import os
import subprocess
import sys
import time

from benchmarks.contenders import EPOCH, Dali, Library, spread_over, turbo_loader
from benchmarks.data import ffcv_writer, lossless_writer
from benchmarks.rounds import COMPARISON, alternate, compare, epoch_rate, header, steady_rate
from ffcv_pipeline.reader import Reader

SIDE = 160
PHOTOS_WRITTEN = 7500


def run(data, rounds):
    epoch, rounds = (EPOCH // 2, min(rounds, 2)) if data.is_quick else (EPOCH, rounds)
    ours, folder = Library("ffcv_pipeline"), data.root / "train"
    indices = spread_over(len(Reader(folder)), epoch)

    def first_epoch():
        """A new loader each time. The clock includes listing the folder and waiting for the first batch."""
        return epoch_rate(_opened_late(lambda: ours.training(folder, SIDE, indices=indices)))()

    def from_file(library, path):
        return steady_rate(library.training(path, SIDE, indices=indices))

    header(*COMPARISON)
    contenders = {
        "folder": first_epoch,
        "lossless": from_file(ours, data.lossless_file()),
        "DALI": steady_rate(Dali(folder, SIDE, epoch)),
        "TurboLoader": steady_rate(turbo_loader(data.tar(epoch), SIDE)),
    }
    rates = alternate(contenders, rounds)
    for peer in ("DALI", "TurboLoader"):
        compare("a folder, first epoch", rates | {"ours": rates["folder"]}, peer)
    compare("the lossless file", rates | {"ours": rates["lossless"]}, "DALI")

    contenders = {writer: from_file(ours, data.file(writer, 1)) for writer in ("ours", "ffcv")}
    rates = alternate(contenders | {"FFCV": from_file(Library("ffcv"), data.file("ffcv", 1))}, rounds)
    compare("FFCV's own file, through the scan", rates | {"ours": rates["ffcv"]}, "FFCV")
    compare("our `500 1 90` file", rates, "FFCV")
    del contenders
    _compare_writing(
        data, PHOTOS_WRITTEN // 5 if data.is_quick else PHOTOS_WRITTEN, 1 if data.is_quick else min(rounds, 3)
    )


def _opened_late(open_loader):
    yield from open_loader()


def _compare_writing(data, count, rounds):
    root, path, sizes = data.repeated(count), data.work / "written.ffcv", {}

    def rate(name, command):
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(done.stderr)
        sizes[name] = path.stat().st_size
        path.unlink()
        os.sync()
        return count / seconds

    contenders = {
        "ours": lambda: rate("ours", lossless_writer(root, path)),
        "FFCV": lambda: rate("FFCV", ffcv_writer(root, "train", path, 1)),
    }
    work = f"writing {count:,} photos without loss, whole process; FFCV writes `500 1 90`"
    compare(work, alternate(contenders, rounds, warm_up=False), "FFCV")
    growth = sizes["ours"] / sum(photo.stat().st_size for photo in root.glob("train/*/*")) - 1
    print(f"\nThe lossless file is {growth:.1%} larger than the photos.")
