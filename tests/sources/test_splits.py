"""A split holds its own images and no others, each once, and is numbered by the training split's names."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ffcv_pipeline.cli.write import command
from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.listing import read
from ffcv_pipeline.sources.samples import open_source
from tests.sources import layouts
from tests.sources.command import rows, write
from tests.sources.layouts import WNIDS, image_bytes, put, tar_bytes


def numbers(source, **options):
    """The number in each sample's colour."""
    samples = open_source(source, **options)
    fetched = samples.images.fetch(samples.chosen, None)
    return [int(samples.pixels(index, read(content))[0, 0, 1]) for index, content in fetched]


def shard(*own):
    return tar_bytes([m for n in own for m in [(f"{n}.png", image_bytes(0, n)), (f"{n}.cls", b"0")]])


@pytest.mark.parametrize("source", ["pets", "pets/all.csv", "pets/0.tar"])
def test_a_source_without_splits_is_only_train(tmp_path, source):
    put(tmp_path / "pets/cat/a.png", image_bytes(0, 1))
    put(tmp_path / "pets/dog/a.png", image_bytes(0, 2))
    put(tmp_path / "pets/all.csv", "path,label\ncat/a.png,cat\ndog/a.png,dog")
    put(tmp_path / "pets/0.tar", shard(1, 2))
    assert numbers(tmp_path / source) == numbers(tmp_path / source, split="train") == [1, 2]
    for split in ("val", "test", "dev"):
        with pytest.raises(DatasetError, match="split, only train"):
            numbers(tmp_path / source, split=split)


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [("seg_train", "seg_test", "test"), ("Training", "Testing", "test"), ("train2017", "val2017", "val")],
)
def test_a_folder_named_for_its_split_is_numbered_by_the_one_beside_it(tmp_path, train, other, split):
    layouts.class_folders(tmp_path)
    (tmp_path / "train").rename(tmp_path / train)
    source = (tmp_path / "val").rename(tmp_path / other)
    for asked in (None, split):
        samples = open_source(source, split=asked)
        assert (samples.split, samples.class_names, samples.labels.tolist()) == (split, WNIDS, [0, 0, 2, 2, 3, 3])
    with pytest.raises(ConfigError, match="For --split train"):
        open_source(source, split="train")


@pytest.mark.parametrize(
    ("title", "values", "folders", "options"),
    [
        ("data set", ["train", "valid", "Training"], "", {}),
        ("whatever", ["TRAIN", "validation", "\uff54rain."], "", {}),
        ("is_valid", [False, True, False], "", {}),
        ("fold", ["train", "val", "train"], ["x/", "x/", "y/"], {"split_column": "Fold"}),
        ("size", [1, 2, 3], ["train/a/", "val/b/", "train/b/"], {}),
        ("size", [1, 2, 3], ["images/train2017/", "images/val2017/", "images/train2017/"], {}),
        ("size", [1, 2, 3], ["{}/train/", "{}/valid/", "{}/train/"], {}),
    ],
)
def test_a_table_tells_its_splits_by_a_column_or_by_its_paths(tmp_path, title, values, folders, options):
    paths = [f"{folder.format(tmp_path)}{n}.png" for n, folder in enumerate(folders or [""] * 3)]
    for number, path in enumerate(paths):
        put(tmp_path / path, image_bytes(0, number))
    lines = [f"{path},{label},{value}\n" for path, label, value in zip(paths, "abb", values, strict=True)]
    table = put(tmp_path / "all.csv", f"path,label,{title}\n" + "".join(lines))
    assert [numbers(table, split=split, **options) for split in ("train", "val")] == [[0, 2], [1]]
    assert open_source(table, split="val", **options).labels.tolist() == [1]
    assert numbers(table, split_column="none") == [0, 1, 2]
    with pytest.raises(ConfigError, match="holds the splits train, val"):
        numbers(table, **options)


def test_classes_and_file_names_are_not_taken_for_splits_in_a_table(tmp_path):
    for number, name in enumerate(["train", "test", "car"]):
        put(tmp_path / name / "a.png", image_bytes(0, number))
    table = "path,label\ntrain/a.png,train\ntest/a.png,test\ncar/a.png,car"
    assert numbers(put(tmp_path / "all.csv", table)) == [0, 1, 2]
    put(tmp_path / "val.csv", "path,label,set\ntrain/a.png,x,train\ntest/a.png,x,test")
    put(tmp_path / "train.csv", "path,label,set\ncar/a.png,x,test")
    assert numbers(tmp_path, split="val") == [0, 1]


