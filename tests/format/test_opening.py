"""A file that is not what it should be is refused when it is opened, with the reason."""

import json
import os
import struct
import tracemalloc

import numpy as np
import pytest

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BytesField, IntField, NDArrayField, RGBImageField
from ffcv_pipeline.reader import Reader
from tests.writer.helpers import PAGE, flip, patch, picture, remove_checksums, stored_allocations, write

FIELDS = {"image": RGBImageField(), "array": NDArrayField("f4", 3), "blob": BytesField()}
ARRAY_ARGUMENTS = 24 + 1041 + 17
METADATA, ROW = 24 + 3 * 1041, 40  # The image's metadata is at 0 in a row, the array's at 16, the blob's at 24.


def u8(value):
    return struct.pack("<Q", value)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.ffcv", FIELDS, [(picture(i, 4, 6), [i] * 3, b"abc") for i in range(5)])


def table_start(path):
    return struct.unpack_from("<Q", path.read_bytes(), 16)[0]


def refusal(path, message):
    with pytest.raises(DatasetError, match=message) as caught:
        Reader(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"\2\0", "truncated"), (b"\x89PNG" * 99, "not an FFCV"), (bytes(9999), "not an FFCV")],
)
def test_foreign_files(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    refusal(tmp_path / "a", message)


def test_things_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    refusal(tmp_path / "pipe", "a pipe")
    refusal(tmp_path, "a folder")
    with pytest.raises(FileNotFoundError, match="absent"):
        Reader(tmp_path / "absent")


@pytest.mark.parametrize("checksums", [True, False])
@pytest.mark.parametrize("lost", [1, 24, 15 * 24, 15 * 24 + 1, PAGE])
def test_truncation(path, lost, checksums):
    os.truncate(path if checksums else remove_checksums(path), path.stat().st_size - lost)
    refusal(path, "truncated")


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [
        (0, b"\3", "version 3.*upgrade"),
        (0, b"\1", "version 1.*Write it again"),
        (2, b"\xff\xff", "impossible"),
        (4, b"\1", "header is damaged"),
        (8, u8(0), "no samples"),
        (8, u8(1 << 60), "impossible"),
        (8, u8(6), "18 entries are expected"),
        (16, u8(0), "unfinished"),
        (16, u8(1 << 63), "truncated"),
        (24, b"\x09", "unknown type"),
        (25, b"array\0", "not distinct"),
        (ARRAY_ARGUMENTS, u8(4), "sample 0 has no stored value of the 16 bytes"),
        (ARRAY_ARGUMENTS, u8(1 << 62), "cannot be stored"),
        (METADATA + 2 * ROW, b"\2", "sample 2 has an unknown mode"),
        (METADATA + 2 * ROW + 1, b"\0\0", "sample 2 has a side of no pixels"),
        (METADATA + 2 * ROW + 3, b"\xff\xff", "sample 2 has a size that does not match"),
        (METADATA + 2 * ROW + 5, u8(PAGE + 1), "sample 2 has a pointer"),
        (METADATA + 2 * ROW + 5, u8(PAGE), "sample 2 has a pointer"),  # sample 0's image
        (METADATA + 2 * ROW + 16, u8(1 << 63), "sample 2 has no stored value"),
        (METADATA + 2 * ROW + 32, u8(4), "sample 2 has a pointer or a size"),
        (METADATA + 2 * ROW + 24, u8(1) + u8(2**64 - 1), "sample 2 has a pointer or a size"),
    ],
)
def test_impossible_contents_without_checksums(path, offset, data, message):
    patch(remove_checksums(path), offset, data)
    refusal(path, message)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ((5, PAGE, 72), "sample 5 of only 5"),
        ((0, 24, 72), "outside the pages"),
        ((0, PAGE, 1 << 40), "outside the pages"),
        ((0, PAGE, 2**64 - PAGE), "outside the pages"),
        ((0, PAGE, 73), "overlap"),
    ],
)
def test_impossible_allocations(path, entry, message):
    patch(remove_checksums(path), table_start(path), struct.pack("<QQQ", *entry))
    refusal(path, message)


