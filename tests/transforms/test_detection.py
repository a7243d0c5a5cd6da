"""The detection stages, beside torchvision's."""

import pickle

import cv2
import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.fields import BoxesField
from ffcv_pipeline.fields.decoders import (
    CenterCropRGBImageDecoder,
    GeometryDecoder,
    ImageSizeDecoder,
    SimpleRGBImageDecoder,
)
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.reader import Reader
from tests.support.objects import write_objects
from tests.support.pictures import picture, write_images

SHAPES = [(60, 90), (100, 70), (48, 48), (33, 120), (90, 61), (64, 80)]
COUNTS = [3, 1, 0, 5, 2, 4]
RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    images = [cv2.GaussianBlur(picture(seed, *shape), (0, 0), 2) // 2 + 64 for seed, shape in enumerate(SHAPES)]
    ramps = [np.dstack([*2 * np.indices(shape), np.full(shape, 9)]).astype(np.uint8) for shape in SHAPES]
    kinds = {"raw": (images, "raw"), "jpg": (images, "jpg"), "ramps": (ramps, "raw")}
    return {name: write_objects(folder / f"{name}.ffcv", own, COUNTS, mode) for name, (own, mode) in kinds.items()}


def loader_of(path, stages, batch_size=6, **arguments):
    extra = {"size": PipelineSpec("image", ImageSizeDecoder()), "back": PipelineSpec("image", GeometryDecoder())}
    pipelines = {"image": stages, "keypoints": None} | extra
    return Loader(path, batch_size, pipelines=pipelines, with_indices=True, **{"seed": 0} | arguments)


def samples(path, stages, ids):
    """Each sample's id, its image, boxes and masks without the padding, and the matrix that takes it forward."""
    for images, boxes, masks, sizes, matrices, numbers in loader_of(path, stages, indices=ids):
        for slot, (height, width) in enumerate(sizes):
            image, own = images[slot], masks[slot].numpy()
            assert not (
                image[height:].any() or image[:, width:].any() or own[:, height:].any() or own[..., width:].any()
            )
            rows, forward = BoxesField.unpack(boxes[slot]).numpy(), np.linalg.inv(matrices[slot].astype(np.float64))
            yield int(numbers[slot]), image[:height, :width], rows, own[:, :height, :width], forward


def as_torchvision(sample):
    image, boxes, masks, _ = sample
    rows = tv_tensors.BoundingBoxes(boxes[:, :4].copy(), format="XYXY", canvas_size=image.shape[:2])
    return tv_tensors.Image(image.transpose(2, 0, 1).copy()), rows, tv_tensors.Mask(masks.astype(np.uint8))


def greatest_gap(ours, theirs):
    """Kolmogorov and Smirnov's statistic."""
    points = np.union1d(ours, theirs)
    first, second = (np.searchsorted(np.sort(one), points, "right") / len(one) for one in (ours, theirs))
    return np.abs(first - second).max()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ScaleJitter", {"target_size": (40, 70)}),
        ("RandomShortestSize", {"min_size": [20, 32, 50, 57], "max_size": 80}),
        ("RandomZoomOut", {"side_range": (1.2, 2.5), "p": 0.7}),
        ("RandomIoUCrop", {}),
        ("RandomIoUCrop", {"min_scale": 0.2, "max_aspect_ratio": 1.2, "sampler_options": [0.2, 0.4], "trials": 5}),
    ],
)
def test_sizes_corners_and_boxes_are_distributed_as_torchvisions(files, name, arguments):
    count, theirs, (image, boxes, _) = 600, [], as_torchvision(Reader(files["raw"])[0])
    ours = [
        (*pixels.shape[:2], *np.rint(-forward[1::-1, 2]), len(rows))
        for _, pixels, rows, _, forward in samples(files["raw"], [getattr(T, name)(**arguments)], [0] * count)
    ]
    torch.manual_seed(0)
    transform = getattr(v2, name)(**arguments)
    for _ in range(count):
        drawn = transform.make_params([image, boxes]) if torch.rand(1) < arguments.get("p", 1) else {}
        left, top, right, bottom = drawn.get("padding", (0, 0, 0, 0))
        size = drawn.get("size", (drawn.get("height", 60) + top + bottom, drawn.get("width", 90) + left + right))
        kept = int(sum(drawn.get("is_within_crop_area", [1] * len(boxes))))
        theirs.append((*size, drawn.get("top", -top), drawn.get("left", -left), kept))
    gaps = [greatest_gap(*pair) for pair in zip(np.transpose(ours), np.transpose(theirs), strict=True)]
    assert max(gaps) < 1.95 * np.sqrt(2 / count)  # One chance in a thousand for each.


