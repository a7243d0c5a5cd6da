"""HEIC photos, against pillow-heif's own reading."""

import io
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import DatasetError
from tests.sources.annotated import HEIGHT, WIDTH
from tests.sources.command import write
from tests.sources.layouts import put


def heic(orientation=1):
    """The top left corner is white, as it is stored."""
    pixels, exif, data = np.zeros((HEIGHT, WIDTH, 3), np.uint8), Image.Exif(), io.BytesIO()
    pixels[:16, :16], exif[ExifTags.Base.Orientation] = 255, orientation
    pillow_heif.from_bytes("RGB", (WIDTH, HEIGHT), pixels.tobytes()).save(data, quality=90, exif=exif.tobytes())
    return data.getvalue()


def test_heic_is_converted_and_loaded_in_place_upright(tmp_path):
    files = [put(tmp_path / "set/cat/a.HEIC", heic()), put(tmp_path / "set/cat/b.heif", heic(6))]
    expected = [np.asarray(pillow_heif.open_heif(path)) for path in files]
    assert expected[1].shape == (WIDTH, HEIGHT, 3) and expected[1][4, -4].min() > 200
    np.testing.assert_equal([image for image, _ in write(tmp_path / "set", tmp_path / "out.ffcv")], expected)
    np.testing.assert_equal([np.asarray(images[0]) for images, _ in Loader(tmp_path / "set", 1)], expected)


def test_heic_that_cannot_be_read(tmp_path, monkeypatch):
    put(tmp_path / "set/cat/a.heic", heic()[: heic().index(b"mdat") + 20])
    with pytest.raises(DatasetError, match=r"a\.heic: it "):
        write(tmp_path / "set", tmp_path / "out.ffcv")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DatasetError, match=r"a\.heic: it is in the HEIC format, which needs pillow_heif.* pip install"):
        write(tmp_path / "set", tmp_path / "out.ffcv")
