"""Every layout gives the same images and labels."""

import os
import shutil

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.sources.archives import shuffle
from ffcv_pipeline.sources.samples import open_source
from tests.sources import layouts
from tests.sources.layouts import LAYOUTS, TRAIN, VAL, WNIDS, contents, convert, image_bytes, put, tar_bytes


@pytest.fixture
def root(tmp_path):
    return tmp_path / "image net ü"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ffcv"


def labelled(keys):
    return [(label, number, label) for label, number in keys]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(root, out, layout):
    layout(root)
    before = sorted(root.rglob("*"))
    train = convert(root, out, "train")
    assert sorted(contents(train)) == labelled(TRAIN) != contents(train)
    assert train.class_names == WNIDS
    assert convert(root, out, "train", workers=1).fingerprint == train.fingerprint
    assert contents(convert(root, out, "train", seed=1)) != contents(train)

    val = convert(root, out, "val")
    in_source = {layouts.official: layouts.shuffled(VAL), layouts.class_folders: sorted(VAL)}
    in_source[layouts.other_folder_names] = sorted(VAL)
    assert contents(val) == labelled(in_source.get(layout, VAL))
    assert val.class_names == WNIDS
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("layout", [layouts.class_folders, layouts.official, layouts.parquet, layouts.webdataset])
def test_subsets(root, out, layout):
    layout(root)
    classes = put(out.with_name("classes.txt"), f"{WNIDS[3]}\n{WNIDS[1]}\n{WNIDS[2]}\n")
    for split, keys in [("train", TRAIN), ("val", VAL)]:
        reader = convert(root, out, split, classes=classes)
        assert sorted(contents(reader)) == [(label, number, label - 1) for label, number in sorted(keys) if label]
        assert reader.class_names == WNIDS[1:]
    limited = contents(convert(root, out, "train", limit=9))
    assert sorted(label for *_, label in limited) == [0, 0, 0, 1, 1, 2, 2, 3, 3]
    assert all(colour == label for colour, _, label in limited)
    assert len(convert(root, out, "train", classes=classes, limit=1000)) == 15


def test_a_copy_of_the_source_gives_the_same_bytes(root, out):
    layouts.class_folders(root)
    convert(root, out, "train")
    first = out.read_bytes()
    convert(shutil.copytree(root, out.with_name("copy"), copy_function=shutil.copyfile), out, "train")
    assert out.read_bytes() == first


def test_class_folders_are_listed_as_torchvision_does(root):
    for name in ["zebra/b.png", "Zoo/a.PNG", "10/z.jpg", "10/deep/a.bmp", "10/a-b/a.webp", "9/a.jpeg", "é t/a.ppm"]:
        put(root / name, image_bytes(0, 0))
    put(root / "train/a.jpg", image_bytes(0, 0))  # the vehicle
    put(root / "valid/a.jpg", image_bytes(0, 0))
    samples, expected = open_source(root), ImageFolder(root)
    assert samples.class_names == expected.classes
    assert [(samples.images.where(i), samples.labels[i]) for i in samples.chosen] == expected.samples


def test_clutter_and_links(root, out):
    layouts.class_folders(root)
    for split in ("train", "val"):
        for junk in [".DS_Store", "Thumbs.db", "README.txt", f"._{WNIDS[0]}", "notes/todo.txt"]:
            put(root / split / junk, "junk")
        for junk in ["._a.JPEG", "Thumbs.db", "notes.md", ".ipynb_checkpoints/a.JPEG"]:
            put(root / split / WNIDS[0] / junk, "junk")
        for folder in [".ipynb_checkpoints", "__MACOSX"]:
            put(root / split / folder / "a.JPEG", image_bytes(9, 9))
    for moved in [root / "train" / WNIDS[2], root / "train" / WNIDS[1] / layouts.train_name(1, 1), root / "val"]:
        moved.symlink_to(moved.rename(out.with_name(f"elsewhere-{moved.name}")))
    (root / "train" / WNIDS[0] / "loop").symlink_to(".")
    (root / "train" / WNIDS[0] / "up").symlink_to("..")
    os.rename(
        root / "train" / WNIDS[3] / layouts.train_name(3, 0), os.fsencode(root / "train" / WNIDS[3]) + b"/\xe9.jpg"
    )
    assert sorted(contents(convert(root, out, "train"))) == labelled(TRAIN)
    assert contents(convert(root, out, "val")) == labelled(sorted(VAL))
    assert any("no images" in note and "notes" in note for note in open_source(root, split="train").notes)


