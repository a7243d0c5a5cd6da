"""From a source, as `write` takes it, to the list of its images."""

import os
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np

from ..._utils.credentials import without_credentials
from ..._utils.machine import usable_cores
from ...errors import ConfigError, DatasetError, Error, SampleError
from ...fields import MaskField
from ...fields.base import BuiltinField
from ...fields.tied import TiedField
from ...format.extension import checksum_of_pieces
from ...storage import names as file_names
from ...storage.remote.urls import is_url
from .. import names
from ..archives.remote import UrlPath, UrlSet
from ..archives.tar import TarImages, holds_wnid_names
from ..listing import Extent, Names, SeekableImages, Size, Values
from ..location import Location, expand_braces, list_folder, locate
from ..options import Options
from ..samples import Samples, parse_options, select
from ..splits import find_split
from .images import Annotation, ImageList


class _Decoding:
    """As `write` does it."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        annotations_decide = any(isinstance(values.field, TiedField) for values in samples.values.values())
        self.upright = None if annotations_decide and samples.options.upright is None else samples.upright

    def is_turned(self, sample_id: int, data: bytes, stored: Size) -> bool:
        return self._samples.orientation(int(self._samples.chosen[sample_id]), data, stored) != 1

    def size(self, sample_id: int, data: bytes) -> Size:
        return self._samples.size(int(self._samples.chosen[sample_id]), data)

    def decode(self, sample_id: int, data: bytes) -> np.ndarray:
        try:
            return self._samples.pixels(int(self._samples.chosen[sample_id]), data)
        except SampleError as error:
            if isinstance(cause := error.__cause__ and error.__cause__.__cause__, Error):
                raise cause from None  # It is about the dataset's range, and not this sample's fault.
            raise


def list_images(source: list[str], given_options: Mapping[str, Any], title: str) -> ImageList:
    """The samples that `write --no-shuffle` would store. `title` is what messages call the source."""
    options, urls = parse_options(given_options), None
    if any(map(is_url, source)):
        samples, urls = _select_remote(source, options)
        if options.pixel_range is None:
            samples = replace(samples, rendering=samples.rendering._replace(pixel_range=_refuse_to_measure))
    else:
        samples = _select_local(source, options)
    images, chosen = samples.images, samples.chosen
    if not isinstance(images, SeekableImages):
        raise needs_conversion(source, options, "its images are compressed together")
    all_chosen = len(chosen) == len(images.names)

    def locate(sample_id: int) -> Extent:
        extent = images.extent(sample_id if all_chosen else int(chosen[sample_id]))
        return extent._replace(path=urls.urls[extent.path]) if urls else extent

    def annotation(values: Values) -> Annotation:
        def version() -> int:  # That of masks would visit each file, and they decide no more than their type.
            return 0 if isinstance(values.field, MaskField) else checksum_of_pieces(values.signature())

        return Annotation(
            cast(BuiltinField, values.field), lambda one, *size: values.load(int(chosen[one]), *size), version
        )

    if (labels := samples.labels) is not None:
        labels = (labels.view() if all_chosen else labels[chosen]).astype(np.int64, copy=False)
        labels.flags.writeable = False
    return ImageList(
        title,
        images.names if all_chosen else _some_names(images.names, chosen),
        locate,
        lambda sample_id: images.where(int(chosen[sample_id])),
        _Decoding(samples),
        labels,
        samples.class_names or None,
        {name: annotation(values) for name, values in samples.values.items()},
        images.sizes[chosen] if isinstance(images, TarImages) else None,
        is_remote=urls is not None,
        settings={"format": samples.format, "split": samples.split, "upright": samples.upright}
        | samples.options.rendering_settings(),
        source_folder=images.origin,
        notes=samples.notes,
        image_ids=samples.image_ids and [samples.image_ids[index] for index in chosen.tolist()],
        category_ids=samples.category_ids,
    )


def needs_conversion(source: list[str], options: Options, reason: str, *, must_unpack: bool = False) -> DatasetError:
    shown = readable = without_credentials(source[0])
    remedy = "Convert it"
    if is_url(source[0]):
        remedy, readable = "Copy or mount it, and load that or convert it", "COPY"
    elif must_unpack:
        remedy, readable = "Decompress it, and load that or convert it", "DECOMPRESSED"
    elif len(source) > 1:
        readable = os.path.commonpath(source)
    split = ["--split", options.split] if options.split else []
    command = shlex.join(["ffcv-pipeline", "write", readable, "data.ffcv", *split])
    return DatasetError(f"{shown} cannot be loaded in place, because {reason}. {remedy}: {command}")


def _select_local(source: list[str], options: Options) -> Samples:
    try:
        found = find_split(source, options)
    except DatasetError:
        if source[0].lower().endswith(names.COMPRESSED) and os.path.isfile(source[0]):
            raise needs_conversion(source, options, "it is compressed", must_unpack=True) from None
        if not _is_plain_folder(source) or options.no_labels or options.format:
            raise
        options = replace(options, no_labels=True)
        found = find_split(source, options)
    if found.format == "parquet":
        raise needs_conversion(source, options, "Parquet keeps its images in compressed pages")
    if found.split.is_compressed:
        raise needs_conversion(source, options, "its archives are compressed", must_unpack=found.format != "imagenet")
    return select(found, options, usable_cores())


def _is_plain_folder(source: list[str]) -> bool:
    """Whether it has images and nothing that could be their labels."""
    if len(source) > 1 or not os.path.isdir(source[0]):
        return all(map(names.is_image, source)) and not any("/" in name for name in locate(source, None).images)
    folder = list_folder(Path(source[0]))
    others = [name for name in folder.files if not name.lower().startswith(("readme", "license"))]
    return bool(folder.images) and not folder.folders and not others


def _select_remote(source: list[str], options: Options) -> tuple[Samples, UrlSet]:
    if not all(is_url(name) and without_credentials(name).lower().endswith(".tar") for name in source):
        raise needs_conversion(source, options, "only uncompressed tar files, all behind URLs, are read from a server")
    urls = UrlSet(file_names.resolve([url for name in source for url in expand_braces(name)]))
    parent = posixpath.dirname(posixpath.commonprefix([name.removesuffix(".tar") for name in urls.urls]))
    folder, files = cast(Path, UrlPath(parent, urls)), [name[len(parent) + 1 :] for name in urls.urls]
    if any(names.IMAGENET_DOWNLOAD.match(name) and "train" not in name.lower() for name in files):
        raise needs_conversion(source, options, "its labels are in another file")
    if not options.format:
        is_imagenet = names.IMAGENET_DOWNLOAD.match(files[0]) or holds_wnid_names(folder / files[0])
        options = replace(options, format="imagenet" if is_imagenet else "webdataset")
    own_split = names.SPLITS.get(folder.name.lower())
    found = find_split(Location(folder, [], [], files, is_selection=True, split=own_split), options)
    has_training = any("train" in names.splits_mentioned(name) for name in files)
    if found.name == "train" or has_training:
        return select(found, options, 1), urls
    samples = select(replace(found, training=lambda: None), options, 1)  # A server need not list what lies beside.
    if samples.labels is not None and not all(name.isdecimal() for name in samples.class_names):
        raise DatasetError(
            f"The labels in {without_credentials(source[0])} are names, which the training split numbers. Give the "
            f"URLs of both splits, and choose this one with --split {found.name}."
        )
    return samples, urls


def _refuse_to_measure(bits: int) -> NoReturn:
    raise ConfigError(
        f"The archives hold images of {bits} bits, whose range is not measured on a server. Give the values that "
        "stand for black and for white, as in Reader(url, pixel_range=(0, 4095))."
    )


def _some_names(every: Names, chosen: np.ndarray) -> Names:
    is_kept = np.zeros(len(every), bool)
    is_kept[chosen] = True
    return Names(np.frombuffer(every.data, np.uint8)[np.repeat(is_kept, np.diff(every.starts))].tobytes())


def lister(source: list[str], options: Mapping[str, Any]) -> "partial[ImageList]":
    """`list_images` as a call that gives the same from any working directory."""
    paths = {
        name: os.path.abspath(os.path.expanduser(value))
        for name, value in options.items()
        if name in ("classes", "images", "masks", "colours") and isinstance(value, str | os.PathLike)
    }
    anchored = [name if is_url(name) else os.path.abspath(os.path.expanduser(name)) for name in source]
    return partial(list_images, anchored, {**options, **paths}, file_names.title(source, source))
