"""Labels for validation images that are not sorted into classes: Kaggle's table, or the ILSVRC2012 devkit."""

import io
import re
import tarfile
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from .._utils.extras import require
from ..errors import DatasetError
from . import names, text
from .delimited import Delimited, plain
from .listing import Classes, Images, Listing

TABLE = "LOC_val_solution.csv"
DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"
_GROUND_TRUTH = "data/ILSVRC2012_validation_ground_truth.txt"
_META = "data/meta.mat"


class LabelSource(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return self.path.name

    @abstractmethod
    def _read(self) -> tuple[dict[str, str], set[str]]:
        """The class of each image, by its key, and all classes."""

    @abstractmethod
    def _key(self, stem: str) -> str:
        """What this source calls an image, given its name without the extension."""

    def label(self, images: Images, notes: list[str]) -> Listing:
        class_of, all_classes = self._read()
        keys = [self._key(PurePosixPath(name).stem) for name in images.names]
        found = [class_of.get(key) for key in keys]
        if unknown := [name for name, wnid in zip(images.names, found, strict=True) if wnid is None]:
            raise DatasetError(
                f"{self.path} has no label for {names.some(unknown)}. "
                "Get a whole copy of it, or remove those images if they do not belong to the validation set."
            )
        classes = Classes(sorted(all_classes))
        labels = classes.labels()
        if absent := sorted(class_of.keys() - keys):
            notes = [*notes, f"Warning: {self} has labels for images that are missing: {names.some(absent)}."]
        return Listing(images, np.array([labels[str(wnid)] for wnid in found], np.int64), classes, notes=notes)


def first_in(folders: list[Path]) -> LabelSource | None:
    """The first table or devkit in one of `folders`."""
    for folder in folders:
        entries = [folder / name for name in sorted(_not_images(folder))]
        for path in entries:
            if path.name.lower() == TABLE.lower():
                return _KaggleTable(path)
        devkits = [path for path in entries if "devkit" in path.name.lower()]
        for path in (folder, *devkits, *(devkit / devkit.name for devkit in devkits)):
            if (path / _GROUND_TRUTH).exists():
                return _Devkit(path)
        for path in devkits:
            if re.fullmatch(r".*devkit(_t12)?\.(tar|tar\.gz|tgz)", path.name.lower()):
                return _Devkit(path)
    return None


def _not_images(folder: Path) -> list[str]:
    return [name for kind in (True, False) for name in names.entries(folder, kind) if not names.is_image(name)]


def find(folders: list[Path], images: Path) -> LabelSource:
    if found := first_in(folders):
        return found
    raise DatasetError(
        f"The validation images in {images} are not sorted into classes, and nothing gives their labels. Put "
        f"{DEVKIT} (from image-net.org, packed or unpacked) or {TABLE} (from Kaggle) in {images.parent}."
    )


class _KaggleTable(LabelSource):
    def _key(self, stem: str) -> str:
        return unicodedata.normalize("NFC", stem).lower()  # macOS spells accented letters otherwise in file names.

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
        table = Delimited(self.path, lambda titles: set(wanted) <= set(map(plain, titles)))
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
        for number, line in enumerate("\n".join(text.decode_lines(ground_truth)).rstrip().split("\n"), 1):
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
