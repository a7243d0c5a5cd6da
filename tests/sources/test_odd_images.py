"""Stored pixels are Pillow's, and an image that has none stops the run or is left out."""

import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from ffcv_pipeline.errors import DatasetError
from tests.sources.layouts import convert, put
from tests.writer.helpers import picture

PIXELS = picture(3, 37, 51) + np.random.default_rng(0).integers(0, 25, (37, 51, 3), dtype=np.uint8)


def saved(kind="JPEG", mode="RGB", pixels=PIXELS, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, kind, **options)
    return buffer.getvalue()


def with_segment(marker, payload):
    jpeg = saved()
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload + jpeg[2:]


def rotated_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(exif=exif)


def ycck():
    jpeg = bytearray(saved(mode="CMYK"))
    jpeg[jpeg.index(b"Adobe") + 11] = 2  # the colour transform
    return bytes(jpeg)


def sampled(factors):
    return cv2.imencode(".jpg", PIXELS, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors])[1].tobytes()


def claiming(width, height, kind):
    data = bytearray(saved(kind))
    if kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    else:
        struct.pack_into(">II", data, 16, width, height)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


ODD = {
    "ordinary": saved(),
    "grey": saved(mode="L"),
    "CMYK": saved(mode="CMYK"),
    "YCCK": ycck(),
    "RGB inside": saved(keep_rgb=True),
    "progressive": saved(progressive=True),
    "rotated": rotated_by_exif(),
    "broken EXIF": with_segment(0xE1, b"Exif\0\0II*\0\x08\0\0\0\xff\x7f" + b"\xee" * 30),
    "thumbnail": with_segment(0xE1, b"Exif\0\0" + saved(pixels=PIXELS[:8, :8])),
    "junk between markers": saved().replace(b"\xff\xc0", b"\0junk\xff\xc0", 1),
    "junk at the end": saved() + b"\0" * 50,
    "4:4:4": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
    "4:2:2": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422),
    "4:4:0": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "4:1:1": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "one pixel": saved(pixels=PIXELS[:1, :1]),
    "PNG with alpha": saved("PNG", "RGBA", np.dstack([PIXELS, PIXELS[:, :, 0]])),
    "palette": saved("PNG", "P", transparency=bytes(range(256))),
    "16-bit colour": cv2.imencode(".png", PIXELS.astype(np.uint16) * 257)[1].tobytes(),
    "WebP": saved("WEBP"),
    "BMP": saved("BMP"),
    "GIF": saved("GIF"),
    "TIFF": saved("TIFF"),
}

BAD = {
    "empty": (b"", "it is empty"),
    "text": (b"<html>404</html>", "not an image"),
    "half a JPEG": (saved()[:-200], "truncated"),
    "half a progressive JPEG": (saved(progressive=True)[:-200], "truncated"),
    "up to its thumbnail": (ODD["thumbnail"][: ODD["thumbnail"].index(b"\xff\xd9") + 2], "damaged"),
    "half a PNG": (saved("PNG")[:-200], "truncated"),
    "huge JPEG": (claiming(16000, 16000, "JPEG"), "16000 x 16000 pixels, over the limit of 250 megapixels"),
    "huge PNG": (claiming(100_000, 100_000, "PNG"), "over the limit of 250 megapixels"),
}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("name", ODD)
def test_pixels_are_pillows(tmp_path, capfd, name):
    path = put(tmp_path / "in/class/a.JPEG", ODD[name])
    [(stored, _)] = convert(tmp_path / "in", tmp_path / "out", source_options={"upright": False, "background": None})
    assert capfd.readouterr().err == ""
    np.testing.assert_array_equal(stored, Image.open(path).convert("RGB"))


def test_16_bit_grey_is_scaled(tmp_path):
    put(tmp_path / "in/class/a.png", cv2.imencode(".png", PIXELS[:, :, 0].astype(np.uint16) * 257)[1].tobytes())
    [(stored, _)] = convert(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(stored, PIXELS[:, :, [0, 0, 0]])


def test_extreme_sizes(tmp_path):
    for name, size in {"a": (5980, 6430), "b": (500, 33), "c": (4000, 2)}.items():
        put(tmp_path / f"val/class/{name}.JPEG", saved(pixels=np.full(size[::-1], 90, np.uint8), mode="L"))
    images = [
        image for image, _ in convert(tmp_path / "val", tmp_path / "out", max_resolution=500, compress_probability=1)
    ]
    assert [image.shape[1::-1] for image in images] == [(465, 500), (500, 33), (500, 1)]
    assert all((image == 90).all() for image in images)


def test_pillows_lower_limit_on_pixels_does_not_apply(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    put(tmp_path / "in/class/a.png", saved("PNG"))
    assert len(convert(tmp_path / "in", tmp_path / "out")) == 1


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_stops_the_run(tmp_path, name):
    content, reason = BAD[name]
    put(tmp_path / "in/class/good.JPEG", saved())
    put(tmp_path / "in/class/bad.JPEG", content)
    with pytest.raises(DatasetError, match=f"in/class/bad.JPEG: .*{reason}.*--skip-bad"):
        convert(tmp_path / "in", tmp_path / "out" / "a")
    assert not list((tmp_path / "out").iterdir())


def test_bad_images_are_left_out_on_request(tmp_path):
    folder = tmp_path / "val"
    for number, (content, _) in enumerate(BAD.values()):
        put(folder / f"{number}/bad.JPEG", content)
        put(folder / f"{number}/good.png", saved("PNG", pixels=picture(number)))
    (folder / "0/link.JPEG").symlink_to("gone")
    os.mkfifo(folder / "0/pipe.JPEG")
    reader = convert(folder, tmp_path / "out", skip_bad=True)
    assert [label for _, label in reader] == list(range(len(BAD)))
    np.testing.assert_array_equal([image for image, _ in reader], [picture(number) for number in range(len(BAD))])
    assert reader.dataset.storage.parts[0].describe_sample(3) == "sample 3 (3/good.png)"
    skipped = {name for name, _ in reader.dataset.storage.description.skipped}
    assert skipped == {"0/link.JPEG", "0/pipe.JPEG", *(f"{number}/bad.JPEG" for number in range(len(BAD)))}


def test_nothing_but_bad_images(tmp_path):
    put(tmp_path / "in/class/a.JPEG", b"")
    with pytest.raises(DatasetError, match="None of the images"):
        convert(tmp_path / "in", tmp_path / "out", skip_bad=True)