def test_a_column_of_splits_and_failed_downloads_in_parquet(tmp_path):
    splits, status = ["train", "val", "train", "train", "val"], ["success"] * 5
    images = [image_bytes(0, number) for number in range(5)]
    status[2], images[2] = "failed_to_download", None
    table = pa.table({"jpg": images, "label": list("ab?bb"), "split": splits, "status": status})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=2)
    assert rows(write(tmp_path, tmp_path / "out", split="train")) == [(0, 0, 0), (0, 3, 1)]
    assert sorted(rows(write(tmp_path, tmp_path / "out", split="val", shuffle=True))) == [(0, 1, 1), (0, 4, 1)]


@pytest.mark.parametrize(
    ("split", "longer"), [("train", "train_extra"), ("val", "val-hard"), ("test", "test2"), ("train", "trainval")]
)
def test_a_split_whose_name_starts_with_anothers(tmp_path, split, longer):
    for number, name in enumerate([f"set-{split}-0", f"set-{split}-1", f"set-{longer}-0"]):
        put(tmp_path / f"{name}.tar", shard(number))
    assert [numbers(tmp_path, split=name) for name in (split, longer)] == [[0, 1], [2]]


def test_parquet_splits_are_numbered_by_the_names_that_they_declare(tmp_path):
    samples = [(image_bytes(0, 0), None, 0), (image_bytes(0, 1), None, 1)]
    layouts.write_parquet(tmp_path / "train-0.parquet", samples, names=["cat", "cow", "dog"])
    layouts.write_parquet(tmp_path / "validation-0.parquet", samples, names=["dog", "cat"])
    val = open_source(tmp_path, split="val")
    assert (val.class_names, val.labels.tolist()) == (["cat", "cow", "dog"], [2, 0])
    layouts.write_parquet(tmp_path / "validation-0.parquet", samples, names=["cat", "fox"])
    with pytest.raises(DatasetError, match="lacks: fox"):
        open_source(tmp_path, split="val")


def test_a_series_that_names_its_total_must_be_whole(tmp_path):
    for number in range(3):
        put(tmp_path / f"train-{number}-of-3.tar", shard(number))
    assert numbers(tmp_path / "train-{0,2}-of-3.tar") == [0, 2]
    (tmp_path / "train-1-of-3.tar").unlink()
    for source in (tmp_path, tmp_path / "train-*.tar"):
        with pytest.raises(DatasetError, match=r"missing: train-1-of-3\.tar.*--allow-missing-shards"):
            numbers(source)
        assert numbers(source, allow_missing_shards=True) == [0, 2]
    assert numbers(tmp_path / "train-2-of-3.tar") == [2]


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ({"train-0-of-1": [0, 1], "train-0-of-2": [0], "train-1-of-2": [1]}, "two shardings"),
        ({"train-0-of-1-aa": [0], "train-0-of-1-bb": [0]}, "the same number"),
        ({"train-0": [0], "train-000000": [0]}, "the same number"),
        ({"train-0": [0, 1], "train-0 (1)": [0, 1]}, "the same images"),
        ({"big-train-0": [1, 0], "small-train-0": [0], "small-train-1": [1]}, "the same images"),
    ],
)
def test_samples_that_would_come_twice(tmp_path, shards, message):
    for name, own in shards.items():
        put(tmp_path / f"{name}.tar", shard(*own))
    with pytest.raises(DatasetError, match=f"{message}.*count twice"):
        numbers(tmp_path)


def test_two_conversions_of_one_source_are_not_one_dataset(tmp_path):
    layouts.train_folders(tmp_path / "in")
    for name, part in {"a0": "0/2", "a1": "1/2", "b0": "0/1", "whole": None}.items():
        command(tmp_path / "in", tmp_path / name, workers=1, shard=part)
    assert len(Reader(f"{tmp_path}/a*")) == 20
    for other in ("b0", "whole"):
        with pytest.raises(DatasetError, match="two conversions of the same images"):
            Reader([tmp_path / "a0", tmp_path / "a1", tmp_path / other])


def test_a_file_says_which_folder_its_names_start_from(tmp_path, capsys):
    layouts.class_folders(tmp_path / "in")
    for split in ("train", "val"):
        assert write(tmp_path / "in", tmp_path / split, split=split).settings["source_folder"] == split
    write(shutil.move(tmp_path / "in/train", tmp_path / "in/renamed"), tmp_path / "train", if_needed=True)
    assert "already complete" in capsys.readouterr().out
