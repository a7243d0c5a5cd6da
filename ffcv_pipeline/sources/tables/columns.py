"""Which columns of a table hold the image, the label and the caption."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._utils.text import format_list
from ...errors import ConfigError, DatasetError
from ...fields import TextField
from .. import names
from ..listing import Listing, Values, skipped_notes
from ..options import Options
from .delimited import as_list, plain

# In the order of preference, as `plain` spells them.
IMAGE_TITLES = (
    "filename",
    "filepath",
    "imagepath",
    "imgpath",
    "path",
    "imagefile",
    "imagename",
    "file",
    "image",
    "img",
    "imageid",
    "imgid",
    "idcode",
    "id",
)
_LABEL_TITLES = ("label", "labels", "class", "classname", "category", "target", "cls")
_SPLIT_TITLES = ("split", "datasplit", "dataset", "set", "subset", "partition", "phase", "stage", "usage")
_SPLIT_FLAGS = {"isvalid": "val", "isval": "val", "istest": "test", "istrain": "train", "istrainingimage": "train"}
_SPLIT_WORDS = {"train", "val", "test", "dev"}
_FAILED_DOWNLOADS = ("failed_to_download", "failed_to_resize")  # as img2dataset's status
_TEXT_TITLES = ("text", "caption", "captions", "txt")


class Chosen(NamedTuple):
    image: str
    label: str | None
    text: str | None


def choose(titles: Sequence[str], options: Options, source: object, likely_images: Sequence[str] = ()) -> Chosen:
    """`likely_images` are the columns whose values look like images. They come before those that are only named so."""

    def find(given: str | None, usual: Sequence[str], option: str, among: Sequence[str] = titles) -> str | None:
        if given in titles and titles.count(given) == 1:
            return given
        for wanted in [plain(given)] if given else usual:
            matches = [title for title in (titles if given else among) if title and plain(title) == wanted]
            if len(matches) > 1:
                raise DatasetError(f"{source} has more than one column named {matches[0]!r}. Rename all but one.")
            if matches:
                return matches[0]
        if given:
            raise ConfigError(f"{source} has no column {given!r}, which {option} names. {listed(titles)}")
        return None

    image = find(options.image_column, IMAGE_TITLES, "--image-column", likely_images or titles)
    if image is None and len(likely_images) != 1:
        raise DatasetError(f"Cannot tell which column of {source} has the images. {listed(titles)} Add --image-column.")
    image = image or likely_images[0]
    taken = {plain(title) for title in (image, options.label_column, options.text_column) if title}
    free = [title for title in titles if plain(title) not in taken]
    label = None if options.no_labels else find(options.label_column, _LABEL_TITLES, "--label-column", free)
    text = None if options.no_text else find(options.text_column, _TEXT_TITLES, "--text-column", free)
    if not (label or text or options.no_labels):
        raise DatasetError(
            f"{source} has no column named label or text. {listed(titles)} Add --label-column, --text-column or "
            "--no-labels."
        )
    return Chosen(image, label, text)


def may_name_splits(title: str, options: Options) -> bool:
    """For formats in which it would take long to look at every column."""
    return plain(title) in ([plain(options.split_column)] if options.split_column else (*_SPLIT_TITLES, *_SPLIT_FLAGS))


def find_splits(cells: Mapping[str, Sequence[Any]], options: Options, source: object) -> tuple[str, list[str]] | None:
    """The column that gives each row's split, and those splits, with "" for none. `cells` are the unused columns."""
    if options.split_column:
        if options.split_column.lower() == "none":
            return None
        if not (cells := {title: column for title, column in cells.items() if may_name_splits(title, options)}):
            raise ConfigError(f"{source} has no column {options.split_column!r}, which --split-column names.")
    for title in sorted(cells, key=lambda title: (plain(title) != "split", plain(title) in _SPLIT_FLAGS)):
        if not may_name_splits(title, options) and not _starts_with_a_split(cells[title]):
            continue
        name_of = {value: names.split_name(value) for value in set(map(str, cells[title]))} | {"None": "", "nan": ""}
        found = set(name_of.values()) - {""}
        if (flagged := _SPLIT_FLAGS.get(plain(title))) and found in ({"true", "false"}, {"0", "1"}):
            other = "test" if flagged == "train" else "train"
            name_of = {value: name and (flagged if name in ("true", "1") else other) for value, name in name_of.items()}
        elif not (found and (options.split_column or plain(title) == "split")):
            words = len(found & _SPLIT_WORDS)
            if 2 * words < len(found) or words < (1 if may_name_splits(title, options) else 2):
                continue
        return title, [name_of[str(value)] for value in cells[title]]
    return None


def _starts_with_a_split(column: Sequence[Any]) -> bool:
    return any(names.split_name(str(value)) in _SPLIT_WORDS for value in column[:100])


def is_failed_download(cells: Mapping[str, Sequence[Any]], count: int) -> list[bool]:
    return [status in _FAILED_DOWNLOADS for status in cells["status"]] if "status" in cells else [False] * count


def note_failed(count: int) -> list[str]:
    return [f"Passed over the rows whose status is a failed download: {count:,}."] if count else []


def listed(titles: Iterable[str]) -> str:
    shown = [f"{title!r:.60}" for title in titles if title]
    return f"Its columns are {format_list(shown, 40)}." if shown else "It has no columns."


def note_unused(titles: Iterable[str], used: Iterable[str | None]) -> list[str]:
    return skipped_notes({"the columns": sorted(set(filter(None, titles)) - set(used))})


def add_captions(listing: Listing, values: Sequence[Any], where: Callable[[int], str]) -> None:
    listing.values["text"] = captions = _Captions(values, where)
    listing.notes += captions.notes


class _Captions(Values):
    """Captions that are held in memory."""

    def __init__(self, values: Sequence[Any], where: Callable[[int], str]) -> None:
        self.field = TextField()
        self._texts: list[str] = []
        empty, several = [], []
        for row, value in enumerate(values):
            if isinstance(value := as_list(value, numbers=False), list):
                if len(value) > 1:
                    several.append(row)
                value = value[0] if value else None
            if isinstance(value, list | dict | bytes):
                raise DatasetError(f"{where(row)} has {value!r:.60} as its text. Name another with --text-column.")
            self._texts.append("" if value is None or str(value) in ("nan", "NaN", "<NA>") else str(value))
            if not self._texts[-1]:
                empty.append(row)
        kinds = {"These have no text, and get an empty one": empty, "Kept only the first of several texts": several}
        self.notes = [f"{kind}: {format_list(map(where, rows))}." for kind, rows in kinds.items() if rows]

    def load(self, index: int, height: int, width: int) -> str:
        return self._texts[index]

    def signature(self) -> Iterable[bytes]:
        return (text.encode(errors="backslashreplace") + b"\0" for text in self._texts)
