"""Images that are damaged or gone, and sources that cannot be loaded in place."""

import gzip
import os
import shlex

import pytest

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.reader import Reader
from tests.in_place.photos import class_folders, encoded, epoch, loading, same
from tests.sources import layouts
from tests.sources.command import write

pytestmark = pytest.mark.filterwarnings("ignore:Another sample")


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


def scramble(path):
    data = path.read_bytes()
    start = data.index(b"\xff\xda") + 14
    path.write_bytes(data[:start] + b"\xff\0" * 40 + data[start + 80 :])


HARM = {
    "No such file": lambda path: path.unlink(),
    "is empty": lambda path: path.write_bytes(b""),
    "not an image": lambda path: path.write_bytes(b"<html>"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "truncated or damaged": lambda path: path.write_bytes(encoded(1, "PNG")[:-500]),
    "JPEG is damaged": scramble,
    "not a regular file": replace_with_pipe,
}


@pytest.mark.parametrize("cache_bytes", [10**9, 1])
@pytest.mark.parametrize("problem", HARM)
def test_a_bad_image_is_named_or_replaced(tmp_path, problem, cache_bytes):
    reader = Reader(class_folders(tmp_path, 12))
    arguments = {"with_names": True, "cache_bytes": cache_bytes}
    good = epoch(loading(reader, **arguments))
    HARM[problem](tmp_path / "b/04.jpg")
    with pytest.raises(DatasetError, match=rf"{tmp_path}/b/04\.jpg .*{problem}.*skip_bad=True"):
        epoch(loading(reader, **arguments))
    loaders = [loading(reader, skip_bad=True, num_workers=workers, **arguments) for workers in (1, 3)]
    images, labels, names = result = epoch(loaders[0])
    assert same(result, epoch(loaders[1])) and "b/04.jpg" not in names
    assert ["abc"[label] for label in labels[:, 0]] == [name[0] for name in names]
    kept = good[2] != "b/04.jpg"
    assert same([images[kept], names[kept]], [good[0][kept], good[2][kept]])
    [(name, reason)] = loaders[0].skipped
    assert name == "b/04.jpg" and problem in reason


def test_a_replacement_at_its_own_size(tmp_path):
    (class_folders(tmp_path, 6) / "a/03.jpg").write_bytes(b"")
    reader = Reader(tmp_path)
    for images, _, ids in Loader(reader, 1, skip_bad=True, with_indices=True):
        assert images[0].shape == reader[int(ids[0])][0].shape
    with pytest.raises(DatasetError, match=r"a/03\.jpg .*is empty"):
        reader[1]


@pytest.mark.parametrize("layout", ["parquet", "named_archives"])
def test_the_command_for_what_needs_converting_works(tmp_path, layout):
    getattr(layouts, layout)(tmp_path / "my data")
    with pytest.raises(DatasetError, match="cannot be loaded in place") as caught:
        Reader(tmp_path / "my data", split="train")
    program, verb, source, output, _, split = shlex.split(str(caught.value).partition("Convert it: ")[2])
    assert (program, verb) == ("ffcv-pipeline", "write") and len(
        write(tmp_path / source, tmp_path / output, split=split)
    )


def test_compressed_shards_and_remote_folders(tmp_path):
    shard = layouts.tar_bytes([("1.jpg", encoded(1)), ("1.cls", b"0")])
    for name in ("a-0.tar.gz", "a.zip"):
        with pytest.raises(DatasetError, match=r"Decompress it.*ffcv-pipeline write"):
            Reader(layouts.put(tmp_path / name, gzip.compress(shard)))
    for url in ("memory://user:hunter2@bucket/a.parquet", "memory://bucket/table.csv", "memory://bucket/a.tar.gz"):
        with pytest.raises(DatasetError, match=r"Copy or mount it.*ffcv-pipeline write") as caught:
            Reader(url)
        assert "hunter2" not in str(caught.value)


def test_mistaken_options(tmp_path, image_file):
    for split in ("train", "val"):
        class_folders(tmp_path / split, 3)
    with pytest.raises(ConfigError, match=r"--split train.*Reader\(path, split=\.\.\.\)"):
        Reader(tmp_path)
    with pytest.raises(ConfigError, match="no option 'spilt'"):
        Reader(tmp_path, spilt="val")
    with pytest.raises(ConfigError, match="split applies only to images that are loaded in place"):
        Reader(image_file, split="val")
