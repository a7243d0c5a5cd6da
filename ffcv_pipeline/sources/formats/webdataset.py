"""WebDataset shards: tar files of KEY.jpg with a label in KEY.cls, a caption in KEY.txt, or both.

A column is what a member's name ends with, such as "txt". "json.caption" is one entry of KEY.json.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from ..._utils.changes import RemarkCounts
from ..._utils.text import decode_text, format_list
from ...errors import ConfigError, DatasetError
from .. import names
from ..archives import shards
from ..archives.index import index_each
from ..archives.tar import Archive, Part, TarImages, holds_wnid_names, look_like_shards
from ..archives.tar_members import Member
from ..listing import Listing, Match, Priority, Split
from ..location import Location
from ..options import Options
from ..tables import columns
from ..tables.labels import check_label, parse_labels

OPTIONS = ("image_column", "label_column", "text_column", "allow_missing_shards")
_LONGEST_VALUE = 1 << 24


class _Columns(NamedTuple):
    image: str | None  # None for any kind of image
    label: str | None
    text: str | None


def detect(location: Location, options: Options) -> Match | None:
    is_asked_for = location.is_selection or options.format or options.names_columns or options.no_labels
    # Compressed shards are matched only so that the error can say to decompress them.
    groups = shards.find(location, options, names.ARCHIVES) | shards.find(location, options, [".tar"])
    match: Match = {}
    for name, group in groups.items():
        is_shards = is_asked_for or name or look_like_shards(group.paths)
        if options.format or (is_shards and not holds_wnid_names(group.paths[0])):
            match[name] = WebDataset(group, options)
    return match or None


class WebDataset(Split):
    priority = Priority.ARCHIVES

    def __init__(self, group: shards.Shards, options: Options) -> None:
        self._shards, self._options, self.description = group, options, f"WebDataset shards {group}"
        self.is_compressed = group.is_compressed

    def read(self, workers: int) -> Listing:
        notes, archives = self._shards.check(), [Archive(path) for path in self._shards.paths]
        chosen = _choose(archives[0], self._options)
        index = partial(_index, chosen, self._options.encoding)
        parts, labels, texts = zip(*index_each(archives, index, workers, (chosen, self._options.encoding)), strict=True)
        images = TarImages(archives, parts)
        self._shards.refuse_repeats(images, images.counts)
        listing = Listing(images, notes=notes)
        if chosen.label and images.names:
            parse_labels(
                [label for part in labels for label in part], images.names, images.where, self._options
            ).add_to(listing)
        if chosen.text:
            columns.add_captions(listing, [text for part in texts for text in part], images.where)
        return listing


def _has(members: Iterable[str], column: str) -> bool:
    return any(_is_of(name, column) for name in members)


def _is_of(name: str, column: str) -> bool:
    return name.lower().endswith(".json" if column.startswith("json.") else f".{column.lower()}")


def _choose(first: Archive, options: Options) -> _Columns:
    members = first.first_names()
    image, label, caption = (
        column and column.lstrip(".") for column in (options.image_column, options.label_column, options.text_column)
    )
    kinds = sorted({os.path.basename(name).partition(".")[2] for name in members})
    listed = columns.listed(kinds) + (" An entry of KEY.json is named as in json.caption." if "json" in kinds else "")
    for column, option in ((image, "--image-column"), (label, "--label-column"), (caption, "--text-column")):
        if column and members and not _has(members, column):
            raise ConfigError(f"{first} has no members KEY.{column}, which {option} names. {listed}")
    if not options.no_labels and (label or _has(members, "cls") or not members):
        return _Columns(image, label or "cls", caption)  # A set for classification gets its captions only on request.
    caption = caption or ("txt" if _has(members, "txt") and not options.no_text else None)
    if not caption and not options.no_labels:
        raise DatasetError(
            f"{first} has no KEY.cls or KEY.txt members to give labels or captions. {listed} Add --label-column, "
            "--text-column or --no-labels. If each tar file is a class, add --format imagenet."
        )
    return _Columns(image, None, caption)


def _index(chosen: _Columns, encoding: str | None, archive: Archive) -> tuple[Part, list[Any], list[Any]]:
    notes = RemarkCounts()
    members = archive.members(notes)
    images = [one for one in members if (_is_of(one.name, chosen.image) if chosen.image else names.is_image(one.name))]
    used = set(images)

    def read(column: str | None) -> list[Any]:
        if column is None:
            return []
        paired = _pair(images, [member for member in members if _is_of(member.name, column)], archive, column)
        used.update(paired)
        with archive.opened(None) as file:
            return [_value(file, member, column, f"{member.name} in {archive}", encoding) for member in paired]

    labels, texts = read(chosen.label), read(chosen.text)
    for member in members:
        if member not in used:
            notes.add(["Passed over members that are not the images, labels or texts to write"], member.name)
    return Part.of(images, notes), labels, texts


def _value(file: Any, member: Member, column: str, where: str, encoding: str | None) -> Any:
    if member.size > _LONGEST_VALUE:
        raise DatasetError(f"{where} has {member.size:,} bytes, which is too many for a label or a caption.")
    file.seek(member.offset)
    data = file.read(max(member.size, 0))
    value = decode_text(data, where, encoding).strip()
    if column == "cls":
        return _class_number(value, where)
    if not column.startswith("json."):
        return value
    try:
        entries = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{where} is not JSON ({error}). Make or download the shard again.") from error
    entries, key = entries if isinstance(entries, dict) else {}, column.removeprefix("json.")
    if key not in entries:
        raise DatasetError(f"{where} has no entry {key!r}. {columns.listed(f'json.{name}' for name in entries)}")
    return entries[key]


def _pair(images: list[Member], labels: list[Member], archive: Archive, column: str) -> list[Member]:
    """The member of `labels`, which may also be captions, that goes with each image.

    WebDataset ends a key at the first dot, so a.input.jpg goes with a.output.cls. But people also put dots in their
    keys, as in 1.5.jpg and 1.5.cls, so where several images share what precedes the first dot, the last dot counts.
    """
    suffix = "json" if column.startswith("json.") else column
    rule = f"Each sample of a shard needs one KEY.jpg and one KEY.{suffix}."
    image_names = defaultdict(set)
    for image in images:
        image_names[_up_to_first_dot(image.name)].add(image.name)
    stems = {os.path.splitext(image.name)[0] for image in images}

    def key_of(name: str) -> str:
        short = _up_to_first_dot(name)
        return short if len(image_names.get(short, ())) == 1 else os.path.splitext(name)[0]

    waiting = defaultdict(list)  # A key can come more than once.
    for label in reversed(labels):
        waiting[key_of(label.name)].append(label)
    paired = []
    for image in images:
        if not (candidates := waiting[key_of(image.name)]):
            others = sorted(image_names[_up_to_first_dot(image.name)] - {image.name})
            shared = f" It shares its key with {format_list(others)}." if others else ""
            what = "label" if suffix == "cls" else f"KEY.{suffix}"
            raise DatasetError(f"{image.name} in {archive} has no {what}.{shared} {rule}")
        paired.append(candidates.pop())
    if orphans := [label for left in waiting.values() for label in left]:
        # Where a key has two labels, the one to blame is that which is not named as an image is.
        unmatched = [label.name for label in labels if os.path.splitext(label.name)[0] not in stems]
        blamed = unmatched if len(unmatched) == len(orphans) else [label.name for label in orphans]
        raise DatasetError(f"{archive} has no image for {format_list(blamed)}. {rule}")
    return paired


def _up_to_first_dot(name: str) -> str:
    folder, base = os.path.split(name)
    return os.path.join(folder, base.partition(".")[0])


def _class_number(value: str, where: str) -> int:
    try:
        label = int(value)
    except ValueError:
        raise DatasetError(f"{where} holds {value!r:.64}. It should hold the class's number, as text.") from None
    check_label(label, where)
    return label
