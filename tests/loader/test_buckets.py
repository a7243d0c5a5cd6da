import itertools
import json
import pickle
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image

from ffcv_pipeline import Loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.fields import BoxesField, IntField, MaskField, RGBImageField, TextField
from ffcv_pipeline.fields.decoders import (
    BucketRGBImageDecoder,
    CenterCropRGBImageDecoder,
    CropCornerDecoder,
    IntDecoder,
    OriginalSizeDecoder,
    get_center_crop,
)
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.pipeline import PipelineSpec, SampleStage
from ffcv_pipeline.storage import buffers
from ffcv_pipeline.traversal_order import RepeatedAugmentation, TraversalOrder
from tests.support.pictures import picture, write_images, write_samples

SIZES = [(32, 16), (24, 24), (16, 32), (8, 32)]
SHAPES = [(60, 34)] * 13 + [(40, 44)] * 18 + [(30, 56)] * 37 + [(16, 70)] * 3
BUCKET_OF = [SIZES[0]] * 13 + [SIZES[1]] * 18 + [SIZES[2]] * 37 + [SIZES[3]] * 3
IMAGES = [picture(number, *shape) for number, shape in enumerate(SHAPES)]
EVERY_ORDER = [*OrderOption, RepeatedAugmentation]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("buckets") / "a.ffcv", IMAGES, write_mode="raw")


def bucketed(path, batch_size=4, *stages, decoder=None, **arguments):
    decoder = decoder or BucketRGBImageDecoder(sizes=SIZES, random_crop=True)
    pipelines = {"image": [decoder, *stages], "label": [IntDecoder(), T.Squeeze()]}
    return Loader(path, batch_size, pipelines=pipelines, **{"order": OrderOption.RANDOM, "seed": 3} | arguments)


def listed(batches):
    """Each batch as its size, its ids and its pixels."""
    return [(images.shape[1:3], ids.tolist(), images.tobytes()) for images, ids in batches]


def ids_in(batches):
    return [one for _, ids, _ in batches for one in ids]


@pytest.mark.parametrize(
    ("area", "multiple", "ratio"), [(512**2, 64, 4), (1024**2, 64, 2), (480**2, 32, 1), (999, 8, 3)]
)
def test_the_sizes_of_an_area(area, multiple, ratio):
    sizes = BucketRGBImageDecoder(area, multiple, ratio).buckets
    assert set(sizes) == {(width, height) for height, width in sizes} and any(h == w for h, w in sizes)
    for height, width in sizes:
        assert height % multiple == width % multiple == 0 and max(height, width) <= ratio * min(height, width)
        assert height * width <= area < (height + multiple) * (width + multiple)
    assert max(width / height for height, width in sizes) > 0.8 * ratio


@pytest.mark.parametrize("order", EVERY_ORDER)
@pytest.mark.parametrize("ranks", [1, 3])
def test_every_sample_comes_in_its_bucket_and_ranks_share_a_shape(path, order, ranks):
    loaders = [bucketed(path, order=order, drop_last=False, rank=rank, world_size=ranks) for rank in range(ranks)]
    counts, planned = [len(one) for one in loaders], [list(one.sampler) for one in loaders]
    epochs = [listed(one) for one in loaders]
    assert counts == list(map(len, epochs)) and planned == list(map(ids_in, epochs))
    for step in zip(*epochs, strict=True):
        assert len({(size, len(ids)) for size, ids, _ in step}) == 1
        assert {BUCKET_OF[one] for one in ids_in(step)} == {step[0][0]}
    if order is not RepeatedAugmentation:
        seen = [one for epoch in epochs for one in ids_in(epoch)]
        padding = sum(-count % ranks for count in Counter(BUCKET_OF).values())
        assert set(seen) == set(range(len(SHAPES))) and len(seen) == len(SHAPES) + padding


