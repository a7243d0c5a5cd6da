"""A list or a pattern is one dataset, and gives what one file of the same samples does."""

import os
import pickle
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from ffcv_pipeline import DatasetWriter, Loader
from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BoxesField, BytesField, FloatField, IntField, NDArrayField, RGBImageField
from ffcv_pipeline.fields.decoders import BytesDecoder
from ffcv_pipeline.format.extension import Shard
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.reader import Reader
from tests.loader.making import augmenting, samples
from tests.storage.numbered import labels, loading, write_numbered
from tests.support.limits import limited
from tests.writer.helpers import (
    TwoPartField,
    assert_same_values,
    every_field,
    every_value,
    flip,
    patch,
    remove_checksums,
    write,
)

CUTS = (0, 5), (5, 6), (6, 30), (30, 48)
either_store = pytest.mark.parametrize("os_cache", [True, False])


def write_cut(folder, fields, values, cuts=CUTS):
    return [write(folder / f"part-{first}.ffcv", fields, values[first:last], workers=1) for first, last in cuts]


@pytest.fixture(scope="module")
def photos(tmp_path_factory, pictures):
    """One file, and the same in parts, of which one has no checksums."""
    folder = tmp_path_factory.mktemp("photos")
    fields, values = {"image": RGBImageField("jpg"), "label": IntField()}, list(zip(pictures, range(48), strict=True))
    parts = write_cut(folder, fields, values)
    remove_checksums(parts[2])
    return write(folder / "whole.ffcv", fields, values), parts


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbered")
    return [write_numbered(folder / f"{number}.ffcv", range(40 * number, 40 * number + 40)) for number in range(4)]


@pytest.fixture
def three(originals, tmp_path):
    return [Path(shutil.copy(path, tmp_path)) for path in originals[:3]]


@either_store
@pytest.mark.parametrize("order", [OrderOption.SEQUENTIAL, OrderOption.RANDOM, OrderOption.QUASI_RANDOM])
def test_the_batches_are_those_of_one_file(photos, order, os_cache):
    whole, parts = photos
    for ranks in ({}, {"rank": 1, "world_size": 3}):
        one = augmenting(whole, order=order, **ranks)
        several = augmenting(str(whole.parent / "part-*.ffcv"), order=order, os_cache=os_cache, **ranks)
        assert several.reader.files == list(map(str, parts))  # 5 and 6 come before 30.
        assert [samples(several), samples(several)] == [samples(one), samples(one)]


def test_resuming_and_pickling(photos, tmp_path, monkeypatch):
    whole, parts = photos
    copies = [shutil.copy(part, tmp_path) for part in parts]
    loader, expected = augmenting(parts), samples(augmenting(whole))
    next(batches := iter(loader)), next(batches)
    monkeypatch.chdir(tmp_path)
    resumed = augmenting("part-*")
    resumed.load_state_dict(loader.state_dict())
    pickled = pickle.dumps(resumed)
    shutil.copy(parts[0], "part-99.ffcv")  # The copy keeps the files that the pattern found.
    monkeypatch.chdir(whole.parent.parent)
    assert samples(pickle.loads(pickled)) == samples(resumed) == expected[2:]
    for other in (copies[::-1], copies[:3]):
        with pytest.raises(ValueError, match="dataset"):
            augmenting(other).load_state_dict(loader.state_dict())
    assert Reader([whole]).fingerprint == Reader(whole).fingerprint


def test_every_kind_of_field(tmp_path):
    values = [every_value(i) for i in range(12)]
    values[7] = (*values[7][:3], np.empty(0, np.uint8), *values[7][4:])
    parts = write_cut(tmp_path, every_field(), values, [(0, 5), (5, 12)])
    reader = Reader(parts)
    for index, expected in enumerate(values):
        assert_same_values(reader[index], expected)
    [one], [several] = (Loader(names, 12) for names in (write(tmp_path / "whole", every_field(), values), parts))
    assert all(np.array_equal(*pair) for pair in zip(one, several, strict=True))


def test_a_file_that_ffcv_wrote_among_ours(ffcv, tmp_path):
    from ffcv import fields
    from ffcv.writer import DatasetWriter as TheirWriter

    values = [every_value(i) for i in range(8)]
    TheirWriter(str(tmp_path / "b"), every_field(fields), num_workers=1).from_indexed_dataset(values[4:])
    DatasetWriter(tmp_path / "a", every_field(), num_workers=1, class_names=["x"]).from_indexed_dataset(values[:4])
    reader = Reader(tmp_path / "?")
    assert reader.class_names == ["x"]
    for index, expected in enumerate(values):
        assert_same_values(reader[index], expected)


