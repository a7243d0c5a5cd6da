"""From image files that have been read to an `EncodedBatch`: their metadata, labels and annotations."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..._utils.machine import translate_resource_errors
from ...errors import Error, SampleError
from ...fields import IntField, RGBImageField
from ...fields.base import BuiltinField, ReadValue
from ...fields.tied import TiedField
from ...format.layout import MODE_JPEG, MODE_OTHER
from ...storage.region import BadSample, ChangedSample, EncodedBatch, Region
from ...storage.remote.requests import for_each
from ..listing import read
from .images import Archives, Decoding, ImageList

# A value's pointer has its sample's id and its field's number above the bits for its bytes. So a sample has the same
# metadata in every batch, although it lies in another block each time.
_SIZE_BITS, _FIELD_BITS = 32, 4
_MOST_PIXELS = 200_000_000  # The libraries decide on a larger image, and may refuse it.
_ALIGNMENT = 8


class ImageFileField(RGBImageField):
    """An image file as it is. `height` and `width` are those of the image after its EXIF `orientation` is applied."""

    metadata_type = np.dtype(
        [("mode", "u1"), ("orientation", "u1"), ("width", "<u4"), ("height", "<u4"), ("data_ptr", "<u8")]
    )

    def __init__(self, decoding: Decoding) -> None:
        super().__init__()
        self._decoding = decoding

    def deserialise(self, row: Any, read_value: ReadValue) -> np.ndarray:
        try:
            pixels = self._decoding.decode(_split_pointer(row["data_ptr"])[0], read_value(row["data_ptr"]).tobytes())
        except SampleError as error:
            raise ValueError(str(error)) from error
        if pixels.shape[:2] != (row["height"], row["width"]):
            raise ValueError(f"its header gave another size, {row['width']} x {row['height']} pixels")
        return np.require(pixels, requirements=["C", "W"])


class Images(NamedTuple):
    """Those of the sorted, distinct `ids`, at `offsets` in `data`, which is free from `used` on.

    A size is 0 if the file is not there. `headers` has each one's height, width and orientation if it is a whole JPEG.
    """

    ids: np.ndarray
    data: np.ndarray
    used: int
    offsets: np.ndarray
    sizes: np.ndarray
    headers: np.ndarray


class BatchBuilder:
    """`tables` has the metadata of the whole dataset, for those fields that have needed it."""

    def __init__(self, images: ImageList, archives: Archives | None) -> None:
        self.images, self.archives = images, archives
        self.fields: dict[str, BuiltinField] = {"image": ImageFileField(images.decoding)}
        if images.labels is not None:
            self.fields["label"] = IntField()
        self.fields |= {name: annotation.field for name, annotation in images.annotations.items()}
        self.tables: dict[str, tuple[np.ndarray, Any]] = {}  # Each with a function that removes it from the cache.

    def sample_error(self, sample_id: int, problem: str) -> BadSample:
        advice = "Repair or remove it, or give the Loader skip_bad=True."
        problem = problem.rstrip(".")
        return BadSample(f"{self.images.where(sample_id)} {problem}. {advice}", sample_id, problem)

    def pointers(self, ids: np.ndarray, name: str) -> np.ndarray:
        return ((ids + 1 << _FIELD_BITS) + list(self.fields).index(name)) << _SIZE_BITS

    def read_file(self, sample_id: int) -> np.ndarray:
        """In Python, where a failure comes with its reason."""
        try:
            with translate_resource_errors(f"reading {self.images.where(sample_id)}"):
                if self.archives:
                    start, end = (int(side[self.archives.members[sample_id]]) for side in self.archives.extents)
                    data = self.archives.read(start, end - start)
                else:
                    data = np.frombuffer(read(self.images.locate(sample_id), "it"), np.uint8)
        except SampleError as error:
            raise self.sample_error(sample_id, str(error).removeprefix("it ")) from None
        if not len(data):
            raise self.sample_error(sample_id, "is empty")
        return data

    def build(self, ids: np.ndarray, images: Images, fields: Collection[str], threads: int) -> EncodedBatch:
        """The batch of `ids`, which may repeat and be in any order. Of the annotations it has only these `fields`."""
        failures: dict[int, BadSample] = {}
        rows = {"image": self._image_rows(images, failures, threads)}
        if self.images.labels is not None:
            rows["label"] = self.images.labels[images.ids]
        stored = [name for name in self.images.annotations if name in fields]
        rows |= {name: np.zeros(len(images.ids), self.fields[name].metadata_type) for name in stored}
        values = [[np.empty(0, np.uint8)] * len(stored) for _ in images.ids] if stored else []

        def annotate(slot: int) -> None:
            size = int(rows["image"]["height"][slot]), int(rows["image"]["width"][slot])
            try:
                for number, name in enumerate(stored):
                    rows[name][slot], values[slot][number] = self._annotation(name, int(images.ids[slot]), size)
            except BadSample as error:
                failures[slot] = error

        if stored:
            for_each(annotate, [slot for slot in range(len(images.ids)) if slot not in failures], threads=threads)
        pointers = np.column_stack([self.pointers(images.ids, name) for name in ("image", *stored)])
        for name, column in zip(("image", *stored), pointers.T, strict=True):
            self.fields[name].pointers(rows[name])[:] = column
            self._check_table(name, images.ids, rows[name], failures)
        region = _region(images, pointers.ravel(), values)
        slots = np.searchsorted(images.ids, ids)
        return EncodedBatch(
            region,
            {name: column.take(slots) for name, column in rows.items()},
            lambda found, _: region.value_sizes.take(region.starts.searchsorted(found.astype(np.int64)), mode="clip"),
            self.sample_error,
            [failures[slot] for slot in sorted(failures)],
            self._read_late,
        )

    def _read_late(self, pointer: int) -> np.ndarray:
        sample_id, number = _split_pointer(pointer)
        return np.empty(0, np.uint8) if number else self.read_file(sample_id)  # An annotation may really be empty.

    def _image_rows(self, images: Images, failures: dict[int, BadSample], threads: int) -> np.ndarray:
        decoding, (heights, widths, orientations) = self.images.decoding, images.headers.T
        rows = np.zeros(len(images.ids), ImageFileField.metadata_type)
        rows["mode"], rows["height"], rows["width"], rows["orientation"] = MODE_JPEG, heights, widths, orientations
        is_other = (heights * widths <= 0) | (heights * widths > _MOST_PIXELS)
        stays = np.full(len(rows), decoding.upright is False)
        stored = np.where(orientations > 4, [widths, heights], [heights, widths])

        def inspect(slot: int) -> None:
            sample_id, start, size = (int(column[slot]) for column in (images.ids, images.offsets, images.sizes))
            try:
                with translate_resource_errors(f"reading {self.images.where(sample_id)}"):
                    data = (images.data[start : start + size] if size else self.read_file(sample_id)).tobytes()
                    if is_other[slot]:
                        height, width = decoding.size(sample_id, data)
                        rows[slot] = MODE_OTHER, 1, width, height, 0
                    else:
                        stays[slot] = not decoding.is_turned(sample_id, data, tuple(stored[:, slot].tolist()))
            except BadSample as error:
                failures[slot] = error
            except SampleError as error:
                failures[slot] = self.sample_error(sample_id, f"cannot be decoded: {error}")

        unclear = np.flatnonzero(is_other | ((orientations > 1) & (decoding.upright is None)))
        for_each(inspect, unclear.tolist(), threads=1 if images.sizes[unclear].all() else threads)
        if (stays := stays & ~is_other & (orientations > 1)).any():
            rows["height"][stays], rows["width"][stays], rows["orientation"][stays] = *stored[:, stays], 1
        return rows

    def _annotation(self, name: str, sample_id: int, size: tuple[int, int]) -> tuple[Any, Any]:
        field, load, _ = self.images.annotations[name]
        try:
            with translate_resource_errors(f"reading the {name} of {self.images.where(sample_id)}"):
                value = load(sample_id, *size)
                return (
                    field.serialise_with(value, size, size) if isinstance(field, TiedField) else field.serialise(value)
                )
        except Error:
            raise
        except (SampleError, ValueError, TypeError) as error:
            raise self.sample_error(sample_id, f"has a bad {name!r}: {error}") from None

    def _check_table(self, name: str, ids: np.ndarray, rows: np.ndarray, failures: Collection[int]) -> None:
        """The plan's shapes were made from the table, so a sample that has changed since cannot be loaded."""
        if name in self.tables:
            table, forget = self.tables[name]
            members = {"height", "width", "id_size", "rows", "columns"} & set(rows.dtype.names or ()) or {"size"}
            changed = np.any([table[member][ids] != rows[member] for member in members], axis=0)
            if slots := set(np.flatnonzero(changed).tolist()) - set(failures):
                forget()
                sample_id = int(ids[min(slots)])
                raise ChangedSample(
                    f"The {name} of {self.images.where(sample_id)} has changed since the sizes in "
                    f"{self.images.path} were noted. Open the dataset again, and they are read anew.",
                    sample_id,
                )


