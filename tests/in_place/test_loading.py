"""A source that is loaded in place gives what its converted file gives."""

import copy
import io
import json
import os
import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision.datasets import ImageFolder

from ffcv_pipeline import Loader, imagenet_loader
from ffcv_pipeline.errors import ConfigError, DatasetError, PipelineError
from ffcv_pipeline.fields.decoders import SimpleRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.pipeline import AllocationQuery, Compiler, Operation, PipelineSpec
from ffcv_pipeline.reader import Reader
from tests.in_place.photos import class_folders, decibels, encoded, epoch, loading, same
from tests.sources import annotated, layouts
from tests.sources.command import write
from tests.sources.layouts import put


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"))


def whole_images(source, **arguments):
    return [batch[0][0] for batch in Loader(source, 1, pipelines={"image": [SimpleRGBImageDecoder()]}, **arguments)]


def test_a_folder_gives_its_files_batches(folder, tmp_path):
    converted, reader, theirs = write(folder, tmp_path / "a.ffcv"), Reader(folder), ImageFolder(folder)
    assert reader.names == converted.names == [os.path.relpath(path, folder) for path, _ in theirs.samples]
    assert reader.class_names == theirs.classes
    assert all(same(map(np.asarray, reader[i]), map(np.asarray, theirs[i])) for i in range(len(reader)))
    (images, *rest), (expected, *expected_rest) = (epoch(loading(one, with_names=True)) for one in (folder, converted))
    assert same(rest, expected_rest) and decibels(images, expected) > 40
    images, labels = next(iter(imagenet_loader(folder, batch_size=4, resolution=24, device="cpu")))
    assert (images.shape, labels.shape) == ((4, 3, 24, 24), (4,))


def test_every_kind_of_image_is_as_a_viewer_shows_it(tmp_path):
    files = [encoded(n, orientation=n, subsampling=n % 3) for n in range(1, 9)]
    files += [encoded(9, mode="L"), encoded(10) + b"trailer", encoded(11, mode="CMYK")]
    files += [encoded(12, progressive=True, orientation=6), encoded(13, "PNG", orientation=8), encoded(14, "WEBP")]
    for number, data in enumerate(files):
        put(tmp_path / f"{number:02}.jpg", data)
    for upright in (True, False):
        images = whole_images(Reader(tmp_path, upright=upright))
        for image, data in zip(images, files, strict=True):
            expected = Image.open(io.BytesIO(data))
            expected = np.asarray((ImageOps.exif_transpose(expected) if upright else expected).convert("RGB"))
            assert image.shape == expected.shape and decibels(image, expected) > 42


@pytest.mark.parametrize("options", [{}, {"background": "red"}])
def test_transparent_and_deep_images_are_as_write_stores_them(tmp_path, options):
    ramp = np.arange(48, dtype=np.uint16).reshape(6, 8)
    ink = np.dstack([np.zeros((6, 8, 3), np.uint8), (ramp * 5).astype(np.uint8)])
    for number, pixels in enumerate((ink, ramp * 80, ramp * 5)):
        put(tmp_path / f"photos/{number}.png", annotated.png(pixels))
    converted = write(tmp_path / "photos", tmp_path / "a.ffcv", no_labels=True, **options)
    images = whole_images(Reader(tmp_path / "photos", **options))
    assert same(images, [image for (image,) in converted])
    assert (
        images[0][0, 0].tolist() == ([255, 0, 0] if options else [255] * 3) and images[1].max() > 10 * images[2].max()
    )


