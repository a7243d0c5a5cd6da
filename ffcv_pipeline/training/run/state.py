"""How far a run has got. It is the same on all ranks, timings aside, and a checkpoint holds it as plain values."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .log import completed


@dataclass
class EpochTotals:
    """Sums over the steps of the current epoch."""

    loss: float = 0.0
    finite_steps: int = 0
    images: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0

    def add(self, loss: float, images: int, seconds: float, wait_seconds: float) -> None:
        if math.isfinite(loss):
            self.loss += loss
            self.finite_steps += 1
        self.images += images
        self.seconds += seconds
        self.wait_seconds += wait_seconds

    def describe_speed(self) -> str:
        return f"{self.images_per_second:,.1f} images/s  data wait {self.data_wait:.0%}"

    @property
    def mean_loss(self) -> float:
        return self.loss / self.finite_steps if self.finite_steps else math.nan

    @property
    def images_per_second(self) -> float:
        return self.images / self.seconds

    @property
    def data_wait(self) -> float:
        return min(self.wait_seconds / self.seconds, 1.0)


@dataclass
class ValidationRecord:
    """The best top-1 so far, and how long it has stood."""

    best: float = -1.0
    since_gain: int = 0
    drops: int = 0

    def observe(self, top_1: float, plateau_patience: int) -> bool:
        """Take in a validation, and say whether it is the best so far."""
        gained = top_1 > self.best
        self.best = max(self.best, top_1)
        self.since_gain = 0 if gained else self.since_gain + 1
        if not gained and self.since_gain % (plateau_patience + 1) == 0:
            self.drops += 1
        return gained


@dataclass
class RunState:
    epoch: int = 0
    step: int = 0  # Steps done in this epoch.
    rate: float = 0.0  # Of the latest step.
    bad_steps: int = 0  # The latest steps in a row whose loss was not finite.
    seconds: float = 0.0  # Spent on the run before the latest checkpoint.
    tally: EpochTotals = field(default_factory=EpochTotals)
    record: ValidationRecord = field(default_factory=ValidationRecord)
    log: list[dict[str, Any]] = field(default_factory=list)
    warnings_given: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return replace(
            cls(**saved),
            tally=EpochTotals(**saved["tally"]),
            record=ValidationRecord(**saved["record"]),
            log=[completed(line) for line in saved["log"]],
        )
