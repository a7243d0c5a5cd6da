"""Checking values against their checksums while loading, and replacing bad samples."""

import numpy as np
import pytest

from ffcv_pipeline import DatasetWriter, Loader
from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BytesField, IntField, TextField
from ffcv_pipeline.reader import Reader

# Every size at which XXH3 takes another path, and around the ends of its stripes and blocks.
SIZES = [*range(260), *(size + step for size in (320, 1024, 1088, 2048, 5000) for step in (-1, 0, 1))]


def write(path, fields, samples):
    DatasetWriter(path, fields, num_workers=1, progress=False).from_indexed_dataset(samples)
    return path


def flip(path, sample, place=0, field="f0"):
    with open(path, "r+b") as file:
        file.seek(int(Reader(path).metadata[field]["ptr"][sample]) + place)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))


@pytest.fixture
def path(tmp_path):
    samples = [(bytes([number]) * 300, f"text {number}", number) for number in range(12)]
    return write(tmp_path / "a.ffcv", {"data": BytesField(), "text": TextField(), "label": IntField()}, samples)


@pytest.mark.filterwarnings("ignore:Another sample")
def test_values_of_every_size_are_hashed_as_by_xxhash(tmp_path):
    random = np.random.default_rng(0)
    path = write(tmp_path / "a.ffcv", {"data": BytesField()}, [(random.bytes(size),) for size in SIZES * 2])
    damaged = range(len(SIZES) + 1, 2 * len(SIZES), 7)
    for sample in damaged:
        flip(path, sample, int(random.integers(SIZES[sample - len(SIZES)])))
    loader = Loader(path, 50, drop_last=False, skip_bad=True)
    list(loader)
    assert loader.skipped == [(str(sample), "fails its checksum") for sample in damaged]


@pytest.mark.parametrize("os_cache", [True, False])
@pytest.mark.parametrize(("field", "pipelines"), [("f0", {}), ("f1", {"data": None})])
def test_a_flipped_bit_is_an_error_by_default(path, field, pipelines, os_cache):
    flip(path, 5, 2, field)
    loader = Loader(path, 4, pipelines=pipelines, os_cache=os_cache)
    for _ in range(2):
        batches = iter(loader)
        next(batches)
        with pytest.raises(DatasetError, match=r"a\.ffcv: sample 5 fails its checksum"):
            next(batches)
    assert len(list(Loader(path, 4, pipelines=pipelines, verify=False))) == 3


@pytest.mark.parametrize(("verify", "checks"), [(None, 1), (True, 3), (False, 0)])
def test_how_often_a_sample_is_checked(path, monkeypatch, verify, checks):
    from ffcv_pipeline.loader.engine.verifier import Verifier

    checked, mark_passed = [], Verifier.mark_passed
    monkeypatch.setattr(Verifier, "mark_passed", lambda self, ids: (checked.extend(ids), mark_passed(self, ids)))
    loader = Loader(path, 4, verify=verify)
    for _ in range(3):
        list(loader)
    assert sorted(checked) == sorted([*range(12)] * checks)


def test_skip_bad_takes_a_whole_sample_from_the_loaders_own(path):
    flip(path, 5)
    epochs = []
    for seed in (1, 2):
        loader = Loader(path, 3, indices=[4, 5, 6], seed=seed, skip_bad=True, with_indices=True, with_names=True)
        with pytest.warns(UserWarning, match="sample 5 fails its checksum"):
            [(data, texts, labels, ids, names)] = loader
        assert ids[[0, 2]].tolist() == [4, 6] and ids[1] in (4, 6)
        assert data[:, 0].tolist() == labels[:, 0].tolist() == ids.tolist() == list(map(int, names))
        assert texts == [f"text {name}" for name in names]
        epochs.append(names)
    assert epochs[0] == epochs[1]
    with pytest.warns(UserWarning, match="sample 5"), pytest.raises(DatasetError, match="sample 5 fails"):
        list(Loader(path, 1, indices=[5], skip_bad=True))
