"""How little the loader depends on the GIL."""

import subprocess
import sys
import threading
import time
from statistics import median

from benchmarks.contenders import Library
from benchmarks.rounds import alternate, epoch_rate, header, ratios, row, spread
from benchmarks.scale import IMAGENET, write_tiny_images
from ffcv_pipeline.kernels import runner

_SPIN = "print(flush=True)\nwhile True: pass"


def beside_a_busy_process(measure):
    with subprocess.Popen([sys.executable, "-c", _SPIN], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            return measure()
        finally:
            process.kill()


def with_a_busy_caller(loader, period):
    """The caller runs Python without pause, stopping only to take a batch every `period` seconds."""
    started, count = time.perf_counter(), 0
    for images, _ in loader:
        count += len(images)
        until = time.perf_counter() + period
        while time.perf_counter() < until:
            pass
    return count / (time.perf_counter() - started - period)


def beside_a_busy_main_thread(measure):
    """Another thread takes the batches, and has to win the GIL back after every call that releases it."""
    result = []
    thread = threading.Thread(target=lambda: result.append(measure()))
    thread.start()
    while not result:
        pass
    thread.join()
    return result[0]


def python_shares(loader):
    """CPU time outside native code as shares of that inside it: the workers', and all threads' together."""
    inside, outside, serve = [], [], runner.serve

    class Timed:
        address = serve.address

        def __call__(self, *arguments):
            before = time.thread_time()
            result = serve(*arguments)
            inside.append(time.thread_time() - before)
            outside.append(before - getattr(left, "at", 0))
            left.at = time.thread_time()
            return result

    left, runner.serve = threading.local(), Timed()
    try:
        batches = iter(loader)
        callers = [
            threading.main_thread(),
            *(thread for thread in threading.enumerate() if thread.name == "ffcv-batch"),
        ]
        clocks = [time.pthread_getcpuclockid(thread.ident) for thread in callers]
        before = sum(map(time.clock_gettime, clocks))
        for _ in range(len(loader)):
            next(batches)
        others = sum(map(time.clock_gettime, clocks)) - before
        batches.close()
    finally:
        runner.serve = serve
    return sum(outside) / sum(inside), (sum(outside) + others) / sum(inside)


def ceiling(path, rounds):
    """Images a second when decoding costs next to nothing, so that the Python of each batch sets the pace."""
    write_tiny_images(path, IMAGENET)
    loader = Library("ffcv_pipeline").training(path, side=2, num_workers=1)
    rates = alternate({"ours": epoch_rate(loader)}, rounds)["ours"]
    path.unlink()
    return rates


def run(data, rounds):
    path = data.file("ours", 1)
    loader = Library("ffcv_pipeline").training(path, num_workers=1)
    loader.indices = list(loader.indices) * 2
    measure = epoch_rate(loader)
    period = 0.8 * loader.batch_size / max(measure(), measure())
    contenders = {
        "process": lambda: beside_a_busy_process(measure),
        "caller": lambda: with_a_busy_caller(loader, period),
        "thread": lambda: beside_a_busy_main_thread(measure),
    }
    rates = alternate(contenders, rounds)
    header("one worker, while Python runs without pause in", "images/s", "share of the first row")
    titles = ("another process", "the thread that takes the batches", "the main thread, while a second takes them")
    for title, values in zip(titles, rates.values(), strict=True):
        row(title, spread(values), spread(ratios(values, rates["process"]), ".0%"))

    loader.indices = list(loader.indices) * 3
    workers, everyone = zip(*(python_shares(loader) for _ in range(3)), strict=True)
    print(f"\nA worker holds the GIL for {spread(workers, '.3%')} of its time.")
    print(f"All threads together run Python for {spread(everyone, '.2%')} of the workers' time.")
    most = ceiling(data.work / "many.ffcv", rounds)
    print(f"With {IMAGENET:,} images of 2 x 2 pixels, the loader hands out {spread(most)} a second.")
    print(f"That is the rate of {median(most) / median(rates['process']):.0f} workers on photos.")
