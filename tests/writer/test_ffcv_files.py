"""Each library reads the files of the other, for every field."""

import shutil
import struct

import numpy as np
import pytest

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BytesField, IntField, RGBImageField
from ffcv_pipeline.inspection.summary import summarise
from ffcv_pipeline.inspection.verification import Verification
from ffcv_pipeline.reader import Reader
from tests.writer.helpers import PAGE, Lazy, TwoPartField, assert_same_values, every_field, every_value, picture, write

ffcv = pytest.importorskip("ffcv", reason="FFCV is the oracle here. Install it with `make ffcv`.")


@pytest.fixture(autouse=True)
def uncompiled():
    """FFCV then runs the same decoders as plain Python, without many seconds of compiling."""
    compiler = ffcv.pipeline.compiler.Compiler
    enabled = compiler.is_enabled
    compiler.set_enabled(False)
    yield
    compiler.set_enabled(enabled)


def write_with_ffcv(path, fields, samples):
    ffcv.DatasetWriter(str(path), fields, PAGE, num_workers=2).from_indexed_dataset(samples, chunksize=3)
    return path


def load_with_ffcv(path, **options):
    batches = [[part.clone() for part in batch] for batch in ffcv.Loader(str(path), 1, 1, **options)]
    return [[part[0] for part in batch] for batch in batches]


@pytest.mark.parametrize("os_cache", [True, False])
def test_ffcv_reads_every_field_of_ours(tmp_path, os_cache):
    loaded = load_with_ffcv(write(tmp_path / "a", every_field(), Lazy(20, every_value)), os_cache=os_cache)
    assert len(loaded) == 20
    for i, (image, integer, real, blob, text, array, tensor) in enumerate(loaded):
        expected = every_value(i)
        blob = blob.numpy()[: len(expected[3])]
        text = ffcv.fields.JSONField.unpack(text)
        assert_same_values((image.numpy(), integer.item(), real.item(), blob, text, array.numpy(), tensor), expected)


def test_we_read_every_field_of_ffcvs(tmp_path):
    path = write_with_ffcv(tmp_path / "a", every_field(ffcv.fields), Lazy(20, every_value))
    reader, theirs = Reader(path), ffcv.reader.Reader(str(path))
    for i in range(20):
        assert_same_values(reader[i], every_value(i))
    assert (reader.num_samples, reader.page_size, reader.field_names) == (20, PAGE, theirs.field_names)
    np.testing.assert_array_equal(reader.metadata, theirs.metadata, strict=True)
    np.testing.assert_array_equal(reader.alloc_table, np.sort(theirs.alloc_table, order="ptr"), strict=True)
    assert (reader.class_names, reader.settings, reader.dataset.storage.parts[0].checksums) == (None, {}, None)
    assert Reader(shutil.copy(path, tmp_path / "copy")).fingerprint == reader.fingerprint
    assert not list(Verification(path).problems())

    ours = write(tmp_path / "ours", every_field(), Lazy(20, every_value))
    end_of_descriptors = 24 + 7 * 1041
    assert ours.read_bytes()[24:end_of_descriptors] == path.read_bytes()[24:end_of_descriptors]
    assert ours.read_bytes()[:16] == path.read_bytes()[:16] == struct.pack("<HHIQ", 2, 7, PAGE, 20)


def test_jpegs_have_the_same_pixels_whoever_writes_or_reads_them(tmp_path):
    samples = [(picture(i, 147, 196),) for i in range(6)]
    ours = write(tmp_path / "ours", {"image": RGBImageField("jpg", 64)}, samples)
    theirs = write_with_ffcv(tmp_path / "theirs", {"image": ffcv.fields.RGBImageField("jpg", 64)}, samples)
    np.testing.assert_array_equal(list(Reader(ours)), list(Reader(theirs)))
    np.testing.assert_array_equal(load_with_ffcv(ours), load_with_ffcv(theirs))
    assert [summarise(path)["fields"]["image"]["restart_markers"] for path in (ours, theirs)] == [True, False]


def test_empty_values_in_both_directions(tmp_path):
    samples = [(np.full(i % 3, i, np.uint8), np.full(i % 2 * 5, i + 1, np.uint8)) for i in range(12)]
    theirs = write_with_ffcv(tmp_path / "theirs", dict.fromkeys("ab", ffcv.fields.BytesField()), samples)
    ours = write(tmp_path / "ours", dict.fromkeys("ab", BytesField()), samples)
    for expected, read_by_us, read_by_them in zip(samples, Reader(theirs), load_with_ffcv(ours), strict=True):
        assert_same_values(read_by_us, expected)
        assert_same_values(
            [got.numpy()[: len(want)] for got, want in zip(read_by_them, expected, strict=True)], expected
        )


def test_files_with_no_pages_in_both_directions(tmp_path):
    samples = [(i,) for i in range(9)]
    assert list(Reader(write_with_ffcv(tmp_path / "theirs", {"x": ffcv.fields.IntField()}, samples))) == samples
    assert [(x.item(),) for (x,) in load_with_ffcv(write(tmp_path / "ours", {"x": IntField()}, samples))] == samples


def test_ffcv_reads_a_value_larger_than_a_page(tmp_path):
    samples = [(picture(i, 900, 900),) for i in range(2)]
    np.testing.assert_array_equal(load_with_ffcv(write(tmp_path / "a", {"image": RGBImageField()}, samples)), samples)


def test_a_custom_field_in_both_directions(tmp_path):
    samples = [(i, (bytes([i]) * 3, bytes([i + 1]) * (i + 1))) for i in range(9)]
    ours = write(tmp_path / "ours", {"x": IntField(), "own": TwoPartField(7)}, samples)
    theirs = write_with_ffcv(tmp_path / "theirs", {"x": ffcv.fields.IntField(), "own": TwoPartField(7)}, samples)
    for path, reader_class in [(ours, ffcv.reader.Reader), (theirs, Reader)]:
        reader, data = reader_class(str(path), {"own": TwoPartField}), path.read_bytes()
        assert reader.handlers["own"].tag == 7
        for (i, parts), row in zip(samples, reader.metadata, strict=True):
            extents = zip(row["f1"]["ptr"], row["f1"]["size"], strict=True)
            assert (row["f0"], tuple(data[pointer : pointer + size] for pointer, size in extents)) == (i, parts)
    with pytest.raises(DatasetError, match=r"custom_fields=\{'own'"):
        Reader(theirs)
