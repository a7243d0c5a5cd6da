"""Values are converted where nothing is ambiguous. Otherwise the error names the sample and the field."""

import numpy as np
import pytest
import torch
from PIL import Image

from ffcv_pipeline.errors import ConfigError, WriteError
from ffcv_pipeline.fields import (
    BytesField,
    FloatField,
    IntField,
    JSONField,
    NDArrayField,
    RGBImageField,
    TorchTensorField,
)
from ffcv_pipeline.reader import Reader
from tests.writer.helpers import TwoPartField, assert_same_values, picture, write

RGB = picture(0)
GREY = RGB[:, :, 0]
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3) / 3
RECORD = np.array([(1, [2.0, 3.0])], [("a", "<i2"), ("b", "<f4", (2,))])
matrix_field = NDArrayField(np.float32, (2, 3))


def as_pillow(mode):
    image = Image.fromarray(RGB).convert(mode)
    return RGBImageField(), image, np.asarray(image.convert("RGB"))


CONVERTED = [
    (IntField(), np.uint8(200), 200),
    (IntField(), 3.0, 3),
    (IntField(), torch.tensor([4]), 4),
    (IntField(), b"12", 12),
    (IntField(), True, 1),
    (FloatField(), 2, 2.0),
    (FloatField(), torch.tensor(0.5, requires_grad=True), 0.5),
    (BytesField(), "é", np.array([0xC3, 0xA9], np.uint8)),
    (BytesField(), b"", np.array([], np.uint8)),
    (BytesField(), [1, 255], np.array([1, 255], np.uint8)),
    (JSONField(), {"a": np.arange(2), "b": np.float32(0.5), "c": "\0"}, {"a": [0, 1], "b": 0.5, "c": "\0"}),
    (matrix_field, np.arange(6).reshape(2, 3) / 3, MATRIX),
    (matrix_field, np.asfortranarray(MATRIX), MATRIX),
    (matrix_field, MATRIX.astype(">f4"), MATRIX),
    (matrix_field, MATRIX[None], MATRIX),
    (matrix_field, MATRIX.ravel(), MATRIX),
    (matrix_field, torch.from_numpy(MATRIX), MATRIX),
    (NDArrayField("u1", 2), [3.0, 255.0], np.array([3, 255], np.uint8)),
    (NDArrayField("f2", ()), 1.5, np.array(1.5, np.float16)),
    (NDArrayField(RECORD.dtype, 1), RECORD, RECORD),
    (TorchTensorField(torch.bool, (2,)), np.array([0, 1]), torch.tensor([False, True])),
    (TorchTensorField(torch.float32, (3, 2)), torch.from_numpy(MATRIX).T, torch.from_numpy(MATRIX).T),
    (RGBImageField(), GREY, np.dstack([GREY] * 3)),
    (RGBImageField(), GREY[:, :, None], np.dstack([GREY] * 3)),
    (RGBImageField(background=None), np.dstack([RGB, GREY]), RGB),
    (RGBImageField(), RGB[::2, ::-1], RGB[::2, ::-1]),
    (RGBImageField(), Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
    *map(as_pillow, ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr"]),
]

REFUSED = [
    (IntField(), 1, 2.5, "whole number"),
    (IntField(), 1, 1 << 63, "64-bit"),
    (IntField(), 1, "cat", "expected an integer"),
    (IntField(), 1, None, "expected an integer"),
    (IntField(), 1, [1, 2], "NDArrayField"),
    (FloatField(), 1, 1j, "real number"),
    (BytesField(), b"", np.array([256]), "256 cannot be stored as uint8"),
    (BytesField(), b"", np.zeros((2, 2), np.uint8), "1-D"),
    (JSONField(), 1, {1, 2}, "type set"),
    (matrix_field, MATRIX, MATRIX.T, r"expected shape \(2, 3\), got \(3, 2\)"),
    (matrix_field, MATRIX, MATRIX[0], "expected shape"),
    (matrix_field, MATRIX, np.full((2, 3), 1e300), "cannot be stored as float32"),
    (matrix_field, MATRIX, MATRIX * 1j, "got complex"),
    (NDArrayField("i4", 1), [1], [0.5], "0.5 cannot be stored"),
    (NDArrayField("i4", 1), [1], [np.nan], "nan cannot be stored"),
    (NDArrayField("u8", 1), [1], [-1], "-1 cannot be stored"),
    (RGBImageField(), RGB, RGB / 255, "expected uint8"),
    (RGBImageField(), RGB, torch.from_numpy(RGB).permute(2, 0, 1), "last axis"),
    (RGBImageField(), RGB, RGB[:0], "shape"),
    (RGBImageField(), RGB, "cat.jpg", "cannot read the image cat.jpg"),
    (RGBImageField(), RGB, np.zeros((1, 70_000, 3), np.uint8), "maximum resolution"),
    (TwoPartField(), (b"", b""), (b"", b"", b""), "IndexError"),
]


@pytest.mark.parametrize(("field", "given", "expected"), CONVERTED, ids=lambda value: type(value).__name__)
def test_converted(tmp_path, field, given, expected):
    reader = Reader(write(tmp_path / "a", {"x": field}, [(given,)]))
    assert_same_values(reader[0], (expected,))


@pytest.mark.parametrize(("field", "good", "bad", "cause"), REFUSED, ids=lambda value: type(value).__name__)
def test_refused(tmp_path, field, good, bad, cause):
    with pytest.raises(WriteError, match=f"sample 2: field 'x': .*{cause}"):
        write(tmp_path / "a", {"label": IntField(), "x": field}, [(0, good), (1, good), (2, bad)], indices=[0, 2])
    assert not list(tmp_path.iterdir())


def test_samples_that_are_not_tuples(tmp_path):
    pair = {"a": FloatField(), "b": IntField()}
    assert_same_values(Reader(write(tmp_path / "a", {"x": matrix_field}, [MATRIX]))[0], (MATRIX,))
    assert list(Reader(write(tmp_path / "a", {"x": JSONField()}, [{"k": 1}, [1, 2]]))) == [({"k": 1},), ([1, 2],)]
    assert list(Reader(write(tmp_path / "a", pair, [{"b": 1, "a": 2, "c": 3}, [3, 4], np.array([5, 6])]))) == [
        (2.0, 1),
        (3.0, 4),
        (5.0, 6),
    ]


@pytest.mark.parametrize(
    ("sample", "given"),
    [(MATRIX, "a bare ndarray"), ((MATRIX,), "1 value"), ((MATRIX, 1, 2), "3 value"), ({"x": MATRIX}, "the keys")],
)
def test_samples_that_do_not_match_the_fields(tmp_path, sample, given):
    with pytest.raises(WriteError, match=rf"sample 0: .*each field \(x, label\), got {given}"):
        write(tmp_path / "a", {"x": matrix_field, "label": IntField()}, [sample])


def test_a_tensor_type_that_the_format_lacks():
    with pytest.raises(ConfigError, match="bfloat16"):
        TorchTensorField(torch.bfloat16, (2,))


def test_unpacking_json():
    rows = np.array([list(b'{"a": 1}\0\0'), list(b"[]\0".ljust(10, b"\0"))], np.uint8)
    assert JSONField.unpack(rows) == JSONField.unpack(torch.from_numpy(rows)) == [{"a": 1}, []]
    assert JSONField.unpack(rows[0]) == {"a": 1}
