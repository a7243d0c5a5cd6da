"""A report as a picture."""

import os

from .._extras import require
from .report import Report


def require_plotting() -> None:
    require("matplotlib", "plot", "Plotting")


def save_plot(report: Report, path: str | os.PathLike[str]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle(report.verdict)
    stages, limits, workers, resolutions = figure.subplots(2, 2).flat
    names = [f"{stage.output}: {stage.name}".replace(" + ", "\n+ ") for stage in report.stages]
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