@either_store
def test_a_custom_field_with_pointers_of_its_own(tmp_path, os_cache):
    values = [((bytes([i] * 3), bytes([1] * (i + 1))), i) for i in range(48)]
    parts, classes = write_cut(tmp_path, {"pair": TwoPartField(), "id": IntField()}, values), {"pair": TwoPartField}
    count = 0
    for sums, ids in Loader(parts, 16, os_cache=os_cache, order=OrderOption.RANDOM, custom_fields=classes):
        assert np.asarray(sums).tolist() == [[3 * i, i + 1] for i in ids.ravel().tolist()]
        count += len(ids)
    assert count == 48 and Reader(parts, classes)[40][0].tolist() == [120, 41]


class Reversed(BytesField):
    @staticmethod
    def from_binary(binary):
        return Reversed()

    def encode(self, destination, value, malloc):
        super().encode(destination, value[::-1], malloc)


def test_a_custom_field_with_a_built_in_decoder(tmp_path):
    parts = write_cut(tmp_path, {"x": Reversed()}, [(bytes([i, 0]),) for i in range(8)], [(0, 3), (3, 8)])
    [(batch,)] = Loader(parts, 8, custom_fields={"x": Reversed}, pipelines={"x": [BytesDecoder()]})
    assert batch.tolist() == [[0, i] for i in range(8)]


def test_a_pointer_that_escapes_notice_fails_rather_than_read_the_first_file(three):
    class Remembering(BytesDecoder):
        def generate_code(self):
            read, pointer = self.memory_read, Reader(three[1]).metadata["f0"][0]
            return lambda ids, memory, metadata, storage: read(pointer, storage)

        def declare_state_and_memory(self, state):
            return replace(state, jit_mode=False, shape=(), dtype=np.dtype("u1")), None

    with pytest.raises(ValueError, match="no stored value starts at that pointer"):
        list(Loader(three, 4, pipelines={"data": PipelineSpec("data", Remembering(), [])}))


def test_names(originals, tmp_path):
    folder = tmp_path / "set[1]"
    folder.mkdir()
    for original, name in zip(originals, ["a[0].ffcv", "a0.ffcv", "a1.ffcv", "a2.0123abcd.partial"], strict=True):
        shutil.copy(original, folder / name)
    (folder / "also a folder").mkdir()
    assert Reader(folder / "a[0].ffcv")[0][1] == 0
    assert Reader(folder / "a[01].ffcv").files == [str(folder / "a0.ffcv"), str(folder / "a1.ffcv")]
    assert len(Reader(folder / "a*")) == len(Reader((folder / "a?.ffcv", os.fsencode(originals[0])))) == 120
    (tmp_path / "link").symlink_to(originals[0])
    for names, error, message in [
        ([], DatasetError, "list of dataset files is empty"),
        (folder / "b*", FileNotFoundError, r"No file has this name or matches it.*b\*"),
        ([originals[0], folder / "b"], FileNotFoundError, r"set\[1\]/b"),
        ([folder / "a0.ffcv", folder / "a?.ffcv"], DatasetError, r"a0\.ffcv is named twice"),
        ([originals[0], tmp_path / "link"], DatasetError, r"link is named twice, once as .*0\.ffcv"),
        (folder, DatasetError, r"is a folder.*\*\.ffcv"),
        (Path("s3://bucket/a.ffcv"), FileNotFoundError, "Give it as text: 's3://bucket/a.ffcv'"),
    ]:
        with pytest.raises(error, match=message):
            Reader(names)


IMAGE = np.zeros((4, 4, 3), np.uint8)
BOXED = {"image": RGBImageField(), "x": BoxesField("image")}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (({"x": IntField()}, (1,), None), ({"y": IntField()}, (1,), None), r"x \(int\), the second y \(int\)"),
        (({"x": IntField()}, (1,), None), ({"x": FloatField()}, (1,), None), r"x \(int\), the second x \(float\)"),
        (({"x": IntField()}, (1,), ["a", "b"]), ({"x": IntField()}, (1,), ["a", "c"]), "label 1 is 'b' .* is 'c'"),
        (({"x": IntField()}, (0,), ["a"]), ({"x": IntField()}, (0,), ["a", "c"]), "label 1 has no class name"),
        (
            ({"x": NDArrayField(np.int32, (2,))}, (np.zeros(2, "i4"),), None),
            ({"x": NDArrayField(np.float32, (2,))}, (np.zeros(2, "f4"),), None),
            "'x' have different arguments",
        ),
        ((BOXED, (IMAGE, [[0, 0, 2, 2]]), None), (BOXED, (IMAGE, [[0, 0, 2, 2, 7]]), None), "'x': it has 5 numbers"),
    ],
)
def test_files_that_disagree_are_refused_by_name(tmp_path, first, second, message):
    for name, (fields, sample, class_names) in (("one", first), ("other", second)):
        DatasetWriter(tmp_path / name, fields, num_workers=1, class_names=class_names).from_indexed_dataset([sample])
    with pytest.raises(DatasetError, match=f"other cannot be one dataset.*{message}"):
        Reader([tmp_path / "one", tmp_path / "other"])


