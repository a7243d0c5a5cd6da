"""Matching a file's classes to those that a model was trained on."""

from collections import Counter
from typing import NamedTuple

from ...errors import DatasetError


class Matching(NamedTuple):
    outputs: tuple[int, ...] = ()  # The model's output for each of the file's labels. Empty if they are the same.
    remark: str | None = None  # What the user should be told.


def match_classes(in_file: list[str], in_model: list[str], path: str) -> Matching:
    """By name where the model has every one. By number, with a warning, where no name says that that is wrong."""
    if in_file == in_model[: len(in_file)]:
        return Matching()
    counts, numbers = Counter(in_model), {name: number for number, name in enumerate(in_model)}
    unknown = [name for name in in_file if counts[name] != 1]
    if not unknown:
        remark = f"{path} numbers its {len(in_file):,} classes differently from the model, so they are matched by name."
        return Matching(tuple(numbers[name] for name in in_file), remark)
    has_moved = any(counts[name] == 1 and numbers[name] != label for label, name in enumerate(in_file))
    if has_moved or len(in_file) > len(in_model):
        raise DatasetError(
            f"{path} has other classes than the model: {len(unknown):,} of its {len(in_file):,}, such as "
            f"{unknown[0]!r}, match no single one of the {len(in_model):,} in model.json. Write it again with the "
            "model's classes, or some of them."
        )
    label = next(label for label, name in enumerate(in_file) if name != in_model[label])
    return Matching(
        remark=f"{path} has other class names than the model: label {label} is {in_file[label]!r} there, and "
        f"{in_model[label]!r} in model.json. They are matched by number, which is right only if they mean the same."
    )
