"""Measures the GPU path: transfers, the normalising kernel, and the share of a ResNet-50 step spent waiting.

python -m benchmarks.gpu FILE
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial

import torch
import torchvision

from ffcv_pipeline.cuda import default_device, normalization
from ffcv_pipeline.errors import Error
from ffcv_pipeline.loader import Loader
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD, imagenet_loader

Batch = tuple[torch.Tensor, ...]

HEAD_START = 2_000_000  # GPU cycles of idling, so that all of a call's work is queued before any of it starts.
FLUSH_BYTES = 256 * 2**20  # More than any GPU's L2 cache.
CLASSES = 1000


def mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def gpu_seconds(work: Callable[[], object], flush: torch.Tensor, repeats: int) -> float:
    """The median time on the GPU's own clock, from a cold cache and without the cost of launching."""
    work()
    spans = []
    for _ in range(repeats):
        flush.zero_()
        torch.cuda._sleep(HEAD_START)
        start = mark()
        work()
        spans.append((start, mark()))
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in spans) / 1000


def report_transfer(pixels: torch.Tensor, device: torch.device, timed: Callable[..., float]) -> None:
    seconds = timed(partial(pixels.pin_memory().to, device, non_blocking=True))
    print(
        f"\nTransfer of pinned uint8: {pixels.nbytes / seconds / 1e9:.1f} GB/s, {len(pixels) / seconds:,.0f} images/s"
    )


def report_kernel(pixels: torch.Tensor, device: torch.device, timed: Callable[..., float]) -> None:
    kernel = normalization.method_for(device)
    print("\nNormalizeImage, in GB/s of pixels read and results written (target: 2 x)")
    print(f"{'layout':15}{'type':10}{'kernel':>8}{'torch':>8}{'gain':>8}")
    channels_last = pixels.to(device).permute(0, 3, 1, 2)
    for layout, batch in (("channels-last", channels_last), ("contiguous", channels_last.contiguous())):
        for name in ("float16", "bfloat16", "float32"):
            dtype = getattr(torch, name)
            arguments = batch, tuple(IMAGENET_MEAN), tuple(IMAGENET_STD), 1, dtype
            gigabytes = batch.numel() * (1 + dtype.itemsize) / 1e9
            slow = gigabytes / timed(partial(normalization.with_torch, *arguments))
            if kernel is normalization.with_torch:
                print(f"{layout:15}{name:10}{'none':>8}{slow:8.0f}")
            else:
                fast = gigabytes / timed(partial(kernel, *arguments))
                print(f"{layout:15}{name:10}{fast:8.0f}{slow:8.0f}{fast / slow:6.1f} x")


def endless(loader: Loader) -> Generator[Batch, None, None]:
    while True:
        yield from loader


def run_steps(step: Callable[..., object], batches: Iterator[Batch], steps: int) -> tuple[float, float]:
    """Seconds for each step, and the part of them that the model's stream spent inside `next()`."""
    torch.cuda.synchronize()
    started, waits = time.perf_counter(), []
    for _ in range(steps):
        asked = mark()
        batch = next(batches)
        waits.append((asked, mark()))
        step(*batch)
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / steps, sum(a.elapsed_time(b) for a, b in waits) / 1000 / steps


def report_training(loader: Loader, device: torch.device, steps: int) -> None:
    model = torchvision.models.resnet50(num_classes=CLASSES).to(device, memory_format=torch.channels_last)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), torch.amp.GradScaler("cuda")

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast("cuda", torch.float16):
            loss = torch.nn.functional.cross_entropy(model(images), labels % CLASSES)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    batches, warm_up = endless(loader), max(steps // 5, loader.batches_ahead)
    run_steps(lambda *batch: None, batches, warm_up)
    loading, _ = run_steps(lambda *batch: None, batches, steps)
    run_steps(step, batches, warm_up)
    fed, waiting = run_steps(step, batches, steps)
    resident = next(batches)
    batches.close()
    alone, _ = run_steps(step, itertools.repeat(resident), steps)

    print("\nResNet-50 in float16, in images/s")
    for name, seconds in (("loader alone", loading), ("model alone", alone), ("together", fed)):
        print(f"{name:15}{loader.batch_size / seconds:10,.0f}")
    print(f"Share of a step spent waiting: {waiting / fed:.2%} (target: under 1%)")
    if len(loader) < 2 * (steps + warm_up):
        print(f"An epoch is only {len(loader)} batches, so these figures include the starts of epochs.")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a dataset file with the fields image and label")
    parser.add_argument("--batch-size", type=positive, default=256)
    parser.add_argument("--resolution", type=positive, default=224)
    parser.add_argument("--steps", type=positive, default=100, help="for each measurement")
    parser.add_argument("--workers", type=int, default=-1, help="by default one for each usable core")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU, and torch finds none. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")

    device, size, side = default_device(), options.batch_size, options.resolution
    torch.cuda.set_device(device)
    try:
        loader = imagenet_loader(
            options.file, True, size, side, device, dtype=torch.float16, num_workers=options.workers
        )
    except (Error, OSError) as error:
        sys.exit(str(error))
    if not len(loader):
        sys.exit(f"{options.file} has fewer than {size} samples. Give a smaller --batch-size.")
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}, {loader.num_workers} workers")
    print(f"Batches of {size} x {side} x {side} from {options.file}")

    pixels = torch.randint(0, 256, (size, side, side, 3), dtype=torch.uint8)
    timed = partial(
        gpu_seconds, flush=torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=device), repeats=options.steps
    )
    report_transfer(pixels, device, timed)
    report_kernel(pixels, device, timed)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        report_training(loader, device, options.steps)


if __name__ == "__main__":
    main()
