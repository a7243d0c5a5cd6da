"""What is written comes back, in a file that depends on nothing but the samples, the fields and the seed."""

import io
import os
import pickle
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from ffcv_pipeline.errors import ConfigError, DatasetError, WriteError
from ffcv_pipeline.fields import BytesField, IntField, NDArrayField, RGBImageField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.writer import DatasetWriter
from tests.writer.helpers import (
    PAGE,
    Lazy,
    TwoPartField,
    assert_same_values,
    every_field,
    every_value,
    picture,
    stored_allocations,
    write,
)


def noise(seed, size):
    return np.random.default_rng(seed).integers(0, 256, size, dtype=np.uint8)


def modes(path):
    return Reader(path).metadata["f0"]["mode"]


class OwnImageField(RGBImageField):
    def encode(self, destination, value, malloc):
        super().encode(destination, value[::-1], malloc)


def test_every_field_comes_back(tmp_path):
    reader = Reader(write(tmp_path / "a.ffcv", every_field(), Lazy(30, lambda i: every_value(i))))
    assert len(reader) == 30
    for i, sample in enumerate(reader):
        assert_same_values(sample, every_value(i))
    assert_same_values(reader[-1], every_value(29))
    with pytest.raises(IndexError, match="30 samples"):
        reader[30]


@pytest.mark.parametrize("custom", [False, True])
def test_bytes_do_not_depend_on_workers_or_chunks(tmp_path, custom):
    image = (OwnImageField if custom else RGBImageField)("proportion")
    fields = {"image": image, "label": IntField(), "blob": BytesField()}
    samples = Lazy(60, lambda i: (picture(i), i, noise(i, i * 7919 % 300_000)))
    files = [
        write(tmp_path / f"{workers}.ffcv", fields, samples, workers=workers, chunksize=size, shuffle_indices=True)
        for workers, size in [(1, 100), (2, 1), (5, 7)]
    ]
    assert files[0].read_bytes() == files[1].read_bytes() == files[2].read_bytes()
    other = write(tmp_path / "other.ffcv", fields, samples, seed=1, shuffle_indices=True)
    first, second = (Reader(path, {"image": type(image)}).metadata for path in (files[0], other))
    assert sorted(first["f1"]) == sorted(second["f1"]) == list(range(60))
    assert list(first["f1"]) != list(second["f1"])
    assert list(first["f0"]["mode"]) != list(second["f0"]["mode"])


def test_indices_choose_and_order_samples_and_are_left_alone(tmp_path):
    indices = np.array([7, 2, 2, 9, 4, 0])
    samples = [(i * 10,) for i in range(10)]
    assert list(Reader(write(tmp_path / "a", {"x": IntField()}, samples, indices=indices))) == [
        samples[i] for i in indices
    ]
    write(tmp_path / "a", {"x": IntField()}, samples, indices=indices, shuffle_indices=True)
    assert indices.tolist() == [7, 2, 2, 9, 4, 0]


