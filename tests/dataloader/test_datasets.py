"""Batches beside those of torch's loader, for the datasets that compile and for those that do not."""

import gc
import itertools
import pickle
import shutil
import threading

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from timm.data import create_dataset, create_transform
from timm.data.loader import fast_collate
from torch.utils import data
from torchvision import transforms as T
from torchvision.datasets import ImageFolder, ImageNet
from torchvision.transforms import v2

import ffcv_pipeline
from ffcv_pipeline import DataLoader, Loader
from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.fields import FloatField, JSONField, NDArrayField, RGBImageField, TextField
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.transforms import RandomHorizontalFlip
from tests.dataloader.helpers import AUGMENT, CENTRE, UNKNOWN, assert_alike, labels_of
from tests.support.pictures import write_samples

FLIPPED = T.Compose([T.Resize(40), T.CenterCrop(32), T.RandomHorizontalFlip(1), T.ToTensor()])


def compare(dataset, is_compiled=True, **arguments):
    arguments = {"batch_size": 7} | arguments
    loader = DataLoader(dataset, **arguments)
    assert loader.is_compiled is is_compiled
    assert_alike(list(loader), list(data.DataLoader(dataset, **arguments | {"num_workers": 0})))
    return loader


def as_dictionary(samples):
    return {
        "classes": repr([(type(sample), *map(type, sample)) for sample in samples]),
        "batch": data.default_collate(samples),
    }


@pytest.mark.parametrize(
    "transform",
    [
        CENTRE,
        T.Compose([T.Resize((20, 30)), T.PILToTensor()]),
        v2.Compose([v2.ToImage(), v2.Resize(40), v2.CenterCrop(32), v2.ToDtype(torch.float32, scale=True)]),
    ],
)
@pytest.mark.parametrize("collate_fn", [None, as_dictionary])
def test_image_folder(folder, transform, collate_fn):
    compare(folder(transform), collate_fn=collate_fn, num_workers=2)


@pytest.mark.parametrize("target_transform", [str, float, lambda label: {"id": label, "hot": torch.eye(24)[label]}])
def test_target_transform(folder, target_transform):
    compare(folder(CENTRE, target_transform=target_transform))


def test_imagenet(root, tmp_path):
    shutil.copytree(root, tmp_path / "val")
    torch.save(({path.name: (f"class {path.name}",) for path in root.iterdir()}, []), tmp_path / "meta.bin")
    compare(ImageNet(tmp_path, "val", transform=CENTRE))


@pytest.mark.parametrize("use_prefetcher", [False, True])
def test_timm(root, use_prefetcher):
    transform = create_transform(32, crop_pct=0.8, mean=(0, 0, 0), std=(1, 1, 1), use_prefetcher=use_prefetcher)
    dataset = create_dataset("", str(root), transform=transform, target_transform=lambda label: label + 1)
    dataset.reader.samples[3] = dataset.reader.samples[3][0], None
    compare(dataset, collate_fn=fast_collate if use_prefetcher else None)


def test_subsets_and_concatenations(folder, root):
    shifted = folder(pickle.loads(pickle.dumps(CENTRE)), target_transform=lambda label: label + 100)
    parts = data.Subset(folder(CENTRE), [5, -1, 5]), folder(FLIPPED), shifted, Reader(root, transform=CENTRE)
    joined = data.ConcatDataset([*parts, parts[0]])
    compare(joined)
    compare(data.Subset(joined, torch.randperm(len(joined))[:30]))
    compare(data.random_split(parts[0] + shifted, [0.5, 0.5])[1])
    compare(data.Subset(joined, []))
    endless = DataLoader(joined, 2, sampler=itertools.repeat(0))
    assert labels_of(itertools.islice(endless, 2)) == [[5, 5], [5, 5]]


@pytest.mark.parametrize(("transform", "is_compiled"), [(CENTRE, True), (UNKNOWN, False)])
def test_reader(tmp_path, root, pictures, transform, is_compiled):
    fields = {
        "caption": TextField(),
        "photo": RGBImageField("proportion"),
        "score": FloatField(),
        "extra": JSONField(),
        "vector": NDArrayField(np.dtype("float32"), (2,)),
    }
    samples = [("a" * n, image, n / 2, {"n": n}, np.full(2, n, "float32")) for n, image in enumerate(pictures[:9])]
    path = write_samples(tmp_path / "captions.ffcv", fields, samples)
    reader = pickle.loads(pickle.dumps(Reader(path, transform=transform, target_transform=len)))
    assert reader[3][0] == 3 and torch.equal(reader[3][1], transform(Image.fromarray(Reader(path)[3][1])))
    compare(reader, is_compiled)
    compare(Reader(path, transform=transform), is_compiled)
    compare(Reader(root, transform=transform), is_compiled)
    with pytest.raises(ConfigError, match="Use DataLoader"):
        Loader(reader, 4)


