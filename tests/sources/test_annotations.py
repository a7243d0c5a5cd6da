"""COCO's JSON and folders of masks, against pycocotools' own reading of the file and against Pillow."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools.coco import COCO

from ffcv_pipeline.errors import ConfigError, DatasetError
from tests.sources import annotated
from tests.sources.annotated import BLOBS, HEIGHT, WIDTH, annotations, ids, png
from tests.sources.command import write
from tests.sources.layouts import put
from tests.writer.helpers import picture

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools' own


@pytest.fixture
def coco(tmp_path):
    return annotated.coco(tmp_path / "coco")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ffcv"


def test_coco(coco, out, capsys):
    reader = write(coco.parents[1], out)
    assert reader.field_names == ["image", "mask", "boxes", "keypoints"]
    assert reader.class_names == ["background", "person", "dog", "tie"]
    said, oracle = capsys.readouterr().out, COCO(coco)
    for (image, mask, _, _), key in zip(reader, (7, 3, 4, 5), strict=True):
        expected = np.zeros((HEIGHT, WIDTH), np.uint8)
        for one in reversed(oracle.imgToAnns[key]):  # The tie is listed first, and is on top.
            expected[oracle.annToMask(one) > 0] = {1: 1, 18: 2, 90: 3}[one["category_id"]]
        np.testing.assert_array_equal(image, picture(key))
        np.testing.assert_array_equal(mask, expected, strict=True)
    assert reader[0][2].tolist() == [[10, 10, 14, 16, 3, 0], [4, 2, 34, 32.5, 1, 1]]
    absent = [np.nan, np.nan, 0]
    np.testing.assert_array_equal(reader[0][3], [absent] * 3 + [[9, 8, 2], absent, [5, 6, 1]])
    assert [len(boxes) for _, _, boxes, _ in reader] == [2, 0, 1, 0]
    for words in ("(iscrowd)", "no annotations: 5.png", "tie (id 90) is 3", "left_eye and right_eye"):
        assert words in said
    assert [tuple(pair) for pair in reader.handlers["keypoints"].flip_pairs] == [(1, 2)]


def test_coco_with_some_classes_and_fields_shrunk(coco, out):
    reader = write(coco, out, annotations="boxes", classes=put(coco.with_name("c.txt"), "tie"), max_resolution=28)
    assert (reader.field_names, reader.class_names) == (["image", "boxes"], ["background", "tie"])
    assert reader[0][1].tolist() == [[5, 5, 7, 8, 1]]


def test_classes_chooses_between_kinds_of_keypoints(coco, out):
    content = annotations()
    content["categories"][0]["keypoints"] = ["knot"]
    content["annotations"][0]["keypoints"] = [11, 12, 2]
    put(coco, json.dumps(content))
    with pytest.raises(DatasetError, match="Choose with --classes"):
        write(coco, out)
    assert write(coco, out, classes=put(coco.with_name("c.txt"), "tie"))[0][3].tolist() == [[11, 12, 2]]


def test_coco_in_each_splits_folder(tmp_path, coco, out):
    folder = (tmp_path / "coco/val2017").rename(tmp_path / "coco/valid")
    coco.rename(folder / "_annotations.coco.json")
    assert len(write(tmp_path / "coco", out, split="val")) == 4


@pytest.mark.parametrize(
    ("key", "place", "change", "message"),
    [
        ("annotations", 0, {"bbox": [5, 5, -1, 2]}, "7.png: its annotation 0 .* negative"),
        ("annotations", 0, {"bbox": [5, 5, "a", 2]}, "not 4 numbers"),
        ("annotations", 0, {"category_id": 2}, "category_id 2"),
        ("annotations", 0, {"image_id": None}, "item 0 of the annotations has no image_id"),
        ("annotations", 0, {"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ("annotations", 1, {"keypoints": [1, 2, 2]}, "not 9 numbers"),
        ("annotations", 2, {"segmentation": {"size": [40, 56], "counts": [1, 10**6]}}, "do not add up"),
        ("annotations", 2, {"segmentation": {"size": [40, 56], "counts": "12"}}, "do not add up"),
        ("annotations", 2, {"segmentation": {"size": [4, 5], "counts": [20]}}, r"size \[4, 5\]"),
        ("images", 1, {"width": 60}, "3.png: it is 56 x 40 pixels, but .* says 60 x 40"),
        ("images", 1, {"id": 7}, "id 7 to two images"),
        ("categories", 0, {"keypoints": ["knot"]}, "different keypoints"),
    ],
)
def test_faults_in_coco(coco, out, key, place, change, message):
    content = annotations()
    content[key][place] |= change
    with pytest.raises(DatasetError, match=message):
        write(put(coco, json.dumps(content)), out)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_annotations_on_a_picture_that_exif_turns(tmp_path, out, orientation):
    data = png(picture(0), orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    put(tmp_path / "images/a.png", data)
    put(tmp_path / "masks/a.png", png(upright[:, :, 0]))
    if orientation < 5:
        with pytest.raises(DatasetError, match=r"--upright .* --no-upright"):
            write(tmp_path, out)
        np.testing.assert_array_equal(write(tmp_path, out, upright=False)[0][0], picture(0))
    np.testing.assert_array_equal(write(tmp_path, out, upright=orientation < 5 or None)[0][0], upright)


def test_coco_says_by_the_size_whether_exif_was_applied(coco, out):
    put(coco.parents[1] / "val2017/7.png", png(np.rot90(picture(7)), orientation=6))
    put(coco.parents[1] / "val2017/3.png", png(picture(3), orientation=6))
    reader = write(coco, out)
    np.testing.assert_array_equal([reader[0][0], reader[1][0]], [picture(7), picture(3)])


def test_pascal_voc(tmp_path, out):
    voc = annotated.voc(tmp_path / "VOC2012")
    for split, numbers in {"train": [2, 0], "val": [1], "trainval": [0, 1, 2]}.items():
        reader = write(voc, out, split=split)
        np.testing.assert_array_equal([image for image, _ in reader], [picture(number) for number in numbers])
        np.testing.assert_array_equal([mask for _, mask in reader], [ids(number) for number in numbers])
    with pytest.raises(DatasetError, match="with no mask: 3"):
        write(voc, out, split="test")
    with pytest.raises(ConfigError, match="holds the splits train, val, test, trainval"):
        write(voc, out)


@pytest.mark.parametrize(
    ("image", "mask", "source", "options"),
    [
        ("images/a.png", "masks/a_mask.png", ".", {}),
        ("images/validation/a.png", "annotations/validation/a.png", ".", {"split": "val"}),
        ("test/imgs/x/a.png", "test/labels/x/a.tif", ".", {"split": "test"}),
        ("photos/a.png", "trimaps/a.png", "photos", {"masks": "trimaps"}),
    ],
)
def test_other_folders_of_masks(tmp_path, out, image, mask, source, options):
    deep = ids(0).astype(np.uint16) * 300
    put(tmp_path / image, png(picture(0)))
    put(tmp_path / mask, png(deep))
    options = options | {"masks": tmp_path / options["masks"]} if "masks" in options else options
    [(_, stored)] = write(tmp_path / source, out, **options)
    np.testing.assert_array_equal(stored, deep, strict=True)


def test_masks_that_are_missing_odd_or_bad(tmp_path, out, capsys):
    for name in "abcde":
        put(tmp_path / f"images/{name}.png", png(picture(0)))
    for name, mask in {"a": BLOBS * 255, "b": BLOBS[1:] * 255, "z": BLOBS}.items():
        put(tmp_path / f"masks/{name}.png", png(np.ascontiguousarray(mask)))
    Image.fromarray(ids(0)).save(tmp_path / "masks/c.jpg")
    put(tmp_path / "masks/d.png", "text")
    with pytest.raises(DatasetError, match=r"b\.png: field 'mask': the mask is 56 x 39"):
        write(tmp_path, out)
    assert len(write(tmp_path, out, skip_bad=True)) == 1
    said = capsys.readouterr().out
    for words in ("no mask: e.png", "no image: z.png", "only 0 and 255", "c.jpg is a JPEG", "d.png is not an image"):
        assert words in said