@pytest.mark.parametrize(
    ("layout", "inner"),
    [
        (layouts.class_folders, "val"),
        (layouts.unpacked_devkit, "val"),
        (layouts.official, "ILSVRC2012_img_val.tar"),
        (layouts.kaggle, "ILSVRC/Data/CLS-LOC/val"),
        (layouts.parquet, "data/validation-00000-of-00001.parquet"),
        (layouts.webdataset, "retrieval-val-0.tar"),
        (layouts.named_archives, "data/val_images.tar.gz"),
        (layouts.named_unpacked_apart, "data/val_images"),
    ],
)
def test_a_validation_split_given_by_itself_keeps_the_training_labels(root, out, layout, inner):
    layout(root)
    reader = convert(root / inner, out)
    assert (sorted(contents(reader)), reader.class_names) == (labelled(sorted(VAL)), WNIDS)
    with pytest.raises(ConfigError, match="is the validation split"):
        convert(root / inner, out, "train")


@pytest.mark.parametrize("inner", ["ILSVRC", "ILSVRC/Data", "ILSVRC/Data/CLS-LOC"])
def test_kaggle_from_any_level(root, out, inner):
    layouts.kaggle(root)
    assert contents(convert(root / inner, out, "val")) == labelled(VAL)


def test_official_tars_unpacked_into_folders_of_their_names(root, out):
    layouts.train_folders(root / "ILSVRC2012_img_train")
    layouts.flat_val(root / "ILSVRC2012_img_val")
    put(root / "LOC_val_solution.csv", layouts.label_table())
    assert sorted(contents(convert(root, out, "train"))) == labelled(TRAIN)
    assert contents(convert(root, out, "val")) == labelled(VAL)


def test_a_test_folder_keeps_the_training_labels(root, out):
    layouts.class_folders(root)
    assert contents(convert((root / "val").rename(root / "test"), out)) == labelled(sorted(VAL))


def test_what_lies_beside_a_lone_split_is_mentioned(root):
    for name in ("car", "train"):
        put(root / name / "camera/a.png", image_bytes(0, 0))
    assert open_source(root).notes[0] == "Passed over the folders beside it: car."


def test_a_shard_whose_name_only_contains_val_yields_to_those_named_for_it(root, out):
    layouts.webdataset(root)
    shutil.copy(root / SHARD, root / "eval-0.tar")
    assert contents(convert(root, out, "val")) == labelled(VAL)


def test_the_devkit_supplies_the_classes_when_training_is_absent(root, out):
    layouts.official(root)
    (root / "ILSVRC2012_img_train.tar").unlink()
    reader = convert(root, out)
    assert (sorted(contents(reader)), reader.class_names) == (labelled(sorted(VAL)), WNIDS)


def test_parquet_class_names_come_from_its_metadata(root, out):
    rows = [(image_bytes(label, 0), f"{label}.png", label) for label in (2, 0)]
    layouts.write_parquet(root / "train-0.parquet", rows, names=["tench", "hen", "ant, emmet"])
    assert convert(root, out).class_names == ["tench", "hen", "ant, emmet"]
    assert contents(convert(root, out, classes=put(root / "classes.txt", "ant, emmet"))) == [(2, 0, 0)]


