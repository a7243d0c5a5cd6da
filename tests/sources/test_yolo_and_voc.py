"""YOLO's text files and Pascal VOC's XML, converted and in place."""

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BoxesField
from ffcv_pipeline.fields.decoders import ResizeRGBImageDecoder
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.transforms import RandomHorizontalFlip
from tests.sources import annotated
from tests.sources.annotated import HEIGHT, WIDTH, png, upright, voc_xml
from tests.sources.command import write
from tests.sources.layouts import put
from tests.writer.helpers import picture

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools' own

CONFIG = "train: images/train\nnames: [cat, no, 007]\n"
LINE, BOX = "1 0.5 0.25 0.25 0.5", [21, 0, 35, 20, 2]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ffcv"


def both_ways(source, out, **options):
    return write(source, out, **options), Reader(source, **options)


def yolo(root, labels, config=CONFIG, folder="images/train"):
    for number, text in enumerate(labels):
        put(root / f"{folder}/{number}.png", png(picture(number)))
        if text is not None:
            put(root / f"{folder.replace('images', 'labels')}/{number}.txt", text)
    return put(root / "data.yaml", config)


def boxes_of(reader):
    """Through a loader, at the images' own size."""
    pipelines = dict.fromkeys(reader.field_names) | {"image": [ResizeRGBImageDecoder((HEIGHT, WIDTH))], "boxes": []}
    [(_, boxes)] = Loader(reader, len(reader), pipelines=pipelines)
    return [rows.tolist() for rows in BoxesField.unpack(boxes)]


def test_yolo_boxes(tmp_path, out):
    path = yolo(tmp_path / "set", [f"\ufeff{LINE}\r\n\r\n2.0\t0.5 0.5 1 1 \r\n", None, ""])
    for reader in (*both_ways(path, out), Reader(path.parent)):
        assert boxes_of(reader) == [[BOX, [0, 0, WIDTH, HEIGHT, 3]], [], []]
        assert reader.class_names == ["background", "cat", "no", "007"]
        assert (reader.image_ids, reader.category_ids) == ([0, 1, 2], [None, 0, 1, 2])
    assert boxes_of(Reader(path, classes=["007"])) == [[[0, 0, WIDTH, HEIGHT, 1]], [], []]


def test_yolo_polygons(tmp_path, out):
    polygon = np.array([[0.125, 0.25], [0.75, 0.125], [0.5, 0.875]])
    path = yolo(tmp_path / "set", [" ".join(map(str, [0, *polygon.flat])) + f"\n{LINE}"])
    [runs] = coco_masks.frPyObjects([(polygon * (WIDTH, HEIGHT)).ravel().tolist()], HEIGHT, WIDTH)
    filled = np.zeros((HEIGHT, WIDTH), np.uint8)
    filled[:20, 21:35] = 1
    for [(_, boxes, masks)] in both_ways(path, out, annotations="boxes,instances"):
        assert boxes.tolist() == [[7, 5, 42, 35, 1], BOX]
        np.testing.assert_array_equal(masks, [coco_masks.decode(runs), filled])
    np.testing.assert_array_equal(Reader(path)[0][1], np.where(coco_masks.decode(runs), 1, 255 * filled))


@pytest.mark.parametrize(("each", "points"), [(3, "0.5 0.5 2 0.25 0.75 2 0 0 0"), (2, "0.5 0.5 0.25 0.75 0 0")])
def test_yolo_poses(tmp_path, out, each, points):
    path = yolo(tmp_path / "set", [f"{LINE} {points}"], f"{CONFIG}kpt_shape: [3, {each}]\nflip_idx: [0, 2, 1]")
    for reader in both_ways(path, out):
        [(_, boxes, flipped)] = Loader(reader, 1, pipelines={"image": [RandomHorizontalFlip(1)]})
        assert boxes.tolist() == [[[*BOX, 0]]]
        np.testing.assert_array_equal(flipped[0], [[27, 20, 2], [np.nan, np.nan, 0], [41, 30, 2]])


