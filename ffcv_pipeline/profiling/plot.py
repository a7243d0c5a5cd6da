"""A report as a picture."""

import os
from typing import Any

from .._utils.extras import require
from .._utils.text import printable
from .report import Report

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
