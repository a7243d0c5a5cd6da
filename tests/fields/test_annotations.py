"""Masks, boxes and keypoints against torchvision v2's functions.

Each image is painted with its own coordinates, so the parameters that the loader drew can be read from its pixels.
"""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, DatasetError, PipelineError, WriteError
from ffcv_pipeline.fields import BoxesField, IntField, KeypointsField, MaskField, RGBImageField, TextField
from ffcv_pipeline.fields.decoders import (
    BoxesDecoder,
    CenterCropRGBImageDecoder,
    GeometryDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizedCropRGBImageDecoder,
    ResizeRGBImageDecoder,
)
from ffcv_pipeline.format import masks
from ffcv_pipeline.pipeline import Compiler, PipelineSpec
from ffcv_pipeline.reader import Reader
from tests.support import annotated
from tests.support.operations import Calls
from tests.support.pictures import write_samples
from tests.training.helpers import cli

COUNT, SIZE = 30, (37, 52)
EXACT = v2.InterpolationMode.NEAREST_EXACT


def coordinates(height, width):
    """Red is 2 x, green is 2 y, and blue tells the image from padding."""
    rows, columns = np.mgrid[:height, :width]
    return np.dstack([2 * columns + 1, 2 * rows + 1, np.full_like(rows, 255)]).astype(np.uint8)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    images = [coordinates(40 + 17 * n % 80, 45 + 29 * n % 75) for n in range(COUNT)]
    return annotated.write_annotated(tmp_path_factory.mktemp("annotated") / "a.ffcv", images)


def load(path, stages, batch_size=7, **arguments):
    """For each sample: its image, mask, boxes, points and matrix."""
    pipelines = {"image": stages, "geometry": PipelineSpec("image", GeometryDecoder())}
    batches = Loader(path, batch_size, pipelines=pipelines, **{"seed": 0, "drop_last": False} | arguments)
    return [
        sample
        for images, mask, boxes, points, matrices in batches
        for sample in zip(images, mask, BoxesField.unpack(boxes), KeypointsField.unpack(points), matrices, strict=True)
    ]


class Expected:
    """One sample's annotations as tv_tensors, taken through torchvision's functions."""

    def __init__(self, sample):
        _, mask, boxes, points = map(torch.from_numpy, sample)
        self.boxes_rest, self.points_rest, self.is_mirrored = boxes[:, 4:], points[:, 2:], False
        self.is_gone = torch.zeros(len(boxes), dtype=torch.bool)
        self.mask = tv_tensors.Mask(mask.int() + 1)  # So that torchvision's padding, 0, can be told apart.
        self.boxes = tv_tensors.BoundingBoxes(boxes[:, :4].double(), format="XYXY", canvas_size=mask.shape)
        self.points = tv_tensors.KeyPoints(points[:, :2].double(), canvas_size=mask.shape)

    def apply(self, function, *arguments, **for_mask):
        self.mask = function(self.mask, *arguments, **for_mask)
        self.boxes = F.clamp_bounding_boxes(function(self.boxes, *arguments))
        self.is_gone = self.is_gone | (self.boxes[:, 2:] == self.boxes[:, :2]).any(
            1
        )  # A warp would give it area again.
        self.points = function(self.points, *arguments)
        if function in (F.horizontal_flip, F.vertical_flip):
            self.is_mirrored ^= True
        else:
            outside = ((self.points < 0) | (self.points >= torch.tensor(self.mask.shape[::-1]))).any(1)
            self.points.as_subclass(torch.Tensor)[outside] = math.nan

    def resized_crop(self, top, left, height, width, size):
        self.apply(F.crop, top, left, height, width)
        self.apply(F.resize, list(size), interpolation=EXACT)

    def check(self, mask, boxes, points, most_wrong=0.0):
        assert mask.dtype == torch.uint8 and (mask != (self.mask - 1) % 256).double().mean() <= most_wrong
        expected = torch.cat([self.boxes.float(), self.boxes_rest], 1).as_subclass(torch.Tensor)
        expected = expected[((expected[:, 2:4] - expected[:, :2]).amin(1) >= 1) & ~self.is_gone]
        if len(boxes) or len(expected):
            torch.testing.assert_close(boxes, expected, atol=1e-3, rtol=0)
        expected = torch.cat([self.points.float(), self.points_rest], 1).as_subclass(torch.Tensor).view(-1, 3, 3)
        expected = expected[:, [2, 1, 0]] if self.is_mirrored else expected
        torch.testing.assert_close(points, expected.view(-1, 3), atol=1e-3, rtol=0, equal_nan=True)