@pytest.mark.parametrize("row_group_size", [25, 600])
def test_parquet_in_class_order_is_mixed_far_beyond_the_buffer(root, monkeypatch, row_group_size):
    monkeypatch.setattr(shuffle, "_BUFFER_BYTES", 5000)  # about 25 samples
    rows = [(b"%d" % row, None, row // 100) for row in range(600)]
    layouts.write_parquet(root / "train-0.parquet", rows, row_group_size)
    samples = open_source(root)
    fetched = list(samples.images.fetch(samples.chosen, np.random.default_rng(0)))
    assert sorted(fetched) == [(row, b"%d" % row) for row in range(600)]
    for start in range(0, 600, 20):
        assert len({row // 100 for row, _ in fetched[start : start + 20]}) >= 4


def overwrite(path, offset):
    content = path.read_bytes()
    path.write_bytes(content[:offset] + b"x" * 512 + content[offset + 512 :])


TRAIN_TAR, VAL_TAR, SHARD = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar", "retrieval-train-1.tar"
DEVKIT, TRUTH = "ILSVRC2012_devkit_t12.tar.gz", "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt"
PARQUET = "data/train-00001-of-00002.parquet"
NO_LABEL = [(b"", "a", 0), (b"", "b", None)]


@pytest.mark.parametrize(
    ("layout", "spoil", "split", "message"),
    [
        (layouts.class_folders, lambda root: None, None, "--split train or --split val"),
        (layouts.class_folders, shutil.rmtree, "train", "does not exist"),
        (lambda root: put(root / "a.txt", ""), lambda root: None, None, "no images.*Expected one of"),
        (lambda root: layouts.kaggle(root / "inner"), lambda root: None, "train", "but .*inner does"),
        (layouts.flat_val, lambda root: None, None, "not sorted into classes"),
        (layouts.class_folders, lambda root: shutil.rmtree(root / "val"), "val", "no validation split"),
        (layouts.class_folders, lambda root: shutil.copytree(root / "val", root / "valid"), "val", "more than one"),
        (layouts.class_folders, lambda root: shutil.rmtree(root / "train" / WNIDS[2]), "val", f"lacks: {WNIDS[2]}"),
        (layouts.class_folders, lambda root: (root / "train/n0").symlink_to("gone"), "train", "n0 is a link"),
        (layouts.class_folders, lambda root: put(root / "train/n09999999.tar", ""), "train", "partly unpacked"),
        (layouts.class_folders, lambda root: put(root / "val" / layouts.val_name(9), ""), "val", "partly sorted"),
        (layouts.class_folders, lambda root: put(root / "train/n01440764_9.JPEG", ""), "train", "partly sorted"),
        (
            lambda root: layouts.train_folders(root / "seg_train"),
            lambda root: None,
            "train",
            "looks like a split.*--format folders",
        ),
        (layouts.parquet, lambda root: layouts.write_parquet(root / PARQUET, NO_LABEL), "train", "Row 1 .* no label"),
        (layouts.kaggle, lambda root: (root / "LOC_val_solution.csv").unlink(), "val", f"{DEVKIT}.*LOC_val_solution"),
        (layouts.official, lambda root: (root / DEVKIT).unlink(), "val", f"{DEVKIT}.*LOC_val_solution"),
        (layouts.official, lambda root: os.truncate(root / DEVKIT, 200), "val", "devkit .* is damaged"),
        (layouts.official, lambda root: os.truncate(root / TRAIN_TAR, 15_000), "train", "train.tar is truncated"),
        (layouts.official, lambda root: os.truncate(root / VAL_TAR, 2048), "val", "val.tar is truncated"),
        (layouts.official, lambda root: overwrite(root / VAL_TAR, 2048), "val", "val.tar is truncated or damaged"),
        (layouts.official, lambda root: overwrite(root / TRAIN_TAR, 1536), "train", r"train.tar/n\d+.tar is trunc"),
        (layouts.unpacked_devkit, lambda root: put(root / TRUTH, "1\n2\n"), "val", "no label for .*00000003"),
        (layouts.unpacked_devkit, lambda root: put(root / TRUTH, "1\n0\n"), "val", "line 2"),
        (layouts.unpacked_devkit, lambda root: put((root / TRUTH).with_name("meta.mat"), "?"), "val", "meta.mat"),
        (
            layouts.parquet,
            lambda root: os.truncate(root / PARQUET, 300),
            "train",
            "00001-of-00002.parquet cannot be read",
        ),
        (layouts.parquet, lambda root: layouts.write_parquet(root / PARQUET, [(b"", "a", -1)]), "train", "label -1"),
        (layouts.parquet, lambda root: layouts.write_parquet(root / PARQUET, [(b"", "a", "b")]), "train", "integer"),
        (layouts.webdataset, lambda root: put(root / SHARD, tar_bytes([("a.jpg", b"")])), "train", "a.jpg .* no label"),
        (layouts.webdataset, lambda root: put(root / SHARD, tar_bytes([("a.cls", b"1")])), "train", "no image for a"),
        (layouts.webdataset, lambda root: put(root / SHARD, tar_bytes([], "w:gz")), "train", "is compressed"),
    ],
)
def test_sources_that_cannot_be_used(root, out, layout, spoil, split, message):
    layout(root)
    spoil(root)
    with pytest.raises((DatasetError, ConfigError), match=message):
        convert(root, out, split)
    assert not out.exists()
