"""`open_image` beside `PIL.Image.open`."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps, JpegImagePlugin
from torchvision.transforms import v2

from ffcv_pipeline import open_image
from tests.dataloader.helpers import AUGMENT, assert_alike, psnr
from tests.support.pictures import picture
from tests.support.processes import run_python

BOX = 13, 21, 130, 99


def encode(mode="RGB", format="JPEG", **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(picture(0, 120, 160)).convert(mode).save(file, format, exif=exif, **options)
    return file.getvalue()


def in_place(change):
    return lambda image: (change(image), image)[1].resize((40, 30))


def pasted(image):
    canvas = Image.new("RGB", (200, 200))
    canvas.paste(image, (5, 5))
    return canvas


BASELINE = {"420": encode(), "444": encode(subsampling=0), "grey": encode("L")}
FILES = BASELINE | {"progressive": encode(progressive=True), "cmyk": encode("CMYK"), "png": encode("RGBA", "PNG")}
LAZY = {
    "resize": lambda image: image.resize((50, 70)),
    "crop": lambda image: image.crop(BOX).crop((1.4, 2.6, 60, 50)),
    "bilinear": lambda image: image.convert("RGB").crop(BOX).resize((32, 32), Image.Resampling.BILINEAR),
    "lanczos": lambda image: image.crop(BOX).convert("RGB").copy().resize([200, 40], Image.Resampling.LANCZOS),
    "v2": lambda image: v2.CenterCrop(30)(v2.Resize(40)(image.convert("RGB"))),
}
OTHERS = {
    "nothing": lambda image: image,
    "grey": lambda image: image.convert("L"),
    "beyond": lambda image: image.crop((-5, 10, 200, 50)),
    "nearest": lambda image: image.resize((30, 30), Image.Resampling.NEAREST),
    "box": lambda image: image.resize((30, 30), box=(5.5, 5, 80, 70)),
    "upright": ImageOps.exif_transpose,
    "filter": lambda image: image.filter(ImageFilter.BLUR),
    "draw": in_place(lambda image: ImageDraw.Draw(image).rectangle((5, 5, 60, 60), "white")),
    "thumbnail": in_place(lambda image: image.thumbnail((20, 20))),
    "exact thumbnail": in_place(lambda image: image.thumbnail((20, 20), reducing_gap=None)),
    "draft": in_place(lambda image: image.draft("L", (20, 20))),
    "paste": pasted,
    "pickle": lambda image: pickle.loads(pickle.dumps(image)).crop((0, 0, 9, 9)),
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("start", [lambda image: image, lambda image: image.crop((2, 3, 150, 110))])
def test_it_gives_what_pillow_gives(name, start):
    for operation, function in (LAZY | OTHERS).items():
        ours, theirs = (function(start(opener(io.BytesIO(FILES[name])))) for opener in (open_image, Image.open))
        described = [(image.mode, image.size, image.format, image.info) for image in (ours, theirs)]
        assert described[0] == described[1], operation
        assert psnr(ours, theirs, 255) > 38, operation


@pytest.mark.parametrize("name", BASELINE)
def test_pillow_does_not_decode_for_crops_and_resizes(name, monkeypatch):
    expected = [function(Image.open(io.BytesIO(FILES[name])).convert("RGB")) for function in LAZY.values()]
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", None)
    shared = open_image(FILES[name]).convert("RGB")
    for function, theirs in zip(LAZY.values(), expected, strict=True):
        assert np.asarray(function(open_image(FILES[name]))).size
        assert psnr(function(shared), theirs, 255) > 38


def test_paths_bytes_and_files(tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(FILES["420"])
    with open(path, "rb") as file, open_image(file) as image:
        from_file = image.convert("RGB")
    images = [from_file, *map(open_image, (path, str(path), FILES["420"], bytearray(FILES["420"])))]
    with Image.open(path) as expected:
        assert all(image == expected.copy() for image in images) and expected.copy() == from_file
    assert images[1].filename == str(path) and images[1].getexif()[0x0112] == 6
    images[2].save(io.BytesIO(), "JPEG", quality="keep")
    (closed := open_image(path).crop(BOX)).close()
    with pytest.raises(ValueError, match="closed image"):
        closed.resize((9, 9))


def test_a_change_to_an_image_does_not_reach_its_crops():
    image = open_image(FILES["420"])
    before = image.copy()
    image.paste("red", BOX)
    assert before == Image.open(io.BytesIO(FILES["420"])) and before != image


def test_bad_files_fail_as_in_pillow(tmp_path):
    (path := tmp_path / "empty.jpg").touch()
    with pytest.raises(Image.UnidentifiedImageError, match=r"empty\.jpg"):
        open_image(path)
    with pytest.raises(OSError, match="truncated"):
        open_image(FILES["420"][:-500]).crop((0, 0, 8, 8)).load()
    damaged = FILES["420"][:-1500] + FILES["420"][-2:]
    assert open_image(damaged).resize((30, 30)) == Image.open(io.BytesIO(damaged)).resize((30, 30))


def test_threads():
    def load(name):
        return LAZY["bilinear"](open_image(FILES[name])).tobytes()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(load, list(BASELINE) * 20)) == list(map(load, BASELINE)) * 20


def test_as_the_loader_of_a_dataset_in_forked_workers(folder):
    open_image(FILES["420"]).resize((9, 9))
    results = []
    for dataset in (folder(AUGMENT, loader=open_image), folder(AUGMENT)):  # One of the photos is grey.
        torch.manual_seed(0)
        results.append(list(torch.utils.data.DataLoader(dataset, 8, num_workers=2, multiprocessing_context="fork")))
    assert_alike(*results)


@pytest.mark.slow
def test_workers_share_one_compilation(root, tmp_path):
    script = f"""
import numba, torch
from numba.core import event
numba.config.CACHE_DIR = {str(tmp_path)!r}
from torchvision import datasets, transforms
from ffcv_pipeline import open_image

def compiles(image):
    with event.install_recorder("numba:compile") as recorder:
        image.resize((8, 8))
    return len(recorder.buffer) > 0

dataset = datasets.ImageFolder({str(root)!r}, compiles, loader=open_image)
print(sum(int(flags.sum()) for flags, _ in torch.utils.data.DataLoader(dataset, 4, num_workers=3)))
"""
    result = run_python("-c", script)
    assert result.stdout.split() == ["1"], result.stderr
