"""A `Report` as plain text. That class imports this module for its `__str__`, so it is not named here."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

from .._utils.text import printable


def describe(report: Any) -> str:
    return printable("\n".join(_lines(report)))


def _lines(report: Any) -> Iterator[str]:
    machine, storage = report.machine, report.storage
    cached = "an unknown share" if storage.cached_share is None else f"{storage.cached_share:.0%}"
    yield f"Machine     {machine.cpu}, {machine.usable_cores} usable cores, {machine.vector_bits}-bit vectors"
    yield f"GPU         {machine.gpu or 'none in use'}"
    yield f"Memory      {decimal(machine.memory_bytes)} for a file of {decimal(storage.file_bytes)}, {cached} cached"
    yield (
        f"Storage     {storage.sequential_bytes_per_second / 1e6:,.0f} MB/s sequential, "
        f"{storage.random_bytes_per_second / 1e6:,.0f} MB/s random"
        + ("" if storage.bypassed_cache else " (through the cache, which this file system cannot bypass)")
    )

    yield "\nus an image  runs on     stage"
    for stage in report.stages:
        yield f"{stage.microseconds:>11,.1f}  {stage.runs_on:<10}  {stage.output}: {stage.name}"

    yield "\n   images/s"
    yield f"{report.images_per_second:>11,.0f}  the loader, from where the file is now"
    for count, rate in report.by_workers.items():
        yield f"{rate:>11,.0f}  from memory, {count} worker{'s' * (count > 1)}{' (as set)' * (count == report.workers)}"
    for side, rate in report.by_resolution.items():
        yield f"{rate:>11,.0f}  from memory, {side} px"
    for one in report.decoding if len(report.decoding) > 1 else ():
        share = "" if one.gpu_share is None else f", which covers {one.gpu_share:.0%} of the images"
        where = f"from memory, decoding on the {one.device.upper()}"
        yield f"{one.images_per_second:>11,.0f}  {where}{share}{' (as set)' * one.in_use}"
        if report.workers > 1:
            yield f"{one.one_worker_images_per_second:>11,.0f}  {where}, 1 worker"
    titles = {
        "storage": "what storage allows",
        "transfer": "what the bus allows",
        "model": "the model on ready batches",
    }
    for name, title in titles.items():
        if name in report.limits:
            yield f"{report.limits[name]:>11,.0f}  {title}"

    seconds = report.epoch_seconds
    duration = f"{seconds:.2g} s" if seconds < 60 else timedelta(seconds=round(seconds))
    yield f"\n{report.verdict}"
    yield f"An epoch of {report.dataset.samples_per_epoch:,} samples would take about {duration}."
    if report.model_images_per_second and report.decoding:
        yield _about_cores(report.decoding)
    yield from (f"- {line}" for line in report.advice)


def _about_cores(decoding: list[Any]) -> str:
    first, *others = decoding
    if first.cores_for_model is None:
        return "No number of cores keeps up with this model, because the stages on one thread are slower than it."
    other_ways = "".join(f", or {one.cores_for_model} with decoding on the {one.device.upper()}" for one in others)
    return (
        f"The model needs about {first.cores_for_model} cores with decoding on the {first.device.upper()}{other_ways}. "
        "That is for each rank, and counts one for the training loop."
    )
