"""Instance masks against `MaskField`, which test_annotations.py holds to torchvision, and against NumPy."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from ffcv_pipeline import DatasetWriter, Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, DatasetError, PipelineError, WriteError
from ffcv_pipeline.fields import BoxesField, InstanceMasksField, KeypointsField, MaskField, RGBImageField
from ffcv_pipeline.fields.decoders import (
    BoxesDecoder,
    CenterCropRGBImageDecoder,
    InstanceMasksDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizeRGBImageDecoder,
)
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.reader import Reader

COUNT = 24
FLIPS = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]


def sample(number):
    """Up to 6 objects that overlap. Bit k of the mask of classes says whether a pixel is of object k."""
    rng = np.random.default_rng(number)
    height, width = rng.integers(30, 90, 2)
    masks, boxes = np.zeros((number % 7, height, width), bool), []
    for place, mask in enumerate(masks):
        (y1, y2), (x1, x2) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (height, width))
        mask[y1:y2, x1:x2] = rng.random((y2 - y1, x2 - x1)) < (1, 0.7, 0)[(number + place) % 5 // 2]
        boxes.append([x1, y1, x2, y2, place])
    bits = (masks << np.arange(len(masks))[:, None, None]).sum(axis=0).astype(np.uint8)
    return np.zeros((height, width, 3), np.uint8), bits, np.reshape(boxes, (-1, 5)), masks


def write(path, samples, max_resolution=None, **fields):
    fields = fields or {"bits": MaskField(ignore_index=0), "boxes": BoxesField(), "masks": InstanceMasksField()}
    fields = {"image": RGBImageField("raw", max_resolution), **fields}
    DatasetWriter(path, fields, num_workers=1, progress=False).from_indexed_dataset(samples)
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("instances") / "a.ffcv", [sample(number) for number in range(COUNT)])


def assert_match(bits, boxes, masks):
    """Returns the number of masks."""
    assert len(masks) == len(bits)
    for ids, rows, own in zip(bits, BoxesField.unpack(boxes), masks, strict=True):
        torch.testing.assert_close(own, ids >> rows[:, 4].to(torch.uint8).view(-1, 1, 1) & 1)
    return sum(map(len, masks))


def test_masks_are_stored_without_loss(path):
    reader = Reader(path)
    for number in range(COUNT):
        np.testing.assert_array_equal(reader[number][3], sample(number)[3].astype(np.uint8), strict=True)
    assert reader.original_sizes.tolist() == [[*sample(number)[1].shape] for number in range(COUNT)]
    assert (reader.image_ids, reader.category_ids) == ([*range(COUNT)], None)


@pytest.mark.parametrize(
    ("stages", "drops"),
    [
        ([RandomResizedCropRGBImageDecoder((37, 52)), *FLIPS], True),
        ([RandomResizedCropRGBImageDecoder((9, 200), scale=(0.001, 0.1)), *FLIPS], True),
        ([ResizeRGBImageDecoder((120, 100), keep_aspect=True), *FLIPS], False),
        ([T.RandomCrop((60, 50), padding=30, pad_if_needed=True), *FLIPS, T.RandomTranslate(25)], True),
        ([ResizeRGBImageDecoder((40, 48)), T.RandAugment(3, 20), T.RandomCrop(24), *FLIPS], True),
    ],
    ids=["crop", "zoom", "padded", "translated", "warped"],
)
def test_masks_follow_the_image_and_go_with_their_boxes(path, stages, drops):
    loader = Loader(path, 5, num_workers=2, seed=1, drop_last=False, pipelines={"image": stages})
    batches = [*loader]  # All are kept, so that reuse of a batch's memory would show.
    left = sum(assert_match(*batch[1:]) for batch in batches)
    assert left and (left < sum(number % 7 for number in range(COUNT))) == drops


def test_own_sizes_views_and_min_size(path):
    assert all(assert_match(*batch[1:]) == number % 7 for number, batch in enumerate(Loader(path, 1)))
    view = PipelineSpec("image", RandomResizedCropRGBImageDecoder((32, 32), scale=(0.1, 0.3)))
    pipelines = {
        "image": None,
        "boxes": [BoxesDecoder(min_size=12), T.ToTensor()],
        "masks": [InstanceMasksDecoder(), T.ToTensor(), T.ToDevice("cpu")],
    }
    [batch] = Loader(path, COUNT, seed=0, pipelines=pipelines | {"first": view, "second": view})
    assert assert_match(*batch[1:4]) and assert_match(*batch[5:8])
    [(_, _, masks)] = Loader(path, COUNT, pipelines={"image": [ResizeRGBImageDecoder((8, 8))], "boxes": None})
    assert [len(each) for each in masks] == [number % 7 for number in range(COUNT)]
    with pytest.raises(PipelineError, match="shows parts of the image twice"):
        stages = [T.RandomCrop(20, padding=4, padding_mode="reflect")]
        Loader(path, 2, pipelines={"image": stages, "boxes": None})


def test_shrinking_and_other_forms_of_masks(tmp_path):
    samples = [sample(number) for number in range(7)]
    forms = [tv_tensors.Mask, lambda masks: [255 * mask.astype(np.uint8) for mask in masks], np.float32]
    given = [(*one[:3], forms[number % 3](one[3])) for number, one in enumerate(samples)]
    reader = Reader([write(tmp_path / "a.ffcv", given, 29), write(tmp_path / "b.ffcv", given)])
    for number, (_, bits, _, masks) in enumerate(reader):
        np.testing.assert_array_equal(masks, bits >> np.arange(number % 7)[:, None, None] & 1)
        assert (max(bits.shape) == 29) == (number < 7)
    assert reader.original_sizes.tolist() == [[*one[1].shape] for one in samples] * 2
    halved = Reader(
        write(
            tmp_path / "c.ffcv",
            [(np.zeros((30, 30, 3), np.uint8), samples[5][3][:, :30, :30])],
            10,
            masks=InstanceMasksField(),
        )
    )
    expected = v2.functional.resize(
        torch.from_numpy(samples[5][3][:, :30, :30]).byte(), [10, 10], v2.InterpolationMode.NEAREST_EXACT
    )
    np.testing.assert_array_equal(halved[0][1], expected)


def test_a_large_object_takes_little_room_and_a_new_version(tmp_path):
    masks = np.zeros((2, 500, 600), bool)
    masks[0, 100:300, 50:550] = True
    image = np.zeros((500, 600, 3), np.uint8)
    new = Reader(write(tmp_path / "new.ffcv", [(image, masks)], masks=InstanceMasksField()))
    old = Reader(write(tmp_path / "old.ffcv", [(image, masks[0])], mask=MaskField()))
    assert new.columns["masks"].metadata["size"].tolist() == [2 * 4 + 200 * 6]
    assert [reader.dataset.storage.parts[0].extension.trailer["version"] for reader in (new, old)] == [3, 2]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (sample(3)[3][:2], "has 2 masks, but 'boxes' has 3 boxes"),
        (sample(3)[3][:, 1:], "as large as their image"),
        (sample(3)[3][0], "as large as their image"),
        (np.stack([sample(3)[1] % 2 + 1] * 3), "holds both 1 and 2"),
    ],
)
def test_masks_that_do_not_fit_are_refused(tmp_path, masks, message):
    with pytest.raises(WriteError, match=message):
        write(tmp_path / "a.ffcv", [(*sample(3)[:3], masks)])


def test_several_fields_of_boxes(tmp_path):
    image, bits, boxes, masks = sample(4)
    samples, fields = (
        [(image, bits, boxes[:1], boxes, masks)],
        {"bits": MaskField(), "faces": BoxesField(), "people": BoxesField()},
    )
    with pytest.raises(ConfigError, match="'faces' or 'people'"):
        write(tmp_path / "a.ffcv", samples, **fields, masks=InstanceMasksField())
    [(_, bits, _, people, masks)] = Loader(
        write(tmp_path / "a.ffcv", samples, **fields, masks=InstanceMasksField(boxes="people")), 1
    )
    assert assert_match(bits, people, masks) == 4


@pytest.mark.parametrize("offset", [0, 4, 6, 8], ids=["count", "row", "start", "end"])
def test_damaged_spans_are_an_error(tmp_path, offset):
    path = write(tmp_path / "a.ffcv", [sample(1)])
    pointer = int(Reader(path).columns["masks"].metadata["ptr"][0])
    with path.open("r+b") as file:
        file.seek(pointer + offset)
        file.write(b"\xff\xff")
    with pytest.raises(DatasetError, match="damaged masks in 'masks'"):
        next(iter(Loader(path, 1, verify=False)))


@pytest.mark.parametrize(
    ("arguments", "third"),
    [
        ({"points_per_instance": 2}, 0),
        ({"has_visibility": True}, 0),
        ({}, 2),
        ({"points_per_instance": 2, "has_visibility": False}, 2),
    ],
)
def test_a_keypoint_that_is_cropped_out_is_not_visible(tmp_path, arguments, third):
    samples = [(np.zeros((20, 40, 3), np.uint8), [[1, 1, 2], [20, 10, 1]])]
    path = write(tmp_path / "a.ffcv", samples, points=KeypointsField(**arguments))
    [(_, points)] = Loader(path, 1, pipelines={"image": [CenterCropRGBImageDecoder((20, 20), 1)]})
    np.testing.assert_array_equal(points[0], [[np.nan, np.nan, third], [10, 10, 1]])