def _split_pointer(pointer: int) -> tuple[int, int]:
    """The sample's id and the field's number."""
    above, number = divmod(int(pointer) >> _SIZE_BITS, 1 << _FIELD_BITS)
    return above - 1, number


def _region(images: Images, pointers: np.ndarray, values: list[list[np.ndarray]]) -> Region:
    """Each sample's image and then its `values`, in one block. Those go into the images' block if that has room."""
    data, offsets, sizes = images.data, images.offsets, images.sizes
    if values:
        lengths = np.array([[len(value) for value in row] for row in values])
        rooms = -(-lengths // _ALIGNMENT) * _ALIGNMENT
        used = images.used
        if used + _ALIGNMENT + rooms.sum() > len(data):
            pieces = [data[start : start + size] for start, size in zip(offsets.tolist(), sizes.tolist(), strict=True)]
            data = np.concatenate([*pieces, np.zeros(_ALIGNMENT + rooms.sum(), np.uint8)])
            offsets, used = np.cumsum(sizes) - sizes, int(sizes.sum())
        places = used + -used % _ALIGNMENT + np.cumsum(rooms).reshape(rooms.shape) - rooms
        for place, value in zip(places.ravel().tolist(), (value for row in values for value in row), strict=True):
            data[place : place + len(value)] = value
        offsets, sizes = np.column_stack([offsets, places]).ravel(), np.column_stack([sizes, lengths]).ravel()
    data = data.view()
    data.flags.writeable = False
    return Region(data, pointers, pointers + sizes, offsets, pointers, sizes)
