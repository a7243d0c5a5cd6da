"""Deep images keep their picture, changes are announced, and a sound image is never called damaged."""

import io
import os
import re
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.reader import Reader
from tests.sources.layouts import convert, put
from tests.sources.test_odd_images import ODD, PIXELS, claiming, saved
from tests.writer.helpers import remove_checksums, run_command, write

RAMP = np.arange(256).reshape(16, 16)


def tiff(values, bits=None, **changes):
    """One strip of grey, made without any image library."""
    if bits == 12:
        data = np.packbits(values.astype(np.uint16).reshape(-1, 1) >> np.arange(11, -1, -1) & 1).tobytes()
    else:
        data = values.tobytes()
    height, width = values.shape
    tags = {256: width, 257: height, 258: bits or 8 * values.itemsize, 259: changes.get("compression", 1)}
    tags |= {262: changes.get("photometric", 1), 273: 8, 277: 1, 278: height, 279: len(data)}
    tags[339] = {"u": 1, "i": 2, "f": 3}[values.dtype.kind]
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def png(values):
    return cv2.imencode(".png", values.astype(np.uint16))[1].tobytes()


def converted(tmp_path, content):
    put(tmp_path / "in/class/a.png", content)
    [(stored, _)] = convert(tmp_path / "in", tmp_path / "out", workers=1)
    return stored