def crop_of(matrix, size):
    """The (top, left, height, width) that a matrix shows, and whether it flips across and down."""
    (x1, x2), (y1, y2), _ = np.rint(matrix @ [[0, size[1]], [0, size[0]], [1, 1]]).astype(int).tolist()
    return (min(y1, y2), min(x1, x2), abs(y2 - y1), abs(x2 - x1)), x2 < x1, y2 < y1


def assert_shows(image, matrix, tolerance=1.01):
    """The matrix takes each pixel's centre to the coordinates that are painted there."""
    rows, columns = np.nonzero(np.asarray(image)[..., 2] == 255)
    centres = (matrix @ np.stack([columns + 0.5, rows + 0.5, np.ones_like(rows)]))[:2]
    assert np.abs(centres.T - np.asarray(image)[rows, columns, :2] / 2).max(initial=0) < tolerance


FLIPS = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]


@pytest.mark.parametrize(
    "stages",
    [
        [RandomResizedCropRGBImageDecoder(SIZE), *FLIPS],
        [CenterCropRGBImageDecoder(SIZE, 0.8), T.Cutout(0), *FLIPS, T.RandomBrightness(0), T.Convert(np.float32)],
        [ResizeRGBImageDecoder(SIZE), *FLIPS],
    ],
    ids=["random", "centre", "whole"],
)
def test_resized_crops_and_flips(path, stages):
    flips = set()
    for sample, (image, *annotations, matrix) in zip(Reader(path), load(path, stages), strict=True):
        assert_shows(image, matrix)
        expected, (crop, across, down) = Expected(sample), crop_of(matrix, SIZE)
        expected.resized_crop(*crop, SIZE)
        for function in [F.horizontal_flip] * across + [F.vertical_flip] * down:
            expected.apply(function)
        expected.check(*annotations, most_wrong=0.002)  # torch's float32 breaks exact ties either way.
        flips.add((across, down))
    assert len(flips) == 4


def test_crops_at_the_stored_scale_with_padding(path):
    stages = [T.RandomCrop((70, 60), padding=4, pad_if_needed=True), T.RandomHorizontalFlip()]
    for sample, (image, *annotations, matrix) in zip(Reader(path), load(path, stages), strict=True):
        assert_shows(image, matrix, 1e-3)
        assert ((annotations[0].numpy() == 255) == (image[..., 2] == 0)).all()
        expected, (crop, across, _) = Expected(sample), crop_of(matrix, (70, 60))
        expected.apply(F.crop, *crop)
        if across:
            expected.apply(F.horizontal_flip)
        expected.check(*annotations)


def test_what_one_stage_loses_a_later_one_does_not_bring_back(path):
    stages = [T.RandomCrop(30), T.RandomTranslate(15), T.RandomResizedCrop(SIZE, scale=(0.5, 1))]
    steps = zip(Reader(path), *(load(path, stages[:count]) for count in (1, 2, 3)), strict=True)
    for sample, first, second, third in steps:
        expected = Expected(sample)
        expected.apply(F.crop, *crop_of(first[-1], (30, 30))[0])
        expected.apply(F.crop, *crop_of(np.linalg.inv(first[-1]) @ second[-1], (30, 30))[0])
        expected.check(*second[1:4])
        expected.resized_crop(*crop_of(np.linalg.inv(second[-1]) @ third[-1], SIZE)[0], SIZE)
        expected.check(*third[1:4], most_wrong=0.005)


def test_keeping_the_aspect(path):
    for sample, (image, *annotations, matrix) in zip(
        Reader(path), load(path, [ResizeRGBImageDecoder(SIZE, True)]), strict=True
    ):
        assert_shows(image, matrix)
        rows, columns = (np.flatnonzero(image[..., 2].any(axis)) for axis in (1, 0))
        assert len(rows) == SIZE[0] or len(columns) == SIZE[1]
        assert len(columns) / len(rows) == pytest.approx(sample[0].shape[1] / sample[0].shape[0], rel=0.04)
        expected = Expected(sample)
        expected.resized_crop(0, 0, *sample[1].shape, (len(rows), len(columns)))
        expected.apply(F.crop, -rows[0], -columns[0], *SIZE)
        expected.check(*annotations, most_wrong=0.002)


