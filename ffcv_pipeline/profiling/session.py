"""A profiling run: the loader that the command uses, and the order and duration of the measurements."""

import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numba.core.registry import cpu_target

from .._utils.machine import available_memory, usable_cores
from .._utils.progress import Progress
from ..cuda import default_device
from ..errors import ConfigError
from ..fields import RGBImageField
from ..fields.decoders import RandomResizedCropRGBImageDecoder
from ..inspection.summary import describe_field
from ..loader import Loader, OrderOption
from ..loader.spec import LoaderSpec
from ..presets import IMAGENET_MEAN, IMAGENET_STD
from ..reader import Reader
from ..sources.in_place.dataset import InPlaceDataset
from ..transforms import NormalizeImage, RandomHorizontalFlip, ToDevice, ToTensor, ToTorchImage
from . import rates
from .conversions import try_conversions
from .rates import model_rate, prepare_model, time_decoding, why_no_gpu_decoding
from .report import Dataset, Machine, Report
from .storage import measure_image_files, measure_storage
from .verdict import conclude

_STEPS = 8


def profile(
    loader: Loader, model: str | torch.nn.Module | None = None, *, seconds: float = 20, quiet: bool = False
) -> Report:
    """Measure a `loader`, print what limits it unless `quiet`, and return the figures. Its position does not move.

    Args:
        model: A name as for `model.arch`, or a module, a copy of which is trained on the loader's first output.
        seconds: About how long to measure for.
    """
    if not len(loader.indices):
        raise ConfigError("The loader has no samples, so there is nothing to profile.")
    network = None if model is None else prepare_model(model)
    whole = rates.Trial.of_loader(loader)
    spec, plan = whole.spec, whole.plan()
    machine = describe_machine(plan.gpus[0] if plan.gpus else None)
    starts, ends = spec.dataset.extents
    sample_size = float((ends - starts)[loader.indices].mean()) if plan.reads_storage else 0.0
    counts = sorted({*_worker_counts(machine.usable_cores), loader.num_workers})

    with Progress("Profiling", _STEPS, enabled=not quiet) as progress:
        if spec.dataset.storage:
            storage = measure_storage(spec.dataset.storage, sample_size, 0.15 * seconds)
        else:
            assert isinstance(spec.dataset, InPlaceDataset)
            storage = measure_image_files(spec.dataset.images, 0.15 * seconds)
            sample_size = storage.bytes_per_sample
        progress.advance()
        whole.of_samples(loader.indices[:1]).first_batch()  # So that no compilation is timed.
        as_it_is = rates.rate(whole, 0.15 * seconds)
        progress.advance()
        trial = rates.cached_trial(whole, sample_size, 0.1 * seconds)
        stages = rates.time_stages(trial, min(loader.num_workers, machine.usable_cores), 0.1 * seconds)
        progress.advance()
        by_workers = {count: rates.rate_with_workers(trial, count, 0.25 * seconds / len(counts)) for count in counts}
        progress.advance()
        by_resolution = rates.rates_by_resolution(trial, 0.25 * seconds)
        progress.advance()
        obstacle = why_no_gpu_decoding(trial) if plan.gpus else None
        decoding = time_decoding(trial, by_workers, bool(plan.gpus) and obstacle is None, 0.15 * seconds)
        progress.advance()
        model_speed = None if network is None else model_rate(network, trial.first_batch()[0], 0.15 * seconds)
        progress.advance()
        conversions = []
        if isinstance(spec.dataset, InPlaceDataset):
            conversions = try_conversions(whole, spec.dataset, storage.file_bytes, 0.3 * seconds)

    dataset = _describe_dataset(spec, {node.placement.field_name for node in plan.nodes})
    packed_bytes = sum(device.packed_bytes_per_sample or 0 for device in decoding if device.in_use)
    rest = stages, by_workers, by_resolution, rates.transfer_rate(trial, packed_bytes), model_speed
    report = Report(machine, storage, dataset, loader.num_workers, as_it_is, by_workers[loader.num_workers], *rest)
    report = conclude(replace(report, decoding=decoding, gpu_decoding_obstacle=obstacle, conversions=conversions))
    if not quiet:
        print(report)
    return report


def _worker_counts(cores: int) -> Iterator[int]:
    """One, and the cores halved a few times."""
    yield from (1, *(max(cores >> halvings, 1) for halvings in range(4)))


def _describe_dataset(spec: LoaderSpec, used_fields: set[str]) -> Dataset:
    reader, is_in_place = spec.dataset, isinstance(spec.dataset, InPlaceDataset)
    images = [
        describe_field(column.field, column.metadata, reader.storage)
        for name, column in reader.columns.items()
        if name in used_fields and isinstance(column.field, RGBImageField) and reader.storage and not is_in_place
    ]
    return Dataset(
        path=reader.path,
        samples_per_epoch=-(-len(spec.ordering.indices) // spec.world_size),
        order=spec.ordering.name,
        os_cache=bool(spec.os_cache),
        raw_share=images[0]["raw"] / len(reader) if images else None,
        restart_markers=images[0]["restart_markers"] if images else None,
    )


def describe_machine(gpu: torch.device | None) -> Machine:
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return Machine(
        cpu=cpu_name(),
        usable_cores=usable_cores(),
        vector_bits=512 if "+avx512bw" in features else 256 if "+avx2" in features else 128,
        memory_bytes=available_memory(),
        gpu=torch.cuda.get_device_name(gpu) if gpu else None,
    )


def cpu_name() -> str:
    information = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", information.read_text() if information.exists() else "", re.MULTILINE)
    return found[1] if found else platform.processor() or platform.machine()


def standard_loader(
    reader: Reader,
    indices: np.ndarray | None,
    resolution: int,
    batch_size: int,
    workers: int | None,
    decode_on: str = "cpu",
) -> Loader:
    """Images go through the trainer's pipeline, and any other field through its default decoder."""
    device = default_device()
    if decode_on == "gpu" and device.type != "cuda":
        raise ConfigError("--decode-on gpu was asked for, but torch finds no CUDA GPU. Use cpu or auto.")
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    pipelines: dict[str, list[Any]] = {}
    for name, field in reader.handlers.items():
        pipelines[name] = [ToTensor(), ToDevice(device)]
        if isinstance(field, RGBImageField):
            start = RandomResizedCropRGBImageDecoder((resolution, resolution)), RandomHorizontalFlip()
            end = ToTorchImage(), NormalizeImage(IMAGENET_MEAN, IMAGENET_STD, dtype)
            pipelines[name] = [*start, *pipelines[name], *end]
    storage = reader.dataset.storage
    order = OrderOption.QUASI_RANDOM if storage and storage.is_remote else OrderOption.RANDOM
    return Loader(
        reader, batch_size, workers or -1, order=order, indices=indices, pipelines=pipelines, decode_on=decode_on
    )
