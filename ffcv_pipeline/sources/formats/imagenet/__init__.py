"""ImageNet as it is downloaded. Sorted into class folders, or as Parquet or WebDataset, it is one of those formats."""

from ...listing import Match
from ...location import Location
from ...options import Options
from . import official, wnid_names

OPTIONS = ("allow_missing_shards",)


def detect(location: Location, options: Options) -> Match | None:
    """Where a split is there in several forms, the later one here is read."""
    packed = wnid_names.find_archives(location, options)
    match = packed | official.find(location, options, may_be_class_tars=not packed)
    return match | wnid_names.find_folders(location, options) or None