def test_the_warps_of_a_policy(path):
    stages, kinds = [T.RandomCrop(40), T.RandAugment(1, 20)], set()
    for seed in range(3):
        for sample, before, after in zip(
            Reader(path), *(load(path, stages[:n], seed=seed) for n in (1, 2)), strict=True
        ):
            expected, ((xx, xy, x0), (yx, _, y0), _) = Expected(sample), np.linalg.inv(after[-1]) @ before[-1]
            expected.apply(F.crop, *crop_of(before[-1], (40, 40))[0])
            kinds.add(kind := tuple(abs(value) > 1e-3 for value in (xy, yx, x0, y0)))
            if any(kind):
                assert_shows(after[0], after[-1], 0.76)
                assert ((after[1].numpy() == 255) != (after[0][..., 2] == 0)).mean() < 0.02
            if all(kind[:2]):
                expected.apply(F.rotate, math.degrees(math.atan2(xy, xx)))
            elif any(kind):
                shear = [-math.degrees(math.atan(slope)) for slope in (xy, yx)]
                expected.apply(lambda x, s=shear, t=(x0, y0): F.affine(x, 0, np.rint(t).tolist(), 1, s, center=[0, 0]))
            expected.check(*after[1:4], most_wrong=0.03)  # A pixel halfway between two may take either.
    assert len(kinds) == 6


