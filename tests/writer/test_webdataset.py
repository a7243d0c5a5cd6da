"""DatasetWriter.from_webdataset."""

import numpy as np
import pytest
import webdataset

from ffcv_pipeline.errors import WriteError
from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.writer import DatasetWriter
from tests.writer.helpers import TwoPartField, picture

FIELDS = {"image": RGBImageField(), "label": IntField()}


@pytest.fixture
def shards(tmp_path):
    paths = [str(tmp_path / f"shard-{number}.tar") for number in range(4)]
    for path, labels in zip(paths, [range(7), range(0), range(7, 9), range(9, 20)], strict=True):
        with webdataset.TarWriter(path) as shard:
            for label in labels:
                shard.write({"__key__": f"{label:04}", "png": picture(label), "cls": label})
    return paths


def decoded(dataset):
    return dataset.decode("rgb8").to_tuple("png", "cls")


def test_samples_come_in_order_for_any_number_of_workers(tmp_path, shards):
    for workers in (1, 3):
        DatasetWriter(tmp_path / "out" / f"{workers}", FIELDS, num_workers=workers).from_webdataset(shards, decoded)
    one, three = sorted((tmp_path / "out").iterdir())
    assert one.read_bytes() == three.read_bytes()
    assert [label for _, label in Reader(one)] == list(range(20))
    np.testing.assert_array_equal([image for image, _ in Reader(one)], [picture(label) for label in range(20)])


def test_a_pipeline_may_drop_and_multiply_samples(tmp_path, shards):
    def pipeline(dataset):
        return ((label, (b"a", b"bc")) for _, label in decoded(dataset) if label % 2 for _ in range(300))

    DatasetWriter(tmp_path / "a", {"label": IntField(), "own": TwoPartField()}).from_webdataset(shards, pipeline)
    labels = Reader(tmp_path / "a", {"own": TwoPartField}).metadata["f0"]
    assert labels.tolist() == np.repeat(range(1, 20, 2), 300).tolist()


@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda image: image / 2, "field 'image': expected uint8"), (lambda _: 1 / 0, "ZeroDivision")]
)
def test_a_failure_names_the_shard_and_the_sample(tmp_path, shards, spoil, cause):
    def pipeline(dataset):
        return ((spoil(image) if label == 11 else image, label) for image, label in decoded(dataset))

    with pytest.raises(WriteError, match=rf"sample 2 of the shard .*shard-3\.tar: {cause}"):
        DatasetWriter(tmp_path / "out" / "a", FIELDS).from_webdataset(shards, pipeline)
    assert not list((tmp_path / "out").iterdir())


def test_a_missing_shard(tmp_path, shards):
    with pytest.raises(WriteError, match=r"absent\.tar"):
        DatasetWriter(tmp_path / "a", FIELDS).from_webdataset([*shards, tmp_path / "absent.tar"], decoded)