def test_shards_must_all_be_there_once(tmp_path, monkeypatch):
    from ffcv_pipeline.format.extension import Description

    def shard(name, index, count, conversion):
        stored = Description(shard=Shard(index, count, conversion)).to_bytes()
        with monkeypatch.context() as patching:
            patching.setattr(Description, "to_bytes", lambda self: stored)
            return write_numbered(tmp_path / name, [index])

    a, b, c = (shard(f"s{index}", index, 3, "one") for index in range(3))
    stranger, extra = shard("stranger", 1, 3, "another"), write_numbered(tmp_path / "extra", [9])
    assert [label for _, label in Reader([c, extra, a, b])] == [0, 9, 1, 2]
    for names, message in [
        ([a, c], "s0 is shard 0 of 3, but shard 1 is missing. .*--shard 1/3"),
        ([b], "shards 0, 2 are missing"),
        (b, "s1 is shard 1 of 3, but shards 0, 2 are missing"),
        (str(b), "shards 0, 2 are missing"),
        (tmp_path / "s[2-9]", "shards 0, 1 are missing"),
        ([a, b, c, shutil.copy(b, tmp_path / "copy")], "s1 and .*copy are both shard 1 of 3"),
        ([a, stranger, c], "shard 1 is missing. .*stranger is from another conversion"),
        ([shard("vast", 0, 10**15, "one")], "shards 1, 2, .* more are missing"),
    ]:
        with pytest.raises(DatasetError, match=message):
            Reader(names)
    with pytest.raises(DatasetError, match="shards 0, 2 are missing"):
        loading(b)


@either_store
def test_damage_is_laid_to_the_right_file_and_sample(three, os_cache):
    flip(three[1], int(Reader(three[1]).metadata["f0"][7]))
    remove_checksums(three[2])
    message = r"1\.ffcv: sample 7, which is sample 47 of the dataset, fails its checksum"
    with pytest.warns(UserWarning, match=r"2\.ffcv has no checksums"), pytest.raises(DatasetError, match=message):
        list(loading(three, verify=True, os_cache=os_cache))
    with pytest.raises(DatasetError, match=r"1\.ffcv: sample 7 fails its checksum"):
        Reader(three)[47]


@either_store
@pytest.mark.parametrize(
    "change",
    [
        lambda path, other: patch(path, 0, other.read_bytes()),
        lambda path, other: os.replace(shutil.copy(other, f"{path}.new"), path),
        lambda path, other: os.truncate(path, 100),
        lambda path, other: path.unlink(),
    ],
    ids=["overwritten", "replaced", "truncated", "deleted"],
)
def test_a_file_that_changes_gives_no_wrong_sample(three, originals, os_cache, change):
    loader = loading(three, 4, order=OrderOption.SEQUENTIAL, os_cache=os_cache)
    os.replace(shutil.copy(three[1], f"{three[1]}.new"), three[1])  # The same bytes are no change.
    assert len(labels(loader)) == 30
    batches, given = iter(loader), []
    next(batches)
    change(three[2], originals[3])
    with pytest.raises(DatasetError, match=r"2\.ffcv (has been replaced or|can no longer be read)"):
        for batch in batches:
            given += labels([batch])[0]
    assert given == list(range(4, 4 + len(given))) and len(given) <= 76


def test_a_thousand_files_within_few_descriptors(tmp_path):
    data = write_numbered(tmp_path / "first", [1, 2], size=8).read_bytes()
    for number in range(1000):
        with open(tmp_path / f"{number}.ffcv", "wb") as file:  # Without the zeros before the first page.
            file.write(data[:4096])
            file.seek(1 << 21)
            file.write(data[1 << 21 :])
    with limited(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + 64):
        reader = Reader(tmp_path / "*.ffcv")
        loaders = [loading(reader, 500, os_cache=os_cache) for os_cache in (True, False)]
        assert [sum(map(sum, labels(loader))) for loader in loaders] == [3000, 3000]
        batches = iter(loading(reader, 1000, order=OrderOption.SEQUENTIAL))
        store = loaders[0]._resources.prefetcher.store
        region = store._whole
        os.truncate(tmp_path / "777.ffcv", 0)
        assert region.data[region.offsets[777] + (1 << 21)] == 0  # Unguarded, this kills the process.
        for use in (lambda: list(batches), lambda: store.check(np.array([0]))):
            with pytest.raises(DatasetError, match=r"777\.ffcv has been replaced or truncated"):
                use()