@pytest.mark.parametrize("description", [[["", "|O"]], [["a", "O"]], "O", [["", "f4,O"]], [["", "<f3"]], {}, [[]], 1])
def test_array_types_are_plain_data(path, description):
    text = json.dumps(description).encode()
    patch(remove_checksums(path), ARRAY_ARGUMENTS + 256, u8(len(text)) + text)
    refusal(path, "description of its field 'array' is damaged")


def test_every_byte_of_the_tables_is_under_a_checksum(path):
    table, size = stored_allocations(path), path.stat().st_size
    pages_end = int(table["ptr"][-1] + table["size"][-1])
    original = path.read_bytes()
    for offset in [*range(40), *range(40, METADATA, 53), *range(METADATA, METADATA + 5 * ROW), *range(pages_end, size)]:
        patch(path, offset, bytes([original[offset] ^ 1]))
        with pytest.raises(DatasetError):
            Reader(path)
        patch(path, offset, original[offset : offset + 1])
    assert len(Reader(path)) == 5


def test_a_newer_block_of_checksums(path):
    patch(path, table_start(path) - 16, u8(4))
    refusal(path, "version 4.*upgrade")


@pytest.mark.parametrize(("num_samples", "start"), [(1 << 28, (1 << 34) - 15 * 24), (1 << 22, (1 << 34) - (72 << 22))])
def test_a_large_file_with_false_counts_takes_no_memory(path, num_samples, start):
    remove_checksums(path)
    os.truncate(path, 1 << 34)  # sparse
    patch(path, 8, u8(num_samples) + u8(start))
    patch(path, start, b"\xff" * 24)
    tracemalloc.start()
    try:
        refusal(path, "Copy or write the file again")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_damaged_value_is_named_when_it_is_read(path):
    flip(path, int(stored_allocations(path)["ptr"][3 * 3 + 1]))
    reader = Reader(path)
    data = np.fromfile(path, np.uint8)
    assert [reader.dataset.storage.is_intact(i, data, 0) for i in (2, 3, 4)] == [True, False, True]
    for check in (reader.__getitem__, lambda i: reader.dataset.read(np.array([0, i]))):
        check(2)
        check(4)
        with pytest.raises(DatasetError, match=r"a\.ffcv: sample 3 fails its checksum"):
            check(3)


def test_an_allocation_table_in_any_order(path):
    expected, table = Reader(path), stored_allocations(path)
    patch(remove_checksums(path), table_start(path), np.random.default_rng(0).permutation(table).tobytes())
    allocations = Reader(path).dataset.storage.allocations
    np.testing.assert_array_equal(allocations.table, table)
    assert allocations.sizes_of(expected.metadata["f1"]).tolist() == [12] * 5
    assert allocations.sizes_of(np.array([PAGE + 72, PAGE + 1, 0, 1 << 50, PAGE])).tolist() == [12, -1, -1, -1, 72]
    starts, ends = allocations.extents
    assert (starts.tolist(), (ends - starts).tolist()) == ([PAGE + 87 * i for i in range(5)], [87] * 5)


@pytest.mark.parametrize("stored_order", [(0, 1, 2, 3, 4), (3, 0, 4, 2, 1)])
def test_a_batchs_sizes_wherever_its_samples_are_stored(tmp_path, stored_order):
    samples = [(b"a" * (1 + i), b"b" * (11 + i)) for i in stored_order]
    reader = Reader(write(tmp_path / "a.ffcv", {"a": BytesField(), "b": BytesField()}, samples))
    sizes_for_batch, ids = reader.dataset.storage.allocations.sizes_for_batch, np.array([4, 0, 2, 2])
    for column, least in (("f0", 1), ("f1", 11)):
        pointers = reader.metadata[column]["ptr"][np.argsort(stored_order)][ids]
        assert sizes_for_batch(pointers, ids).tolist() == (least + ids).tolist()
        pointers[0] = 2**63 + 5
        assert sizes_for_batch(pointers, ids).tolist() == [-1, *(least + ids[1:])]


def test_a_reader_holds_little_for_each_sample(tmp_path):
    count = 20_000
    path = write(tmp_path / "a", {"blob": BytesField(), "label": IntField()}, [(b"x", 1)] * count)
    tracemalloc.start()
    try:
        reader = Reader(path)
        assert tracemalloc.get_traced_memory()[0] < 60 * len(reader)
    finally:
        tracemalloc.stop()
