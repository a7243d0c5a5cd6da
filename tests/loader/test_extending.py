"""Users' own operations, decoders, fields and orders."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from ffcv_pipeline import Loader
from ffcv_pipeline.errors import ConfigError, PipelineError
from ffcv_pipeline.fields import Field, IntField
from ffcv_pipeline.fields.base import ARG_TYPE
from ffcv_pipeline.fields.basics import IntDecoder
from ffcv_pipeline.fields.rgb_image import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.pipeline import Compiler, PipelineSpec
from ffcv_pipeline.pipeline.operation import AllocationQuery, Operation
from ffcv_pipeline.transforms import Cutout, NormalizeImage, RandomHorizontalFlip, ToTensor, ToTorchImage, View
from ffcv_pipeline.traversal_order import Random, TraversalOrder
from tests.loader.making import augmenting, ids, samples
from tests.support.operations import Calls, ParallelInvert
from tests.support.pictures import write_samples
from tests.support.stored import load_images


def crop():
    return CenterCropRGBImageDecoder((12, 10), 1)


@pytest.fixture(scope="module")
def plain(image_file):
    return load_images(image_file, crop())


@pytest.fixture
def uncompiled():
    Compiler.set_enabled(False)
    yield
    Compiler.set_enabled(True)


class AddIds(Operation):
    """Has two pieces of memory, and changes the shape and type."""

    def __init__(self, amount):
        self.amount = amount

    def declare_state_and_memory(self, previous_state):
        memory = AllocationQuery((2,), np.float32), AllocationQuery((1,), np.int64)
        return replace(previous_state, shape=(2,), dtype=np.dtype(np.float32)), memory

    def generate_code(self):
        amount = self.amount

        def add(labels, memory, indices):
            result, spare = memory
            for i in range(len(result)):
                spare[i, 0] = labels[i, 0] + np.int64(indices[i])
                result[i, 0], result[i, 1] = spare[i, 0] + amount, np.random.rand()
            return result

        add.with_indices = True
        return add


def test_a_compiled_operation(image_file):
    operation = AddIds(100)
    arguments = {"pipelines": {"image": None, "label": [operation]}, "drop_last": False, "seed": 0}
    loader = Loader(image_file, 20, **arguments)
    first, code = np.concatenate([batch for (batch,) in loader]), loader.code
    assert (first[:, 0] == 2 * np.arange(48) + 100).all() and len(set(first[:, 1])) == 48
    assert isinstance(operation.field, IntField) and operation.metadata.tolist() == list(range(48))

    operation.amount = 0
    loader.set_epoch(0)
    assert (np.concatenate([batch for (batch,) in loader]) == first).all(), "np.random is seeded too"
    assert loader.code == code
    loader.recompile = True
    assert next(iter(loader))[0][0, 0] == 0 and loader.code != code


def test_kernels_follow_a_users_operation(image_file, plain):
    images = load_images(image_file, crop(), ParallelInvert(), RandomHorizontalFlip(1), Calls(np.sort))
    assert (images == np.sort(255 - plain[:, :, ::-1])).all()


def test_the_compiler_can_be_turned_off(image_file, uncompiled):
    seen = []

    class Spy(ParallelInvert):
        def generate_code(self):
            return lambda images, memory: seen.append(memory.shape) or images

    load_images(image_file, crop(), Spy(), indices=range(20))
    assert seen == [(16, 12, 10, 3), (4, 12, 10, 3)]


def test_a_stage_sees_batches_in_order(image_file):
    seen = []
    pipelines = {"image": [crop()], "label": [Calls(lambda labels: seen.extend(labels[:, 0]) or labels)]}
    list(Loader(image_file, 1, num_workers=8, batches_ahead=16, pipelines=pipelines))
    assert seen == list(range(48))


def test_tensor_memory(image_file, plain):
    class Halve(Operation):
        def declare_state_and_memory(self, state):
            return replace(state, dtype=torch.float32), AllocationQuery(state.shape, torch.float32, state.device)

        def generate_code(self):
            return lambda images, memory: torch.div(images, 2, out=memory)

    assert (load_images(image_file, crop(), ToTensor(), Halve()) == plain / 2).all()


def test_modules_may_change_shape_and_type(image_file, plain):
    stages = [
        v2.ToDtype(torch.float32),
        v2.CenterCrop(6),
        NormalizeImage([1, 2, 3], 2, torch.float64),
        torch.nn.Flatten(),
    ]
    images = load_images(image_file, crop(), ToTensor(), ToTorchImage(), *stages)
    assert (images == ((plain[:, 3:9, 2:8] - [1.0, 2, 3]) / 2).transpose(0, 3, 1, 2).reshape(48, -1)).all()


def test_half_precision_passes_through_compiled_code(image_file, plain):
    class Unchanged(Operation):
        def declare_state_and_memory(self, state):
            return state, (AllocationQuery(state.shape, state.dtype),) * 2

        def generate_code(self):
            return lambda images, memory: images

    stages = NormalizeImage(0, 2, np.float16), Unchanged(), View(np.float16), ToTensor()
    assert (load_images(image_file, crop(), *stages) == plain / 2).all()


def test_extra_outputs(image_file, plain):
    def spoil(images):
        images[:] = 1
        return images

    decoder, flip = crop(), RandomHorizontalFlip(1)
    pipelines = {
        "spoilt": PipelineSpec(flip, transforms=[Calls(spoil)]),
        "unflipped": PipelineSpec(decoder),
        "label_again": PipelineSpec("label"),
        "small": PipelineSpec("image", CenterCropRGBImageDecoder((2, 2), 1), [ToTensor()]),
        "image": [decoder, flip, Calls(lambda images: images)],
    }
    [(images, labels, spoilt, unflipped, again, small, indices)] = Loader(
        image_file, 48, pipelines=pipelines, with_indices=True
    )
    assert (images == plain[:, :, ::-1]).all() and (spoilt == 1).all() and (unflipped == plain).all()
    assert labels.tolist() == again.tolist() == indices[:, None].tolist() and small.shape == (48, 2, 2, 3)
    with pytest.raises(PipelineError, match="no stage of another pipeline"):
        Loader(image_file, 4, pipelines={"image": [crop()], "extra": PipelineSpec(flip)})


def test_painting_in_place_spares_other_outputs(image_file, plain):
    decoder = crop()
    pipelines = {"image": [decoder, Cutout(10, 7), Cutout(0)], "whole": PipelineSpec(decoder)}
    [(cut, _, whole)] = Loader(image_file, 48, pipelines=pipelines, seed=0)
    assert (whole == plain).all() and (cut[:, 2:10] == 7).all()
    assert (load_images(image_file, crop(), Cutout(10, 7), Cutout(0), seed=0) == cut).all()
    mirrored = load_images(image_file, crop(), Cutout(10, 7), RandomHorizontalFlip(1), seed=0)
    assert (mirrored == cut[:, :, ::-1]).all()


def test_shared_memory(image_file):
    class AddShared(Operation):
        def declare_state_and_memory(self, state):
            return state, None

        def declare_shared_memory(self, state):
            return AllocationQuery((1,), np.int64)

        def generate_code_for_shared_state(self):
            def draw(shared):
                for i in range(len(shared)):
                    shared[i, 0] = np.random.randint(1000, 10**9)

            return draw

        def generate_code(self):
            def add(labels, memory, shared):
                if np.random.randint(1000, 10**9) == shared[0, 0]:  # Numba cannot compile pytest's `assert`.
                    raise AssertionError("each function needs a stream of its own")
                return labels + shared

            return add

    add = AddShared()
    pipelines = {"image": None, "label": [add], "again": PipelineSpec("label", transforms=[add])}
    first, second = map(np.concatenate, zip(*Loader(image_file, 8, pipelines=pipelines), strict=True))
    assert (first == second).all() and len(np.unique(first[:, 0] - np.arange(48))) == 48


def test_subclasses_of_built_in_stages(image_file):
    class Decoder(RandomResizedCropRGBImageDecoder):
        def generate_code(self):
            decode = Compiler.compile(super().generate_code())

            def decode_and_mark(ids, memory, metadata, storage_state):
                images = decode(ids, memory, metadata, storage_state)
                images[:, 0] = 9
                return images

            return decode_and_mark

    class Flip(RandomHorizontalFlip):
        def generate_code(self):
            flip = super().generate_code()
            return lambda images, memory: flip(images, memory)

    class Tensor(ToTensor):
        def declare_state_and_memory(self, state):
            return super().declare_state_and_memory(state)

    expected = load_images(image_file, RandomResizedCropRGBImageDecoder(9), RandomHorizontalFlip(), seed=3)
    expected[:, 0] = 9
    with warnings.catch_warnings(action="error"):
        assert (load_images(image_file, Decoder(9), Flip(), Tensor(), seed=3) == expected).all()


def test_a_subclass_in_two_loaders_reads_each_ones_own_file(tmp_path):
    class Labels(IntDecoder):
        def generate_code(self):
            return super().generate_code()

    paths = [write_samples(tmp_path / str(n), {"y": IntField()}, [(n + i,) for i in range(20)]) for n in (0, 1000)]
    pipelines = {"y": [Labels()]}
    first, second = (Loader(path, 1, pipelines=pipelines) for path in paths)
    assert [(a.item(), b.item()) for (a,), (b,) in zip(first, second, strict=True)] == [
        (i, 1000 + i) for i in range(20)
    ]


def test_subclasses_may_count_on_what_ffcvs_functions_do(image_file):
    class Painted(Cutout):
        def generate_code(self):
            paint = Compiler.compile(super().generate_code())

            def in_place(images, memory, indices):
                paint(images, memory, indices)
                return images

            in_place.with_indices = True
            return in_place

    class Tensor(ToTensor):
        def declare_state_and_memory(self, state):
            return replace(state, jit_mode=False, dtype=torch.uint8), None

        def generate_code(self):
            convert = super().generate_code()
            return lambda images, memory: convert(images, memory)

    assert (load_images(image_file, crop(), Painted(10, 7), Tensor())[:, 2:10] == 7).all()


def test_built_in_code_works_outside_a_loader(plain):
    assert (RandomHorizontalFlip(1).generate_code()(plain, np.empty_like(plain)) == plain[:, :, ::-1]).all()


def test_a_crop_generator_built_on_the_built_in_one(image_file, plain):
    class Centre(CenterCropRGBImageDecoder):
        @property
        def get_crop_generator(self):
            return super().get_crop_generator

    class Anywhere(RandomResizedCropRGBImageDecoder):
        @property
        def get_crop_generator(self):
            return super().get_crop_generator

    assert (load_images(image_file, Centre((12, 10), 1)) == plain).all()
    first, same, other = (load_images(image_file, Anywhere(8), seed=seed) for seed in (1, 1, 2))
    assert (first == same).all() and (first != other).any(axis=(1, 2, 3)).all()


class TextDecoder(Operation):
    def declare_state_and_memory(self, state):
        shape = (int(self.metadata["length"].max()),)
        return replace(state, shape=shape, dtype=np.dtype(np.uint8)), AllocationQuery(shape, np.uint8)

    def generate_code(self):
        read = self.memory_read

        def decode(ids, memory, metadata, storage_state):
            for slot in range(len(ids)):
                data = read(metadata[ids[slot]]["where"], storage_state)
                for i in range(memory.shape[1]):
                    memory[slot, i] = data[i] if i < len(data) else 32
            return memory

        return decode


class TextField(Field):
    metadata_type = np.dtype([("length", "<u4"), ("where", "<u8")])

    @staticmethod
    def from_binary(binary):
        return TextField()

    def to_binary(self):
        return np.zeros(1, ARG_TYPE)[0]

    def encode(self, destination, value, malloc):
        destination["where"], buffer = malloc(len(value))
        destination["length"], buffer[:] = len(value), list(value.encode())

    def get_decoder_class(self):
        return TextDecoder


@pytest.mark.parametrize("os_cache", [True, False])
def test_a_custom_field(tmp_path, os_cache):
    words = [f"word{n**3}" for n in range(30)]
    path = write_samples(tmp_path / "f", {"n": IntField(), "text": TextField()}, list(enumerate(words)))
    loader = Loader(path, 5, os_cache=os_cache, order=Random, custom_fields={"text": TextField})
    loaded = {int(n): bytes(row.tolist()).decode().strip() for batch in loader for n, row in zip(*batch, strict=True)}
    assert loaded == dict(enumerate(words))
    with pytest.raises(ValueError, match="custom_fields"):
        Loader(path, 5)


def test_a_function_with_the_wrong_arguments(image_file):
    with pytest.raises(PipelineError, match=r"must take \(sample_ids, memory, metadata, storage_state\)"):
        Loader(image_file, 4, pipelines={"image": None, "label": PipelineSpec("label", Calls(abs))})


class EveryNth(TraversalOrder):
    def __init__(self, loader, n):
        super().__init__(loader)
        self.n = n

    def sample_order(self, epoch):
        return self.indices[epoch :: self.n]


def test_a_custom_order(image_file):
    def make(world_size=2, rank=0):
        return augmenting(image_file, 4, order=EveryNth, order_kwargs={"n": 3}, rank=rank, world_size=world_size)

    loader = make()
    assert len(loader) == 4 and ids(loader) == list(range(0, 48, 3))
    assert samples(make()) != samples(make(rank=1))
    batches = iter(loader)
    assert ids([next(batches)]) == [1, 4, 7, 10]
    state, resumed = loader.state_dict(), make()
    resumed.load_state_dict(state)
    assert samples(resumed) == samples(batches)
    with pytest.raises(ConfigError, match="number of ranks"):
        make(3).load_state_dict(state)


def test_a_custom_order_may_extend_a_built_in_one_but_not_stray(image_file):
    class Shifted(Random):
        def sample_order(self, epoch):
            return super().sample_order(0) + epoch

    loader = augmenting(image_file, order=Shifted, rank=1, world_size=2)
    assert ids(loader) == ids(augmenting(image_file, rank=1, world_size=2))
    loader.set_epoch(48)
    with pytest.raises(ConfigError, match=r"Shifted\.sample_order has"):
        iter(loader)


def test_an_order_may_be_assigned_and_changed_between_epochs(image_file):
    loader = augmenting(image_file, 2)
    loader.traversal_order.indices = [4, 5, 6, 7]
    assert len(loader) == 2 and sorted(ids(loader)) == [4, 5, 6, 7]
    loader.traversal_order = EveryNth(loader, 1)
    loader.set_epoch(0)
    for n, batches in [(6, 4), (12, 2), (24, 1)]:
        loader.traversal_order.n = n
        assert len(loader) == batches and [len(loader) for _ in loader] == [batches] * batches


def test_filter(image_file):
    loader = augmenting(image_file, 2, indices=range(30), rank=0, world_size=1)
    assert sorted(ids(loader.filter("label", lambda label: label % 3 == 0))) == list(range(0, 30, 3))
    assert len(loader) == 15
    default = Loader(image_file, 7, pipelines={"image": None, "label": [IntDecoder(), ToTensor()]}, drop_last=False)
    assert default.filter("label", lambda label: label > 45).indices.tolist() == [46, 47]
    with pytest.raises(PipelineError, match="'lable'"):
        loader.filter("lable", bool)


def test_filter_keeps_what_was_assigned(image_file):
    loader = augmenting(image_file, 8, order=OrderOption.SEQUENTIAL)
    loader.batch_size, loader.traversal_order = 4, Random(loader)
    filtered = loader.filter("label", lambda label: label < 20)
    assert len(filtered) == 5 and ids(filtered) != sorted(ids(filtered)) == list(range(20))
    assert sorted(ids(loader)) == list(range(48))
