"""What a model made of each image, summed up by class or written as a table."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import ConfigError
from ..run.folder import write_atomically

NO_LABEL = -1
_ROW = np.dtype([("sample", "i8"), ("label", "i8"), ("prediction", "i8"), ("probability", "f4"), ("in_top_5", "?")])
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TAKEN_AS_TEXT = re.compile(
    r"\s*[=+\-@＝＋－＠]|[\t\r\n']|[\s$(.]*\d[\d\s.,:/%)e+-]*$|\s*(true|false)\s*$"  # noqa: RUF001
    r"|[\d\s/-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}(?:[\s/-]*\d[\d\s,/-]*)$",
    re.IGNORECASE,
)


class Predictions:
    """One rank's. They stay on its device until the end, so collecting them waits for nothing."""

    def __init__(self) -> None:
        self._batches: list[tuple[Tensor, ...]] = []

    def add(self, ids: Tensor, labels: Tensor, logits: Tensor, guesses: Tensor) -> None:
        in_top_5 = (guesses == labels[:, None]).any(1)
        self._batches.append(
            (ids.flatten().clone(), labels.clone(), guesses[:, 0], logits.softmax(1).amax(1), in_top_5)
        )

    def rows(self) -> np.ndarray:
        rows = np.zeros(sum(len(batch[0]) for batch in self._batches), _ROW)
        for name, column in zip(_ROW.names or (), zip(*self._batches, strict=True), strict=False):
            rows[name] = torch.cat(column).cpu().numpy()
        return rows

    @staticmethod
    def in_file_order(parts: list[np.ndarray]) -> np.ndarray:
        rows = np.concatenate(parts)
        return rows[rows["sample"].argsort()]


def describe_classes(rows: np.ndarray, class_names: list[str] | None) -> list[dict[str, Any]]:
    """The accuracy of each class that has images."""
    counts = np.bincount(rows["label"])
    top_1, top_5 = (
        np.bincount(rows["label"], hits) for hits in (rows["prediction"] == rows["label"], rows["in_top_5"])
    )
    return [
        {
            "label": label,
            "name": class_names[label] if class_names else None,
            "samples": int(counts[label]),
            "top_1": float(top_1[label] / counts[label]),
            "top_5": float(top_5[label] / counts[label]),
        }
        for label in counts.nonzero()[0].tolist()
    ]


def check_csv_path(path: Path) -> None:
    if path.suffix.lower() != ".csv" or path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ConfigError(f"Cannot write predictions to {path}. Give a name that ends in .csv, in a writable folder.")


def write_csv(path: Path, rows: np.ndarray, class_names: list[str] | None, sample_names: Sequence[str]) -> None:
    """UTF-8 with a byte-order mark, without which Excel reads it in the system's code page."""
    classes = dict(enumerate(map(_as_text, class_names or ())))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(
        ["sample", "label", "label_name", "prediction", "prediction_name", "probability", "correct", "name"]
    )
    for sample, label, prediction, probability, _ in rows.tolist():
        truth, correct = ("", "") if label == NO_LABEL else (label, int(label == prediction))
        guess = prediction, classes.get(prediction, ""), round(probability, 6)
        name = sample_names[sample]  # Its number, if it was stored without one.
        writer.writerow(
            [sample, truth, classes.get(label, ""), *guess, correct, "" if name == str(sample) else _as_text(name)]
        )
    write_atomically(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TAKEN_AS_TEXT.match(name) else name
