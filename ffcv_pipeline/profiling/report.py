"""What the profiler measures and concludes, as text and as a plot. Rates are images a second, for one rank."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

from .._utils.extras import require
from .._utils.text import printable


@dataclass
class Machine:
    cpu: str
    usable_cores: int
    vector_bits: int
    memory_bytes: int
    gpu: str | None


@dataclass
class Storage:
    """`cached_share` is None where the system cannot say. Without `bypassed_cache`, the speeds may be the cache's."""

    file_bytes: int
    bytes_per_sample: float
    cached_share: float | None
    sequential_bytes_per_second: float
    random_bytes_per_second: float
    bypassed_cache: bool


@dataclass
class StageTime:
    """`runs_on` is "workers", among which a stage is spread, or "one thread"."""

    output: str
    name: str
    microseconds: float
    runs_on: str
    is_decoder: bool


@dataclass
class Dataset:
    """How it is stored and read. The last two are None unless a pipeline decodes a converted file's images."""

    path: str
    samples_per_epoch: int
    order: str
    os_cache: bool
    raw_share: float | None
    restart_markers: bool | None


@dataclass
class Decoding:
    """The loader on samples in memory, with its images decoded on one `device`: "cpu" or "gpu".

    Attributes:
        images_per_second, one_worker_images_per_second: With the loader's `num_workers`, and with one.
        gpu_share: Of the images, those that the GPU's kernels cover. It and the next are None for the CPU.
        packed_bytes_per_sample: What crosses the bus in place of the pixels.
        cores_for_model: The workers that would keep up with the model, and one for the training loop. None without a
            model, or if no number of cores would do.
    """

    device: str
    in_use: bool
    images_per_second: float
    one_worker_images_per_second: float
    gpu_share: float | None = None
    packed_bytes_per_sample: float | None = None
    cores_for_model: int | None = None


@dataclass
class Conversion:
    """A way to convert images that are loaded in place, as tried on a sample of them.

    Attributes:
        options: Those of `ffcv-pipeline write`.
        images_per_second, speedup: From memory, cropped and flipped, and that over the same for the images in place.
        file_bytes, size_ratio: The whole file's estimated size, and that over the source's.
    """

    options: str
    images_per_second: float
    speedup: float
    file_bytes: int
    size_ratio: float


