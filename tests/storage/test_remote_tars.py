"""Tar files behind URLs are loaded in place, through the same windows and disk cache as converted files."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.reader import Reader
from tests.in_place.photos import encoded, epoch, loading, same
from tests.sources.layouts import put, tar_bytes


@pytest.fixture(scope="module")
def shards(running_bucket, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(2):
        members = []
        for key in range(8 * shard, 8 * shard + 8):
            image = encoded(key, "PNG" if key == 3 else "JPEG", size=(200, 300), quality=98)
            members += [(f"{key}.jpg", image), (f"{key}.cls", b"%d" % (key % 3)), (f"{key}.txt", b"text %d" % key)]
        running_bucket.put(put(folder / f"train-{shard}.tar", tar_bytes(members)), f"wds/train-{shard}.tar")
    return folder


def batches(reader, **arguments):
    return epoch(loading(reader, order=OrderOption.QUASI_RANDOM, with_names=True, **arguments))


@pytest.mark.parametrize("options", [{}, {"text_column": "txt", "val_fraction": 0.3}])
def test_they_give_the_batches_of_a_local_copy(bucket, shards, options):
    expected = batches(Reader(shards, **options))
    signed = [bucket.over_http(f"s3://data/wds/train-{shard}.tar") + "?token=hunter2" for shard in range(2)]
    for source in ("s3://data/wds/train-*.tar", "s3://data/wds/train-{0..1}.tar", signed):
        reader = Reader(source, **options)
        assert same(batches(reader), expected) and "hunter2" not in repr(reader)
    assert (pickle.loads(pickle.dumps(reader))[5][0] == Reader(shards, **options)[5][0]).all()


def test_the_index_takes_one_pass_and_the_cache_serves_later_epochs(bucket, shards, tmp_path, monkeypatch):
    monkeypatch.setenv("FFCV_PIPELINE_CACHE", str(tmp_path / "user"))
    size, url = sum(path.stat().st_size for path in shards.iterdir()), "s3://data/wds/train-*.tar"
    Reader(url)
    first_pass = bucket.proxy.fetched
    bucket.proxy.reset()
    reader = Reader(url, cache_dir=tmp_path / "cache")
    assert 0.5 * size < first_pass - bucket.proxy.fetched < 1.2 * size
    expected = batches(reader)
    bucket.proxy.reset()
    assert same(batches(reader), expected) and bucket.proxy.fetched == 0
    part = {"split": "val", "val_fraction": 0.5}
    assert same(batches(Reader(url, cache_dir=tmp_path / "cache", **part)), batches(Reader(shards, **part)))


def test_a_folder_on_a_server_needs_a_pattern_or_a_copy(bucket, shards):
    with pytest.raises(DatasetError, match=r"is a folder.*pattern.*ffcv-pipeline write"):
        Reader("s3://data/wds")


@pytest.mark.filterwarnings("ignore:.*only one class")
def test_deep_images_need_their_range(bucket, tmp_path):
    data = io.BytesIO()
    Image.fromarray(np.full((4, 4), 4095, np.uint16)).save(data, "PNG")
    url = bucket.put(put(tmp_path / "a.tar", tar_bytes([("1.png", data.getvalue()), ("1.cls", b"0")])), "deep/a.tar")
    with pytest.raises(ConfigError, match=r"16 bits.*pixel_range=\(0, 4095\)"):
        epoch(loading(url, order=OrderOption.SEQUENTIAL, skip_bad=True))
    assert (Reader(url, pixel_range=(0, 4095))[0][0] == 255).all()