def test_changes_hold_from_the_next_epoch(folder):
    dataset = folder(T.Compose(list(CENTRE.transforms)))
    loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True)
    batches = iter(loader)
    dataset.transform.transforms[1] = T.CenterCrop(20)
    assert {images.shape[-1] for images, _ in batches} == {32}
    for transform, is_compiled in ((dataset.transform, True), (UNKNOWN, False), (T.Compose([FLIPPED, abs]), False)):
        dataset.transform = transform
        dataset.samples[1] = dataset.samples.pop()[0], 77
        assert loader.is_compiled is is_compiled
        assert_alike(list(loader), list(data.DataLoader(dataset, 4)))


@pytest.fixture
def unusual(tmp_path, pictures):
    (tmp_path / "a").mkdir()
    image, exif = Image.fromarray(pictures[7]), Image.Exif()
    exif[0x0112] = 6
    clear = image.convert("RGBA")
    clear.putalpha(image.convert("L").point(lambda level: 255 * (level > 120)))
    clear.save(tmp_path / "a/clear.png")
    image.save(tmp_path / "a/turned.jpg", exif=exif)
    image.save(tmp_path / "a/turned.png", exif=exif)
    image.save(tmp_path / "a/progressive.jpg", progressive=True, exif=exif)
    image.convert("CMYK").save(tmp_path / "a/cmyk.jpg")
    image.convert("P").save(tmp_path / "a/palette.png", transparency=0)
    image.save(tmp_path / "a/really_a_png.jpg", "PNG")
    Image.fromarray(pictures[7][..., 0].astype(np.uint16) * 2).save(tmp_path / "a/deep.png")
    return tmp_path


@pytest.mark.parametrize(("transform", "is_compiled"), [(CENTRE, True), (UNKNOWN, False)])
def test_exif_transparency_and_depth_are_treated_as_the_dataset_treats_them(unusual, transform, is_compiled):
    compare(ImageFolder(unusual, transform), is_compiled)


