"""`write --lossless` and `RGBImageField("lossless")`."""

import io
import struct

import numpy as np
import pytest
import typer
from PIL import Image, ImageOps
from typer.testing import CliRunner

from ffcv_pipeline import DatasetWriter, Loader
from ffcv_pipeline.cli.write import command
from ffcv_pipeline.errors import ConfigError, DatasetError, WriteError
from ffcv_pipeline.fields import BoxesField, MaskField, RGBImageField
from ffcv_pipeline.fields.decoders import RandomResizedCropRGBImageDecoder, ResizeRGBImageDecoder
from ffcv_pipeline.inspection.summary import summarise
from ffcv_pipeline.inspection.verification import Verification
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.transforms import RandomHorizontalFlip
from tests.kernels.calling import SAMPLINGS, jpeg_of, saved, textured, with_orientation
from tests.sources.command import write

IMAGE = textured(150, 220)
BASELINE = [
    *(jpeg_of(IMAGE, sampling, 95, optimise=True) for sampling in SAMPLINGS),
    *(with_orientation(jpeg_of(IMAGE, "444"), tag) for tag in range(2, 9)),
    with_orientation(jpeg_of(IMAGE, restart=1), 6),
    jpeg_of(IMAGE, "422", restart=14),
    jpeg_of(IMAGE, quality=10),
    jpeg_of(IMAGE) + b"a motion photo's video \xff\xda\x17",
    jpeg_of(IMAGE[:9, :9]),
    jpeg_of(IMAGE)[:-2] + b"\1\2\3\xff\xd9",
]
OTHERS = [
    saved(Image.fromarray(IMAGE), "PNG"),
    with_orientation(saved(Image.fromarray(IMAGE), "JPEG", progressive=True), 8),
    saved(Image.fromarray(IMAGE).convert("CMYK"), "JPEG"),
]


def as_stored(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def as_viewed(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def folder_of(root, files):
    for number, data in enumerate(files):
        (root / f"class{2 * number // len(files)}").mkdir(parents=True, exist_ok=True)
        (root / f"class{2 * number // len(files)}" / f"{number:03}.jpg").write_bytes(data)
    return root


def stored_values(reader):
    batch = reader.dataset.read(np.arange(len(reader)))
    return [batch.value(row["data_ptr"]).tobytes() for row in batch.rows["image"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("photos"), BASELINE + OTHERS)


@pytest.fixture(scope="module")
def packed(folder, tmp_path_factory):
    return write(folder, tmp_path_factory.mktemp("packed") / "a.ffcv", lossless=True, workers=2)


def batches(source):
    """In a folder the views share a scan, and in a lossless file they use the index."""
    views = {
        "image": [RandomResizedCropRGBImageDecoder((24, 32)), RandomHorizontalFlip()],
        "luma": PipelineSpec("image", RandomResizedCropRGBImageDecoder((16, 16), channels=1)),
        "padded": PipelineSpec("image", ResizeRGBImageDecoder((40, 40), keep_aspect=True)),
    }
    loader = Loader(source, 7, 2, seed=3, drop_last=False, pipelines=views)
    return [[np.asarray(part) for part in batch] for _ in range(3) for batch in loader]


def test_it_gives_the_folders_batches_bit_for_bit(folder, packed):
    np.testing.assert_equal(batches(packed), batches(folder))


def test_jpegs_keep_their_bytes_and_other_images_are_raw(packed):
    values = stored_values(packed)
    assert all(
        value.startswith(jpeg) and len(value) <= 1.1 * len(jpeg) for value, jpeg in zip(values, BASELINE, strict=False)
    )
    assert len(values[0]) > 1.02 * len(BASELINE[0])
    assert values[len(BASELINE) :] == [as_viewed(data).tobytes() for data in OTHERS]
    np.testing.assert_equal([image for image, _ in packed], [as_viewed(data) for data in BASELINE + OTHERS])
    summary = summarise(packed.files)["fields"]["image"]
    assert (summary["lossless"], summary["jpeg"], summary["raw"]) == (True, len(BASELINE), len(OTHERS))
    assert list(Verification(packed.files).problems()) == []


def test_a_small_file_grows_little_and_older_releases_refuse_it(tmp_path):
    photos = [jpeg_of(textured(300 + number, 400), "444") for number in range(8)]
    write(folder_of(tmp_path / "photos", photos), tmp_path / "a.ffcv", lossless=True)
    data = (tmp_path / "a.ffcv").read_bytes()
    assert len(data) < 1.1 * sum(map(len, photos))
    (table,) = struct.unpack_from("<Q", data, 16)
    assert struct.unpack_from("<Q", data, table - 16) == (3,)


@pytest.mark.parametrize("os_cache", [True, False])
def test_ffcv_reads_it_with_turned_photos_as_they_are_stored(tmp_path, monkeypatch, os_cache):
    ffcv = pytest.importorskip("ffcv", reason="FFCV is the oracle here. Install it with `make ffcv`.")
    monkeypatch.setattr(ffcv.pipeline.compiler.Compiler, "is_enabled", False)
    files = [*BASELINE[:-2], OTHERS[0]]  # FFCV's plain decoder wants one size.
    write(folder_of(tmp_path / "photos", files), tmp_path / "a.ffcv", lossless=True)
    loaded = [images[0].numpy().copy() for images, _ in ffcv.Loader(str(tmp_path / "a.ffcv"), 1, 1, os_cache=os_cache)]
    for image, data in zip(loaded, files, strict=True):
        assert np.abs(image.astype(int) - as_stored(data)).mean() < 4  # It doubles chroma in a quicker way.


def test_photos_stay_as_stored_if_asked(folder, tmp_path):
    reader = write(folder, tmp_path / "a.ffcv", lossless=True, upright=False)
    np.testing.assert_equal([image for image, _ in reader], [as_stored(data) for data in BASELINE + OTHERS])
    np.testing.assert_equal(batches(reader), batches(Reader(folder, upright=False)))


def test_it_joins_a_file_that_is_not_lossless(packed, tmp_path):
    usual = write(folder_of(tmp_path / "photos", BASELINE[:8]), tmp_path / "a.ffcv", compress_probability=1)
    both = Reader([*usual.files, *packed.files])
    np.testing.assert_equal([image for image, _ in both], [image for reader in (usual, packed) for image, _ in reader])


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, [*map(str, arguments), "--no-shuffle", "--workers", "1"])
    if result.exception:
        raise result.exception
    return result.output


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        (["--lossless"], [(600, 900), (900, 600), (600, 900), (150, 220)]),
        (["--lossless", "--max-resolution", 500], [(333, 500), (500, 333), (333, 500), (150, 220)]),
        (["--lossless", "--max-short-side", 150], [(150, 225), (225, 150), (150, 225), (150, 220)]),
        (["--max-short-side", 400], [(400, 600), (600, 400), (400, 600), (150, 220)]),
        (["--max-short-side", 400, "--max-resolution", 300], [(200, 300), (300, 200), (200, 300), (150, 220)]),
        ([], [(333, 500), (500, 333), (333, 500), (150, 220)]),
    ],
)
def test_only_what_is_too_large_is_shrunk(tmp_path, options, shapes):
    large = np.asarray(Image.fromarray(IMAGE).resize((900, 600)))
    files = [jpeg_of(large), with_orientation(jpeg_of(large), 6), saved(Image.fromarray(large), "PNG"), BASELINE[0]]
    output = run(folder_of(tmp_path / "photos", files), tmp_path / "a.ffcv", *options)
    reader = Reader(tmp_path / "a.ffcv")
    assert [image.shape[:2] for image, _ in reader] == shapes
    assert ("--lossless" in output.splitlines()[-1]) == ("--lossless" not in options)
    if "--lossless" in options:
        values = stored_values(reader)
        assert [value.startswith(b"\xff\xd8") for value in values] == [True, True, False, True]
        assert values[3].startswith(files[3]) and values[0].startswith(files[0]) == (len(options) == 1)