@pytest.mark.parametrize("mode", ["raw", "jpg"])
@pytest.mark.parametrize(
    "stages",
    [
        [T.RandomShortestSize([30, 70, 101], 150), T.RandomHorizontalFlip()],
        [T.ScaleJitter((64, 64)), T.RandomCrop(64, pad_if_needed=True, fill=RED), T.RandomHorizontalFlip()],
        [T.RandomHorizontalFlip(), T.ScaleJitter((64, 64), (1, 3)), T.RandomVerticalFlip(), T.CenterCrop(50, fill=RED)],
        [T.RandomZoomOut({tv_tensors.Image: RED, "others": 0}), T.RandomVerticalFlip()],
    ],
)
def test_one_resize_gives_torchvisions_pixels_boxes_and_masks(files, mode, stages):
    reader = Reader(files[mode])
    for number, pixels, rows, masks, forward in samples(files[mode], stages, list(range(6)) * 4):
        scale = forward.diagonal()[1::-1]
        size = np.rint(np.abs(scale) * SHAPES[number]).astype(int)
        top, left = (200 - np.rint(forward[1::-1, 2]).astype(int) + size * (scale < 0)).tolist()
        expected = []
        for one, fill in zip(as_torchvision(reader[number]), (RED, 0, 0), strict=True):
            nearest = {"interpolation": InterpolationMode.NEAREST_EXACT} if isinstance(one, tv_tensors.Mask) else {}
            one = (
                F.resize(one.as_subclass(torch.Tensor) if nearest else one, size.tolist(), **nearest)
                if len(one)
                else one
            )
            one = F.vertical_flip(one) if scale[0] < 0 else one
            one = F.horizontal_flip(one) if scale[1] < 0 else one
            expected.append(F.crop(F.pad(one, [200], fill=fill), top, left, *pixels.shape[:2]))
        image, boxes, their_masks = (one.numpy() for one in expected)
        errors = np.abs(pixels.astype(int) - image.transpose(1, 2, 0))
        assert errors.max() <= (1 if mode == "raw" else 4) and errors.mean() < 0.7
        is_kept = (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)
        assert np.allclose(rows[:, :4], boxes[is_kept], atol=1e-3) and len(masks) == len(rows)
        if len(masks):  # A pixel's centre can lie on an edge, where torch's floats round either way.
            assert (masks != their_masks[is_kept]).mean() < 0.01


def test_an_iou_crop_keeps_the_boxes_whose_centre_it_has_with_their_masks(files):
    reader, dropped = Reader(files["raw"]), 0
    for number, pixels, rows, masks, forward in samples(files["raw"], [T.RandomIoUCrop()], list(range(6)) * 10):
        image, boxes, stored_masks, _ = reader[number]
        (left, top), (height, width) = np.rint(-forward[:2, 2]).astype(int), pixels.shape[:2]
        moved = boxes[:, :4] - (left, top, left, top)
        centres = (moved[:, :2] + moved[:, 2:]) / 2
        is_kept = ((centres > 0) & (centres < (width, height))).all(axis=1)
        assert (pixels == image[top : top + height, left : left + width]).all()
        assert np.allclose(rows[:, :4], moved[is_kept].clip(0, (width, height) * 2), atol=1e-3)
        assert np.array_equal(masks, stored_masks[is_kept, top : top + height, left : left + width])
        assert len(rows) > 0 if len(boxes) else pixels.shape == image.shape
        dropped += (~is_kept & (moved[:, :2] < (width, height)).all(axis=1) & (moved[:, 2:] > 0).all(axis=1)).sum()
    assert dropped > 10, "boxes that are partly in the crop were among those dropped"


