"""From measurements to what limits an epoch, and what to change."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..storage.remote.urls import is_url
from .report import Decoding, Report, StageTime

_CACHED_ENOUGH = 0.95
_WORTH_CHANGING = 1.2


def conclude(report: Report) -> Report:
    stage = _slowest_stage(report)
    stage_name = "decoding" if stage.is_decoder else stage.name
    limits = {
        "storage": _storage_limit(report),
        stage_name: report.cached_images_per_second,
        "transfer": report.transfer_images_per_second,
        "model": report.model_images_per_second,
    }
    known = {name: rate for name, rate in limits.items() if rate}
    if known.get("transfer", float("inf")) < known[stage_name] * _WORTH_CHANGING:
        del known[stage_name]  # The loader's rate includes the transfer, so it then says nothing of the stages.
    bottleneck = min(known, key=known.__getitem__)
    if bottleneck == "storage":
        subject, advice = "Storage", list(_about_storage(report))
    elif bottleneck == "transfer":
        subject = "The transfer to the GPU"
        advice = ["Send uint8: put NormalizeImage and Convert after ToDevice.", "Check the PCIe link in nvidia-smi."]
    elif bottleneck == "model":
        subject = "The model"
        advice = [
            "The loader keeps up. For a shorter epoch, lower the resolution or add GPUs.",
            "On a GPU, torchvision's ResNets are fastest with the fused layers, which need CuPy. For other models, "
            "try training.cuda_graph=1 or training.compile=1.",
        ]
    else:
        subject = "Decoding" if stage.is_decoder else f"The stage {stage.name} of {stage.output!r}"
        advice = list(_about_stage(report, stage))
    if report.conversions and bottleneck in ("storage", "decoding"):
        advice = [*_about_converting(report, bottleneck), *advice]
    if report.model_images_per_second is None:
        advice.append("Give a model (--model resnet50) to see whether it could use more than this.")
    if bottleneck != "storage" and _misses_cache(report) and not _fits(report) and _reads_randomly(report):
        advice.append(
            "The dataset does not fit in memory: OrderOption.QUASI_RANDOM with os_cache=False spares storage."
        )
    verdict = f"{subject} is the bottleneck, at {known[bottleneck]:,.0f} images/s."
    seconds = report.dataset.samples_per_epoch / known[bottleneck]
    report = replace(report, decoding=[replace(one, cores_for_model=_cores(report, one)) for one in report.decoding])
    return replace(report, limits=known, bottleneck=bottleneck, verdict=verdict, epoch_seconds=seconds, advice=advice)


def _cores(report: Report, decoding: Decoding) -> int | None:
    """Workers are assumed to scale in proportion. What runs on one thread does not scale at all."""
    needed = report.model_images_per_second
    serial_seconds = sum(stage.microseconds for stage in report.stages if stage.runs_on == "one thread") / 1e6
    if not needed or needed * serial_seconds > 1:
        return None
    return math.ceil(needed / decoding.one_worker_images_per_second) + 1


def _slowest_stage(report: Report) -> StageTime:
    """The costliest stage of whichever is slower: the workers together, or the one thread."""
    threads = {"workers": min(report.workers, report.machine.usable_cores), "one thread": 1}
    load = {kind: sum(s.microseconds for s in report.stages if s.runs_on == kind) / threads[kind] for kind in threads}
    return max((s for s in report.stages if s.runs_on == max(load, key=load.__getitem__)), key=lambda s: s.microseconds)


def _fits(report: Report) -> bool:
    return report.storage.file_bytes <= report.machine.memory_bytes


def _misses_cache(report: Report) -> float:
    """The share of an epoch's bytes that must come from storage."""
    cached = report.storage.cached_share
    if cached is None:
        cached = min(report.machine.memory_bytes / report.storage.file_bytes, 1)
    return 0.0 if cached >= _CACHED_ENOUGH else 1 - cached


def _reads_randomly(report: Report) -> bool:
    return report.dataset.order not in ("Sequential", "QuasiRandom")