@pytest.mark.parametrize(
    "stages",
    [
        [T.Resize(50), T.CenterCrop(SIZE)],
        [T.Resize(50), T.RandomCrop(40), T.RandomAffine(30, (0.1, 0.2), (0.8, 1.3), 10)],
        [T.CenterCrop(44), T.Resize(SIZE), T.RandomApply([T.RandomRotation(90), *FLIPS])],
        [T.Resize((44, 44)), T.RandomChoice([T.RandomResizedCrop(30), [*FLIPS, T.RandomCrop(30)]])],
        [T.CenterCrop(40), T.AutoAugment([[("TranslateX", 0.7, 5), ("Rotate", 0.7, 9)]])],
    ],
)
def test_resizes_warps_and_containers_are_followed(path, stages):
    for (_, stored, *_), (image, mask, *_, matrix) in zip(Reader(path), load(path, stages), strict=True):
        assert_shows(image, np.asarray(matrix), 2.1)
        rows, columns = np.nonzero(np.asarray(image)[..., 2] == 255)
        shown = stored[image[rows, columns, 1] // 2, image[rows, columns, 0] // 2]
        assert (shown == mask.numpy()[rows, columns]).mean() > 0.85


def test_a_mask_is_padded_as_its_image_is_but_boxes_cannot_be(path):
    stages = [T.RandomCrop(60, 25, padding_mode="reflect"), T.RandomCrop(64, 3, padding_mode="edge")]
    with pytest.raises(PipelineError, match=r"'boxes'.*cannot follow stage 1 \(RandomCrop\).*constant"):
        load(path, stages)
    [(images, found)] = Loader(path, COUNT, pipelines={"image": stages, "boxes": None, "keypoints": None})
    for (_, mask, *_), image, ours in zip(Reader(path), images, found, strict=True):
        assert (mask[image[..., 1] // 2, image[..., 0] // 2] == ours.numpy()).all()


def test_each_view_is_followed_by_its_own_annotations(path):
    decoder, flip = RandomResizedCropRGBImageDecoder(SIZE), T.RandomHorizontalFlip(1)
    pipelines = {
        "image": [decoder],
        "boxes": None,
        "keypoints": None,
        "mirrored": PipelineSpec(decoder, transforms=[flip]),
        "small": PipelineSpec("image", transforms=[T.RandomCrop(9)]),
        "where": PipelineSpec("image", GeometryDecoder(of="small")),
    }
    loader = Loader(path, COUNT, pipelines=pipelines)
    [(_, mask, _, mirrored_mask, small, small_mask, where)] = pickle.loads(pickle.dumps(loader))
    assert torch.equal(mirrored_mask, mask.flip(2)) and mask.any()
    for (_, stored, *_), image, ours, matrix in zip(Reader(path), small, small_mask, where, strict=True):
        assert (stored[image[..., 1] // 2, image[..., 0] // 2] == ours.numpy()).all()
        assert_shows(image, matrix, 1e-3)
    views = {"image": None, "keypoints": None, "a": pipelines["small"], "b": pipelines["small"]}
    assert [output.shape[1:] for output in next(iter(Loader(path, 4, pipelines=views)))] == [
        (9, 9, 3),
        (9, 9),
        (4, 5),
    ] * 2


def test_own_sizes_in_batches_of_one(path):
    stages = [T.RandomHorizontalFlip(1), T.ToTensor(), T.ToTorchImage(), T.NormalizeImage(0, 1, np.float32)]
    for sample, (image, *annotations, _) in zip(Reader(path), load(path, stages, 1), strict=True):
        assert (image.permute(1, 2, 0).numpy() == sample[0][:, ::-1]).all()
        expected = Expected(sample)
        expected.apply(F.horizontal_flip)
        expected.check(*annotations)


def test_without_the_image_they_are_as_stored_and_min_size_can_be_set(path):
    pipelines = {"image": None, "mask": None, "keypoints": None, "boxes": [BoxesDecoder(min_size=12)]}
    [(boxes,)] = Loader(path, COUNT, pipelines=pipelines, os_cache=False)
    for (_, _, stored, _), rows in zip(Reader(path), BoxesField.unpack(boxes), strict=True):
        assert rows.tolist() == stored[(stored[:, 2:4] - stored[:, :2] >= 12).all(1)].tolist()


def test_a_crop_generator_that_does_not_repeat_itself(path, monkeypatch):
    class Anywhere(ResizedCropRGBImageDecoder):
        @property
        def get_crop_generator(self):
            return lambda height, width, scale, ratio: (*np.random.default_rng().integers(0, 20, 2), 20, 20)

    monkeypatch.setattr(Compiler, "is_enabled", False)
    for image, *_, matrix in load(path, [Anywhere(20)]):
        assert_shows(image, matrix, 1e-3)


@pytest.mark.parametrize(
    "stages",
    [
        [T.ImageMixup(1, True)],
        [T.ImageCutMix()],
        [Calls(abs)],
        [T.ToTensor(), T.ToTorchImage(), T.PerSample(v2.RandomRotation(9))],
    ],
    ids=lambda stages: type(stages[-1]).__name__,
)
def test_a_stage_that_cannot_be_followed_is_refused_by_name(path, stages):
    with pytest.raises(PipelineError, match=rf"'mask'.*cannot follow stage \d \({type(stages[-1]).__name__}\)"):
        Loader(path, 4, pipelines={"image": [ResizeRGBImageDecoder(9), *stages]})


def test_stages_that_leave_pixels_in_place(path):
    own, start = Calls(abs), [RandomResizedCropRGBImageDecoder(SIZE)]
    own.moves_pixels = False
    colours = [T.ColorJitter(0.5), T.RandomErasing(1), T.GaussianBlur(3), own, T.ToTensor(), T.ToTorchImage()]
    plain, coloured = (load(path, start + stages) for stages in ([], [*colours, T.PerSample(v2.ColorJitter(0.3))]))
    torch.testing.assert_close([one[1:] for one in plain], [one[1:] for one in coloured], equal_nan=True)


def test_the_writer_scales_them_with_the_image(tmp_path):
    samples = [annotated.annotate(coordinates(90, 120), seed, 3) for seed in range(4)]
    reader = Reader(write_samples(tmp_path / "f", annotated.fields("jpg", 50), samples))
    for (image, mask, boxes, points), stored in zip(samples, reader, strict=True):
        expected = Expected((image, mask, boxes.astype("f"), points.reshape(-1, 3).astype("f")))
        expected.resized_crop(0, 0, 90, 120, (37, 50))
        large = stored[2][(stored[2][:, 2:4] - stored[2][:, :2] >= 1).all(1)]
        expected.check(*map(torch.from_numpy, (stored[1], large, stored[3])), most_wrong=0.002)


@given(
    st.sampled_from(["u1", "u2"]).flatmap(lambda kind: arrays(kind, st.tuples(st.integers(1, 9), st.integers(1, 70))))
)
def test_any_mask_is_stored_without_loss(ids):
    data, is_raw = masks.encode_mask(ids)
    assert len(data) <= ids.nbytes and (masks.decode_mask(data, *ids.shape, ids.dtype, is_raw) == ids).all()


@pytest.mark.parametrize(("most", "arguments", "padding"), [(9, {"ignore_index": 7}, 7), (60000, {}, 65535)])
def test_noise_palettes_and_sixteen_bits(tmp_path, most, arguments, padding):
    noise = np.random.default_rng(0).integers(0, most, (20, 70))
    blocks = np.repeat(noise[:, :2], 35, axis=1)
    palette = Image.fromarray((noise % 5).astype(np.uint8)).convert("P")
    palette.putpalette([200, 9, 9] * 256)
    given = [noise, blocks, torch.from_numpy(blocks % 3)[None], palette]
    fields = {"image": RGBImageField(), "mask": MaskField("image", **arguments)}
    path = write_samples(tmp_path / "f", fields, [(coordinates(20, 70), mask) for mask in given])
    for stages in ([], [T.RandAugment(0)]):
        [(images, found)] = Loader(path, 4, pipelines={"image": [T.RandomCrop((22, 66), 3), *stages]})
        assert found.dtype == (torch.uint8 if most < 256 else torch.uint16)
        for ids, image, ours in zip([noise, blocks, blocks % 3, noise % 5], images, found.numpy(), strict=True):
            assert (ours == np.where(image[..., 2], ids[image[..., 1] // 2, image[..., 0] // 2], padding)).all()


def test_damaged_runs_name_the_sample(path, tmp_path):
    data, row = bytearray(path.read_bytes()), Reader(path).columns["mask"].metadata[3]
    for junk in (b"\0", b"\xff"):
        data[row["ptr"] + 4 * int(row["height"]) : row["ptr"] + row["size"]] = junk * int(
            row["size"] - 4 * int(row["height"])
        )
        (tmp_path / "f").write_bytes(data)
        with pytest.raises(DatasetError, match="sample 3 has a damaged mask"):
            load(tmp_path / "f", [ResizeRGBImageDecoder(9)], verify=False)
    assert "sample 3 fails" in cli("verify", tmp_path / "f").out


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (1, np.zeros((40, 41)), "the mask is 41 x 40 pixels, but its image is 50 x 40"),
        (1, np.full((40, 50), -1), "-1 cannot be stored"),
        (1, coordinates(40, 50), "colours"),
        (2, [[9, 1, 8, 2, 0]], "x2 is below x1"),
        (2, [[1, 1, np.nan, 2, 0]], "not a number"),
        (2, [[1, 1, 8, 2]], "4 numbers in a row, but earlier samples have 5"),
        (2, [[1, 1, 8, 2, 2**24 + 1]], "cannot hold 16777217"),
        (2, tv_tensors.BoundingBoxes([[1, 1, 8, 2]], format="XYWH", canvas_size=(40, 50)), "XYWH"),
        (3, np.ones((6, 3)), "points_per_instance"),
        (3, np.ones((2, 3)), "flip_pairs has point 2"),
    ],
)
def test_a_bad_annotation_names_its_sample(tmp_path, place, value, message):
    samples = [list(annotated.annotate(coordinates(40, 50), 0, 1)) for _ in range(3)]
    samples[2][place] = value
    with pytest.raises(WriteError, match=rf"sample 2.*{message}"):
        write_samples(tmp_path / "f", annotated.fields(), samples)


def test_bad_ties_and_arguments(tmp_path):
    with pytest.raises(ConfigError, match=r"of='picture'.*'image'"):
        write_samples(tmp_path / "f", {"image": RGBImageField(), "mask": MaskField(of="picture")}, [])
    for make in (
        lambda: MaskField(dtype=float),
        lambda: BoxesField(min_size=-1),
        lambda: KeypointsField("a", [(1, 1)]),
    ):
        with pytest.raises(ConfigError):
            make()


def test_info_verify_and_preview(path, tmp_path):
    described = cli("info", path).out
    assert "MaskField, of image, uint8, padded with 255" in described and "60 rows of 5 numbers" in described
    assert cli("verify", path).status == 0
    plain = write_samples(tmp_path / "plain", {"image": RGBImageField()}, [sample[:1] for sample in Reader(path)])
    for number, file in enumerate((path, plain)):
        assert cli("preview", file, "-o", tmp_path / f"{number}.png").status == 0
    marked, bare = (np.asarray(Image.open(tmp_path / f"{number}.png")) for number in range(2))
    assert 0.03 < (marked != bare).any(2).mean() < 0.6 and (marked == (255, 0, 255)).all(2).any()


def test_only_new_fields_make_a_new_version(path, image_file):
    assert [Reader(file).dataset.storage.parts[0].extension.trailer["version"] for file in (image_file, path)] == [1, 2]


@pytest.mark.parametrize("os_cache", [True, False])
def test_text(tmp_path, os_cache):
    texts = ["a cat", "", "猫\0\n" * 900, "=1+1"]
    path = write_samples(
        tmp_path / "f", {"text": TextField(), "n": IntField()}, list(zip(texts, range(4), strict=True))
    )
    loader = Loader(path, 3, drop_last=False, os_cache=os_cache)
    assert [batch for batch, _ in copy.deepcopy(loader)] == [texts[:3], texts[3:]]
    assert [text for text, _ in Reader(path)] == texts and loader.filter("text", bool).indices.tolist() == [0, 2, 3]
    with pytest.raises(WriteError, match=r"sample 0.*expected a str"):
        write_samples(tmp_path / "g", {"text": TextField()}, [(None,)])