@pytest.mark.parametrize(
    "stages",
    [
        [T.RandomZoomOut(RED), T.RandomIoUCrop(), T.RandomHorizontalFlip(), T.Resize((70, 70))],
        [T.RandomHorizontalFlip(), T.RandomIoUCrop(), T.RandomShortestSize(80, interpolation="area")],
        [
            T.ScaleJitter((90, 90), (0.5, 2)),
            T.RandomVerticalFlip(),
            T.RandomIoUCrop(),
            T.Resize(60),
            T.RandomZoomOut(RED),
        ],
        [T.RandomZoomOut(RED, (3, 4), 1), T.RandomCrop(30)],
    ],
)
def test_longer_runs_put_the_pixels_where_the_annotations_go(files, stages):
    """Within half a pixel for each resize. The stored red and green are twice the coordinates, and blue is 9."""
    resizes, compared = sum(isinstance(one, T.Resize | T.ScaleJitter | T.RandomShortestSize) for one in stages), 0
    for number, pixels, _, _, forward in samples(files["ramps"], stages, list(range(6)) * 5):
        scale, shift = forward.diagonal()[1::-1], forward[1::-1, 2]
        origins = (np.moveaxis(np.indices(pixels.shape[:2]), 0, 2) + 0.5 - shift) / scale
        is_image, margin = pixels[..., 2] == 9, resizes / 2 / np.abs(scale) + 1e-3
        is_inner = cv2.erode(is_image.astype(np.uint8), np.ones((7, 7)), borderValue=0) > 0
        assert (np.abs(pixels[..., :2] / 2 + 0.5 - origins)[is_inner] <= margin + 0.5).all()
        assert (pixels[~is_image] == RED).all()
        assert (np.abs(origins - np.divide(SHAPES[number], 2))[is_image] <= np.divide(SHAPES[number], 2) + margin).all()
        if not isinstance(stages[-1], T.RandomZoomOut):  # There the fill also covers what the crop took away.
            assert is_image[((origins > margin) & (origins < SHAPES[number] - margin)).all(axis=2)].all()
        compared += is_inner.sum()
    assert compared > 500


def test_each_border_has_its_own_colour_and_the_batch_is_padded_with_black(files):
    stages = [SimpleRGBImageDecoder(), T.RandomZoomOut(RED, (2, 2), 1), T.RandomZoomOut(BLUE, (1.5, 1.5), 1)]
    images = next(iter(loader_of(files["raw"], stages, 2)))[0]
    assert images.shape == (2, 320, 288, 3)
    for image, (height, width) in zip(images, SHAPES, strict=False):
        counts = [(image == colour).all(axis=2).sum() for colour in (RED, BLUE, 0)]
        assert counts == [3 * height * width, 5 * height * width, 320 * 288 - 9 * height * width]


def test_batches_repeat_for_any_workers_and_resume_in_a_copy(files):
    def make(**more):
        stages = [T.RandomZoomOut(), T.RandomIoUCrop(), T.ScaleJitter((50, 50)), T.RandomBrightness(0.5)]
        return loader_of(files["jpg"], stages, 2, **more)

    def contents(batches):
        return [(images.shape, images.tobytes(), boxes.tolist()) for images, boxes, *_ in batches]

    whole, first, second = contents(make(num_workers=1)), make(num_workers=3), make(seed=5)
    head = contents([next(iter(first))])
    second.load_state_dict(first.state_dict())
    assert head + contents(pickle.loads(pickle.dumps(second))) == whole != contents(make(seed=1))


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([T.ColorJitter(0.1), T.ScaleJitter(8)], "ScaleJitter.*Put colour stages after it"),
        ([CenterCropRGBImageDecoder(8, 1), T.ScaleJitter(8)], "ScaleJitter.*only the decoder"),
        ([T.ScaleJitter(8), T.ColorJitter(0.1), T.RandomHorizontalFlip()], "Flip.*would move the padding"),
        ([T.ScaleJitter(8), T.RandomCrop(30)], "does not fit"),
    ],
)
def test_a_stage_in_the_wrong_place_says_so(files, stages, message):
    with pytest.raises(PipelineError, match=message):
        list(loader_of(files["raw"], stages))


def test_an_iou_crop_needs_boxes(tmp_path):
    with pytest.raises(PipelineError, match="needs boxes"):
        Loader(write_images(tmp_path / "a.ffcv", [picture(0, 8, 8)]), 1, pipelines={"image": [T.RandomIoUCrop()]})


@pytest.mark.parametrize(
    ("cls", "good", "bad"),
    [
        (T.ScaleJitter, {"target_size": 8}, {"target_size": 0, "scale_range": (0, 1), "antialias": False}),
        (T.RandomShortestSize, {"min_size": 8}, {"min_size": [], "max_size": 0, "interpolation": "sharp"}),
        (T.RandomZoomOut, {}, {"side_range": (0.5, 2), "p": 2, "fill": "grey"}),
        (T.RandomIoUCrop, {}, {"min_scale": 2, "max_scale": 0.1, "sampler_options": [], "trials": 0}),
    ],
)
def test_bad_arguments_are_refused_at_construction(cls, good, bad):
    for name, value in bad.items():
        with pytest.raises(ConfigError, match=f"{cls.__name__}: {name}"):
            cls(**good | {name: value})
