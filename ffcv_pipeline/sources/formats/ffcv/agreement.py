"""Whether files belong together in one dataset."""

from collections import defaultdict
from itertools import zip_longest

import numpy as np

from ....errors import DatasetError
from ....format.layout import TypeId
from .tables import Tables

_NUMBERS_SHOWN = 10


def in_shard_order(files: list[Tables]) -> list[Tables]:
    """Raise DatasetError unless each conversion has all its shards, once. They take their places in their own order.

    A shell sorts `part-10` before `part-2`, and the dataset must be the same however its shards were named.
    """
    conversions: dict[tuple[str, int], dict[int, Tables]] = defaultdict(dict)
    for file in files:
        if shard := file.description.shard:
            shards = conversions[shard.conversion, shard.count]
            if shard.index in shards:
                raise DatasetError(
                    f"{shards[shard.index].path} and {file.path} are both shard {shard.index} of {shard.count} of one "
                    "conversion, so its samples would count twice. Leave one out."
                )
            shards[shard.index] = file
    _refuse_same_samples(files)
    for (_, count), shards in conversions.items():
        if len(shards) < count:
            foreign = [others for others in conversions.values() if others is not shards]
            raise _missing(shards, count, next(iter(foreign[0].values())) if foreign else None)
    in_order = {key: iter([shards[index] for index in range(key[1])]) for key, shards in conversions.items()}
    return [next(in_order[s.conversion, s.count]) if (s := file.description.shard) else file for file in files]


def _refuse_same_samples(files: list[Tables]) -> None:
    """One source may have been converted twice: cut into two numbers of shards, or with two settings."""
    first: dict[str, Tables] = {}
    for file in files:
        signature, shard = file.description.settings.get("source_signature"), file.description.shard
        if not isinstance(signature, str) or (other := first.setdefault(signature, file)) is file:
            continue
        theirs = other.description.shard
        if not (shard and theirs and (shard.conversion, shard.count) == (theirs.conversion, theirs.count)):
            raise DatasetError(
                f"{other.path} and {file.path} are from two conversions of the same images, so samples would count "
                "twice or be missing. Name the files of one, with a narrower pattern."
            )


def check_agreement(files: list[Tables]) -> None:
    """A file without class names, as all of FFCV's are, agrees with any."""
    first = files[0]
    for file in files[1:]:
        if (file.field_names, file.type_ids) != (first.field_names, first.type_ids):
            raise _disagreement(first, file, f"the first has the fields {_fields(first)}, the second {_fields(file)}")
        for name, ours, theirs in zip(first.field_names, first.descriptors, file.descriptors, strict=True):
            # An image field's arguments only say whether it is lossless, which may differ from file to file.
            if ours["type_id"] != TypeId.RGB_IMAGE and not np.array_equal(ours["arguments"], theirs["arguments"]):
                problem = f"their fields {name!r} have different arguments, such as the shape or the element type"
                raise _disagreement(first, file, problem)
    named = [(file, file.description.class_names) for file in files if file.description.class_names is not None]
    if all(names == [str(label) for label in range(len(names))] for _, names in named):
        return  # Labels that came as numbers are named so, up to the highest that each file happens to have.
    for file, names in named[1:]:
        if names != named[0][1]:
            label, pair = next(item for item in enumerate(zip_longest(named[0][1], names)) if item[1][0] != item[1][1])
            one, other = ("has no class name" if name is None else f"is {name!r}" for name in pair)
            problem = f"their class names differ: label {label} {one} in the first and {other} in the second"
            raise _disagreement(named[0][0], file, problem)


def _missing(shards: dict[int, Tables], count: int, other: Tables | None) -> DatasetError:
    absent = count - len(shards)
    numbers = [index for index in range(min(count, len(shards) + _NUMBERS_SHOWN)) if index not in shards]
    listed = ", ".join(map(str, numbers[:_NUMBERS_SHOWN]))
    if absent > _NUMBERS_SHOWN:
        listed += f" and {absent - _NUMBERS_SHOWN:,} more"
    note = f" {other.path} is from another conversion, of another source or with other settings." if other else ""
    return DatasetError(
        f"{shards[min(shards)].path} is shard {min(shards)} of {count}, but "
        f"{f'shards {listed} are' if absent > 1 else f'shard {listed} is'} missing.{note} "
        f"Name all {count} files, or write what is missing with `ffcv-pipeline write --shard {numbers[0]}/{count}`."
    )


def _disagreement(one: Tables, other: Tables, problem: str) -> DatasetError:
    return DatasetError(
        f"{one.path} and {other.path} cannot be one dataset, because {problem}. Leave one out, or write them alike."
    )


def _fields(file: Tables) -> str:
    return ", ".join(
        f"{name} ({kind.name.lower()})" for name, kind in zip(file.field_names, file.type_ids, strict=True)
    )
