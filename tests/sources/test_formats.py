"""The contract that every format keeps, and how one is chosen."""

import json
import os
import subprocess
import sys

import grimp
import numpy as np
import pytest

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.sources.listing import SeekableImages, read
from ffcv_pipeline.sources.registry import FORMATS
from ffcv_pipeline.sources.samples import open_source
from tests.sources import layouts
from tests.sources.annotated import png, voc_xml
from tests.sources.command import write
from tests.sources.layouts import TRAIN, VAL, WNIDS, image_bytes, put

SPLITS = {"train": TRAIN, "val": VAL}


def loose_images(root):
    for split, keys in SPLITS.items():
        yield split, {put(root / f"images/{split}_{a}_{b}.png", image_bytes(a, b)).name: a for a, b in keys}


def table(root):
    for split, labels in loose_images(root):
        put(root / f"{split}.csv", "path,label\n" + "".join(f"{name},{WNIDS[a]}\n" for name, a in labels.items()))


def coco(root):
    for split, labels in loose_images(root):
        content = {
            "images": [{"id": name, "file_name": name} for name in labels],
            "categories": [{"id": label + 1, "name": name} for label, name in enumerate(WNIDS)],
            "annotations": [{"image_id": n, "category_id": a + 1, "bbox": [1, 1, 4, 4]} for n, a in labels.items()],
        }
        put(root / f"annotations/instances_{split}.json", json.dumps(content))


def yolo(root):
    for split, keys in SPLITS.items():
        for label, number in keys:
            put(root / f"images/{split}/{label}_{number}.png", image_bytes(label, number))
            put(root / f"labels/{split}/{label}_{number}.txt", f"{label} 0.5 0.5 0.25 0.25")
    put(root / "data.yaml", f"train: images/train\nval: images/val\nnames: {WNIDS}")


def voc(root):
    for split, keys in SPLITS.items():
        for label, number in keys:
            put(root / f"{split}/{label}_{number}.png", image_bytes(label, number))
            put(root / f"{split}/{label}_{number}.xml", voc_xml([(WNIDS[label], (1, 1, 4, 4))], size=(0, 0)))


def masks(root):
    for split, keys in SPLITS.items():
        for label, number in keys:
            put(root / f"{split}/images/{label}_{number}.png", image_bytes(label, number))
            put(root / f"{split}/masks/{label}_{number}.png", png(np.full((9, 12), label, np.uint8)))


