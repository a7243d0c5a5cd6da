"""The table of formats.

A format is a module in `formats/` with `detect(location, options) -> Match | None`, and `OPTIONS`, the names of the
options that are its own. `detect` looks at little more than names. It does not raise for a source that it recognises
but cannot use; it lists a `Refused` split, so that another format or another split can still be read.
"""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple


class Format(NamedTuple):
    layouts: str  # for messages
    matches_any_folder: bool = False  # Such a format is tried only where no other finds splits.


FORMATS = {
    "folders": Format("a folder for each class, or images with a .txt caption each", matches_any_folder=True),
    "imagenet": Format("ImageNet as image-net.org, Kaggle or Hugging Face has it"),
    "webdataset": Format("tar shards"),
    "parquet": Format("Parquet files"),
    "table": Format("a CSV or JSON Lines table, or a folder with metadata.csv"),
    "coco": Format("COCO's JSON"),
    "yolo": Format("YOLO's data.yaml"),
    "voc": Format("Pascal VOC's XML"),
    "masks": Format("images/ beside masks/"),
}
EXPECTED = f"Expected one of: {'; '.join(f'{each.layouts} (--format {name})' for name, each in FORMATS.items())}."


def load_format(name: str) -> ModuleType:
    """Formats are imported on demand, so that `--help` can list them at no cost."""
    return import_module(f".formats.{name}", __package__)
