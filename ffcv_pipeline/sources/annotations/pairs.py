"""Pairing each image with the file of the same name that annotates it, and Pascal VOC's lists of a split's images."""

import os
import re
from collections.abc import Container, Sequence
from pathlib import Path

from ..._utils.text import format_list
from ...errors import DatasetError
from .. import names
from ..files import read_lines
from ..location import Location

_CLASS_LIST = re.compile(r".+_(train|val|trainval|test)")  # which images show one class


def image_folders(location: Location) -> list[Path]:
    """Those that are named for images. FiftyOne exports its images in data/, beside labels/."""
    if location.folders == ["data", "labels"]:
        return [location.path / "data"]
    return [path for path in location.subfolders if names.IMAGE_FOLDER.fullmatch(path.name)]


def split_lists(folder: Path) -> dict[str | None, Path]:
    paths = [path for path in sorted(folder.glob("*.txt")) if not names.is_clutter(path.name)]
    stems = {path.stem for path in paths}
    return {
        names.split_name(path.stem): path
        for path in paths
        if not ((of_class := _CLASS_LIST.fullmatch(path.stem)) and of_class[1] in stems and folder.name == "Main")
    }


def by_stem(
    files: Sequence[str], folder: Path, ending: re.Pattern[str] | None = None, images: Container[str] | None = None
) -> dict[str, str]:
    """By the path without its extension. It also loses an `ending`, unless that leads away from one of the `images`."""
    found: dict[str, str] = {}
    for name in files:
        stem = os.path.splitext(name)[0]
        if ending and (images is None or (stem not in images and ending.sub("", stem) in images)):
            stem = ending.sub("", stem)
        if found.setdefault(stem, name) != name:
            raise DatasetError(f"{folder} has both {found[stem]} and {name} for one sample. Remove or rename one.")
    return found


def paired(
    image_of: dict[str, str], other_of: dict[str, str], what: str, members: Path | None, encoding: str | None
) -> tuple[list[str], list[str]]:
    """The stems of the samples, and notes on what was passed over. `members` lists them, one a line."""
    if members:
        lines = [line.strip() for line in read_lines(members, encoding) if line.strip()]
        stems = [os.path.splitext(line)[0] if names.is_image(line) else line for line in lines]
        for title, known in (("image", image_of), (what, other_of)):
            if absent := [stem for stem in stems if stem not in known]:
                raise DatasetError(
                    f"{members} names samples with no {title}: {format_list(absent)}. Add those, or remove the lines."
                )
        return stems, []
    notes = []
    if bare := [name for stem, name in image_of.items() if stem not in other_of]:
        notes.append(f"Warning: passed over images that have no {what}: {format_list(bare)}.")
    if orphans := [name for stem, name in other_of.items() if stem not in image_of]:
        notes.append(f"Warning: passed over {what}s that have no image: {format_list(orphans)}.")
    return [stem for stem in image_of if stem in other_of], notes