def _storage_limit(report: Report) -> float | None:
    storage = report.storage
    if not (_misses_cache(report) and storage.bytes_per_sample):
        return None
    speed = storage.random_bytes_per_second if _reads_randomly(report) else storage.sequential_bytes_per_second
    limit = speed / (storage.bytes_per_sample * _misses_cache(report))
    is_visibly_slowed = report.images_per_second < report.cached_images_per_second / 2
    return min(limit, report.images_per_second) if is_visibly_slowed else limit


def _about_storage(report: Report) -> Iterator[str]:
    storage, is_remote = report.storage, is_url(report.dataset.path)
    if _fits(report) and not is_remote:
        seconds = report.dataset.samples_per_epoch / report.cached_images_per_second
        yield f"The dataset fits in memory, so only the first epoch is this slow. Later ones take {seconds:.3g} s."
    elif _reads_randomly(report):
        yield "Use quasi-random order (OrderOption.QUASI_RANDOM with os_cache=False, or data.in_memory=0)."
    if report.dataset.raw_share:
        yield "Store every image as a JPEG (write_dataset.sh 500 1 90), about an eighth of its raw size."
    remedy = "Give the loader a cache_dir on a local SSD" if is_remote else "Copy the dataset to a local SSD"
    yield f"{remedy}. This storage reads {storage.sequential_bytes_per_second / 1e6:,.0f} MB/s."


def _about_converting(report: Report, bottleneck: str) -> Iterator[str]:
    if bottleneck == "storage":
        way = min(report.conversions, key=lambda way: way.file_bytes)
        yield f"Convert the images to one file. With {way.options} it has {way.size_ratio:.2f} x their size."
    elif worthwhile := [way for way in report.conversions if way.speedup >= _WORTH_CHANGING]:
        ways = ", ".join(f"{way.speedup:.1f} x as fast with {way.options}" for way in worthwhile)
        yield f"Convert the images with ffcv-pipeline write. They then load {ways}."


def _about_stage(report: Report, stage: StageTime) -> Iterator[str]:
    on_gpu = next((one for one in report.decoding if one.device == "gpu"), None)
    packs = on_gpu is not None and on_gpu.in_use
    if stage.is_decoder and not packs:
        yield from _about_moving_to_gpu(report, on_gpu)
    if stage.runs_on == "one thread" and stage.is_decoder and packs:
        yield "Launching the GPU's kernels costs the same for a batch of any size, so use larger batches."
        return
    if stage.runs_on == "one thread":
        yield (
            f"{stage.name} runs on one thread, so more workers will not help. Use a built-in transform, compile it "
            "with is_parallel = True, or move it after ToDevice."
        )
        return
    cores = report.machine.usable_cores
    if report.workers < cores:
        yield f"Use more workers: {cores}, one for each core, gave {report.by_workers[cores]:,.0f} images/s."
    else:
        yield f"All {cores} usable cores are busy. Ask for more of them, or lower the resolution."
    if not stage.is_decoder:
        yield f"Drop {stage.name}, or do it on the GPU after ToDevice."
    elif report.dataset.restart_markers is False:
        yield (
            "The JPEGs have no restart markers, so each is scanned before its crop is decoded, and only by the CPU. "
            "Write the file again with ffcv-pipeline."
        )
    elif packs:
        if report.dataset.raw_share:
            yield "Raw images are resized by the CPU. Store every image as a JPEG (write_dataset.sh 500 1 90)."
    elif report.dataset.raw_share is not None and report.dataset.raw_share < 1 and _fits(report):
        yield "If memory allows, store more images raw (a lower second number for write_dataset.sh), or smaller."


def _about_moving_to_gpu(report: Report, on_gpu: Decoding | None) -> Iterator[str]:
    if on_gpu is not None:
        if on_gpu.images_per_second > report.cached_images_per_second * _WORTH_CHANGING:
            yield (
                'Decode on the GPU (decode_on="gpu", or data.decode_on=gpu in the trainer). '
                f"That gave {on_gpu.images_per_second:,.0f} images/s, with the same batches."
            )
    elif report.dataset.restart_markers:
        obstacle = report.gpu_decoding_obstacle or 'Load to one with ToDevice, and pass decode_on="gpu".'
        yield f"A GPU could do most of the decoding. {obstacle}"