@pytest.mark.parametrize(
    ("entry", "folder", "listed"),
    [
        ("val: ../valid/images", "valid/images", None),
        ("path: ../datasets/elsewhere\nval: images/val", "images/val", None),
        ("val: /content/pets/valid/images", "valid/images", None),
        ("val: C:\\pets\\images\\val", "images/val", None),
        ("val: [images/a, images/a]", "images/a", None),
        ("val: photos", "photos", None),
        ("path: .\nval: val.txt", "images/val", "data/images/val/0.png\r\n"),
        ("val: val.txt", "images/val", "./images/val/0.png"),
    ],
)
def test_where_yolos_splits_lie(tmp_path, out, entry, folder, listed):
    yolo(tmp_path / "set", [None, "0 0.5 0.5 1 1"], folder="train/images")
    yolo(tmp_path / "set", [LINE], f"train: ../train/images\n{entry}\ntest:\nnames:\n  1: dog\n  0: cat", folder)
    if listed:
        put(tmp_path / "set/val.txt", listed)
    reader = write(tmp_path / "set", out, split="val")
    assert (reader.class_names, [boxes.tolist() for _, boxes in reader]) == (["background", "cat", "dog"], [[BOX]])


def test_label_studios_yolo_with_a_rotated_photo(tmp_path, out):
    yolo(tmp_path / "set", [LINE], folder="images").unlink()
    put(tmp_path / "set/classes.txt", "cat\ndog\n")
    photo = put(tmp_path / "set/images/0.png", png(picture(0), 6)).read_bytes()
    for [(image, boxes)] in both_ways(tmp_path / "set", out):
        np.testing.assert_array_equal(image, upright(photo))
        assert boxes.tolist() == [[15, 0, 25, 28, 2]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 0.5 0.5 0.1 0.1", "the class is 3, but data.yaml has the classes 0 to 2"),
        ("-1 0.5 0.5 0.1 0.1", "the class is -1"),
        ("0 28 20 10 10", "28 is not between 0 and 1"),
        ("0 0.5 nan 0.1 0.1", "nan is not between 0 and 1"),
        ("0 0.1 0.1 0.9 0.1 0.5 1.5", "1.5 is not between 0 and 1"),
        ("0 0.5 0.5 0.1 0.1 0.93", "5 numbers follow the class"),
        ("0 0,5 0,5 0,1 0,1", ".* is not numbers"),
    ],
)
def test_a_bad_line_of_yolo_is_named(tmp_path, out, line, message):
    path = yolo(tmp_path / "set", [LINE, f"{LINE}\n\n{line}"])
    with pytest.raises(DatasetError, match=rf"labels/train/1\.txt, line 3: {message}"):
        write(path, out)
    with pytest.raises(DatasetError, match=r"1\.txt, line 3"):
        Reader(path)[1]
    assert len(write(path, out, skip_bad=True)) == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (f"{CONFIG}nc: 2", "nc is 2, but there are 3 names"),
        ("train: images/train\nnames: {1: cat}", "from 0, without gaps"),
        ("train: images/other\nnames: [cat]", "gives images/other as train"),
        ("train: images/train\nnames: [cat", r"(?s)not valid YAML.* line 2"),
        (f"{CONFIG}kpt_shape: [2, 3]\nflip_idx: [1, 1]", "flip_idx"),
    ],
)
def test_faults_in_yolos_config(tmp_path, out, config, message):
    with pytest.raises(DatasetError, match=message):
        write(yolo(tmp_path / "set", [LINE], config), out)


@pytest.mark.parametrize(("folder", "listed"), [("obj_train_data", "train.txt"), ("data", "images.txt")])
def test_darknets_layout_as_cvat_and_fiftyone_export_it(tmp_path, out, folder, listed):
    yolo(tmp_path / "set", [LINE], folder=folder).unlink()
    put(tmp_path / "set/obj.names", "cat\ndog\n")
    put(tmp_path / "set" / listed, "data/0.png" if folder == "data" else f"data/{folder}/0.png")
    assert boxes_of(write(tmp_path / "set", out)) == [[BOX]]


@pytest.mark.parametrize("config", ["train: train\nnames: [cat, dog]", "names: [cat, dog]\ntrain:\n  lr: 0.1"])
def test_a_yaml_file_beside_class_folders_is_not_yolos(tmp_path, out, config):
    for name in ("cat", "dog"):
        put(tmp_path / f"set/train/{name}/a.png", png(picture(0)))
    put(tmp_path / "set/data.yaml", config)
    assert [label for _, label in write(tmp_path / "set", out)] == [0, 1]


@pytest.mark.parametrize("folder", ["images", "images/train"])
def test_yolo_without_names_asks_for_them(tmp_path, out, folder):
    yolo(tmp_path / "set", [LINE], folder=folder).unlink()
    with pytest.raises(DatasetError, match=r"as YOLO's are.* data\.yaml .* classes\.txt"):
        write(tmp_path / "set", out)