def test_a_share_of_jpegs_cannot_be_chosen(folder, tmp_path):
    with pytest.raises(ConfigError, match="--compress-probability"):
        run(folder, tmp_path / "a.ffcv", "--lossless", "--compress-probability", 0.5)


def test_a_damaged_jpeg_is_refused_or_stored_as_what_can_be_decoded(tmp_path, capsys):
    jpeg = BASELINE[0]
    corrupt = jpeg[:9000] + b"\xff\0" * 20 + jpeg[9000:]
    source = folder_of(tmp_path / "photos", [jpeg, corrupt, jpeg[:9000]])
    with pytest.raises(DatasetError, match=r"002\.jpg"):
        write(source, tmp_path / "a.ffcv", lossless=True)
    reader = write(source, tmp_path / "a.ffcv", lossless=True, skip_bad=True)
    assert [value.startswith(b"\xff\xd8") for value in stored_values(reader)] == [True, False]
    assert "Stored raw pixels" in capsys.readouterr().out and len(batches(reader)) == 3


@pytest.mark.filterwarnings("ignore:.*Turned these upright")
def test_the_field_takes_paths_bytes_and_pixels_and_annotations_follow_a_turned_photo(tmp_path):
    turned = with_orientation(BASELINE[0], 6)
    (tmp_path / "a.jpg").write_bytes(turned)
    mask, boxes = np.arange(220 * 150).reshape(220, 150) // 9000, np.array([[10, 20, 140, 210]], np.float32)
    samples = [(image, mask, boxes) for image in (tmp_path / "a.jpg", turned, as_viewed(turned))]

    def written(**options):
        fields = {"image": RGBImageField("lossless", **options), "mask": MaskField(), "boxes": BoxesField()}
        DatasetWriter(tmp_path / "a.ffcv", fields, num_workers=1, progress=False).from_indexed_dataset(samples)
        return Reader(tmp_path / "a.ffcv")

    reader = written(upright=True)
    np.testing.assert_equal(list(reader), [(as_viewed(turned), mask, boxes)] * 3)
    assert [value.startswith(turned) for value in stored_values(reader)] == [True, True, False]
    with pytest.raises(WriteError, match="upright=True"):
        written()
