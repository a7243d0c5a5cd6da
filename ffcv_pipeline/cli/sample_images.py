"""A small generated image set, laid out as ImageNet is, for trying everything without a download.

Each class is a colour, scattered as discs over a cloudy grey ground, so that any crop or flip of an image still shows
its class and a network learns it from scratch within minutes.
"""

import colorsys
import os
from pathlib import Path

import cv2
import numpy as np

__all__ = ["CLASSES", "generate"]

CLASSES = ("red", "orange", "yellow", "green", "turquoise", "azure", "blue", "violet", "magenta", "rose")
_HUE_DEGREES = (0, 30, 60, 115, 165, 200, 238, 272, 302, 332)
_IMAGES_PER_CLASS = {"train": 96, "val": 20}
_DISCS = 60


def generate(root: str | os.PathLike[str]) -> Path:
    """Make `root/{train,val}/<class>/*.JPEG` and return `root`. Images that are there already are left alone."""
    root = Path(root)
    for split_number, (split, count) in enumerate(_IMAGES_PER_CLASS.items()):
        for name, hue in zip(CLASSES, _HUE_DEGREES, strict=True):
            folder = root / split / name
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                path = folder / f"{name}_{number:03}.JPEG"
                if not path.exists():
                    image = _paint(hue, np.random.default_rng([split_number, hue, number]))
                    # Renamed into place, so that an interrupted call leaves no half image to be taken for a whole one.
                    partial = root / f".partial-{os.getpid()}"
                    partial.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
                    partial.replace(path)
    return root


def _paint(hue_degrees: int, random: np.random.Generator) -> np.ndarray:
    """One image, in OpenCV's BGR order."""
    height, width = (int(side) for side in random.integers(200, 321, size=2))
    clouds = random.integers(60, 190, size=(height // 16, width // 16), dtype=np.uint8)
    image = cv2.cvtColor(cv2.resize(clouds, (width, height), interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2BGR)
    for _ in range(_DISCS):
        hue = (hue_degrees + random.normal(0, 5)) / 360 % 1
        red, green, blue = colorsys.hsv_to_rgb(hue, random.uniform(0.7, 1), random.uniform(170, 255))
        centre = int(random.integers(width)), int(random.integers(height))
        cv2.circle(image, centre, int(random.integers(8, 28)), (blue, green, red), cv2.FILLED, cv2.LINE_AA)
    return image
