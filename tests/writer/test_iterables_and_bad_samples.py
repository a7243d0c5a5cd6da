"""`from_iterable`, images given as paths or bytes, and `skip_bad`."""

import io

import numpy as np
import pytest
from PIL import Image

from ffcv_pipeline.errors import ConfigError, WriteError
from ffcv_pipeline.fields import BoxesField, BytesField, IntField, RGBImageField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.writer import DatasetWriter, feed
from tests.writer.helpers import PAGE, Lazy, TwoPartField, picture, write


def encoded(number, kind="JPEG"):
    data = io.BytesIO()
    Image.fromarray(picture(number)).save(data, kind)
    return data.getvalue()


@pytest.mark.parametrize("custom", [False, True])
def test_an_iterable_gives_the_file_that_a_list_gives(tmp_path, monkeypatch, custom):
    monkeypatch.setattr(feed, "_BYTES_A_FILE", 100_000)
    fields = {"image": RGBImageField("proportion"), "more": TwoPartField() if custom else BytesField()}
    samples = [(picture(i), (b"a" * i, b"b") if custom else bytes(i % 3 * 40_000)) for i in range(120)]

    def reusing_one_array():
        pixels = picture(0)
        for image, more in samples:
            pixels[:] = image
            yield pixels, more

    writer = DatasetWriter(tmp_path / "a", fields, PAGE, 3)
    writer.from_iterable(reusing_one_array())
    assert (tmp_path / "a").read_bytes() == write(tmp_path / "b", fields, samples).read_bytes()
    assert (writer.num_samples, len(list(tmp_path.iterdir()))) == (120, 2)


def failing():
    yield (1,)
    raise KeyError("gone")


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (failing, "sample 1: the iterable raised KeyError"),
        (lambda: iter([]), "no samples"),
        (lambda: iter([(1,), (2,), ("x",)]), "sample 2: field 'n'"),
        (lambda: iter([(lambda: 0,)]), "sample 0: it cannot be pickled"),
        (lambda: failing, "samples is a function"),
    ],
)
def test_an_iterable_that_fails_leaves_nothing(tmp_path, samples, message):
    with pytest.raises((WriteError, ConfigError), match=message):
        DatasetWriter(tmp_path / "a", {"n": IntField()}, num_workers=1).from_iterable(samples())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_path_or_bytes_give_what_pillow_opens(tmp_path, kind):
    path, box = tmp_path / "é.img", [[2, 4, 20, 30]]
    path.write_bytes(encoded(0, kind))
    fields = {"image": RGBImageField(max_resolution=28), "boxes": BoxesField()}
    images = [Image.open(path), path, str(path), path.read_bytes(), bytearray(path.read_bytes())]
    expected, *others = Reader(write(tmp_path / "a", fields, [(image, box) for image in images], workers=1))
    for image, boxes in others:
        np.testing.assert_array_equal(image, expected[0])
        assert boxes.tolist() == [[1, 2, 10, 15]]


@pytest.mark.parametrize("method", ["from_indexed_dataset", "from_iterable"])
def test_bad_samples_are_skipped_and_listed(tmp_path, method):
    images = [encoded(0), encoded(1)[:700], tmp_path / "absent.jpg", encoded(3), tmp_path]
    writer = DatasetWriter(tmp_path / "a", {"image": RGBImageField(), "n": IntField()}, num_workers=2, skip_bad=True)
    with pytest.warns(UserWarning, match="Skipped 3 bad sample.*sample 1") as caught:
        getattr(writer, method)([(image, number) for number, image in enumerate(images)])
    assert caught[0].filename == __file__
    reader = Reader(tmp_path / "a")
    assert [number for _, number in reader] == [0, 3] and writer.num_samples == 2
    assert [name for name, _ in writer.skipped] == ["sample 1", "sample 2", "sample 4"]
    assert "truncated" in writer.skipped[0][1] and "absent.jpg" in writer.skipped[1][1]
    assert reader.dataset.storage.description.skipped == [list(pair) for pair in writer.skipped]


def test_a_dataset_that_raises_is_skipped_but_a_lack_of_memory_is_not(tmp_path):
    writer = DatasetWriter(tmp_path / "a", {"n": IntField()}, num_workers=1, skip_bad=True)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        writer.from_indexed_dataset(Lazy(3, lambda i: (6 // i,)))
    assert list(Reader(tmp_path / "a")) == [(6,), (3,)]
    with pytest.raises(WriteError, match="All were bad"):
        writer.from_indexed_dataset(Lazy(3, lambda i: 1 // 0))
    with pytest.raises(WriteError, match="memory ran out"):
        writer.from_indexed_dataset(Lazy(3, lambda i: (len(bytearray(i << 60)),)))


@pytest.mark.parametrize("pack", [lambda path: path, lambda path: (str(path),), lambda path: {"image": path}])
def test_a_path_is_read_before_the_generator_moves_on(tmp_path, pack):
    def downloads():
        for shade in range(20):
            Image.new("RGB", (4, 4), (shade, 0, 0)).save(tmp_path / "download.png")
            yield pack(tmp_path / "download.png")
        (tmp_path / "download.png").unlink()

    DatasetWriter(tmp_path / "a", {"image": RGBImageField()}, num_workers=1).from_iterable(downloads())
    assert [image[0, 0, 0] for (image,) in Reader(tmp_path / "a")] == list(range(20))