@dataclass
class Report:
    """`str()` gives the text that the command prints, and `as_dict()` its JSON.

    Attributes:
        machine, storage, dataset: What was found of each.
        workers: The loader's `num_workers`.
        stages: The time that each stage takes for one image.
        by_workers, by_resolution: The rate on samples in memory, with other numbers of workers and other sides.
        transfer_images_per_second: What the bus to the GPU allows, or None.
        model_images_per_second: The model's rate on batches that are ready, or None.
        verdict, advice: The bottleneck in a sentence, and what to change.
        images_per_second: Of the loader as it is, from wherever the file is now.
        cached_images_per_second: The same on samples that are in memory.
        limits: The rate that each part could sustain if nothing else held it up.
        bottleneck: "storage", "decoding", "transfer", "model", or a stage's name.
        epoch_seconds: Projected from the lowest limit.
        decoding: The rates with decoding on the CPU and, where that is possible, on the GPU, with the cores that the
            model needs for each.
        gpu_decoding_obstacle: Why a loader that uses a GPU cannot decode there, or None.
        conversions: For images that are loaded in place, what each way of converting them would gain.
    """

    machine: Machine
    storage: Storage
    dataset: Dataset
    workers: int
    images_per_second: float
    cached_images_per_second: float
    stages: list[StageTime]
    by_workers: dict[int, float]
    by_resolution: dict[int, float]
    transfer_images_per_second: float | None
    model_images_per_second: float | None
    limits: dict[str, float] = field(default_factory=dict)
    bottleneck: str = ""
    verdict: str = ""
    epoch_seconds: float = 0.0
    advice: list[str] = field(default_factory=list)
    decoding: list[Decoding] = field(default_factory=list)
    gpu_decoding_obstacle: str | None = None
    conversions: list[Conversion] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, which JSON can express."""
        return asdict(self)

    def __str__(self) -> str:
        return printable("\n".join(_lines(self)))


def _lines(report: Report) -> Iterator[str]:
    machine, storage = report.machine, report.storage
    cached = "an unknown share" if storage.cached_share is None else f"{storage.cached_share:.0%}"
    yield f"Machine     {machine.cpu}, {machine.usable_cores} usable cores, {machine.vector_bits}-bit vectors"
    yield f"GPU         {machine.gpu or 'none in use'}"
    yield f"Memory      {decimal(machine.memory_bytes)} for a dataset of {decimal(storage.file_bytes)}, {cached} cached"
    yield (
        f"Storage     {storage.sequential_bytes_per_second / 1e6:,.0f} MB/s sequential, "
        f"{storage.random_bytes_per_second / 1e6:,.0f} MB/s random"
        + ("" if storage.bypassed_cache else " (through the cache, which this file system cannot bypass)")
    )

    yield "\nus an image  runs on     stage"
    for stage in report.stages:
        yield f"{stage.microseconds:>11,.1f}  {stage.runs_on:<10}  {stage.output}: {stage.name}"

    yield "\n   images/s"
    yield f"{report.images_per_second:>11,.0f}  the loader, from where the dataset is now"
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

    if report.conversions:
        yield "\n   images/s   speed        size           converted with ffcv-pipeline write"
    for way in report.conversions:
        size = f"{decimal(way.file_bytes):>10} ({way.size_ratio:.2f} x)"
        yield f"{way.images_per_second:>11,.0f}  {way.speedup:4.1f} x  {size}  {way.options}"

    seconds = report.epoch_seconds
    duration = f"{seconds:.2g} s" if seconds < 60 else timedelta(seconds=round(seconds))
    yield f"\n{report.verdict}"
    yield f"An epoch of {report.dataset.samples_per_epoch:,} samples would take about {duration}."
    if report.model_images_per_second and report.decoding:
        yield _about_cores(report.decoding)
    yield from (f"- {line}" for line in report.advice)


def _about_cores(decoding: list[Decoding]) -> str:
    first, *others = decoding
    if first.cores_for_model is None:
        return "No number of cores keeps up with this model, because the stages on one thread are slower than it."
    other_ways = "".join(f", or {one.cores_for_model} with decoding on the {one.device.upper()}" for one in others)
    return (
        f"The model needs about {first.cores_for_model} cores with decoding on the {first.device.upper()}{other_ways}. "
        "That is for each rank, and counts one for the training loop."
    )


# The names of fields and stages are the user's, and a `$` or `_` in them is not mathematics.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}


def require_plotting() -> None:
    require("matplotlib", "plot", "Plotting")


def save_plot(report: Report, path: str | os.PathLike[str]) -> None:
    import matplotlib

    with matplotlib.rc_context(_PLAIN_TEXT):
        _draw(report, path)


def _drawable(text: str) -> str:
    """With escapes for the characters that the font lacks, which it would all draw as the same box."""
    from matplotlib import font_manager

    known = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    return "".join(
        char if char == "\n" or ord(char) in known else char.encode("unicode_escape").decode()
        for char in printable(text)
    )


def _draw(report: Report, path: str | os.PathLike[str]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle(_drawable(report.verdict))
    stages, limits, workers, resolutions = figure.subplots(2, 2).flat
    names = [_drawable(f"{stage.output}: {stage.name}").replace(" + ", "\n+ ") for stage in report.stages]
    stages.barh(range(len(names)), [stage.microseconds for stage in report.stages], tick_label=names)
    stages.set(title="Stages", xlabel="µs an image")
    stages.invert_yaxis()
    colours = ["C3" if name == report.bottleneck else "C0" for name in report.limits]
    limits.bar(list(report.limits), list(report.limits.values()), color=colours)
    limits.set(title="What each part allows", ylabel="images/s")
    for axes, rates, label in ((workers, report.by_workers, "workers"), (resolutions, report.by_resolution, "px")):
        axes.plot(list(rates), list(rates.values()), "o-")
        axes.set(xlabel=label, ylabel="images/s from memory", xticks=list(rates), ylim=0)
    figure.savefig(path)
