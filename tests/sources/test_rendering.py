"""Images are stored as a viewer shows them: upright, on a background, and with one scale for a dataset."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision.datasets import ImageFolder

from ffcv_pipeline import DatasetWriter
from ffcv_pipeline.errors import ConfigError, DatasetError, WriteError
from ffcv_pipeline.fields import BoxesField, IntField, RGBImageField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.samples import open_source
from tests.sources.command import write
from tests.sources.layouts import WNIDS, put
from tests.sources.test_odd_images import PIXELS, saved

RAMP = np.arange(256).reshape(16, 16)


def tagged(orientation, kind="JPEG"):
    """The file, its pixels as stored, and its pixels as Pillow turns them."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(kind, exif=exif)
    image = Image.open(io.BytesIO(data))
    return data, np.asarray(image), np.asarray(ImageOps.exif_transpose(image))


def from_python(path, images, field=None, **arguments):
    fields = {"image": field or RGBImageField()}
    DatasetWriter(path, fields, num_workers=1, progress=False, **arguments).from_indexed_dataset([(i,) for i in images])
    return [image for (image,) in Reader(path)]


def deep(values):
    return cv2.imencode(".png", values.astype(np.uint16))[1].tobytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_photos_are_upright(tmp_path, kind):
    files, stored, upright = zip(*(tagged(orientation, kind) for orientation in range(1, 9)), strict=True)
    for number, data in enumerate(files):
        put(tmp_path / f"in/cat/{number}.jpg", data)
    for asked, expected in ((None, upright), (False, stored)):
        np.testing.assert_equal([image for image, _ in write(tmp_path / "in", tmp_path / "a", upright=asked)], expected)
    samples = open_source(tmp_path / "in")
    assert [samples.size(index, data) for index, data in enumerate(files)] == [image.shape[:2] for image in upright]


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_imagenet_stays_as_stored_and_python_agrees(tmp_path):
    data, stored, upright = tagged(6)
    path, out = put(tmp_path / "in" / WNIDS[0] / "a.JPEG", data), tmp_path / "out.ffcv"
    np.testing.assert_array_equal(write(tmp_path / "in", out)[0][0], stored)
    np.testing.assert_array_equal(write(tmp_path / "in", out, upright=True)[0][0], upright)
    DatasetWriter(out, {"image": RGBImageField(), "label": IntField()}).from_indexed_dataset(
        ImageFolder(tmp_path / "in")
    )
    np.testing.assert_array_equal(Reader(out)[0][0], stored)
    with Image.open(path) as image:
        images = [path, data, image.copy()]
    np.testing.assert_array_equal(from_python(out, images), [upright] * 3)
    np.testing.assert_array_equal(from_python(out, images, RGBImageField(upright=False)), [stored] * 3)
    np.testing.assert_array_equal(from_python(out, images, class_names=WNIDS), [stored] * 3)


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_a_turned_photo_with_annotations_needs_a_choice_in_python(tmp_path):
    data, stored, upright = tagged(8)

    def written(**choice):
        fields = {"image": RGBImageField(**choice), "boxes": BoxesField()}
        DatasetWriter(tmp_path / "a", fields, num_workers=1).from_indexed_dataset([(data, [[1, 1, 9, 9]])])
        return Reader(tmp_path / "a")[0][0]

    with pytest.raises(WriteError, match=r"sample 0.*upright=True.*upright=False"):
        written()
    np.testing.assert_equal([written(upright=True), written(upright=False)], [upright, stored])


@pytest.mark.filterwarnings("ignore:.*transparency")
@pytest.mark.parametrize(
    ("given", "colour"), [("white", "white"), ("#0080ff", "#0080ff"), ("9, 8, 7", (9, 8, 7)), ("None", None)]
)
def test_transparency_goes_onto_the_background(tmp_path, given, colour):
    rgba = np.dstack([PIXELS, PIXELS[:, :, 0]])
    files = [saved("PNG", "RGBA", rgba), saved("PNG", "LA", rgba), saved("GIF", "P", transparency=0)]
    images = [Image.open(put(tmp_path / f"in/a/{n}.png", data)).convert("RGBA") for n, data in enumerate(files)]
    if colour:
        images = [Image.alpha_composite(Image.new("RGBA", image.size, colour), image) for image in images]
    expected = np.array([np.asarray(image)[:, :, :3] for image in images], int)
    options = {} if given == "white" else {"background": given}
    written = [image for image, _ in write(tmp_path / "in", tmp_path / "a", **options)]
    np.testing.assert_allclose(written, expected, atol=1)
    np.testing.assert_array_equal(from_python(tmp_path / "b", [rgba, *files[1:]], RGBImageField(**options)), written)


@pytest.mark.parametrize("options", [{"background": "blurple"}, {"background": "1,2,300"}, {"pixel_range": "9,1"}])
def test_wrong_settings(tmp_path, options):
    for use in (RGBImageField, lambda **given: open_source(tmp_path, **given)):
        with pytest.raises(ConfigError, match=next(iter(options.values()))):
            use(**options)


def test_one_scale_serves_all_images_splits_and_shards(tmp_path, capsys):
    tops = {"train/a/0": 16, "train/a/1": 1, "train/b/0": 4, "val/a/0": 1, "val/b/0": 32}
    for name, factor in tops.items():
        put(tmp_path / f"in/{name}.png", deep(np.dstack([RAMP * factor] * 3) if "b" in name else RAMP * factor))

    def brightest(**options):
        return [int(image.max()) for image, _ in write(tmp_path / "in", tmp_path / "out", **options)]

    assert brightest(split="train", workers=2) == [255, 15, 63]
    assert brightest(split="train", classes=put(tmp_path / "b.txt", "b")) == [63]
    assert brightest(split="val") == [15, 255]
    assert "Warning: clipped deep pixels" in capsys.readouterr().out
    assert brightest(split="val", pixel_range="0,8191", if_needed=True) == [7, 255]
    assert brightest(split="val", pixel_range="255,510") == [0, 255]


def test_a_deep_image_of_unknown_scale_is_refused(tmp_path):
    with pytest.raises(WriteError, match=r"sample 0.*0 to 4080.*pixel_range=\(0, 4095\)"):
        from_python(tmp_path / "a", [deep(RAMP * 16)])
    with pytest.warns(UserWarning, match="4095 is white"):
        stored = from_python(tmp_path / "a", [deep(RAMP * 16), deep(RAMP)], RGBImageField(pixel_range=(0, 4095)))
    np.testing.assert_array_equal(np.array(stored)[..., 0], [RAMP, RAMP // 16])
    put(tmp_path / "in/a/misnamed.jpg", deep(RAMP))
    with pytest.raises(DatasetError, match="--pixel-range"):
        write(tmp_path / "in", tmp_path / "a")
