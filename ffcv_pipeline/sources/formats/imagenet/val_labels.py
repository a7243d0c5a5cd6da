"""Labels for validation images that are not sorted into classes: Kaggle's table, or the ILSVRC2012 devkit."""

import io
import os
import re
import tarfile
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from ...._utils.extras import require
from ...._utils.text import decode_text, format_list
from ....errors import DatasetError
from ... import names
from ...listing import Classes, Images, Listing
from ...location import list_folder
from ...tables.delimited import Delimited, plain

TABLE = "LOC_val_solution.csv"
DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"
_GROUND_TRUTH = "data/ILSVRC2012_validation_ground_truth.txt"
_META = "data/meta.mat"


class LabelSource(ABC):
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding

    @abstractmethod
    def _read(self) -> tuple[dict[str, str], set[str]]:
        """The class of each image, by its key, and all classes."""

    @abstractmethod
    def _key(self, stem: str) -> str:
        """What this source calls an image, given its name without the extension."""

    def label(self, images: Images) -> Listing:
        class_of, all_classes = self._read()
        keys = [self._key(PurePosixPath(name).stem) for name in images.names]
        found = [class_of.get(key) for key in keys]
        if unknown := [name for name, wnid in zip(images.names, found, strict=True) if wnid is None]:
            raise DatasetError(
                f"{self.path} has no label for {format_list(unknown)}. "
                "Get a whole copy of it, or remove those images if they do not belong to the validation set."
            )
        classes = Classes(sorted(all_classes))
        labels, notes = classes.labels(), []
        if absent := sorted(class_of.keys() - keys):
            notes.append(f"Warning: {self.path.name} has labels for images that are missing: {format_list(absent)}.")
        return Listing(images, np.array([labels[str(wnid)] for wnid in found], np.int64), classes, notes=notes)


def find(images: Path, encoding: str | None) -> LabelSource | None:
    """The table or devkit in the folder `images` or the one above. Kaggle's table lies three folders further up."""
    folders = [images, images.parent]
    while names.split_name(folders[-1].name) in ("val", "cls-loc", "data", "ilsvrc"):
        folders.append(folders[-1].parent)
    for folder in filter(lambda folder: os.access(folder, os.R_OK), folders):
        location = list_folder(folder)
        entries = [folder / name for name in sorted(location.folders + location.files)]
        for path in entries:
            if path.name.lower() == TABLE.lower():
                return _KaggleTable(path, encoding)
        devkits = [path for path in entries if "devkit" in path.name.lower()]
        for path in (folder, *devkits, *(devkit / devkit.name for devkit in devkits)):
            if (path / _GROUND_TRUTH).exists():
                return _Devkit(path, encoding)
        for path in devkits:
            if re.fullmatch(r".*devkit(_t12)?\.(tar|tar\.gz|tgz)", path.name.lower()):
                return _Devkit(path, encoding)
    return None


class _KaggleTable(LabelSource):
    def _key(self, stem: str) -> str:
        return unicodedata.normalize("NFC", stem).lower()  # macOS decomposes accented letters in file names.

    def _read(self) -> tuple[dict[str, str], set[str]]:
        classes: dict[str, str] = {}
        for line, image, prediction in self._rows():
            image = self._key(PurePosixPath(image).stem if names.is_image(image) else image)
            if not image or not prediction:  # A blank row or a note. An image that has no label is reported later.
                continue
            wnid = prediction.split()[0]
            if classes.setdefault(image, wnid) != wnid:
                raise DatasetError(
                    f"{self.path}, line {line}: {image} is {wnid} here and {classes[image]} earlier. Remove one row."
                )
        wnids = {wnid for wnid in classes.values() if names.is_wnid(wnid)}
        if wnids:  # Then a row without one is a total or a remark, and must not become a class.
            classes = {image: wnid for image, wnid in classes.items() if wnid in wnids}
        return classes, set(classes.values())

    def _rows(self) -> Iterator[tuple[int, str, str]]:
        """The line number and both cells of each row below the heading, wherever that stands."""
        wanted = ("imageid", "predictionstring")
        table = Delimited(self.path, self._encoding, lambda titles: set(wanted) <= set(map(plain, titles)))
        if not table.has_heading:
            raise DatasetError(
                f"{self.path} has no heading with the columns ImageId and PredictionString. "
                "Add that row, or download the table again."
            )
        image, prediction = map([plain(title) for title in table.titles].index, wanted)
        for line, cells in table.rows(quotes_span_lines=False):
            if cells[image] != table.titles[image]:
                yield line, cells[image], cells[prediction]


class _Devkit(LabelSource):
    def _key(self, stem: str) -> str:
        number = re.fullmatch(r"(?:.*val_?)?(\d{1,9})", stem, re.IGNORECASE)
        return f"ILSVRC2012_val_{int(number[1]):08}" if number else ""

    def _read(self) -> tuple[dict[str, str], set[str]]:
        scipy_io = require("scipy.io", "devkit", "Reading the ILSVRC2012 devkit")
        ground_truth, meta = self._contents()
        try:
            synsets = scipy_io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"].reshape(-1)
            wnid_of = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
            # The list goes on with the classes' ancestors in WordNet, which are not classes.
            has_tree = "num_children" in synsets.dtype.names
            leaves = {str(synset["WNID"]) for synset in synsets if has_tree and synset["num_children"] == 0}
        except Exception as error:  # SciPy raises many kinds.
            raise self._damaged(f"{_META} cannot be read ({type(error).__name__}: {error})") from error
        wnids = []
        for number, line in enumerate(
            decode_text(ground_truth, f"{self.path}/{_GROUND_TRUTH}").rstrip().split("\n"), 1
        ):
            if not line.strip().isdecimal() or int(line) not in wnid_of:
                raise self._damaged(f"line {number} of {_GROUND_TRUTH} is {line!r:.40}, which is not a class's id")
            wnids.append(wnid_of[int(line)])
        return {self._key(str(number)): wnid for number, wnid in enumerate(wnids, 1)}, leaves | set(wnids)

    def _contents(self) -> tuple[bytes, bytes]:
        found = {}
        try:
            if self.path.is_dir():
                return (self.path / _GROUND_TRUTH).read_bytes(), (self.path / _META).read_bytes()
            with tarfile.open(self.path) as archive:
                for member in archive:
                    name = "/".join(member.name.split("/")[-2:])
                    if name in (_GROUND_TRUTH, _META) and (file := archive.extractfile(member)):
                        found[name] = file.read()
            return found[_GROUND_TRUTH], found[_META]
        except KeyError as error:
            raise self._damaged(f"it has no {error.args[0]}") from error
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise self._damaged(str(error).splitlines()[0].rstrip(":")) from error

    def _damaged(self, problem: str) -> DatasetError:
        return DatasetError(f"The devkit {self.path} is damaged: {problem}. Download {DEVKIT} again.")