def test_yolo_without_any_labels_is_refused(tmp_path, out):
    with pytest.raises(DatasetError, match=r"None of the images .* has a label file"):
        write(yolo(tmp_path / "set", [None]), out)


def test_the_pascal_voc_challenge(tmp_path, out):
    root = annotated.voc(tmp_path / "VOC2012")
    head = "<source><database>The VOC2007 Database</database></source>"
    part = "<part><name>hand</name><bndbox><xmin>3</xmin><ymin>3</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></part>"
    pages = [[("person", (1, 1, WIDTH, HEIGHT), part)], [("dog", (5, 6, 7, 8), "<difficult>1</difficult>")], []]
    for number, objects in enumerate(pages):
        put(root / f"Annotations/{number}.xml", voc_xml(objects, head=head))
    for split, lines in {"train": "2\r\n0\r\n", "val": "1\n", "dog_train": "0 -1\n2 -1"}.items():
        put(root / f"ImageSets/Main/{split}.txt", lines)
    for split, expected in {"train": [[], [[0, 0, WIDTH, HEIGHT, 2]]], "val": [[[4, 5, 7, 8, 1]]]}.items():
        for reader in both_ways(root, out, split=split, annotations="boxes"):
            assert (reader.class_names, boxes_of(reader)) == (["background", "dog", "person"], expected)
    assert write(root, out, split="val").field_names == ["image", "mask"]


@pytest.mark.parametrize(
    ("images", "pages"),
    [("{}", "{}"), ("{}/images", "{}/annotations"), ("images/{}", "labels/{}"), ("{}/data", "{}/labels")],
)
def test_vocs_xml_from_tools(tmp_path, out, images, pages):
    rotation = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    splits = {
        "train": [("Käfer", (1, 1, 2, 2)), ("dog", (1, 1, 2, 2))],
        "valid": [(" dog\n", (18, 18.5, 38, 21.5), rotation)],
    }
    for split, objects in splits.items():
        put(tmp_path / "set" / images.format(split) / "a.png", png(picture(0)))
        put(tmp_path / "set" / pages.format(split) / "a.xml", voc_xml(objects).encode("utf-8-sig"))
    for reader in both_ways(tmp_path / "set", out, split="val"):
        assert (reader.class_names, reader.image_ids) == (["background", "Käfer", "dog"], ["a"])
        np.testing.assert_allclose(reader[0][1], [[26.5, 10, 29.5, 30, 2]])


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (voc_xml([("cat", (1, 2, 3, 4)), ("cat", (1, 2, 300, 4))]), ", line 12: <xmax> is 300, outside the image"),
        (voc_xml([("cat", (1, -20, 3, 4))]), ", line 5: <ymin> is -20"),
        (voc_xml([("cat", (1, 9, 3, 4))]), ", line 7: <ymax> is less than <ymin>"),
        (voc_xml([("cat", ("1,5", 2, 3, 4))]), ", line 4: <xmin> must be a number"),
        (voc_xml([("", (1, 2, 3, 4))]), ", line 3: an <object> needs a <name>"),
        (voc_xml([("R&D", (1, 2, 3, 4))]), ", line 3: not well-formed"),
        (voc_xml([], size=(80, 112)), " says 112 x 80"),
    ],
)
def test_a_bad_line_of_xml_is_named(tmp_path, out, page, message):
    for name, text in {"a": voc_xml([("cat", (1, 2, 3, 4))]), "b": page}.items():
        put(tmp_path / f"set/{name}.png", png(picture(0)))
        put(tmp_path / f"set/{name}.xml", text)
    with pytest.raises(DatasetError, match=rf"b\.xml{message}"):
        write(tmp_path / "set", out)
    assert len(write(tmp_path / "set", out, skip_bad=True)) == 1


def test_voc_with_rotated_photos(tmp_path, out):
    photos = [png(picture(0), 3), png(picture(1), 8)]
    for number, photo in enumerate(photos):
        put(tmp_path / f"set/{number}.png", photo)
        put(tmp_path / f"set/{number}.xml", voc_xml([("cat", (1, 2, 3, 4))], upright(photo).shape))
    np.testing.assert_equal([image for image, _ in write(tmp_path / "set", out)], [*map(upright, photos)])
    (tmp_path / "set/1.png").unlink()
    with pytest.raises(DatasetError, match=r"--upright .* --no-upright"):
        write(tmp_path / "set", out)
