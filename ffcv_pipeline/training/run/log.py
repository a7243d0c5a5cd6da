"""A run's logs: the `log` file, a line an epoch on the screen, TensorBoard events and the plot."""

import io
import json
import math
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..._utils.extras import install_command
from ..messages import first_line, say, warn
from .folder import LOG, write_atomically

Line = dict[str, Any]
_MEASURES = (
    *("current_lr", "train_loss", "top_1", "top_5", "val_loss", "val_time"),
    *("resolution", "images_per_second", "data_wait", "top_1_without_ema"),
)
_EVENTS = "tensorboard"
_STEPS_BETWEEN_EVENTS = 20
_SECONDS_BETWEEN_PLOTS = 60


def make_line(epoch: int, step: int, relative_time: float, measures: dict[str, float]) -> Line:
    """Every line has every key. What was not measured, or is not a number that JSON has, is null."""
    line = {"timestamp": time.time(), "relative_time": relative_time, "epoch": epoch, "step": step}
    return line | {name: measures[name] if math.isfinite(measures.get(name, math.nan)) else None for name in _MEASURES}


def completed(line: Line) -> Line:
    """A line of an earlier release, with the keys that have been added since."""
    return line | {name: None for name in _MEASURES if name not in line}


class Log:
    """Rank 0's. It starts from the checkpoint's lines, which drops whatever a killed attempt logged after them.

    A failure to write never ends the run or prevents a checkpoint. It gives one warning for each file.
    """

    def __init__(self, folder: Path, lines: list[Line], step: int) -> None:
        self._folder, self._lines = folder, list(lines)
        self._failed: set[str] = set()
        self._is_file_complete = False
        self._write_lines()
        self._events: EventFile | None = None
        if find_spec("tensorboard"):
            with self._warning_on_failure(_EVENTS):
                self._events = EventFile(folder / _EVENTS, step + 1 if step else 0)
        self._can_plot = find_spec("matplotlib") is not None
        self._plotted_at = time.monotonic()

    def add_step(self, step: int, loss: float, rate: float) -> None:
        if step % _STEPS_BETWEEN_EVENTS == 0:
            self._add_event(step, {"step/loss": loss, "step/lr": rate})

    def add_line(self, line: Line) -> None:
        self._lines.append(line)
        self._write_lines()
        say(_describe(line))
        self._add_event(line["step"], {f"epoch/{name}": line[name] for name in _MEASURES if line[name] is not None})
        if time.monotonic() - self._plotted_at > _SECONDS_BETWEEN_PLOTS:
            self._plot()

    def close(self) -> None:
        if not self._is_file_complete:
            self._write_lines()
        self._plot()

    @contextmanager
    def _warning_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name not in self._failed:
                cause = error.__cause__ or error
                reason = getattr(cause, "strerror", None) or first_line(cause)
                warn(f"{self._folder / name} could not be written ({reason}). The run goes on without it.")
            self._failed.add(name)

    def _write_lines(self) -> None:
        """Append the latest line or, at the start and after a failure, write them all."""
        was_complete, self._is_file_complete = self._is_file_complete, False
        with self._warning_on_failure(LOG):
            if was_complete:
                with (self._folder / LOG).open("a") as file:
                    file.write(json.dumps(self._lines[-1]) + "\n")
            else:
                write_atomically(self._folder / LOG, "".join(json.dumps(line) + "\n" for line in self._lines).encode())
            self._is_file_complete = True

    def _add_event(self, step: int, scalars: dict[str, float]) -> None:
        if self._events and _EVENTS not in self._failed:  # TensorBoard reads no further than a record that is cut off.
            with self._warning_on_failure(_EVENTS):
                self._events.add(step, scalars)

    def _plot(self) -> None:
        if not any(line["epoch"] >= 0 for line in self._lines):
            return
        if self._can_plot:
            with self._warning_on_failure(PLOT):
                write_atomically(self._folder / PLOT, draw_plot(self._lines))
            self._plotted_at = time.monotonic()
        elif self._plotted_at != math.inf:
            say(f"For a plot of the run in {PLOT}: {install_command('plot')}")
            self._plotted_at = math.inf


def _describe(line: Line) -> str:
    formats = {
        "resolution": "{} px",
        "train_loss": "loss {:.4f}",
        "current_lr": "lr {:.3g}",
        "top_1": "top-1 {:.2%}",
        "top_5": "top-5 {:.2%}",
        "top_1_without_ema": "top-1 without EMA {:.2%}",
        "images_per_second": "{:,.1f} images/s",
        "data_wait": "data wait {:.0%}",
    }
    title = f"epoch {line['epoch']}" if line["epoch"] >= 0 else "starting weights"
    return f"{title}: " + ", ".join(text.format(line[name]) for name, text in formats.items() if line[name] is not None)


class EventFile:
    """TensorBoard's file, written on the caller's thread. `SummaryWriter` crashes its own on a full disk."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard forgets whatever earlier attempts logged from `first_step` on."""
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event_type, self._writer_type = Event, RecordWriter
        folder.mkdir(exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{os.getpid()}"
        self._append(file_version="brain.Event:2")
        self._append(step=first_step, session_log={"status": SessionLog.START})

    def add(self, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._append(step=step, summary={"value": values})

    def _append(self, **members: Any) -> None:
        with self._path.open("ab") as file:
            self._writer_type(file).write(self._event_type(wall_time=time.time(), **members).SerializeToString())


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