DEEP = {
    "12 bits, declared": tiff((RAMP * 16 + 15).astype("u2"), 12),
    "12 bits in 16": png(RAMP * 16),
    "12 bits in 16, colour": png(np.dstack([RAMP * 16] * 3)),
    "10 bits in 16": tiff((RAMP * 4).astype("u2")),
    "8 bits in 16": png(RAMP),
    "16 bits": tiff((RAMP * 257).astype("u2")),
    "16 bits, white is zero": tiff((65535 - RAMP * 257).astype("u2"), photometric=0),
    "a narrow band": png(RAMP + 30_000),
    "signed": tiff((RAMP * 8 - 1024).astype("i2")),
    "32 bits": tiff((RAMP * 0x01010101).astype("u4")),
    "16 bits in 32": tiff((RAMP * 257).astype("i4")),
    "floats to 1": tiff((RAMP / 255).astype("f4")),
    "floats to 255": tiff(RAMP.astype("f4")),
    "floats of any range": tiff((RAMP * 1e4 - 5e5).astype("f4")),
    "tiny floats": tiff((RAMP * 1e-9).astype("f4")),
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deep_picture_survives_and_is_named(tmp_path, capsys, name):
    np.testing.assert_array_equal(converted(tmp_path, DEEP[name]), np.dstack([RAMP] * 3))
    assert ": class/a.png." in capsys.readouterr().out


def test_pixels_that_are_not_numbers(tmp_path, capsys):
    stored = converted(tmp_path, tiff(np.array([[np.nan, -np.inf, 0.2, 0.8, np.inf]], "f4")))
    assert stored[0, :, 0].tolist() == [51, 51, 51, 204, 204]
    assert "NaN" in capsys.readouterr().out


def test_images_that_use_their_range_keep_their_relative_brightness(tmp_path):
    np.testing.assert_array_equal(converted(tmp_path, png(RAMP * 64))[:, :, 0], RAMP // 4)


def with_long_text():
    info = PngImagePlugin.PngInfo()
    info.add_text("XML:com.adobe.xmp", "a" * 2_000_000, zip=True)
    return saved("PNG", pnginfo=info)


@pytest.mark.parametrize("content", [with_long_text(), saved("PNG", icc_profile=bytes(2_000_000))], ids=["text", "icc"])
def test_pillows_limits_on_metadata_do_not_apply(tmp_path, content):
    np.testing.assert_array_equal(converted(tmp_path, content), PIXELS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (claiming(65_520, 8, "JPEG"), "more than 65,500 pixels"),
        (saved().replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "12-bit JPEG"),
        (saved().replace(b"\xff\xc0", b"\xff\xc5"), "hierarchical JPEG"),
        (tiff(RAMP.astype("f8")), "1 x 64 bits"),
        (tiff(RAMP.astype("u1"), compression=50002), "compression number 50002"),
        (b"\0\0\0\x18ftypheic" + bytes(50), "HEIC"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_image_is_refused_for_the_true_cause(tmp_path, content, cause):
    with pytest.raises(DatasetError, match=cause) as caught:
        converted(tmp_path, content)
    assert "damaged" not in str(caught.value)


def test_opencvs_limit_on_pixels_is_passed_or_named(tmp_path):
    put(tmp_path / "in/class/a.jpg", saved())
    limited = os.environ | {"OPENCV_IO_MAX_IMAGE_PIXELS": "100"}
    assert (
        run_command("write", tmp_path / "in", tmp_path / "a", "--compress-probability=1", env=limited).returncode == 0
    )
    assert "OPENCV_IO_MAX_IMAGE_PIXELS" in run_command("verify", remove_checksums(tmp_path / "a"), env=limited).stdout


def wide_gamut():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return saved(icc_profile=profile.replace("sRGB".encode("utf-16-be"), "wide".encode("utf-16-be")))


ANNOUNCED = {
    "upright": [ODD["rotated"], ODD["rotated"] + b"\0"],
    "transparency": [ODD["PNG with alpha"], ODD["palette"]],
    "CMYK": [ODD["CMYK"]],
    "frame": [saved(kind, save_all=True, append_images=[Image.new("RGB", (51, 37))]) for kind in ("GIF", "TIFF")],
    "colour profile": [wide_gamut()],
    "corrupt data": [saved()[:-300] + b"\xff\xd9"],
    "deep pixels": [ODD["16-bit colour"]],
}


def test_each_kind_of_change_gets_one_line(tmp_path, capfd):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for number, content in enumerate([saved(), saved("PNG", "RGBA"), saved(icc_profile=srgb), ODD["broken EXIF"]]):
        put(tmp_path / f"val/plain/{number}.png", content)
    for kind, contents in ANNOUNCED.items():
        for number, content in enumerate(contents * 2):
            put(tmp_path / f"val/{kind}/{number}.png", content)
    convert(tmp_path / "val", tmp_path / "out")
    output = capfd.readouterr()
    lines = output.out.splitlines()[1:]
    assert (len(lines), output.err) == (len(ANNOUNCED), "")
    for kind, contents in ANNOUNCED.items():
        rest = f", {kind}/2.png and 1 more" if len(contents) == 2 else ""
        assert any(re.search(f"{kind}.*: {kind}/0.png, {kind}/1.png{rest}.$", line) for line in lines)


def test_a_class_that_loses_all_its_images_is_named(tmp_path, capsys):
    put(tmp_path / "in/cat/a.png", b"")
    put(tmp_path / "in/dog/a.png", saved())
    convert(tmp_path / "in", tmp_path / "out", skip_bad=True)
    assert "so they have none: cat." in capsys.readouterr().out


def test_the_writer_warns_of_the_same_changes(tmp_path):
    images = [PIXELS, np.dstack([PIXELS, PIXELS[:, :, 0]]), Image.open(io.BytesIO(DEEP["12 bits in 16"]))]
    samples = [{"image": image, "label": 0} for image in images] + [{"image": PIXELS, "label": 0, "box": 1}]
    with pytest.warns(UserWarning) as caught:
        write(tmp_path / "a", {"image": RGBImageField(pixel_range=(0, 4095)), "label": IntField()}, samples)
    lines = [str(warning.message) for warning in caught if warning.filename.endswith("helpers.py")]
    for line, expected in zip(lines, ["keys.*: sample 3", "transparency.*: sample 1", "4095.*: sample 2"], strict=True):
        assert re.search(expected, line)
    np.testing.assert_array_equal(Reader(tmp_path / "a")[2][0][:, :, 0], RAMP)