@pytest.mark.parametrize(("ranks", "step_size"), [(1, 9), (2, 12), (3, 13)])
def test_short_steps_do_not_shift_the_micro_batches_of_later_ones(path, ranks, step_size):
    settings = {"drop_last": False, "global_batch_size": step_size, "world_size": ranks}
    loaders = [bucketed(path, 2, rank=rank, **settings) for rank in range(ranks)]
    shapes = [[size for size, _, _ in listed(loader)] for loader in loaders]
    micro = loaders[0].micro_batches
    full = sum(count // step_size + (count % step_size >= micro * ranks) for count in Counter(BUCKET_OF).values())
    assert shapes == shapes[:1] * ranks and len(shapes[0]) == len(loaders[0])
    assert all(len(set(shapes[0][step * micro : (step + 1) * micro])) == 1 for step in range(full))


def test_later_stages_give_what_they_do_at_a_fixed_size(path):
    """With one bucket in use, only the way of planning differs."""

    def load(decoder):
        images = [decoder, T.RandAugment(), T.GaussianBlur(3), T.ImageCutMix(), T.ToTensor(), T.ToTorchImage()]
        images += [T.NormalizeImage(100, 50, np.float32), T.ModuleWrapper(lambda batch: -batch)]
        pipelines = {"image": images, "label": [IntDecoder(), T.LabelCutMix()]}
        loader = Loader(path, 4, pipelines=pipelines, indices=range(13), seed=0)
        return [(images.tolist(), labels.tolist()) for images, labels in loader]

    assert load(BucketRGBImageDecoder(sizes=SIZES)) == load(CenterCropRGBImageDecoder(SIZES[0], 1))


def test_without_padding_each_sample_comes_once_and_the_ranks_stay_in_step(path):
    epochs = [listed(bucketed(path, pad=False, rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(one for epoch in epochs for one in ids_in(epoch)) == list(range(len(SHAPES)))
    assert all(len({size for size, _, _ in step}) == 1 for step in zip(*epochs, strict=False))


@pytest.mark.parametrize("order", [OrderOption.RANDOM, OrderOption.SEQUENTIAL])
def test_the_dropped_samples_change_and_a_small_bucket_joins_its_neighbour(path, order):
    loader = bucketed(path, order=order, drop_last=True)
    epochs = [listed(loader) for _ in range(6)]
    assert {len(ids) for epoch in epochs for _, ids, _ in epoch} == {4}
    assert {len(epoch) for epoch in epochs} == {13 // 4 + 18 // 4 + (37 + 3) // 4} == {len(loader)}
    assert len({frozenset(ids_in(epoch)) for epoch in epochs}) > 3
    assert {size for size, ids, _ in epochs[0] if max(ids) >= 68} == {SIZES[2]}
    assert {one for epoch in epochs for one in ids_in(epoch)} == set(range(len(SHAPES)))


def test_buckets_are_mixed_through_the_epoch_by_their_sizes(path):
    spec = bucketed(path, 8, drop_last=False).spec
    epochs = [[batch.bucket for batch in spec.steps(epoch).batches(0)] for epoch in range(300)]
    for size, steps in zip(SIZES, (2, 3, 5, 1), strict=True):
        for part in (slice(0, 4), slice(4, 7), slice(7, 11)):
            assert np.mean([one == size for epoch in epochs for one in epoch[part]]) == pytest.approx(
                steps / 11, abs=0.1
            )


@pytest.mark.parametrize("drop_last", [False, True])
def test_resuming_and_the_number_of_workers_change_nothing(path, drop_last):
    def make(**more):
        return bucketed(path, 4, T.RandomHorizontalFlip(), drop_last=drop_last, rank=1, world_size=2, **more)

    whole, first = listed(make(num_workers=1)), make(num_workers=3)
    head, second = listed(itertools.islice(first, 4)), make(seed=9)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert head + listed(pickle.loads(pickle.dumps(second))) == whole


def test_accelerate_counts_and_skips_the_batches(path):
    accelerate = pytest.importorskip("accelerate", reason="it is an extra")
    from ffcv_pipeline.integrations.accelerate import prepare

    accelerator, whole = accelerate.Accelerator(cpu=True), listed(bucketed(path, drop_last=False))
    assert listed(prepare(accelerator, bucketed(path, drop_last=False))) == whole
    assert listed(accelerator.skip_first_batches(prepare(accelerator, bucketed(path, drop_last=False)), 7)) == whole[7:]


def test_a_fixed_global_batch_resumes_on_other_ranks(path):
    whole, first = listed(bucketed(path, 8)), bucketed(path, 4, rank=0, world_size=2)
    list(itertools.islice(first, 3))
    second = bucketed(path, 4, global_batch_size=8)
    second.load_state_dict(first.state_dict())
    assert ids_in(listed(second)) == ids_in(whole[3:])


def test_other_buckets_are_refused_within_an_epoch_and_taken_between_two(path):
    first, second = bucketed(path), bucketed(path, decoder=BucketRGBImageDecoder(16 * 16, 8))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    with pytest.raises(ConfigError, match=r"other buckets.*set_epoch\(1\)"):
        iter(second)
    list(batches)
    second.load_state_dict(first.state_dict())
    assert listed(second) and second.next_epoch == 2


def test_assignments_take_effect_with_the_next_epoch(path):
    decoder, flip = BucketRGBImageDecoder(32 * 32, 8), T.RandomHorizontalFlip(0)
    expected = listed(bucketed(path, decoder=BucketRGBImageDecoder(32 * 32, 8)))
    loader = bucketed(path, 4, flip, decoder=decoder, batches_ahead=0)
    batches = iter(loader)
    decoder.area, flip.flip_prob = 16 * 16, 1
    assert listed(batches) == expected
    assert (
        {size for size, _, _ in listed(loader)}
        <= set(decoder.buckets)
        == {(32, 8), (16, 16), (24, 8), (8, 24), (8, 32)}
    )


@pytest.mark.parametrize("random_crop", [False, True])
def test_pixels_annotations_and_conditioning_agree(tmp_path, random_crop):
    """Red and green are the coordinates, so a pixel says where it came from."""
    samples = []
    for number, (height, width) in enumerate([(100, 240), (230, 90), (120, 150), (200, 160)] * 3):
        image, mask = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8)
        image[..., 0], image[..., 1] = np.indices((height, width))
        image[35:85, 30:80, 2], mask[35:85, 30:80] = 255, 1
        samples.append((image, f"caption {number}", mask, [[30, 35, 80, 85]], number))
    fields = {"image": RGBImageField("raw"), "text": TextField(), "mask": MaskField(), "boxes": BoxesField()}
    path = write_samples(tmp_path / "a.ffcv", fields | {"number": IntField()}, samples)
    pipelines = {
        "image": [
            BucketRGBImageDecoder(sizes=[(96, 48), (64, 64), (48, 96)], random_crop=random_crop),
            T.RandomHorizontalFlip(),
        ],
        "size": PipelineSpec("image", OriginalSizeDecoder()),
        "corner": PipelineSpec("image", CropCornerDecoder()),
    }
    corners = set()
    for batch in Loader(path, 3, pipelines=pipelines, seed=0):
        for image, text, mask, boxes, number, size, (top, left) in zip(*batch, strict=True):
            assert text == f"caption {int(number)}" and tuple(size) == samples[int(number)][0].shape[:2]
            scale, is_flipped = max(np.divide(image.shape[:2], size)), image[0, 0, 1] > image[0, -1, 1]
            source = samples[int(number)][0][:, :: -1 if is_flipped else 1]
            resized = cv2.resize(source, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            expected = resized[top : top + len(image), left : left + image.shape[1]]
            assert np.abs(image[..., :2].astype(int) - expected[..., :2]).max() <= 2
            assert ((image[..., 2] > 127) == mask.numpy()).mean() > 0.97
            for box in BoxesField.unpack(boxes):
                rows, columns = np.nonzero(mask.numpy())
                assert np.allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1)
            corners.add((top, left))
    assert len(corners) > 6 if random_crop else len(corners) <= 6


def test_in_place_gives_the_same_and_replaces_a_bad_file_from_its_bucket(path, tmp_path):
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / "photos" / f"{number:02}.png")
    pipelines = {"image": [BucketRGBImageDecoder(sizes=SIZES, random_crop=True)]}

    def in_place(**more):
        return Loader(
            tmp_path / "photos", 4, order=OrderOption.RANDOM, seed=3, pipelines=pipelines, with_indices=True, **more
        )

    assert listed(in_place()) == listed(bucketed(path))
    damaged = tmp_path / "photos" / "05.png"
    damaged.write_bytes(damaged.read_bytes()[:200])
    with pytest.warns(UserWarning, match="05.png"):
        batches = listed(in_place(skip_bad=True, drop_last=False))
    assert 5 not in ids_in(batches) and all(BUCKET_OF[one] == size for size, ids, _ in batches for one in ids)


def test_filter_and_weights(path):
    tall = bucketed(path).filter("image", lambda image: image.shape[0] > image.shape[1])
    assert tall.indices.tolist() == list(range(13))
    weighted = bucketed(path, weights=[size == SIZES[1] for size in BUCKET_OF])
    assert len(weighted) == 71 // 4 and {size for size, _, _ in listed(weighted)} == {SIZES[1]}


class Invert(SampleStage):
    moves_pixels = False

    @staticmethod
    def apply(source, target, drawn):
        for y in range(source.shape[0]):
            for x in range(source.shape[1]):
                for channel in range(3):
                    target[y, x, channel] = 255 - source[y, x, channel]


def test_neither_kernels_nor_blocks_of_memory_are_made_for_each_shape(path, monkeypatch):
    blocks, own_pages = [], buffers.own_pages
    monkeypatch.setattr(buffers, "own_pages", lambda size: blocks.append(size) or own_pages(size))
    loader = bucketed(path, 2, Invert(), decoder=BucketRGBImageDecoder(256 * 256, 8), batches_ahead=0)
    plain = bucketed(path, 2, decoder=BucketRGBImageDecoder(256 * 256, 8))
    assert all((255 - ours == theirs).all() for (ours, _), (theirs, _) in zip(loader, plain, strict=True))
    blocks.clear()
    assert len({images.shape for images, _ in loader}) == 4 and len(blocks) <= 2
    plan = loader._plan(loader.spec)
    assert len({plan.for_sizes((size,)).nodes[1].step.kernel for size in SIZES}) == 1


class Backwards(TraversalOrder):
    def sample_order(self, epoch):
        return self.indices[::-1]


def test_an_order_of_your_own_works_on_one_rank(path):
    assert ids_in(listed(bucketed(path, order=Backwards, drop_last=False)))[:4] == [70, 69, 68, 67]
    with pytest.raises(ConfigError, match="built-in order"):
        iter(bucketed(path, order=Backwards, rank=0, world_size=2))


def test_fewer_samples_than_a_batch_warn(path):
    with pytest.warns(UserWarning, match="no batches"):
        assert listed(bucketed(path, indices=[0, 20, 40])) == []
    assert listed(bucketed(path, indices=[], drop_last=False)) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either area"),
        ({"area": 4096, "sizes": SIZES}, "either area"),
        ({"area": 512}, r"512 \* 512"),
        ({"area": 4096, "multiple": 0}, "multiple"),
        ({"area": 4096, "max_ratio": 0.5}, "max_ratio"),
        ({"sizes": (64, 64)}, "a list of"),
        ({"sizes": [(32, 32), (64, 64)]}, "different proportions"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ConfigError, match=message):
        BucketRGBImageDecoder(**arguments)


def test_a_stage_that_does_not_fit_some_bucket_names_itself(path):
    with pytest.raises(PipelineError, match=r"RandomCrop.*does not fit"):
        list(bucketed(path, 4, T.RandomCrop((16, 20))))


@pytest.mark.parametrize("size", [(50, 100), (100, 50), (60, 60)])
def test_a_centre_crop_keeps_a_circle_round(tmp_path, size):
    image = cv2.circle(np.zeros((200, 300, 3), np.uint8), (150, 100), 30, (255, 255, 255), -1)
    path = write_images(tmp_path / "circle.ffcv", [image], write_mode="raw")
    [([ours], _)] = Loader(path, 1, pipelines={"image": [CenterCropRGBImageDecoder(size, 0.9)]})
    diameter = 61 * max(size[0] / 200, size[1] / 300) / 0.9
    assert [(ours[..., 0] > 127).any(axis).sum() for axis in (0, 1)] == pytest.approx([diameter] * 2, abs=1.5)


def test_a_subclass_can_stretch_the_central_square(tmp_path):
    class Stretching(CenterCropRGBImageDecoder):
        get_crop_generator = staticmethod(get_center_crop)

    image = cv2.circle(np.zeros((200, 300, 3), np.uint8), (150, 100), 50, (255, 255, 255), -1)
    path = write_images(tmp_path / "circle.ffcv", [image], write_mode="raw")
    [([ours], _)] = Loader(path, 1, pipelines={"image": [Stretching((50, 100), 1)]})
    assert [(ours[..., 0] > 127).any(axis).sum() for axis in (0, 1)] == pytest.approx([50, 25], abs=1.5)
