"""Batches whose shape changes, on their way to a GPU."""

import torch

from ffcv_pipeline import Loader
from ffcv_pipeline.fields.decoders import BucketRGBImageDecoder
from ffcv_pipeline.presets import detection_loader
from ffcv_pipeline.transforms import RandomHorizontalFlip, ToDevice, ToTensor
from tests.support.objects import write_objects
from tests.support.pictures import picture, write_images

SHAPES = [(40, 80), (80, 40), (50, 50)] * 2


def test_buckets_are_decoded_on_the_gpu_as_on_the_cpu(cupy_gpu, tmp_path):
    path = write_images(tmp_path / "a.ffcv", [picture(0, *shape) for shape in SHAPES], write_mode="jpg")
    stages = [BucketRGBImageDecoder(256, 4), RandomHorizontalFlip(), ToTensor(), ToDevice(cupy_gpu)]
    found, expected = (
        [images.cpu().tolist() for images, _ in Loader(path, 2, pipelines={"image": stages}, seed=0, decode_on=where)]
        for where in ("gpu", "cpu")
    )
    assert found == expected and len({len(images[0]) for images in found}) == 3


def test_detection_targets_arrive_with_their_images(cupy_gpu, tmp_path):
    path = write_objects(tmp_path / "a.ffcv", [picture(0, *shape) for shape in SHAPES], range(6), "jpg")
    loaders = (detection_loader(path, True, 2, 40, where, recipe="multiscale", seed=0) for where in (cupy_gpu, "cpu"))
    for (images, targets), (cpu_images, cpu_targets) in zip(*loaders, strict=True):
        for image, target, cpu_image, cpu_target in zip(images, targets, cpu_images, cpu_targets, strict=True):
            assert image.device == cupy_gpu and torch.allclose(image.cpu(), cpu_image)
            for name in ("boxes", "labels", "masks", "keypoints"):
                assert target[name].device == cupy_gpu and torch.equal(target[name].cpu(), cpu_target[name])
