"""A source that is incomplete or oddly laid out is written whole, refused, or written with a warning."""

import gzip
import io
import os
import re
import shutil
import tarfile

import numpy as np
import pytest

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.sources import listing
from ffcv_pipeline.sources.archives import shuffle
from ffcv_pipeline.sources.samples import open_source
from tests.sources import layouts
from tests.sources.layouts import WNIDS, image_bytes, put, tar_bytes

IMAGE = image_bytes(0, 0)
SHARD = tar_bytes([member for i in range(10) for member in [(f"{i}.jpg", IMAGE), (f"{i}.cls", b"%d" % (i % 2))]])
SAME_KEYS = tar_bytes([("0.jpg", image_bytes(1, 1)), ("0.cls", b"0")])
A_MEMBER = 1024  # a header and one block


def listed(root, split=None, **options):
    return open_source(root, split=split, **options)


def said(root, split=None, **options):
    samples = listed(root, split, **options)
    return "\n".join(samples.notes)


def fetched(samples, rng=None):
    rows = samples.images.fetch(samples.chosen, rng)
    return [(listing.read(content), int(samples.labels[index])) for index, content in rows]


def make(root, files):
    """`files` are names, where "a -> b" is a link, or a dict of their contents."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
        name, _, target = name.partition(" -> ")
        path = put(root / name, (SHARD if ".tar" in name else IMAGE) if content is None else content)
        if target:
            path.unlink()
            path.symlink_to(target)
    return root


PETS = ["cat/1.jpg", "dog/1.jpg"]


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_whole_sources_get_no_warning(tmp_path, layout):
    layout(tmp_path)
    assert "Warning" not in said(tmp_path, "train") + said(tmp_path, "val")


@pytest.mark.parametrize(
    ("files", "line"),
    [
        (["train-000000.tar", "train-000002.tar"], "Warning.*missing: train-000001.tar.$"),
        (["train/0003.tar", "train/0004.tar"], "missing: 0001.tar, 0002.tar.$"),
        (["train-8.tar", "train-11.tar"], "missing: train-1.tar, .* and 6 more"),
        (["train-0.tar", "train-1000.tar", "train-3000.tar"], "missing: train-2000.tar.$"),
        (["train-0.tar", "train-1.tar.part"], "Warning.*unfinished.*train-1.tar.part"),
        (["train/0.tar", "train/1.tar.zst"], "Warning.*1.tar.zst"),
        (["train-0.tar", "train-1.tar.gz"], "Warning.*train-1.tar.gz"),
        ({"train-0.tar": SHARD[: 4 * A_MEMBER] + bytes(1 << 20)}, "Warning.*zeros.*train-0.tar"),
        ({"train-0.tar": SHARD[: 2 * A_MEMBER] + bytes(14 * A_MEMBER) + SHARD[16 * A_MEMBER :]}, "Warning.*zeros"),
        ([*PETS, "cat/more -> unmounted"], "Warning.*missing: cat/more"),
        ([*PETS, "README.md -> gone"], "missing: README.md"),
        ([*PETS, "bird.tar"], "not images: bird.tar"),
        ([*PETS, "bird/1.dcm"], "take no label: bird"),
        ([*PETS, "cat/.2.jpg", ".22 rifle/1.jpg", "cat/._1.jpg", ".git/a.png"], r"hidden.*: \.22 rifle, cat/\.2.jpg.$"),
        ([*PETS, "cat/masks/1.png"], "are of that class: cat/masks"),
        (["train/cat/1.jpg", "train-0.tar"], "Passed over.*train-0.tar.*--format webdataset"),
        (["1/a.jpg", "2/a.jpg", "10/a.jpg"], "1 has the label 0, 10 has the label 1.$"),
        (["train/cats/1.jpg"], "Warning.*only one class, cats"),
        (["n01440764/a/1.jpg", "n01440764/b/1.jpg"], "only one class, n01440764"),
        ({"train/a.tar": tar_bytes([("1.jpg", IMAGE)] * 2 + [("1.xml", b"")])}, "(?s)more than once: 1.jpg.*1.xml"),
        ({"train/a.tar": tar_bytes([("1.jpg", IMAGE)]), "train/b.tar": tar_bytes([])}, "no images in this split: b"),
        ({"train-0.tar": tar_bytes([("a.jpg", IMAGE), ("a.cls", b"1"), ("a.txt", b"")])}, "(?s)a.txt.*this split: 0"),
    ],
)
def test_one_line_says_so(tmp_path, files, line):
    assert re.search(line, said(make(tmp_path, files)), re.MULTILINE)


@pytest.mark.parametrize(
    "files",
    [
        ["train-1.tar", "train-2.tar", "train-2.tar.md5"],
        ["train-1-of-2.tar", "train-2-of-2.tar"],
        ["imagenet-train-2012.tar"],
        {"train-20240101.tar": None, "train-20240301.tar": SAME_KEYS},
        {"train-a-0.tar": None, "train-a-1.tar": None, "train-b-0.tar": SAME_KEYS},
        {"train-0.tar": SHARD[:-100] + b"junk" * 25},
        ["0/a.jpg", "1/a.jpg"],
        ["mask/a.jpg", "no_mask/a.jpg"],
        ["freight_train/a.jpg", "steam_train/a.jpg"],
        [f"tench/a_{WNIDS[0]}.JPEG", f"hen/a_{WNIDS[1]}.JPEG"],
    ],
)
def test_no_false_alarm(tmp_path, files):
    assert said(make(tmp_path, files)) == ""


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["001.Albatross/1.jpg", "003.Crow/1.jpg", "002.Bunting -> unmounted"], "002.Bunting is a link"),
        ({"train-0.tar": SHARD[:2048] + bytes(512) + SHARD[2560:]}, "breaks off at byte 2,048"),
        ({"train-0.tar": SHARD[:2048] + bytes(1536) + b"x" * 20_000}, "zeros in place of a member at byte 2,048"),
        ({"train-0.tar": SHARD[:2048] + bytes(17 << 20)}, "zeros in place of a member at byte 2,048"),
        ({"train-0.tar": SHARD + SHARD[:300]}, "truncated"),
        ({"train-0.tar": b"version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"ILSVRC2012_img_train.tar": tar_bytes([("a.tar", SHARD)]) * 2}, "a.tar twice"),
        (["images/1.jpg", "masks/2.png"], "No image in .*images has a mask in .*masks"),
        (["train/JPEGImages/1.jpg", "train/SegmentationObject/1.png"], "SegmentationObject"),
        (["images/1.jpg", "labels/1.txt"], "seem to be in labels"),
        (["images/1.jpg", "labels.csv"], "labels.csv"),
        (["images/1.jpg", "images/metadata.jsonl"], "metadata.jsonl"),
        (["images/cat/1.jpg", "images/dog/1.jpg", "docs/figure.png"], "images looks like a folder of classes"),
        (["train-0-of-3.tar", "train-1-of-3.tar"], "missing: train-2-of-3.tar. "),
        (["train/images/1.jpg"], "not classes: images"),
        (["train2017/1.jpg", "val2017/1.jpg"], "look like splits"),
        ({f"train/0{i}.tar": tar_bytes([("a.jpg", IMAGE), ("a.json", b"")]) for i in range(2)}, "no KEY.cls"),
        ({"train-0.tar": tar_bytes([("a.jpg", IMAGE), ("a.cls", b"1\n2")])}, "class's number"),
        ({"train-0.tar": tar_bytes([("a.x.jpg", IMAGE), ("a.y.jpg", IMAGE), ("a.cls", b"1")])}, "key with a.y.jpg"),
        ({"train-0.tar": tar_bytes([("a.x.cls", b"0"), ("a.jpg", IMAGE), ("a.cls", b"1")])}, "no image for a.x.cls"),
        ([f"train/a_{WNIDS[0]}.JPEG", "train/b.JPEG"], "b.JPEG has no class"),
        ([f"train_images_0/a_{WNIDS[0]}.JPEG", "train_images_1.tar.gz"], "partly unpacked.*train_images_1"),
    ],
)
def test_refused(tmp_path, files, message):
    with pytest.raises(DatasetError, match=message):
        listed(make(tmp_path, files))


@pytest.mark.parametrize("wrapper", ["train/train", "images", "train/images", "PetImages", "data/data"])
def test_the_classes_inside_a_wrapper_are_found(tmp_path, wrapper):
    make(make(tmp_path, ["annotations/1.xml", "README.txt"]) / wrapper, PETS)
    assert listed(tmp_path).class_names == ["cat", "dog"]
    assert "not for a class" in said(tmp_path)


def test_a_lone_validation_class_is_no_wrapper(tmp_path):
    make(make(tmp_path / "train", PETS).parent, ["val/dog/a/1.jpg", "val/dog/b/1.jpg"])
    assert listed(tmp_path, "val").labels.tolist() == [1, 1]


@pytest.mark.parametrize("kind", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_extended_and_global_headers_are_no_gaps(tmp_path, kind):
    with tarfile.open(tmp_path / "train-0.tar", "w", format=kind, pax_headers={"comment": "a commit"}) as archive:
        for name, content in [("é" * 200 + ".jpg", IMAGE), ("é" * 200 + ".cls", b"0")]:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    assert fetched(listed(tmp_path)) == [(IMAGE, 0)]


def test_joined_tars_are_read_to_the_end(tmp_path):
    assert fetched(listed(make(tmp_path, {"train-0.tar": SHARD * 3}))) == [(IMAGE, i % 2) for i in range(30)]
    assert said(tmp_path) == ""


@pytest.mark.parametrize("layout", [layouts.kaggle, layouts.unpacked_devkit])
def test_labelled_images_that_are_missing_are_named(tmp_path, layout):
    layout(tmp_path)
    next(tmp_path.rglob(layouts.val_name(2))).unlink()
    assert re.search("Warning.*missing: ilsvrc2012_val_00000003.$", said(tmp_path, "val"), re.I | re.M)


def test_imagenet_is_counted(tmp_path):
    put(tmp_path / "val_images.tar", tar_bytes([(f"a_n{number:08}.JPEG", b"") for number in range(1000)]))
    assert "has 50,000 images, but 1,000 are here" in said(tmp_path)


def test_parquet_files_that_are_missing_or_disagree(tmp_path):
    rows = [(IMAGE, None, 0), (IMAGE, None, 1)]
    layouts.write_parquet(tmp_path / "train-00001-of-00003-9f3a.parquet", rows, names=["cat", "dog"])
    assert "train-00000-of-00003.parquet, train-00002-of-00003.parquet" in said(tmp_path, allow_missing_shards=True)
    layouts.write_parquet(tmp_path / "validation-0.parquet", rows, names=["dog", "cat"])
    assert listed(tmp_path, "val", allow_missing_shards=True).labels.tolist() == [1, 0]
    shutil.copy(tmp_path / "validation-0.parquet", tmp_path / "train-00002-of-00003-77c0.parquet")
    with pytest.raises(DatasetError, match="other class names"):
        listed(tmp_path, "train", allow_missing_shards=True)


def test_webdataset_keys_end_at_the_first_dot_unless_they_hold_dots(tmp_path):
    pairs = [
        ("v1.0/a.input.jpg", "v1.0/a.output.cls"),
        ("b.jpg", "b.x.cls"),
        ("1.5.jpg", "1.5.cls"),
        ("1.6.jpg", "1.6.cls"),
    ]
    images = [(image, b"%d" % label) for label, (image, _) in enumerate(pairs)]
    put(tmp_path / "train-0.tar", tar_bytes([(name, b"%d" % i) for i, (_, name) in enumerate(pairs)][::-1] + images))
    assert fetched(listed(tmp_path)) == [(b"%d" % label, label) for label in range(4)]


def test_links_in_a_tar_may_come_before_their_targets(tmp_path):
    with tarfile.open(tmp_path / "train-0.tar", "w") as archive:
        links = [("d/a.jpg", tarfile.SYMTYPE, "../b.jpg"), ("b.jpg", tarfile.LNKTYPE, ".blobs/1")]
        links += [("d/a.cls", tarfile.SYMTYPE, "../b.cls"), ("c.jpg", tarfile.SYMTYPE, "c.jpg")]
        for name, kind, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
        for name, content in [("b.cls", b"1"), ("c.cls", b"0"), (".blobs/1", IMAGE)]:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    reader = layouts.convert(tmp_path, tmp_path / "out", skip_bad=True)
    assert layouts.contents(reader) == [(0, 0, 1)] * 2
    [(name, reason)] = reader.dataset.storage.description.skipped
    assert name == "c.jpg" and "is a link" in reason


@pytest.fixture(scope="module")
def large_archive():
    """Sorted by class, and long enough for several points in its index."""
    random = np.random.default_rng(0)
    members = [(f"{i}_n{i // 100:08}.JPEG", random.bytes(12_000) + bytes(i * 40)) for i in range(400)]
    data = tar_bytes(members)
    joined = gzip.compress(data[:3_000_000], 1) + gzip.compress(data[3_000_000:], 1)
    return joined, [(content, i // 100) for i, (_, content) in enumerate(members)]


def test_a_compressed_archive_is_read_from_anywhere_and_mixed(tmp_path, large_archive, monkeypatch):
    data, expected = large_archive
    put(tmp_path / "train_images_0.tar.gz", data + bytes(100))
    samples = listed(tmp_path)
    assert fetched(samples) == expected
    monkeypatch.setattr(shuffle, "_BUFFER_BYTES", 100_000)
    mixed = fetched(samples, np.random.default_rng(0))
    assert sorted(mixed) == sorted(expected)
    assert all(len({label for _, label in mixed[start : start + 40]}) == 4 for start in range(0, 400, 40))


@pytest.mark.parametrize("spoil", [lambda data: data[:-4], lambda data: data[:9000] + b"?" * 9 + data[9009:]])
def test_a_damaged_compressed_archive(tmp_path, large_archive, spoil):
    put(tmp_path / "train_images_0.tar.gz", spoil(large_archive[0]))
    with pytest.raises(DatasetError, match=r"train_images_0\.tar\.gz is truncated or damaged"):
        listed(tmp_path)


def test_a_missing_part_of_the_older_imagenet(tmp_path):
    layouts.named_archives(tmp_path)
    os.unlink(tmp_path / "data/train_images_3.tar.gz")
    assert "missing: train_images_3.tar.gz." in said(tmp_path, "train")
