"""COCO's JSON as annotation tools export it, against pycocotools and Pillow."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from ffcv_pipeline import Loader
from ffcv_pipeline.cli import info
from ffcv_pipeline.cli.write import command
from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.fields.decoders import ResizeRGBImageDecoder
from ffcv_pipeline.preview import draw_grid
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.annotations.objects import flip_pairs
from ffcv_pipeline.sources.annotations.outlines import RunLengths, expand, rasterise
from ffcv_pipeline.sources.samples import open_source
from tests.sources import annotated
from tests.sources.annotated import BLOBS, HEIGHT, WIDTH, png, upright
from tests.sources.command import write
from tests.sources.layouts import put
from tests.writer.helpers import picture

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools' own

BOX = {"bbox": [4, 6, 20, 10]}
CVAT = {"attributes": {"occluded": False}}
RUNS = {"segmentation": coco_masks.encode(BLOBS) | {"counts": coco_masks.encode(BLOBS)["counts"].decode()}}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ffcv"


def export(path, objects=(BOX,), images=({},), categories=("cat",), **more):
    """Image n is n.png, and objects are of the first image and the category 1, unless they say otherwise."""
    content = {
        "images": [
            {"id": key, "file_name": f"{key}.png", "height": HEIGHT, "width": WIDTH} | image
            for key, image in enumerate(images)
        ],
        "categories": [
            {"id": key, "name": one} if isinstance(one, str) else one for key, one in enumerate(categories, 1)
        ],
        "annotations": [{"id": key, "image_id": 0, "category_id": 1} | one for key, one in enumerate(objects)],
    }
    for key, image in enumerate(images):
        if "file_name" not in image and not (path.parent / f"{key}.png").exists():
            put(path.parent / f"{key}.png", png(picture(key)))
    return put(path, json.dumps(content | more))


def drawn(patch, height, width):
    pixels = np.zeros((height, width), np.uint8)
    pixels[patch.window] = patch.pixels
    return pixels


@given(arrays(np.uint8, st.tuples(st.integers(1, 70), st.integers(1, 9)), elements=st.integers(0, 1)))
def test_run_lengths_are_read_as_pycocotools_writes_them(pixels):
    lengths = expand(coco_masks.encode(np.asfortranarray(pixels))["counts"])
    np.testing.assert_array_equal(drawn(rasterise(RunLengths(lengths), *pixels.shape), *pixels.shape), pixels)


@given(st.lists(arrays(np.int64, (5, 2), elements=st.integers(-200, 700)), min_size=1, max_size=3))
def test_polygons_cover_the_pixels_that_they_do_for_pycocotools(parts):
    polygons = [part.reshape(-1) / 10 for part in parts]
    expected = coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects([*map(list, polygons)], HEIGHT, WIDTH)))
    np.testing.assert_array_equal(drawn(rasterise(polygons, HEIGHT, WIDTH), HEIGHT, WIDTH), expected)


def test_runs_of_no_pixels():
    patch = rasterise(RunLengths(np.array([0, 0, 4, 1, 0, 1, 3, 0])), 3, 3)
    assert drawn(patch, 3, 3).T.ravel().tolist() == [0, 0, 0, 0, 1, 1, 0, 0, 0]


def test_an_object_costs_its_own_area():
    patch = rasterise([np.array([9000.0, 7000, 9050, 7000, 9050, 7040, 9000, 7040])], 10000, 20000)
    assert (patch.top, patch.left, patch.pixels.shape, patch.pixels.all()) == (7000, 9000, (40, 50), True)


def test_instances_and_the_way_back_to_the_source(tmp_path, out):
    path = annotated.coco(tmp_path / "coco")
    oracle, options = COCO(path), {"annotations": "boxes,instances"}
    for reader in (write(path, out, shuffle=True, **options), Reader(path, **options)):
        assert (reader.field_names, reader.category_ids) == (["image", "boxes", "instances"], [None, 1, 18, 90])
        assert sorted(reader.image_ids) == [3, 4, 5, 7] and reader.original_sizes.tolist() == [[HEIGHT, WIDTH]] * 4
        [(_, _, loaded)] = Loader(reader, 4, pipelines={"image": [ResizeRGBImageDecoder((HEIGHT, WIDTH))]})
        for (_, boxes, masks), key, batched in zip(reader, reader.image_ids, loaded, strict=True):
            objects = [one for one in oracle.imgToAnns[key] if not one.get("iscrowd")]
            assert [reader.category_ids[int(label)] for label in boxes[:, 4]] == [one["category_id"] for one in objects]
            np.testing.assert_array_equal(masks, np.reshape([*map(oracle.annToMask, objects)], (-1, HEIGHT, WIDTH)))
            np.testing.assert_array_equal(batched, masks)


def test_info_and_preview_show_instances(tmp_path, out, capsys):
    plain = write(annotated.coco(tmp_path / "coco"), tmp_path / "plain.ffcv", annotations="boxes")
    info.command([str(write(tmp_path / "coco", out, annotations="instances").path)])
    assert "3 masks, up to 2 in a sample" in capsys.readouterr().out
    grids = [np.asarray(draw_grid(Reader(path), None, 4, 64, 0)) for path in (plain.path, out)]
    assert 0 < (grids[0] != grids[1]).any(axis=2).mean() < 0.5


def test_ids_and_sizes_after_shrinking_skipping_and_sharding(tmp_path):
    path = annotated.coco(tmp_path / "coco")
    put(tmp_path / "coco/val2017/3.png", "no image")
    parts = [tmp_path / f"{part}.ffcv" for part in range(2)]
    for part, output in enumerate(parts):
        command(path, output, workers=1, shuffle=False, max_resolution=28, skip_bad=True, shard=f"{part}/2")
    reader = Reader(parts)
    assert (reader.image_ids, reader.category_ids, reader[0][0].shape) == ([7, 4, 5], [None, 1, 18, 90], (20, 28, 3))
    assert reader.original_sizes.tolist() == [[HEIGHT, WIDTH]] * 3


def test_cvat_brushes_are_no_crowds(tmp_path, out):
    brushed = BOX | RUNS | {"iscrowd": 1}
    objects = [brushed | CVAT, brushed, brushed | {"attributes": {"occluded": False, "is_crowd": True}}]
    _, boxes, masks = write(export(tmp_path / "a.json", objects), out, annotations="instances")[0]
    assert boxes.tolist() == [[4, 6, 24, 16, 1]]
    np.testing.assert_array_equal(masks, [BLOBS])
    with pytest.raises(DatasetError, match=r"Every object .* crowd"):
        write(export(tmp_path / "a.json", [brushed]), out)


@pytest.mark.parametrize(
    ("degrees", "box"), [(0, [18, 18, 38, 22]), (90, [26, 10, 30, 30]), (30, [18.34, 13.27, 37.66, 26.73])]
)
def test_cvat_rotated_boxes(tmp_path, out, degrees, box):
    rotated = {"bbox": [18, 18, 20, 4], "segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
    outlined = {"segmentation": [[0, 0, 3, 0, 3, 2]]}
    _, boxes, masks = write(export(tmp_path / "a.json", [rotated, outlined]), out, annotations="instances")[0]
    np.testing.assert_allclose(boxes[:, :4], [box, [0, 0, 3, 2]], atol=0.01)
    assert abs(masks[0].sum() - 80) < 4 and masks[0, 24, 35] == (degrees == 30)  # Clockwise


@pytest.mark.parametrize(("options", "ignored"), [({}, 255), ({"ignore_index": 9}, 9)])
def test_an_object_without_an_outline_is_ignored_by_the_mask(tmp_path, out, options, ignored):
    objects = [{"bbox": [0, 0, 8, 8], "segmentation": [[0, 0, 8, 0, 8, 8, 0, 8]]}, BOX | {"segmentation": [[]]}]
    expected = np.zeros((HEIGHT, WIDTH), np.uint8)
    expected[6:16, 4:24], expected[:8, :8] = ignored, 1
    np.testing.assert_array_equal(write(export(tmp_path / "a.json", objects), out, **options)[0][1], expected)
    assert write(export(tmp_path / "a.json", objects[1:]), out).field_names == ["image", "boxes"]
    with pytest.raises(ConfigError, match="Leave instances out"):
        write(tmp_path / "a.json", out, annotations="instances")


SIDEWAYS = {"height": WIDTH, "width": HEIGHT}
LOW, FAR_RIGHT = {"bbox": [2, 45, 5, 9]}, {"bbox": [45, 2, 9, 5]}


@pytest.mark.parametrize(
    ("tags", "images", "objects", "info", "is_upright"),
    [
        ([6], [SIDEWAYS], [BOX], {}, True),
        ([6], [{}], [LOW], {}, True),
        ([8], [{}], [FAR_RIGHT], {}, False),
        ([6], [{}], [BOX | RUNS], {}, False),
        ([6], [{}], [BOX], {"contributor": "Label Studio"}, True),
        ([3], [{}], [BOX], {"contributor": "Label Studio"}, True),
        ([3], [{}], [BOX], {"description": "Exported from FiftyOne"}, True),
        ([3], [{}], [BOX | CVAT], {}, True),
        ([6], [{}], [BOX | CVAT], {}, False),
        ([3], [{}], [BOX], {"url": "http://cocodataset.org"}, False),
        ([3, 6], [{}, SIDEWAYS], [BOX], {}, True),
        ([6, 6], [{}, {}], [BOX, LOW | {"image_id": 1}], {}, True),
        ([2, 6], [{}, {}], [BOX, FAR_RIGHT | {"image_id": 1}], {}, False),
        ([3], [{}], [BOX], {}, None),
        ([6], [{}], [BOX], {}, None),
        ([3, 6, 6], [{}, SIDEWAYS, {}], [BOX, FAR_RIGHT | {"image_id": 2}], {}, None),
    ],
)
def test_which_way_a_rotated_photo_was_annotated(tmp_path, out, tags, images, objects, info, is_upright):
    files = [put(tmp_path / f"{key}.png", png(picture(key), tag)) for key, tag in enumerate(tags)]
    path = export(tmp_path / "result.json", objects, images, info=info)
    ways = {True: upright(files[0].read_bytes()), False: picture(0)}
    if is_upright is None:
        with pytest.raises(DatasetError, match=r"0\.png .* --upright .* --no-upright"):
            write(path, out, skip_bad=True)
        with pytest.raises(DatasetError, match=r"0\.png .*upright"):
            next(iter(Loader(path, 1, skip_bad=True)))
        for way, expected in ways.items():
            np.testing.assert_array_equal(write(path, out, upright=way, limit=1)[0][0], expected)
        return
    for reader in (write(path, out), Reader(path)):
        np.testing.assert_array_equal(reader[0][0], ways[is_upright])
        assert reader[0][-1][0, :2].tolist() == objects[0]["bbox"][:2]


def test_a_size_that_no_rotation_explains_is_refused(tmp_path, out):
    with pytest.raises(DatasetError, match="says 40 x 56"):
        write(export(tmp_path / "a.json", images=[SIDEWAYS]), out)


@pytest.mark.parametrize(
    ("given", "place"),
    [
        ({"file_name": "..\\..\\label-studio\\media\\upload\\4\\cb06-a.png"}, "images/cb06-a.png"),
        ({"file_name": "/data/upload/1/cb06-a.png"}, "images/cb06-a.png"),
        ({"file_name": "/data/local-files/?d=photos/day%201/a.png"}, "images/day 1/a.png"),
        ({"file_name": "s3://bucket/cats/a.png?X-Amz-Signature=1"}, "a.png"),
        ({"file_name": "C:\\Users\\me\\a.png"}, "data/a.png"),
        ({"file_name": "images/3/a.png"}, "images/a.png"),
        ({"file_name": None, "coco_url": "http://images.invalid/train2017/7.png"}, "train2017/7.png"),
    ],
)
def test_paths_of_another_machine(tmp_path, out, given, place):
    put(tmp_path / "set" / place, png(picture(5)))
    export(tmp_path / "set/result.json", images=[given])
    np.testing.assert_array_equal(write(tmp_path / "set", out)[0][0], picture(5))


def test_two_paths_do_not_become_one_image(tmp_path, out):
    put(tmp_path / "a.png", png(picture(0)))
    with pytest.raises(DatasetError, match=r"names both '/one/a\.png' and '/two/a\.png'"):
        write(export(tmp_path / "a.json", images=[{"file_name": "/one/a.png"}, {"file_name": "/two/a.png"}]), out)


def test_lvis_has_images_of_both_of_cocos_splits(tmp_path, out):
    images = []
    for key, folder in enumerate(["val2017", "train2017"]):
        put(tmp_path / f"{folder}/{key}.png", png(picture(key)))
        images.append({"file_name": None, "coco_url": f"http://images.invalid/{folder}/{key}.png"})
    export(tmp_path / "annotations/instances_train2017.json", images=images, categories=["dog"])
    reader = write(export(tmp_path / "annotations/lvis_v1_val.json", images=images), out)
    np.testing.assert_array_equal([sample[0] for sample in reader], [picture(0), picture(1)])
    assert reader.class_names == ["background", "cat"]


@pytest.mark.parametrize(("used", "names"), [(1, ["cat"]), (0, ["pets", "cat"])])
def test_roboflows_parent_category_is_a_class_only_if_training_uses_it(tmp_path, out, used, names):
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    export(tmp_path / "set/train/_annotations.coco.json", [BOX | {"category_id": used}], categories=categories)
    export(tmp_path / "set/valid/_annotations.coco.json", categories=categories)
    for split in ("train", "val"):
        reader = write(tmp_path / "set", out, split=split)
        assert reader.class_names == ["background", *names]
    assert reader[0][1][0, 4] == len(names)


@pytest.mark.parametrize(("source", "options"), [(".", {"split": "val"}), ("instances_val.json", {})])
def test_splits_are_numbered_by_the_training_names(tmp_path, out, source, options):
    root = tmp_path / "set"
    export(root / "instances_train.json", categories=["bird", "cat", "dog"])
    square = BOX | {"segmentation": [[0, 0, 8, 0, 8, 8, 0, 8]]}
    export(root / "instances_val.json", [square], categories=["dog", "unused", "bird"])
    reader = write(root / source, out, **options)
    assert (reader.class_names, reader.category_ids) == (["background", "bird", "cat", "dog"], [None, 3, None, 1])
    assert (reader[0][1][2, 2], reader[0][2][0, 4]) == (3, 3)
    export(root / "instances_val.json", [square, BOX | {"category_id": 2}], categories=["dog", "fox"])
    with pytest.raises(DatasetError, match=r"training split lacks: fox.* --classes"):
        write(root / source, out, **options)
    reader = write(root / source, out, classes=put(tmp_path / "classes.txt", "cat\ndog"), **options)
    assert (reader.class_names, reader[0][2][:, 4].tolist()) == (["background", "cat", "dog"], [2])


@pytest.mark.parametrize(
    "names",
    [
        "eyeL eyeR",
        "LEye REye",
        "leye reye",
        "left_eye right_eye",
        "eyeLeft eyeRight",
        "paw_L_2 paw_R_2",
        "FL FR",
        "L R",
    ],
)
def test_flip_pairs_are_found_by_name(names):
    assert flip_pairs(["nose", *names.split(), "tail", "belly", "berry"]) == [(1, 2)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_python_and_pandas_write_it(tmp_path, out, encoding):
    objects = [BOX | {"image_id": 0.0, "category_id": "1", "area": float("nan")}]
    path = export(tmp_path / "a.json", objects, categories=["Käfer"])
    reader = write(
        put(path, json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False).encode(encoding)), out
    )
    assert (reader.class_names[1], reader[0][1].tolist()) == ("Käfer", [[4, 6, 24, 16, 1]])


def test_a_json_takes_little_more_memory_than_its_size(tmp_path):
    polygon = {"segmentation": [np.random.default_rng(0).uniform(0, 40, 56).round(2).tolist()]}
    path = export(tmp_path / "a.json", [BOX | polygon] * 3000)
    open_source(export(tmp_path / "imports.json", [BOX | polygon]))
    tracemalloc.start()
    try:
        samples = open_source(path)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(samples.chosen) == 1 and held < 1.3 * path.stat().st_size and peak < 2.5 * path.stat().st_size
