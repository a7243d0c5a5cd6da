"""Folders that are not classes, captions beside images, and the order of a plain folder."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.sources.samples import open_source
from tests.sources.command import rows, write
from tests.sources.layouts import image_bytes, put


def make(root, names):
    for number, name in enumerate(names):
        put(root / name, image_bytes(0, number))
    return root


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["photos/1.png", "photos_gt/1_L.png"], "a file for each image in photos"),
        (["trainA/1.png", "trainB/1.png", "testA/1.png"], "look like splits"),
        (["JPEGImages/1.png", "Visualization/1.png"], "parts of a dataset, not classes: JPEGImages"),
        (["images_001/1.png", "images_002/1.png"], "not classes: images_001, images_002"),
        (["batch_1/1.png", "batch_2/1.png"], "not classes: batch_1"),
        (["00000/1.png", "00001/2.png", "00000_stats.json", "00001_stats.json"], "not classes: 00000, 00001"),
    ],
)
def test_folders_that_are_not_classes_are_refused(tmp_path, names, message):
    with pytest.raises(DatasetError, match=f"{message}.*--format folders"):
        open_source(make(tmp_path, names))
    assert len(open_source(tmp_path, format="folders").class_names) > 1


@pytest.mark.parametrize("split", [None, "train", "val"])
def test_masks_beside_their_splits_are_no_class_folders(tmp_path, split):
    make(tmp_path, [f"{name}{kind}/1.png" for name in ("train", "val", "test") for kind in ("", "_seg_masks")])
    with pytest.raises(DatasetError, match=r"look like splits.*--masks"):
        open_source(tmp_path, split=split)


@pytest.mark.parametrize("classes", [["00000", "00001"], ["face", "face_mask"], ["trainers", "valves"]])
def test_classes_with_similar_names_are_classes(tmp_path, classes):
    make(tmp_path, [f"{name}/{number}.png" for number, name in enumerate(classes)])
    assert open_source(tmp_path).class_names == classes


@pytest.mark.parametrize("folders", [["", ""], ["images/", "images/"], ["00000/", "00001/"]])
def test_a_text_file_beside_each_image_is_its_caption(tmp_path, capsys, folders):
    root = make(tmp_path / "in", [f"{folder}{number}.5.png" for number, folder in enumerate(folders)])
    for number, folder in enumerate(folders):
        put(root / f"{folder}{number}.5.txt", f"{number} 犬\r\n".encode("utf-8-sig"))
        if folder[:1] == "0":  # as img2dataset leaves them
            pq.write_table(pa.table({"caption": ["a"]}), root / f"{folder[:-1]}.parquet")
    assert rows(write(root, tmp_path / "out", shuffle=None)) == [(0, 0, "0 犬"), (0, 1, "1 犬")]
    assert ".txt" not in capsys.readouterr().out
    put(root / f"{folders[0]}0.5.txt", "changed")
    assert write(root, tmp_path / "out", if_needed=True)[0][1] == "changed"
    assert write(root, tmp_path / "out", no_labels=True, no_text=True).field_names == ["image"]


@pytest.mark.parametrize(
    ("text", "texts"), [("a pet", [("a pet",), ("a pet",), ("",)]), ("0 0.5 0.5 0.1 0.2\n", [()] * 3)]
)
def test_class_folders_get_captions_but_not_yolos_labels(tmp_path, text, texts):
    root = make(tmp_path / "in", ["cat/1.png", "dog/1.png", "dog/2.png"])
    for name in ("cat/1.txt", "dog/1.txt"):
        put(root / name, text)
    assert rows(write(root, tmp_path / "out")) == [(0, n, min(n, 1), *texts[n]) for n in range(3)]


def test_metadata_in_parquet_is_a_table(tmp_path):
    names = ["a/0.png", "a/1.png", "b/2.png"]
    root = make(tmp_path / "in/train", names)
    pq.write_table(pa.table({"file_name": names, "label": ["y", "x", "x"]}), root / "metadata.parquet")
    for source in (root, root.parent, root / "metadata.parquet"):
        assert rows(write(source, tmp_path / "out")) == [(0, 0, 1), (0, 1, 0), (0, 2, 0)]


def test_folders_beside_cocos_json_are_not_taken_for_classes(tmp_path):
    make(tmp_path, ["monday/1.png", "tuesday/2.png"])
    put(tmp_path / "labels.json", json.dumps({"images": [{"file_name": "monday/1.png"}], "categories": []}))
    with pytest.raises(ValueError, match="--format coco"):
        open_source(tmp_path)


def test_an_unlabelled_folder_keeps_its_order_unless_it_is_a_training_split(tmp_path):
    root = make(tmp_path / "photos", [f"{number}.png" for number in range(9)])
    in_order = [(0, number) for number in range(9)]
    assert rows(write(root, tmp_path / "out", no_labels=True, shuffle=None)) == in_order
    shuffled = rows(write(root, tmp_path / "out", no_labels=True, shuffle=None, split="train"))
    assert shuffled != sorted(shuffled) == in_order


def test_folders_do_not_stand_in_for_metadata_that_cannot_be_read(tmp_path):
    make(tmp_path, ["a/0.png", "b/1.png"])
    put(tmp_path / "metadata.csv", "file_name,label\na/0.png,café".encode("cp1252"))
    with pytest.raises(DatasetError, match=r"line 2.*--encoding.*--format folders"):
        open_source(tmp_path)
    put(tmp_path / "metadata.csv", "file_name,breed\na/0.png,pug")
    assert "metadata.csv, which --format table reads" in open_source(tmp_path).notes[0]
