"""What a run shows of itself: the `log` file, a line an epoch on the screen, TensorBoard events and the plot."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._utils.extras import install_command
from .events import EventFile
from .messages import first_line, say, warn
from .plot import PLOT, draw_plot
from .run_folder import LOG, write_atomically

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

    Nothing here is worth a run, or may stand in the way of a checkpoint. What cannot be written costs one warning.
    """

    def __init__(self, folder: Path, lines: list[Line], step: int) -> None:
        self._folder, self._lines = folder, list(lines)
        self._failed: set[str] = set()
        self._is_file_whole = False
        self._write_lines()
        self._events: EventFile | None = None
        if find_spec("tensorboard"):
            with self._attempting(_EVENTS):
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
        if not self._is_file_whole:
            self._write_lines()
        self._plot()

    @contextmanager
    def _attempting(self, name: str) -> Iterator[None]:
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
        was_whole, self._is_file_whole = self._is_file_whole, False
        with self._attempting(LOG):
            if was_whole:
                with (self._folder / LOG).open("a") as file:
                    file.write(json.dumps(self._lines[-1]) + "\n")
            else:
                write_atomically(self._folder / LOG, "".join(json.dumps(line) + "\n" for line in self._lines).encode())
            self._is_file_whole = True

    def _add_event(self, step: int, scalars: dict[str, float]) -> None:
        if self._events and _EVENTS not in self._failed:  # TensorBoard reads no further than a record that is cut off.
            with self._attempting(_EVENTS):
                self._events.add(step, scalars)

    def _plot(self) -> None:
        if not any(line["epoch"] >= 0 for line in self._lines):
            return
        if self._can_plot:
            with self._attempting(PLOT):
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
