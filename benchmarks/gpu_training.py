"""The real trainer beside a step in the style of FFCV's script, on the same loader. `benchmarks.gpu` runs it."""

import gc
import itertools
import tempfile
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import torch

from ffcv_pipeline.training.config import Config
from ffcv_pipeline.training.config.files import load_config
from ffcv_pipeline.training.data import build_train_loader
from ffcv_pipeline.training.datasets import inspect_datasets
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.distributed.stopping import StopRequest
from ffcv_pipeline.training.loop import train_epoch
from ffcv_pipeline.training.model.architectures import build_model
from ffcv_pipeline.training.model.layers import add_blurpool
from ffcv_pipeline.training.run.state import EpochTotals
from ffcv_pipeline.training.session import Session

TARGETS = {160: 1.7, 192: 1.45}  # By resolution, on an H200.
WARM_UP_STEPS = 5


class Figures(NamedTuple):
    images_per_second: float
    gigabytes: float  # The most that torch had reserved on the GPU, after the warm-up.
    data_wait: float | None = None


def make_config(file: str, folder: str, side: int, batch_size: int, workers: int, arch: str) -> Config:
    """The ResNet-50 recipe on one rank, with one micro-batch a step, as FFCV's script has on each of its GPUs."""
    settings = {
        "model.arch": arch,
        "model.num_classes": 1000,
        "data.train_dataset": file,
        "data.val_dataset": file,
        "data.num_workers": workers,
        "resolution.min_res": side,
        "resolution.max_res": side,
        "training.batch_size": batch_size,
        "training.global_batch_size": batch_size,
        "lr.lr": 0.05,
        "lr.lr_schedule_type": "constant",
        "logging.folder": folder,
    }
    return load_config(["rn50_16_epochs"], [f"--{key}={value}" for key, value in settings.items()])


def start_measuring(device: torch.device) -> float:
    """Forget the memory that tuning and capturing needed for a moment, and return the time."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return time.perf_counter()


def stop_measuring(device: torch.device, started: float, images: int) -> Figures:
    if device.type == "cuda":
        torch.cuda.synchronize()
    reserved = torch.cuda.max_memory_reserved() if device.type == "cuda" else 0
    return Figures(images / (time.perf_counter() - started), reserved / 1e9)


def time_trainer(config: Config, ranks: Ranks, steps: int) -> Figures:
    """Through the trainer's own session and loop, without validation. Long epochs are cut to the steps needed."""
    with ExitStack() as cleanup:
        session, stop = Session(config, ranks, cleanup), cleanup.enter_context(StopRequest())
        state, longest = session.state, session.steps_per_epoch

        def train(steps: int) -> None:
            state.tally = EpochTotals()
            while steps:
                state.epoch, state.step, session.steps_per_epoch = state.epoch + 1, 0, min(steps, longest)
                train_epoch(session, stop)
                steps -= state.step

        train(WARM_UP_STEPS)
        started = start_measuring(ranks.device)
        train(steps)
        figures = stop_measuring(ranks.device, started, state.tally.images)
        if longest < steps:
            print(f"An epoch is only {longest} steps, so the figures include the starts of epochs.")
        return figures._replace(data_wait=state.tally.data_wait)


def time_ffcv_step(config: Config, ranks: Ranks, steps: int) -> Figures:
    """Eager layers, autocast, GradScaler and torch's default SGD."""
    device, size, datasets = ranks.device, config.training.batch_size, inspect_datasets(config)
    model = build_model(config.model.arch, datasets.num_classes)
    add_blurpool(model)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), config.lr.lr, 0.9, weight_decay=config.training.weight_decay)
    scaler = torch.amp.GradScaler(device.type)
    loader = build_train_loader(config, datasets, ranks, torch.float16, size)

    def train(steps: int) -> None:
        with closing(batch for _ in itertools.count() for batch in loader) as batches:
            for images, labels in itertools.islice(batches, steps):
                optimizer.zero_grad()
                with torch.autocast(device.type, torch.float16):
                    loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()

    train(WARM_UP_STEPS)
    started = start_measuring(device)
    train(steps)
    return stop_measuring(device, started, steps * size)


def report_training(
    file: str, device: torch.device, sides: list[int], batch_size: int, workers: int, steps: int, arch: str
) -> None:
    ranks, rows = Ranks(0, 1, device), []
    for side in sides:
        with tempfile.TemporaryDirectory() as folder:
            config = make_config(file, folder, side, batch_size, workers, arch)
            print(f"\nTraining at {side} px")
            theirs = time_ffcv_step(config, ranks, steps)
            start_measuring(device)  # So that the trainer finds the memory free.
            ours = time_trainer(config, ranks, steps)
        ratio, target = ours.images_per_second / theirs.images_per_second, TARGETS.get(side, "")
        rows.append(
            f"{side:4}{ours.images_per_second:10,.0f}{theirs.images_per_second:13,.0f}{ratio:7.2f}{target:>8}"
            f"{ours.data_wait:11.2%}{ours.gigabytes:10.1f}{theirs.gigabytes:11.1f}"
        )
    print(f"\n{arch} with BlurPool, in images/s. The targets are for ResNet-50 with batches of 512 on an H200,")
    print("with a data wait under 1% and no more memory than FFCV's step.")
    print("  px   trainer  FFCV's step  ratio  target  data wait    our GB  FFCV's GB")
    print("\n".join(rows))
