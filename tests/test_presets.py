import numpy as np
import pytest
import torch

from ffcv_pipeline import DatasetWriter, ProgressiveResolution, imagenet_loader
from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.fields import (
    BoxesField,
    FloatField,
    IntField,
    JSONField,
    MaskField,
    NDArrayField,
    RGBImageField,
    TextField,
)
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.transforms import RandomSolarize
from tests.support.pictures import write_samples


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Every pixel is 20 x the label. The label comes first, and there is a field too many."""
    fields = {"label": IntField(), "weight": FloatField(), "image": RGBImageField()}
    samples = [(label, 0.5, np.full((20, 30, 3), 20 * label, np.uint8)) for label in range(10)]
    return write_samples(tmp_path_factory.mktemp("presets") / "flat.ffcv", fields, samples)


def load(path, **arguments):
    return imagenet_loader(path, **{"batch_size": 4, "resolution": 16, "device": "cpu", "seed": 0, **arguments})


def levels(images):
    return images[:, 0].mean(dim=(1, 2)).numpy() * IMAGENET_STD[0] + IMAGENET_MEAN[0]


def test_validation_gives_every_image_in_order(path):
    images, labels = map(torch.cat, zip(*load(path, train=False), strict=True))
    assert (images.shape, images.dtype, labels.dtype) == ((10, 3, 16, 16), torch.float32, torch.int64)
    assert labels.tolist() == list(range(10)) and levels(images) == pytest.approx(range(0, 200, 20), abs=0.01)


def test_an_open_reader_is_used_as_it_is(path):
    reader = Reader(path)
    loader = load(reader, train=False, with_names=True)
    assert loader.reader is reader and [name for *_, names in loader for name in names] == list(reader.names)


def test_transforms_come_before_normalisation(path):
    images, labels = map(torch.cat, zip(*load(path, transforms=[RandomSolarize(0, 1)]), strict=True))
    assert len(labels) == 8 and levels(images) == pytest.approx(255 - 20 * labels.numpy(), abs=0.01)


@pytest.mark.parametrize(
    "arguments", [{"mixup_alpha": 1}, {"cutmix_alpha": 1}, {"mixup_alpha": 1, "cutmix_alpha": 1, "num_classes": 12}]
)
def test_soft_labels_describe_the_images_at_any_resolution(path, arguments):
    loader, classes, least = load(path, **arguments), arguments.get("num_classes", 10), 1.0
    for loader.resolution in (16, 7, 24):
        for images, soft in loader:
            assert (images.shape[2], soft.shape, soft.dtype) == (loader.resolution, (4, classes), torch.float32)
            assert levels(images) == pytest.approx(soft.numpy() @ np.arange(classes) * 20, abs=0.51)
            least = min(least, float(soft.amax(dim=1).min()))
    assert least < 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mixup_alpha": 1, "num_classes": 9}, "has the label 9"),
        ({"cutmix_alpha": -1}, "cutmix_alpha is -1"),
        ({"train": False, "mixup_alpha": 1}, "for training"),
        ({"train": False, "flip": True}, "flip would have no effect"),
        ({"train": False, "scale": (0.08, 1), "ratio": (1, 1)}, "scale and ratio would have no effect"),
        ({"train": False, "transforms": [RandomSolarize(0)]}, "transforms would have no effect"),
        ({"crop_ratio": 224 / 256}, "crop_ratio would have no effect"),
        ({"num_classes": 10}, "num_classes would have no effect"),
        ({"transforms": RandomSolarize(0)}, "give a list"),
        ({"dtype": torch.uint8}, "floating-point"),
        ({"dtype": np.int32}, "floating-point"),
        ({"pipelines": {}}, "use Loader"),
        ({"mean": (0.485, 0.456, 0.406)}, r"by 255: mean=\(123.675, 116.28, 103.53\)"),
        ({"mean": 0, "std": 0.5}, r"by 255: std=\(127.5,\)"),
        ({"flip": 0.5}, "True or False"),
        ({"crop_ratio": 256 / 224}, "crop_ratio is 1.14"),
        ({"scale": (1, 0.5)}, "scale is"),
        ({"extra_fields": "weight"}, "a list of names"),
        ({"extra_fields": ["label"]}, "stands twice"),
        ({"label_field": None, "mixup_alpha": 1}, "need class numbers"),
        ({"label_field": "weight", "cutmix_alpha": 1}, "need class numbers"),
    ],
)
def test_bad_arguments(path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        load(path, **arguments)


def test_class_names_give_the_number_of_classes(tmp_path):
    path, fields = tmp_path / "a.ffcv", {"image": RGBImageField(), "label": IntField()}
    writer = DatasetWriter(path, fields, num_workers=1, class_names=["cat", "dog", "eel"])
    writer.from_indexed_dataset([(np.zeros((9, 9, 3), np.uint8), 1)] * 4)
    [(_, soft)] = load(path, mixup_alpha=1)
    assert soft.numpy() == pytest.approx(np.tile([0, 1, 0], (4, 1)))


def test_a_filtered_loader_judges_unmixed_labels_and_has_its_own_resolution(image_file):
    loader = load(image_file, mixup_alpha=1)
    filtered = loader.filter("label", lambda label: label % 10 == 3)
    assert filtered.indices.tolist() == [3, 13, 23, 33, 43]
    filtered.resolution = 8
    assert [next(iter(each))[0].shape[2] for each in (loader, filtered)] == [16, 8]


def test_a_file_of_other_fields(tmp_path):
    path = write_samples(tmp_path / "a.ffcv", {"x": FloatField(), "label": IntField()}, [(1.0, 1)])
    with pytest.raises(DatasetError, match=r"needs the fields 'image'.*has 'x' \(FloatField\)"):
        load(path)


@pytest.fixture(scope="module")
def rich_path(tmp_path_factory):
    """Red is the column and green is the row of a picture of 64 x 64."""
    picture = np.dstack([*np.meshgrid(range(64), range(64)), np.zeros((64, 64))]).astype(np.uint8)
    fields = {
        "id": IntField(),
        "photo": RGBImageField(),
        "notes": JSONField(),
        "tags": NDArrayField(np.dtype("f4"), (2,)),
    }
    samples = [(n, picture, {"n": n}, np.float32([n, -n])) for n in range(16)]
    return write_samples(tmp_path_factory.mktemp("presets") / "rich.ffcv", fields, samples)


def pixels(path, **arguments):
    [(images,)] = load(path, batch_size=16, image_field="photo", label_field=None, mean=0, std=255, **arguments)
    return (images * 255).round()


def test_the_crop_and_the_flip_can_be_set(rich_path):
    images = pixels(rich_path, scale=(1 / 16, 1 / 16), ratio=(1, 1), flip=False)
    assert (images[:, 0].diff(dim=2) == 1).all() and (images[:, 1].diff(dim=1) == 1).all()
    assert set(pixels(rich_path, scale=(1 / 16, 1 / 16), ratio=(1, 1))[:, 0].diff(dim=2).unique().tolist()) == {-1, 1}
    assert pixels(rich_path, train=False, crop_ratio=0.25)[0, 0, 0].tolist() == list(range(24, 40))


def test_mean_and_std(path):
    images, _ = next(iter(load(path, train=False, mean=(10, 20, 30), std=(2, 4, 5))))
    assert images[3, :, 0, 0].tolist() == [25, 10, 6]
    with pytest.warns(UserWarning, match="give std=255"):
        load(path, mean=(0, 0, 0), std=(1, 1, 1))


def test_array_labels_and_extra_fields_come_in_the_order_asked_for(rich_path):
    loader = load(rich_path, train=False, image_field="photo", label_field="tags", extra_fields=["notes", "id"])
    images, tags, notes, ids = next(iter(loader))
    assert images.shape == (4, 3, 16, 16) and tags.tolist() == [[n, -n] for n in range(4)]
    assert JSONField.unpack(notes) == [{"n": n} for n in range(4)] and ids.tolist() == [0, 1, 2, 3]
    with pytest.raises(DatasetError, match="label_field \\(None if there are no labels"):
        load(rich_path, image_field="photo")


@pytest.mark.parametrize("extra_fields", [["mask", "boxes", "caption"], ["caption", "boxes", "mask"]])
def test_annotations_follow_the_image_and_text_stays_text(tmp_path, extra_fields):
    """The picture's left half is white, and both the mask and the box cover that half."""
    mask = np.repeat(np.uint8([[1, 0]]), 16, axis=1).repeat(32, axis=0)
    fields = {
        "image": RGBImageField(),
        "mask": MaskField(of="image"),
        "boxes": BoxesField(of="image"),
        "caption": TextField(),
    }
    samples = [(np.dstack([mask * 255] * 3), mask, np.float32([[0, 0, 16, 32]]), f"n\u00b0 {n}") for n in range(16)]
    path = write_samples(tmp_path / "a.ffcv", fields, samples)
    whole = {"scale": (1, 1), "ratio": (1, 1), "with_indices": True}
    [(images, *extras, ids)] = load(path, batch_size=16, label_field=None, extra_fields=extra_fields, **whole)
    extras, is_flipped = dict(zip(extra_fields, extras, strict=True)), images[:, 0, 0, 0] < 0
    assert 0 < is_flipped.sum() < 16 and extras["mask"].bool().equal(images[:, 0] > 0)
    assert [box.tolist() for box in BoxesField.unpack(extras["boxes"])] == [
        [[8 * flipped, 0, 8 + 8 * flipped, 16]] for flipped in is_flipped.tolist()
    ]
    assert extras["caption"] == [f"n\u00b0 {n}" for n in ids.tolist()]


def test_progressive_resolution():
    assert list(map(ProgressiveResolution(160, 256, 1, 4), range(6))) == [160, 160, 192, 224, 256, 256]