@pytest.mark.parametrize("layout", ["official", "kaggle", "webdataset", "half_unpacked"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_imagenets_layouts(tmp_path, layout, split):
    getattr(layouts, layout)(root := tmp_path / "source")
    before = sorted(root.rglob("*"))
    converted, reader = write(root, tmp_path / "a.ffcv", split=split), Reader(root, split=split)
    assert (reader.names, reader.class_names) == (converted.names, converted.class_names)
    (images, labels), (expected, expected_labels) = epoch(loading(reader)), epoch(loading(converted))
    assert same([labels], [expected_labels]) and np.abs(images.astype(int) - expected).max() <= 2
    assert sorted(root.rglob("*")) == before


def captions(root):
    for number in range(5):
        put(root / f"{number}.png", encoded(number, "PNG"))
    rows = "".join(f"{number}.png,{'cat' if number else 'dog'},{'é ' * number}x\n" for number in range(5))
    return put(root / "metadata.csv", f"file_name,label,text\n{rows}"), {"text_column": "text"}


def turned_coco(root):
    """One photo was annotated as its EXIF tag turns it, and one as it is stored."""
    path = annotated.coco(root)
    put(root / "val2017/7.png", encoded(7, orientation=6, size=(annotated.WIDTH, annotated.HEIGHT)))
    put(root / "val2017/4.png", encoded(4, orientation=6, size=(annotated.HEIGHT, annotated.WIDTH)))
    return path, {}


@pytest.mark.parametrize("cache_bytes", [10**9, 1])
@pytest.mark.parametrize("make", [captions, turned_coco, lambda root: (annotated.voc(root), {"split": "train"})])
def test_annotations_follow_as_from_a_file(tmp_path, make, cache_bytes):
    source, options = make(tmp_path / "source")
    converted, reader = write(source, tmp_path / "a.ffcv", **options), Reader(source, **options)
    assert (reader.field_names, reader.class_names) == (converted.field_names, converted.class_names)
    for one, other in zip(reader, converted, strict=True):
        assert same(map(np.asarray, one), map(np.asarray, other))
    (images, *rest), (expected, *expected_rest) = (
        epoch(loading(one, 3, cache_bytes=cache_bytes)) for one in (reader, converted)
    )
    assert len(rest) >= 1 and same(rest, expected_rest) and decibels(images, expected) > 40


def test_edited_annotations_are_read_anew(tmp_path):
    path = annotated.coco(tmp_path)
    assert epoch(loading(Reader(path, annotations="boxes")))[1].shape[1] == 2
    content = json.loads(path.read_text())
    content["annotations"].append(content["annotations"][0] | {"id": 99})
    path.write_text(json.dumps(content))
    assert epoch(loading(Reader(path, annotations="boxes")))[1].shape[1] == 3


def test_lists_globs_and_braces(folder, monkeypatch):
    monkeypatch.chdir(folder)
    expected = [name for name in Reader(folder).names if name[0] in "ac"]
    for source in (["a", "c"], "[ac]", "{a,c}", "[ac]/*.jpg", expected):
        reader = Reader(source)
        assert (reader.names, reader.class_names) == (expected, ["a", "c"])
    assert Reader("a").field_names == ["image"]


def test_batches_depend_on_no_workers_memory_or_ranks(folder):
    expected = epoch(loading(folder, 4, with_indices=True))
    for arguments in ({"num_workers": 1, "batches_ahead": 0}, {"cache_bytes": 1}, {"cache_bytes": 200_000}):
        assert same(epoch(loading(folder, 4, with_indices=True, **arguments)), expected)
    for rank in range(2):
        part = epoch(loading(folder, 2, with_indices=True, rank=rank, world_size=2))
        assert same(part, [output[rank::2] for output in expected])
    ids = epoch(loading(folder, order=OrderOption.QUASI_RANDOM, with_indices=True))[-1].tolist()
    assert sorted(ids) == list(range(24)) != ids
    _, labels, ids = epoch(loading(folder, 6, indices=[23, 0, 23, 9, 0, 0], with_indices=True))
    assert (labels[:, 0] == ids // 8).all()
    assert not [thread for thread in threading.enumerate() if thread.name == "ffcv-read"]


def test_resuming_and_pickling(tmp_path, monkeypatch):
    monkeypatch.chdir(class_folders(tmp_path, 12))
    expected, loader = epoch(loading(".", 4)), loading(".", 4)
    saved = pickle.dumps(loader)
    next(iter(loader))
    state = loader.state_dict()
    monkeypatch.chdir("/")
    assert same(epoch(pickle.loads(saved)), expected) and copy.deepcopy(loader).reader.dataset is loader.reader.dataset
    (resumed := loading(tmp_path, 4)).load_state_dict(state)
    assert same(epoch(resumed), [output[4:] for output in expected])
    (tmp_path / "a/00.jpg").rename(tmp_path / "a/01.jpg")
    with pytest.raises(ConfigError, match="another dataset"):
        loading(tmp_path, 4).load_state_dict(state)
    with pytest.raises(DatasetError, match=r"list of files .* has changed"):
        pickle.loads(saved)


class Idle(Operation):
    def declare_state_and_memory(self, previous_state):
        return replace(previous_state, jit_mode=False), None

    def generate_code(self):
        return lambda batch, memory: batch


class HeightAndLength(Operation):
    def declare_state_and_memory(self, previous_state):
        self.tallest = int(self.metadata["height"].max())
        return replace(previous_state, shape=(2,), dtype=np.dtype(np.int64)), AllocationQuery((2,), np.int64)

    def generate_code(self):
        read = self.memory_read

        def decode(ids, memory, metadata, state):
            for slot, sample in enumerate(ids):
                memory[slot] = metadata[sample]["height"], len(read(metadata[sample]["data_ptr"], state))
            return memory

        return decode


def test_ffcvs_operations_get_metadata_and_only_then_is_there_a_pass(tmp_path, user_cache, monkeypatch):
    monkeypatch.setattr(Compiler, "is_enabled", False)
    class_folders(tmp_path, 6)
    before, idle, decoder = set(user_cache.rglob("*.npz")), Idle(), HeightAndLength()
    epoch(loading(tmp_path, pipelines={"image": [*loading(tmp_path).pipelines["image"], idle]}))
    assert set(user_cache.rglob("*.npz")) == before
    paths = sorted(tmp_path.glob("*/*"))
    expected = [[Image.open(io.BytesIO(path.read_bytes())).height, path.stat().st_size] for path in paths]
    assert idle.metadata["height"].tolist() == [height for height, _ in expected]
    for cache_bytes in (10**9, 1):
        [(found, _)] = Loader(tmp_path, 6, pipelines={"image": PipelineSpec("image", decoder)}, cache_bytes=cache_bytes)
        assert found.tolist() == expected and decoder.tallest == max(expected)[0]


def test_sizes_are_cached_and_a_change_is_noticed(tmp_path, user_cache):
    class_folders(tmp_path, 6, size=(20, 30))
    before = set(user_cache.rglob("*.npz"))
    assert epoch(Loader(tmp_path, 3))[0].shape == (6, 20, 30, 3)
    [cached] = set(user_cache.rglob("*.npz")) - before
    cached.write_bytes(cached.read_bytes().replace(b"\x1e\0\0\0", b"\x1f\0\0\0"))
    assert epoch(Loader(tmp_path, 3))[0].shape == (6, 20, 30, 3)
    put(tmp_path / "b/01.jpg", encoded(1, size=(21, 30)))
    with pytest.raises(DatasetError, match=r"b/01\.jpg has changed.*Open the dataset again"):
        epoch(Loader(tmp_path, 3))
    with pytest.raises(PipelineError, match="differ in size"):
        Loader(tmp_path, 3)


def test_without_a_usable_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FFCV_PIPELINE_CACHE", str(put(tmp_path / "file", b"")))
    assert len(whole_images(class_folders(tmp_path / "photos", 3))) == 3


def test_the_preset_chooses_the_split_and_takes_a_reader(tmp_path):
    for split, count in (("train", 12), ("val", 3)):
        class_folders(tmp_path / split, count)

    def count(source, **arguments):
        return len(imagenet_loader(source, batch_size=2, resolution=24, device="cpu", **arguments).reader)

    assert [count(tmp_path), count(tmp_path, train=False), count(tmp_path, train=False, split="train")] == [12, 3, 12]
    assert [count(tmp_path, train=train, val_fraction=0.5) for train in (True, False)] == [6, 6]
    assert count(Reader(tmp_path, split="train", classes=["a"])) == 4
    with pytest.raises(ConfigError, match="open already"):
        count(Reader(tmp_path / "val"), limit=1)


def test_the_gpu_is_not_asked(folder):
    assert len(epoch(loading(folder, decode_on="auto"))[0]) == 24
    with pytest.raises(PipelineError, match="only the CPU decodes"):
        loading(folder, decode_on="gpu")