@pytest.mark.parametrize("custom", [False, True])
def test_a_sample_shares_a_page_unless_it_is_larger(tmp_path, custom):
    sizes = [500_000, 400_000, 300_000, 0, PAGE // 2, 1, 9 * PAGE + 5, 10, 900_000]
    samples = [(noise(i, size), noise(i + 50, size).tobytes()) for i, size in enumerate(sizes)]
    fields = {"a": BytesField(), "b": TwoPartField(9) if custom else BytesField()}
    path = write(tmp_path / "a.ffcv", fields, [(a, (b[:5], b[5:]) if custom else b) for a, b in samples])

    table, data = stored_allocations(path), path.read_bytes()
    assert len(set(table["ptr"])) == len(table)
    for i, (a, b) in enumerate(samples):
        own = table[table["sample_id"] == i].tolist()
        assert b"".join(data[pointer : pointer + size] for _, pointer, size in own) == a.tobytes() + b
        start, end = own[0][1], own[-1][1] + max(own[-1][2], 1)
        assert start // PAGE == (end - 1) // PAGE or (2 * len(b) > PAGE and start % PAGE == 0)
    reader = Reader(path, {"b": TwoPartField} if custom else {})
    np.testing.assert_array_equal(reader[6][0], samples[6][0])
    if custom:
        assert reader.handlers["b"].tag == 9
        assert [sums.tolist() for _, sums in reader] == [[sum(b[:5]), sum(b[5:])] for _, b in samples]
        assert reader.metadata["f1"]["ptr"].tolist() == table["ptr"].reshape(-1, 3)[:, 1:].tolist()


def test_a_dataset_may_reuse_its_array(tmp_path):
    scratch = np.zeros(3, np.int64)

    def fill(i):
        scratch[:] = i
        return (scratch,)

    reader = Reader(write(tmp_path / "a", {"x": NDArrayField(np.int64, 3)}, Lazy(300, fill)))
    assert [x.tolist() for (x,) in reader] == [[i] * 3 for i in range(300)]


def test_workers_do_not_repeat_each_others_random_numbers(tmp_path):
    samples = Lazy(40, lambda i: (np.random.randint(1 << 60), torch.randint(1 << 60, ())))
    values = list(Reader(write(tmp_path / "a", {"a": IntField(), "b": IntField()}, samples, workers=4)))
    assert len(set(np.ravel(values))) == 80


def test_write_modes(tmp_path):
    samples = [(picture(i, 8, 8 + 8 * (i % 2)),) for i in range(400)]

    def written(**options):
        return modes(write(tmp_path / "a", {"image": RGBImageField(**options)}, samples))

    assert written().all()
    assert not written(write_mode="jpg").any()
    assert written(write_mode="smart").all()
    assert written(write_mode="smart", smart_threshold=8 * 8 * 3).tolist() == [1, 0] * 200
    assert 70 < (written(write_mode="proportion", compress_probability=0.25) == 0).sum() < 130
    assert written(write_mode="proportion", compress_probability=0).all()
    assert not written(write_mode="proportion", compress_probability=1).any()


def test_a_jpeg_is_libjpegs_with_a_marker_after_every_mcu(tmp_path):
    pixels = picture(0, 50, 70)
    path = write(tmp_path / "a", {"image": RGBImageField("jpg", jpeg_quality=77)}, [(pixels,)])
    [(_, pointer, size)] = stored_allocations(path).tolist()
    stored = path.read_bytes()[pointer : pointer + size]
    scan = stored[stored.index(b"\xff\xda") :]
    assert sum(scan.count(bytes([0xFF, marker])) for marker in range(0xD0, 0xD8)) == 4 * 5 - 1
    reference = io.BytesIO()
    Image.fromarray(pixels).save(reference, "JPEG", quality=77, subsampling="4:2:0")
    np.testing.assert_array_equal(Image.open(io.BytesIO(stored)), Image.open(reference))
    np.testing.assert_array_equal(Reader(path)[0][0], Image.open(reference))


@pytest.mark.parametrize(
    ("given", "stored"), [((90, 128), (22, 32)), ((128, 90), (32, 22)), ((20, 32), (20, 32)), ((2, 256), (1, 32))]
)
def test_shrinking(tmp_path, given, stored):
    pixels = picture(1, *given)
    [(image,)] = Reader(write(tmp_path / "a", {"image": RGBImageField(max_resolution=32)}, [(pixels,)]))
    np.testing.assert_array_equal(image, cv2.resize(pixels, stored[::-1], interpolation=cv2.INTER_AREA))


def test_class_names_settings_and_fingerprint(tmp_path):
    path, fields = tmp_path / "new" / "folder" / "a.ffcv", {"image": RGBImageField("jpg", np.int64(64))}
    DatasetWriter(path, fields, class_names=["chat", "été"]).from_indexed_dataset([picture(0)])
    reader = Reader(path)
    assert reader.class_names == ["chat", "été"]
    assert reader.settings["fields"]["image"]["max_resolution"] == 64
    assert Reader(shutil.copy(path, tmp_path / "copy")).fingerprint == reader.fingerprint

    pickled = pickle.dumps(reader)
    assert_same_values(pickle.loads(pickled)[0], before := reader[0])
    DatasetWriter(path, fields, class_names=["chat", "été"]).from_indexed_dataset([picture(1)])
    assert Reader(path).fingerprint != reader.fingerprint
    assert_same_values(reader[0], before)
    with pytest.raises(DatasetError, match="replaced"):
        pickle.loads(pickled)


def test_a_reader_is_a_torch_dataset(tmp_path):
    samples = [(picture(i), i) for i in range(12)]
    reader = Reader(write(tmp_path / "a", {"image": RGBImageField(), "label": IntField()}, samples))
    images, labels = map(torch.cat, zip(*torch.utils.data.DataLoader(reader, 5, num_workers=1), strict=True))
    assert labels.tolist() == list(range(12))
    np.testing.assert_array_equal(images, [image for image, _ in samples])


def test_a_reader_closes_its_file(tmp_path):
    descriptor = Reader(write(tmp_path / "a", {"x": IntField()}, [1])).dataset.storage.parts[0].fd
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


def test_writing_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write(tmp_path / "link", {"x": IntField()}, [5])
    assert (tmp_path / "link").is_symlink()
    assert list(Reader(tmp_path / "target")) == [(5,)]


def test_a_long_field_name_is_cut_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'segmentation_mas'"):
        path = write(tmp_path / "a", {"segmentation_mask": IntField()}, [1])
    assert Reader(path).field_names == ["segmentation_mas"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda path: DatasetWriter(path, {}), "fields must be"),
        (lambda path: DatasetWriter(path, {"x": IntField}), "Field object"),
        (lambda path: DatasetWriter(path, {"é": IntField()}), "ASCII"),
        (lambda path: DatasetWriter(path, {"x" * 16: IntField(), "x" * 17: IntField()}), "Shorten"),
        (lambda path: DatasetWriter(path, {"x": IntField()}, page_size=3 << 20), "power of two"),
        (lambda path: DatasetWriter(path, {"x": IntField()}, page_size=1 << 20), "2 MiB"),
        (lambda path: write(path, {"x": IntField()}, iter([1])), "no length"),
        (lambda path: write(path, {"x": IntField()}, [1, 2], indices=[True, False]), "flatnonzero"),
        (lambda path: RGBImageField("jpeg"), "raw, jpg"),
        (lambda path: RGBImageField("proportion", compress_probability=50), "0 to 1"),
        (lambda path: RGBImageField("jpg", jpeg_quality=0.9), "1 to 100"),
        (lambda path: NDArrayField(object, (2,)), "plain data"),
        (lambda path: NDArrayField(np.float32, (-1, 2)), "positive"),
    ],
)
def test_wrong_arguments(tmp_path, attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt(tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_nothing_to_write_or_nowhere_to_write_it(tmp_path):
    with pytest.raises(WriteError, match="no samples"):
        write(tmp_path / "a", {"x": IntField()}, [])
    with pytest.raises(WriteError, match="is a folder"):
        write(tmp_path, {"x": IntField()}, [1])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("names", [{0: "cat", 1: "dog"}, {"dog": 1, "cat": 0}, {"cat", "dog"}, "classes.txt"])
def test_class_names_that_are_in_no_order_are_refused(tmp_path, names):
    with pytest.raises(ConfigError, match="in the labels' order"):
        DatasetWriter(tmp_path / "a.ffcv", {"label": IntField()}, class_names=names)
