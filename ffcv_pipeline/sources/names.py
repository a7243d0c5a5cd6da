"""What the name of a file or folder says about it."""

import re
import unicodedata
from collections.abc import Sequence

SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
IMAGE_FOLDER = re.compile(r"(jpeg|png|raw|all)?[-_ ]?(images?|imgs?)([-_ ]?\d+)?", re.IGNORECASE)
ANNOTATION_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|labels?|ann(otations?)?|seg(mentations?(class|object)?)?|gt|ground[-_ ]?truths?|targets?)",
    re.IGNORECASE,
)
ARCHIVES = (".tar", ".tar.gz", ".tgz")
COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".rar")
IMAGENET_IMAGE = re.compile(r"(ilsvrc\d+_val|n\d{8})_\d+", re.IGNORECASE)
IMAGENET_DOWNLOAD = re.compile(r"ilsvrc\d+_(img|bbox|devkit)_", re.IGNORECASE)
ENDS_WITH_WNID = re.compile(r".+_(n\d{8})\.\w+", re.DOTALL)

# JPEG XL is here so that it stops the run, rather than going missing from the dataset.
_IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm avif jp2 heic heif hif jxl".split()  # noqa: SIM905
)
_CLUTTER = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}
    | {"system volume information"}
)
_TOOLS_FOLDERS = (".ipynb_checkpoints", ".git", ".cache", ".thumbnails", ".trash", ".appledouble", ".snapshot")


def is_clutter(name: str) -> bool:
    """Whether it is hidden, or was left by an operating system or a tool."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_cluttered_path(path: str) -> bool:
    return any(is_clutter(part) for part in path.split("/") if part != ".")


def is_hidden_by_user(name: str) -> bool:
    """Whether it is hidden but is no known tool's, so that the user may expect it in the dataset."""
    return name.startswith(".") and not name.lower().startswith(("._", *_TOOLS_FOLDERS)) and name not in (".", "..")


def is_hidden_image(path: str) -> bool:
    clutter = [part for part in path.split("/") if part != "." and is_clutter(part)]
    return bool(clutter) and all(map(is_hidden_by_user, clutter)) and is_image(path)


def is_wnid(name: str) -> bool:
    """Whether it is a WordNet id, which is what ImageNet names its classes by."""
    return bool(re.fullmatch(r"n\d{8}", name))


def are_imagenet_classes(class_names: Sequence[str]) -> bool:
    """Whether they are all wnids, or are ImageNet's 1,000 in words."""
    is_in_words = len(class_names) == 1000 and class_names[0].lower().startswith("tench")
    return is_in_words or (bool(class_names) and all(map(is_wnid, class_names)))


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def split_name(name: str) -> str:
    """One spelling for each split: "val" for "Validation", and "train" for an unpacked "ILSVRC2012_img_train"."""
    name = re.sub(r"^ilsvrc\d+_img_", "", unicodedata.normalize("NFKC", name).lower().strip(" \t."))
    return "test" if name == "testing" else SPLITS.get(name, name)


def splits_mentioned(name: str) -> set[str]:
    """Which of "train" and "val" the name has as whole words, in any spelling."""
    return {SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}


def mentions(name: str, split: str) -> bool:
    """Whether a file's or a folder's name has the split's name as a whole word."""
    if split in SPLITS:
        return splits_mentioned(name) == {split}
    after = "[0-9]" if split[-1].isdigit() else "[a-z]"
    return bool(re.search(rf"(?<![a-z]){re.escape(split)}(?!{after})", name.lower()))


def split_title(split: str) -> str:
    return {"train": "training", "val": "validation"}.get(split, split)
