"""Drawing captions, masks, boxes and keypoints. A character that no font here has is drawn as its escape."""

import colorsys
import contextlib
import functools
import itertools
import unicodedata
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._utils.text import printable

HEIGHT = 20
_SIZE, _BASELINE = 13, 15
_NO_SUCH_CHARACTER = "\U0010fffd"
# Pillow looks for these in the system's folders of fonts.
_FONT_FILES = ("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf")

Font = Callable[[str], np.ndarray]  # from text to its ink: HEIGHT rows, 255 where it is darkest


def caption(name: str, suffix: str, width: int) -> Image.Image:
    """Black on white. If they do not fit, the middle of `name` gives way, so that similar names still differ."""
    name = printable(unicodedata.normalize("NFC", name)).replace("\n", "\\n")
    ink, kept = _ink(name + suffix), min(len(name), width)
    while ink.shape[1] > width and kept:
        kept -= 1
        ink = _ink(f"{name[: (kept + 1) // 2]}...{name[len(name) - kept // 2 :]}{suffix}" if kept else suffix.strip())
    return Image.fromarray(255 - ink[:, :width])


def _ink(text: str) -> np.ndarray:
    text = "".join(char if _font_for(char) else char.encode("unicode_escape").decode() for char in text)
    runs = [(font or _fonts()[0])("".join(run)) for font, run in itertools.groupby(text, _font_for)]
    return np.hstack([np.zeros((HEIGHT, 2), np.uint8), *runs])


@functools.cache
def _font_for(char: str) -> Font | None:
    """The first that draws something other than what it draws for a character that it lacks."""
    if char.isascii():
        return _fonts()[0]
    for font, unshaped in zip(_fonts(), _fonts(ImageFont.Layout.BASIC), strict=True):
        ink = unshaped(char)  # Shaping would add a dotted circle to the box of a lone accent.
        if ink.any() and not any(np.array_equal(ink, unshaped(other)) for other in (_NO_SUCH_CHARACTER, "?")):
            return font
    return None


@functools.cache
def _fonts(layout: ImageFont.Layout | None = None) -> list[Font]:
    fonts: list[Font] = [functools.partial(_with_pillow, ImageFont.load_default(_SIZE))]
    for name in _FONT_FILES:
        with contextlib.suppress(OSError):
            fonts.append(functools.partial(_with_pillow, ImageFont.truetype(name, _SIZE, layout_engine=layout)))
    if hasattr(cv2, "FontFace"):  # OpenCV 5 comes with a font, which helps in a container that has none.
        fonts.append(functools.partial(_with_opencv, cv2.FontFace("uni")))
    return fonts


def _with_pillow(font: ImageFont.FreeTypeFont | ImageFont.ImageFont, text: str) -> np.ndarray:
    image = Image.new("L", (int(font.getlength(text)) + 1, HEIGHT))
    ImageDraw.Draw(image).text((0, _BASELINE), text, 255, font, anchor="ls")
    return np.asarray(image)


def _with_opencv(font: "cv2.FontFace", text: str) -> np.ndarray:
    canvas = np.zeros((HEIGHT, 2 * _SIZE * len(text)), np.uint8)
    (end, _), drawn = cv2.putText(canvas, text, (0, _BASELINE), (255,), font, _SIZE)
    return drawn[:, : end + 1]


_GOLDEN_TURN = 0.381966  # Steps of this round the colour wheel keep neighbouring ids far apart.
_LEFT, _RIGHT, _UNPAIRED = "cyan", "magenta", "yellow"
_RADIUS = 2.5


def _colour(number: float) -> tuple[int, ...]:
    hue = number * _GOLDEN_TURN % 1 if np.isfinite(number) else 0
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, 1))


def with_mask(picture: Image.Image, ids: np.ndarray, ignore_index: int) -> Image.Image:
    """Each id tints its pixels, except 0, which is usually the background. Ignored pixels are whitened."""
    present, places = np.unique(ids, return_inverse=True)
    tints = np.array([(255, 255, 255) if one == ignore_index else _colour(one) for one in present.tolist()])
    pixels = np.asarray(picture)
    tinted = (pixels + tints[places.reshape(ids.shape)]) // 2
    return Image.fromarray(np.where((ids != 0)[..., None], tinted, pixels).astype(np.uint8))


def draw_boxes(picture: Image.Image, boxes: np.ndarray) -> None:
    """The first carried column, which is usually the class, chooses the colour."""
    for x1, y1, x2, y2, *carried in boxes.tolist():
        corners = x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)
        ImageDraw.Draw(picture).rectangle(corners, outline=_colour(carried[0] if carried else 1), width=2)


def draw_points(picture: Image.Image, points: np.ndarray, pairs: Sequence[tuple[int, int]], group: int) -> None:
    """The two points of a pair differ in colour, so that a wrong swap shows. An instance has `group` points."""
    colours = {left: _LEFT for left, _ in pairs} | {right: _RIGHT for _, right in pairs}
    for number, (x, y) in enumerate(points[:, :2].tolist()):
        if np.isfinite(x + y):
            around = x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS
            ImageDraw.Draw(picture).ellipse(around, colours.get(number % int(group), _UNPAIRED), "black")
