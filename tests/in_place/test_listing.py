"""What is done before the first batch: the listing, the index of tar files, and the validation fraction."""

import json
import os
from collections import Counter

import numpy as np
import pytest

from ffcv_pipeline.cli import info
from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.loader import Loader, OrderOption
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.archives import tar_members
from ffcv_pipeline.sources.holdout import is_held_out
from ffcv_pipeline.sources.opening import splits_of
from tests.in_place.photos import class_folders, encoded, epoch, loading
from tests.sources.command import write
from tests.sources.layouts import put, tar_bytes


def test_the_first_batch_visits_no_other_images(tmp_path, monkeypatch):
    class_folders(tmp_path, 6)
    for number in range(300):
        (tmp_path / f"c/z{number}.jpg").symlink_to("missing")
    visited = []
    for name in ("stat", "lstat", "open"):
        call = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, *a, call=call, **k: (visited.append(path), call(path, *a, **k))[1])
    assert len(next(iter(loading(tmp_path, 2, order=OrderOption.SEQUENTIAL)))[0]) == 2
    assert len([path for path in visited if str(path).endswith(".jpg")]) < 100  # Only those that are read ahead.


def test_a_tar_is_indexed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    def shard(label):
        return tar_bytes([("é.jpg", encoded(1)), ("é.cls", label), ("b.jpg", encoded(2)), ("b.cls", b"0")])

    path, walks, walk = put(tmp_path / "a-0.tar", shard(b"1")), [], tar_members.walk
    monkeypatch.setattr(tar_members, "walk", lambda *arguments: (walks.append(1), walk(*arguments))[1])
    for _ in range(2):
        _, labels, names = epoch(loading(path, order=OrderOption.SEQUENTIAL, with_names=True))
        assert (labels.tolist(), names.tolist(), walks) == ([[1], [0]], ["é.jpg", "b.jpg"], [1])
    times = path.stat()
    path.write_bytes(shard(b"2"))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert Reader(path)[0][1] == 2 and os.listdir(tmp_path) == ["a-0.tar"]


def test_the_validation_fraction_is_the_same_everywhere(tmp_path):
    root = class_folders(tmp_path / "pets", 30)
    train, val = (Reader(root, split=split, val_fraction=0.2) for split in ("train", "val"))
    assert Counter(name[0] for name in val.names) == dict.fromkeys("abc", 2)
    assert sorted(train.names + val.names) == Reader(root).names and val.class_names == train.class_names
    assert Reader(root, val_fraction=0.2).names == train.names
    assert write(root, tmp_path / "val.ffcv", split="val", val_fraction=0.2).names == val.names
    shuffled = write(root, tmp_path / "all.ffcv", shuffle=True)
    held = is_held_out(shuffled.names, shuffled.columns["label"].metadata, 0.2)
    assert sorted(np.array(shuffled.names)[held]) == val.names
    assert set(val.names) < set(Reader(root, split="val", val_fraction=0.5).names)
    assert Reader(root, split="val", val_fraction=0.2, classes=["b"]).names == val.names[2:4]


def test_small_classes_and_bad_fractions(tmp_path):
    labels = np.array([0, 1, 1, 2, 2, 2])
    for fraction, expected in ((0.01, [0, 1, 1]), (0.99, [0, 1, 2])):
        assert np.bincount(labels, is_held_out(list("abcdef"), labels, fraction)).tolist() == expected
    class_folders(tmp_path, 3)
    for fraction in (0, 1, 20, float("nan"), "0.2"):
        with pytest.raises(ConfigError, match="between 0 and 1"):
            Reader(tmp_path, val_fraction=fraction)
    with pytest.raises(DatasetError, match="can hold out none"):
        Reader(tmp_path, split="val", val_fraction=0.5)


def test_info(tmp_path, capsys):
    for split, count in (("train", 9), ("val", 3)):
        class_folders(tmp_path / split, count)
    assert (splits_of(tmp_path), splits_of(tmp_path / "train")) == (["train", "val"], [])
    info.command([str(tmp_path / "train")])
    assert {"samples 9", "classes 3: a, b, c"} < {
        " ".join(line.split()) for line in capsys.readouterr().out.split("\n")
    }
    info.command([str(tmp_path)], as_json=True, split="val")
    summary = json.loads(capsys.readouterr().out)
    assert (summary["num_samples"], summary["fingerprint"]) == (3, Reader(tmp_path / "val").fingerprint)


def test_options_in_the_wrong_place_or_of_the_wrong_type_are_explained(tmp_path):
    class_folders(tmp_path, 3)
    with pytest.raises(TypeError, match=r"Loader\(Reader\(source, split=\.\.\.\)"):
        Loader(tmp_path, 2, split="train")
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'shuffle'$"):
        Loader(tmp_path, 2, shuffle=True)
    for name, value in (("limit", "3"), ("limit", 2.5), ("split", 3), ("upright", "no")):
        with pytest.raises(ConfigError, match=f"--{name} is {value!r}"):
            Reader(tmp_path, **{name: value})


def test_splits_and_datasets_in_a_list_or_pattern_do_not_become_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("all/train", "all/val", "day1", "day2"):
        class_folders(tmp_path / folder, 3)
    with pytest.raises(DatasetError, match="look like splits, not classes: train, val"):
        Reader("all/**/*.jpg")
    for source in (["day1", "day2"], "day*", "day*/*/*.jpg"):
        with pytest.raises(DatasetError, match=r"share the subfolders a, b.*--format folders"):
            Reader(source)
        assert Reader(source, format="folders").class_names == ["day1", "day2"]
        assert Reader(source, no_labels=True).field_names == ["image"]
    assert Reader(["day1", "day1"]).class_names == Reader("day1/*").class_names == ["a", "b", "c"]
    assert Reader("day1/a/*.jpg").field_names == ["image"]


def test_a_pattern_of_files_is_read_as_carefully_as_their_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos", 3)
    photo = next(tmp_path.glob("photos/a/*.jpg")).read_bytes()
    for parts in (("images", "masks"), ("train", "trainannot"), ("batch_1", "batch_2")):
        for part in parts:
            put(tmp_path / parts[1] / part / "0.jpg", photo)
        with pytest.raises(DatasetError, match=r"not (a class|classes)"):
            Reader(f"{parts[1]}/*/*.jpg")
    put(tmp_path / "captioned/0.jpg", photo)
    put(tmp_path / "captioned/0.txt", b"A cat")
    assert Reader("captioned/*")[0][1:] == ("A cat",)