# For each format: what makes TRAIN and VAL in it, and the class of a sample, given the values after its image.
EXAMPLES = {
    "folders": (layouts.class_folders, int),
    "imagenet": (layouts.official, int),
    "webdataset": (layouts.webdataset, int),
    "parquet": (layouts.parquet, int),
    "table": (table, int),
    "coco": (coco, lambda boxes: boxes[0, 4] - 1),
    "yolo": (yolo, lambda boxes: boxes[0, 4] - 1),
    "voc": (voc, lambda boxes: boxes[0, 4] - 1),
    "masks": (masks, lambda mask: mask[0, 0]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_contract(tmp_path, name):
    make, class_of = EXAMPLES[name]
    root = tmp_path / "source [1]"
    make(root)
    before = sorted(root.rglob("*"))
    with pytest.raises(ConfigError, match="--split train or --split val"):
        open_source(root)
    with pytest.raises(DatasetError, match="no dev split"):
        open_source(root, split="dev")
    for split, keys in SPLITS.items():
        samples, named = (open_source(root, split=split, format=given) for given in (None, name))
        assert (samples.format, samples.split, samples.images.names.data) == (name, split, named.images.names.data)
        assert samples.class_names == open_source(root, split="train").class_names
        written, found = write(root, tmp_path / "out.ffcv", split=split), []
        for (index, content), stored in zip(samples.images.fetch(samples.chosen, None), written, strict=True):
            if isinstance(samples.images, SeekableImages):
                assert samples.images.extent(index) == content
            pixels = samples.pixels(index, read(content))
            assert samples.size(index, read(content)) == pixels.shape[:2]
            values = samples.other_values(index, *pixels.shape[:2])
            np.testing.assert_equal([pixels, *values], list(stored))
            assert class_of(*values) == pixels[0, 0, 0]
            found.append(tuple(pixels[0, 0, :2]))
        assert sorted(found) == sorted(keys)
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("name", ["folders", "table", "coco", "yolo", "voc"])
def test_listing_visits_no_image(tmp_path, monkeypatch, name):
    EXAMPLES[name][0](tmp_path)
    visited = []
    for call in ("stat", "lstat", "open"):
        real = getattr(os, call)
        monkeypatch.setattr(os, call, lambda path, *a, real=real, **k: visited.append(path) or real(path, *a, **k))
    assert len(open_source(tmp_path, split="train").chosen) == len(TRAIN)
    monkeypatch.undo()
    assert visited and not set(map(str, visited)) & {str(path) for path in tmp_path.rglob("*_*.[pJ]*")}


def test_no_format_imports_another_or_torch_or_numba():
    graph, package = grimp.build_graph("ffcv_pipeline", cache_dir=None), "ffcv_pipeline.sources.formats"
    for name in FORMATS:
        for other in set(FORMATS) - {name}:
            assert not graph.chain_exists(f"{package}.{name}", f"{package}.{other}", as_packages=True)
    modules = ", ".join(["sys", "ffcv_pipeline.sources.samples", *(f"{package}.{name}" for name in FORMATS)])
    code = f"import {modules}; assert not {{'torch', 'numba'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_two_matches_or_none_name_the_formats(tmp_path):
    with pytest.raises(DatasetError, match=".*".join(f"--format {name}" for name in FORMATS)):
        open_source(tmp_path)
    layouts.bare_parquet(tmp_path)
    layouts.webdataset(tmp_path)
    with pytest.raises(ConfigError, match=r"shards.*--format webdataset.*Parquet.*--format parquet"):
        open_source(tmp_path, split="train")
    assert [open_source(tmp_path, split="val", format=name).class_names for name in ("parquet", "webdataset")] == [
        WNIDS
    ] * 2
    with pytest.raises(DatasetError, match="which --format coco reads"):
        open_source(tmp_path, format="coco")
    with pytest.raises(ConfigError, match="Give one of folders, imagenet"):
        open_source(tmp_path, format="zip")
    with pytest.raises(ConfigError, match="no option 'spilt'"):
        open_source(tmp_path, spilt="val")


@pytest.mark.parametrize("classes", [["images", "labels"], ["train", "val"], ["test_tube", "toy_train"]])
def test_format_settles_what_names_cannot(tmp_path, classes):
    for number, name in enumerate(classes):
        put(tmp_path / name / f"{number}.png", image_bytes(0, 0))
    with pytest.raises((DatasetError, ConfigError)):
        open_source(tmp_path)
    assert open_source(tmp_path, format="folders").class_names == classes


def test_splits_may_differ_in_format(tmp_path):
    layouts.kaggle(tmp_path)
    assert open_source(tmp_path, split="val", format="imagenet").class_names == WNIDS


@pytest.mark.parametrize(
    ("source", "count", "classes"),
    [
        ("retrieval-train-{0..1}.tar", 20, WNIDS),
        ("*train*.tar", 20, WNIDS),
        (["retrieval-train-1.tar", "retrieval-train-0.tar"], 20, WNIDS),
        ("retrieval-{val,val}-0.tar", 6, WNIDS),
        ("train/n02*", 10, WNIDS[1:3]),
        ("train/*/*_[01].JPEG", 8, WNIDS),
    ],
)
def test_lists_globs_and_braces(tmp_path, monkeypatch, source, count, classes):
    layouts.webdataset(tmp_path)
    layouts.train_folders(tmp_path / "train")
    monkeypatch.chdir(tmp_path)
    samples = open_source(source)
    assert (len(samples.chosen), samples.class_names) == (count, classes)
    for index, content in samples.images.fetch(samples.chosen, None):
        assert WNIDS[samples.pixels(index, read(content))[0, 0, 0]] == classes[samples.labels[index]]
    with pytest.raises(DatasetError, match=r"train-2\.tar does not exist"):
        open_source("retrieval-train-{0..2}.tar")