def test_damaged_files_do_what_they_do_in_the_dataset(root, tmp_path, monkeypatch):
    shutil.copytree(root, copied := tmp_path / "photos")
    whole = (copied / "03/photo.jpg").read_bytes()
    (copied / "03/photo.jpg").write_bytes(whole[:-900] + whole[-2:])  # Pillow takes this in silence.
    compare(ImageFolder(copied, CENTRE))
    (copied / "09/photo.jpg").write_bytes(whole[:-900])
    compare(create_dataset("", str(copied), transform=CENTRE))  # It takes the next sample.
    compare(create_dataset("", str(copied), transform=UNKNOWN), False)
    loader = DataLoader(ImageFolder(copied, CENTRE), 8)
    next(batches := iter(loader))
    with pytest.raises(OSError, match=r"(?s)truncated.*09/photo.jpg"):
        next(batches)
    assert labels_of(batches) == [list(range(16, 24))]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    compare(loader.dataset)
    (copied / "20/photo.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"20/photo\.jpg"):
        list(loader)


def test_images_at_their_own_size(folder):
    dataset = folder(T.ToTensor())
    compare(dataset, batch_size=1)
    compare(dataset, False, collate_fn=list)
    compare(dataset, False, batch_size=None)


def test_images_of_one_size_compile_also_after_they_are_replaced(tmp_path, pictures):
    (tmp_path / "a").mkdir()
    for side in (20, 30):
        for number, picture in enumerate(pictures[:3]):
            Image.fromarray(picture[:side, :side]).save(tmp_path / f"a/{number}.png")
        compare(ImageFolder(tmp_path, T.ToTensor()))


def test_two_iterators_meet_the_same_bad_file(root):
    dataset = create_dataset("", str(root), transform=CENTRE)
    dataset.reader.samples[1] = __file__, 1
    loader = DataLoader(dataset, 12)
    for pair in zip(loader, loader, data.DataLoader(dataset, 12), strict=True):
        assert_alike(pair[:2], (pair[2], pair[2]))


@pytest.mark.slow
def test_spawned_workers(folder, root):
    transform = T.Compose([CENTRE, T.Lambda(torch.neg)])
    parts = folder(transform), Reader(root, transform=transform), create_dataset("", str(root), transform=transform)
    ours = DataLoader(dataset := data.ConcatDataset(parts), 24, num_workers=1, multiprocessing_context="spawn")
    assert_alike(list(ours), list(data.DataLoader(dataset, 24)))


def test_a_custom_loader_is_called(folder):
    opened = []
    dataset = folder(CENTRE, loader=lambda path: opened.append(path) or Image.new("RGB", (50, 50), "red"))
    compare(dataset, False)
    assert opened == 2 * [path for path, _ in dataset.samples]


def test_what_stands_in_the_way_is_named_once(folder, root, caplog):
    class Inverted(ImageFolder):
        def __getitem__(self, index):
            return 1 - super().__getitem__(index)[0], index

    cases = {
        "Lambda": folder(UNKNOWN),
        "Inverted is a subclass of ImageFolder": Inverted(root, CENTRE),
        "TensorDataset": data.TensorDataset(torch.arange(9)),
    }
    for cause, dataset in cases.items():
        caplog.clear()
        list(compare(dataset, False, num_workers=1))
        [line] = caplog.messages
        assert cause in line and "To gain most" in line and "\n" not in line
    caplog.clear()
    compare(folder(CENTRE))
    assert not caplog.messages


def test_unknown_transforms_get_lazy_images_and_the_draws_of_torch(folder):
    def multi_crop(image):
        crops = [T.functional.to_tensor(T.RandomResizedCrop(side)(image)) for side in (32, 32, 16, 16)]
        return crops, type(image) is Image.Image

    dataset, results = data.Subset(folder(multi_crop), range(12)), []
    for cls in (DataLoader, data.DataLoader):
        torch.manual_seed(0)
        results.append(list(cls(dataset, 4, True, num_workers=2)))
    for ((ours, is_plain), labels), ((theirs, was_plain), expected) in zip(*results, strict=True):
        assert_alike([ours, labels], [theirs, expected])
        assert was_plain.all() and not is_plain.any()


def test_a_registered_transform_compiles(folder):
    class Mirror:
        def __call__(self, image):
            return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    dataset = folder(T.Compose([T.Resize((32, 32)), Mirror(), T.ToTensor()]))
    assert not DataLoader(dataset).is_compiled
    ffcv_pipeline.register_transform(Mirror, lambda transform: RandomHorizontalFlip(1))
    compare(dataset)


def test_timeout(folder, monkeypatch):
    dataset, is_over = folder(AUGMENT), threading.Event()
    assert len(list(DataLoader(dataset, 8, num_workers=1, timeout=500))) == 3
    dataset.samples[23] = __file__, 0  # Only the libraries are asked about a file that is no JPEG.
    monkeypatch.setattr(Image, "open", lambda file: is_over.wait() and 1 / 0)
    batches = iter(DataLoader(dataset, 1, num_workers=1, timeout=0.5))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.5 seconds"):
        list(batches)
    is_over.set()


def test_batches_belong_to_the_caller_and_threads_end_with_the_iterator(folder):
    before = set(threading.enumerate())
    loader = DataLoader(folder(T.Compose([T.Resize((128, 128)), T.ToTensor()])), 2, num_workers=2)
    copies = [images.clone() for images, _ in loader]
    assert torch.equal(torch.cat([images for images, _ in list(loader)]), torch.cat(copies))
    gc.disable()
    try:
        next(iter(loader))
        assert set(threading.enumerate()) <= before
    finally:
        gc.enable()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="pinning needs a GPU")
@pytest.mark.parametrize("collate_fn", [None, lambda samples: data.default_collate(samples)])
def test_pin_memory(folder, collate_fn):
    loader = compare(folder(CENTRE), pin_memory=True, collate_fn=collate_fn)
    assert all(images.is_pinned() and labels.is_pinned() for images, labels in loader)


def test_images_are_pinned_off_the_thread_of_the_caller(folder, monkeypatch):
    pinned, expected = [], list(data.DataLoader(folder(CENTRE), 24))

    def pin(tensor):
        pinned.append((tensor.ndim, threading.current_thread() is threading.main_thread()))
        return tensor

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    assert_alike(list(DataLoader(folder(CENTRE), 24, pin_memory=True)), expected)
    assert pinned[0] == (4, False) and (1, True) in pinned


def test_another_default_device_leaves_the_images_on_the_cpu(folder):
    dataset = folder(T.Compose([AUGMENT, T.Normalize([0.5] * 3, [0.5] * 3), T.RandomErasing()]))
    torch.manual_seed(0)
    expected, _ = next(iter(DataLoader(dataset, 4)))
    torch.manual_seed(0)
    with torch.device("meta"):  # It stands for a GPU.
        images, _ = next(iter(DataLoader(dataset, 4)))
    assert torch.equal(images, expected)


def test_a_photo_that_was_resized_since_the_sizes_were_cached_comes_as_it_is_now(root, tmp_path):
    dataset = ImageFolder(shutil.copytree(root, tmp_path / "photos"), T.ToTensor())
    list(DataLoader(dataset))
    dataset.loader(dataset.samples[3][0]).resize((77, 33)).save(dataset.samples[3][0])
    loader = DataLoader(dataset)
    assert loader.is_compiled
    assert_alike(list(loader), list(data.DataLoader(dataset)))
