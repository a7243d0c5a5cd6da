"""From a mask's file to class ids. The masks of the training split decide how, for all splits."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._utils.limits import shortage
from ...._utils.text import format_list
from ....errors import DatasetError, SampleError
from ....imaging.decoding import opened
from ...files import Files
from ...listing import read
from .tables import EXAMPLE, Table

PROBES = 32
_FEWEST_TELLING = 8  # Blank masks tell nothing, and some datasets have mostly those.
_MOST_IDS_IN_SHARP_MASKS = 16
_GREY = 0x010101
_WHITE = 255


class Mask(NamedTuple):
    """`values` are grey levels, or indices into `palette`, whose colours are 0xRRGGBB. `used` are those that occur."""

    values: np.ndarray
    used: np.ndarray
    palette: np.ndarray | None = None
    is_indexed: bool = False  # The file has this palette. For a file of RGB it is made up.
    is_bilevel: bool = False  # The file has one bit for each pixel.

    @property
    def colours(self) -> np.ndarray:
        return np.minimum(self.used, _WHITE) * _GREY if self.palette is None else self.palette[self.used]


def read_mask(files: Files, index: int) -> Mask:
    """Raises SampleError."""
    what = f"its mask {files.where(index)}"
    data = read(files.extent(index), what)
    try:
        with opened(data) as image:
            values, is_lossy = np.asarray(image), image.format == "JPEG"
            palette = image.getpalette() if image.mode in ("P", "PA") else None
    except Exception as error:  # Each of Pillow's formats has its own ways of failing.
        if shortage(error):
            raise
        raise SampleError(f"{what} is not an image, or is damaged") from error
    if is_lossy:
        raise SampleError(f"{what} is a JPEG, whose compression changes the ids. Save the masks as PNG")
    if values.ndim == 3 and values.shape[2] in (2, 4):
        if values[:, :, -1].min() < _WHITE:
            raise SampleError(f"{what} has transparent pixels, which are of no class. Save it without transparency")
        values = values[:, :, :-1]
    if values.ndim == 3 and (values == values[:, :, :1]).all():
        values = values[:, :, 0]
    if values.ndim == 3:
        packed = _pack(values)
        colours = _distinct(packed)
        return Mask(np.searchsorted(colours, packed), np.arange(len(colours)), colours)
    if values.dtype == bool:
        return Mask((values != 0).astype(np.uint8), _distinct(values).astype(np.int64), is_bilevel=True)
    if palette is None:
        return Mask(values, _distinct(values))
    colours = np.full(256, -1)  # An index may lie beyond a short palette.
    colours[: len(palette) // 3] = _pack(np.reshape(palette, (-1, 3)))
    return Mask(values, _distinct(values), colours, is_indexed=True)


def _pack(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def _distinct(values: np.ndarray) -> np.ndarray:
    """Masks are mostly runs, so only the start of each is sorted."""
    flat = values.reshape(-1)
    found = np.unique(flat[np.append(True, flat[1:] != flat[:-1])])
    return found.astype(np.int64) if found.dtype.kind in "iu" else found


def _voc_palette() -> np.ndarray:
    """Pascal VOC's, which labelme and others use too: an id's bits are dealt to red, green and blue from the top."""
    ids = np.arange(256)
    return sum((ids >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))  # type: ignore[return-value]


VOC_PALETTE = _voc_palette()


def _ids_of(palette: np.ndarray) -> dict[int, int]:
    return {colour: index for index, colour in reversed([*enumerate(palette.tolist())]) if colour >= 0}


def _probes(files: Files) -> Iterator[Mask]:
    """Masks from all over the folder, and more of them until some are not blank."""
    count, telling = len(files.names), 0
    step = -(-count // PROBES)
    order = itertools.chain.from_iterable(range(first, count, step) for first in range(step))
    for seen, index in enumerate(order):
        if seen >= PROBES and telling >= _FEWEST_TELLING:
            return
        with contextlib.suppress(SampleError):  # The run itself will report it.
            mask = read_mask(files, index)
            is_blank = len(mask.used) == 1 and not mask.colours.any()
            telling += not is_blank
            if seen < PROBES or not is_blank:
                yield mask


class Coding:
    """With a table, a colour is looked up there. Without one, grey levels and the indices of a shared palette are ids.

    Masks in colour, or with a palette each as an optimiser leaves them, need a table unless their colours are grey or
    Pascal VOC's. Where masks are only black and white, white is class 1, since 255 is the id of padding.
    """

    def __init__(self, files: Files, table: Table, ignore_index: int | None) -> None:
        self._table, self._ids, self.is_binary = table, table.colours, False
        self._palette: np.ndarray | None = None  # the one that the masks share
        if table.colours:
            return
        probes, extremes, pixels = [], 0, 0
        for mask in _probes(files) if len(files.names) else ():
            if mask.palette is None:
                extremes += int(np.count_nonzero((mask.values == 0) | (mask.values == _WHITE)))
            pixels += mask.values.size
            probes.append(mask._replace(values=mask.used))  # Its pixels are no longer needed.
        self._choose_palette([mask for mask in probes if mask.palette is not None], files)
        found = {key for mask in probes if not mask.is_bilevel for key in self._lookup(mask, "").tolist()}
        if ignore_index is None and len(table.names) <= 2 and _WHITE in found:
            self.is_binary = found <= {0, _WHITE}
            if len(found - {0, _WHITE}) > _MOST_IDS_IN_SHARP_MASKS and _has_soft_edges(found, extremes / pixels):
                raise DatasetError(
                    f"The masks in {files.folder} are black and white with soft edges, so their grey levels are no "
                    "class ids. Threshold them to 0 and 255, or add --ignore-index 255 to keep the levels."
                )

    def ids(self, mask: Mask, what: str) -> np.ndarray:
        """Raises SampleError, whose text starts with `what`."""
        ids = self._lookup(mask, what)
        if self.is_binary:
            if len(others := np.setdiff1d(ids, (0, 1, _WHITE))) or {1, _WHITE} <= set(ids.tolist()):
                raise SampleError(
                    f"{what} holds {format_list(others.tolist()) or '1 and 255'}, but other masks hold only 0 and 255, "
                    "which became 0 and 1. Add --ignore-index 255 to keep all values as they are"
                )
            ids = np.minimum(ids, 1)
        if mask.palette is None and np.array_equal(ids, mask.used):
            return mask.values
        table = np.zeros(int(mask.used[-1]) + 1, np.uint16 if ids.max() > _WHITE else np.uint8)
        table[mask.used.astype(np.int64)] = ids
        return table[mask.values if mask.values.dtype.kind in "iu" else mask.values.astype(np.int64)]

    def _choose_palette(self, masks: list[Mask], files: Files) -> None:
        if not masks:
            return
        palettes = [mask.palette for mask in masks if mask.palette is not None]
        longest = max(palettes, key=lambda palette: int(np.count_nonzero(palette > 0)))
        colours = np.unique(np.concatenate([mask.colours for mask in masks]))
        if all(mask.is_indexed for mask in masks) and all((longest[mask.used] == mask.colours).all() for mask in masks):
            is_voc = all((VOC_PALETTE[mask.used] == mask.colours).all() for mask in masks) and colours.any()
            self._palette, self._ids = longest, _ids_of(longest) | (_ids_of(VOC_PALETTE) if is_voc else {})
        elif (colours % _GREY == 0).all():
            self._ids = _ids_of(np.arange(256) * _GREY)
        elif np.isin(colours, VOC_PALETTE).all():
            self._ids = _ids_of(VOC_PALETTE)
        else:
            kind = "have different palettes" if all(mask.is_indexed for mask in masks) else "are in colour"
            raise DatasetError(
                f"The masks in {files.folder} {kind}, and nothing says which class each colour is: "
                f"{format_list(map(_describe, colours.tolist()), 8)}. Add --colours with a table, {EXAMPLE}."
            )

    def _lookup(self, mask: Mask, what: str) -> np.ndarray:
        """The id of each of `mask.used`."""
        colours, known = mask.colours.tolist(), self._ids or {}
        if mask.palette is None:  # Grey levels are ids, unless the table has them as colours.
            is_grey_table = self._table.colours and all(colour % _GREY == 0 for colour in known)
            is_listed = self._table.colours and all(colour in known for colour in colours) and mask.used[-1] <= _WHITE
            if not is_listed and not (is_grey_table and mask.used[-1] >= len(self._table.names)):
                return mask.used
        elif mask.is_indexed and self._palette is not None and (self._palette[mask.used] == colours).all():
            return mask.used
        elif self._ids is None and all(colour % _GREY == 0 for colour in colours):
            return mask.colours // _GREY
        if self._table.colours:  # VOC's tables leave out the colour of its borders, which are ignored.
            known = {int(VOC_PALETTE[_WHITE]): _WHITE} | known
        if unknown := [colour for colour in colours if colour not in known]:
            listed = f"{what} has the colours {format_list(map(_describe, unknown))}, which"
            if self._table.colours:
                raise SampleError(f"{listed} {self._table.path} lacks. Add them, or redraw soft edges as sharp ones")
            raise SampleError(f"{listed} the other masks' palette lacks. Add --colours with a table, {EXAMPLE}")
        return np.array([known[colour] for colour in colours])


def _has_soft_edges(found: set[int], share_of_extremes: float) -> bool:
    """Class ids count up from 0, while the levels of a blurred edge reach from black to white."""
    return share_of_extremes > 0.75 and sum(192 <= level < _WHITE for level in found) >= 4


def _describe(colour: int) -> str:
    return f"({colour >> 16 & 255} {colour >> 8 & 255} {colour & 255})"
