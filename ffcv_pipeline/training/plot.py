"""A picture of a run's log."""

import io
from typing import Any

PLOT = "training.png"
_PANELS = {
    "Loss": {"train_loss": "training", "val_loss": "validation"},
    "Accuracy": {"top_1": "top-1", "top_5": "top-5"},
    "Learning rate at the end of the epoch": {"current_lr": ""},
    "Resolution (px)": {"resolution": ""},
}


def draw_plot(lines: list[dict[str, Any]]) -> bytes:
    """A PNG file. It leaves pyplot alone, so it needs no display."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(10, 7), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(2, 2, sharex=True).flat, _PANELS.items(), strict=True):
        for name, label in curves.items():
            known = [line for line in lines if line[name] is not None]
            axes.plot([line["epoch"] for line in known], [line[name] for line in known], ".-", label=label)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if title == "Accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(curves) > 1:
            axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
