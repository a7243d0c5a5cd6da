"""Decoding on the CPU and on the GPU by workers, beside nvJPEG and DALI, and what the GPU's part costs a model."""

import importlib.util
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.io import ImageReadMode, decode_jpeg

from ffcv_pipeline._utils.machine import usable_cores
from ffcv_pipeline.format.layout import MODE_RAW
from ffcv_pipeline.loader import Loader
from ffcv_pipeline.loader.gpu import check
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD, imagenet_loader
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.training.config import TrainingSection
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.model.architectures import build_model
from ffcv_pipeline.training.step.optimizers import fused_sgd
from ffcv_pipeline.training.step.reports import Reports
from ffcv_pipeline.training.step.training_step import TrainingStep

TARGETS = {1: 35_000, 16: 250_000}  # By workers, on an H100.
WARM_UP = 8  # Batches, which is more than any contender makes ahead.
PEER_JPEGS = 4096
MODEL_ROUNDS = 3


def rate(batches: Iterable[Any], size: int, steps: int) -> float:
    """Images a second over `steps` batches, up to the moment when the GPU has finished them."""
    batches = iter(batches)
    for count in (WARM_UP, steps):
        started = time.perf_counter()
        for _ in range(count):
            next(batches)
        torch.cuda.synchronize()
    return steps * size / (time.perf_counter() - started)


def ours(file: str, device: torch.device, size: int, side: int, steps: int, workers: int, decode_on: str) -> Loader:
    """Its epoch is long enough for one measurement, however few samples the file has."""
    indices = np.resize(np.random.default_rng(0).permutation(len(Reader(file))), (WARM_UP + 2 * steps) * size)
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    arguments: dict[str, Any] = {"num_workers": workers, "indices": indices, "decode_on": decode_on}
    return imagenet_loader(file, True, size, side, device, dtype=dtype, **arguments)


def stored_jpegs(file: str) -> list[np.ndarray]:
    reader = Reader(file)
    rows = reader.columns["image"].metadata
    ids = np.flatnonzero(rows["mode"] != MODE_RAW)[:PEER_JPEGS]
    return list(map(reader.dataset.read(ids).value, rows["data_ptr"][ids]))


def nvjpeg(jpegs: list[np.ndarray], device: torch.device, size: int) -> Iterator[Any]:
    """Whole images through torchvision, with no crop and no resizing."""
    endless = itertools.cycle([torch.from_numpy(jpeg) for jpeg in jpegs])
    while True:
        yield decode_jpeg(list(itertools.islice(endless, size)), ImageReadMode.RGB, device)


def dali(files: list[str], device: torch.device, size: int, side: int, workers: int) -> Iterator[Any]:
    """The same work as ours, with the crop fused into the mixed decoder."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=size, num_threads=workers, device_id=device.index)
    def training() -> Any:
        jpegs, labels = fn.readers.file(files=files, random_shuffle=True)
        crops = fn.decoders.image_random_crop(
            jpegs, device="mixed", random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 4 / 3], num_attempts=10
        )
        moments = {"mean": list(map(float, IMAGENET_MEAN)), "std": list(map(float, IMAGENET_STD))}
        resized, mirror = fn.resize(crops, size=[side, side]), fn.random.coin_flip()
        images = fn.crop_mirror_normalize(resized, dtype=types.FLOAT16, output_layout="HWC", mirror=mirror, **moments)
        return images, labels.gpu()

    pipeline = training()
    pipeline.build()
    while True:
        yield pipeline.run()


def worker_counts(most: int) -> list[int]:
    return sorted({most, *(1 << power for power in range(most.bit_length()))})


def report_decoding(file: str, device: torch.device, size: int, side: int, workers: int, steps: int) -> bool:
    """Returns whether the GPU can decode."""
    problem, jpegs = check.FIRST_USE.problem(device), stored_jpegs(file)
    has_dali = bool(jpegs and importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))
    targets = " and ".join(f"{target:,} from {count}" for count, target in TARGETS.items())
    print(f"\nDecoding, in images/s (the GPU's targets on an H100: {targets})")
    print(f"{'workers':>8}{'CPU':>10}{'GPU':>10}{'gain':>9}{'DALI':>10}")
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{number}.jpg")) for number in range(len(jpegs) * has_dali)]
        for path, jpeg in zip(files, jpegs, strict=False):
            jpeg.tofile(path)
        for count in worker_counts(workers if workers > 0 else usable_cores()):
            rates = {}
            for where in ("cpu",) if problem else ("cpu", "gpu"):
                with closing(iter(ours(file, device, size, side, steps, count, where))) as batches:
                    rates[where] = rate(batches, size, steps)
            on_gpu = f"{'none':>10}{'':9}" if problem else f"{rates['gpu']:10,.0f}{rates['gpu'] / rates['cpu']:7.1f} x"
            peer = f"{rate(dali(files, device, size, side, count), size, steps):,.0f}" if has_dali else "none"
            print(f"{count:8}{rates['cpu']:10,.0f}{on_gpu}{peer:>10}", flush=True)
    if problem:
        print(f"The GPU cannot decode: {problem.text}")
    if not has_dali:
        print("DALI is not installed, or the file has no JPEGs for it.")
    if jpegs:
        print(f"nvJPEG, whole images and no resizing: {rate(nvjpeg(jpegs, device, size), size, steps):,.0f} images/s")
    return problem is None


def report_cost(loader: Loader, device: torch.device, model_name: str, steps: int) -> None:
    """The trainer's step on one ready batch, and on a loader's batches, by turns."""
    model, size = build_model(model_name).to(device, memory_format=torch.channels_last).train(), loader.batch_size
    optimizer, ranks = fused_sgd(model.parameters(), 0.0, 0.9), Ranks(0, 1, device)
    step = TrainingStep(model, optimizer, summed_loss, TrainingSection.model_validate({}), ranks, size)

    def training(batches: Iterable[Any]) -> Iterator[None]:
        reports = Reports(ranks)  # As in training, this bounds the GPU's queue.
        for number, (images, labels) in enumerate(batches, 1):
            reports.add(number, 0.0, step([(images, torch.zeros_like(labels))], 1), signal_number=0)
            yield

    ready, alone, fed = next(iter(loader)), [], []
    for _ in range(MODEL_ROUNDS):
        alone.append(rate(training(itertools.repeat(ready)), size, steps))
        with closing(iter(loader)) as batches:
            fed.append(rate(training(batches), size, steps))
    step.release_memory()
    cost = statistics.median(1 - slower / faster for slower, faster in zip(fed, alone, strict=True))
    print(
        f"\n{model_name} on a ready batch: {statistics.median(alone):,.0f} images/s. Fed by one worker that decodes on "
        f"the GPU: {statistics.median(fed):,.0f}, which takes {cost:.1%} (ResNet-50's target on an H100: 1%)"
    )


def summed_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(outputs, labels, reduction="sum")
