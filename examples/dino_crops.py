"""DINO's two large and eight small crops of each image.

python dino_crops.py train.ffcv
"""

import argparse

import torch

from ffcv_pipeline.fields.decoders import RandomResizedCropRGBImageDecoder
from ffcv_pipeline.loader import Loader, OrderOption
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD
from ffcv_pipeline.transforms import (
    ColorJitter,
    GaussianBlur,
    NormalizeImage,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomSolarize,
    ToDevice,
    ToTensor,
    ToTorchImage,
)


def view(device, side, scale, blur, solarize=0.0):
    decoder = RandomResizedCropRGBImageDecoder((side, side), scale, interpolation="bicubic")
    stages = [
        RandomHorizontalFlip(),
        ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
        RandomGrayscale(0.2),
        GaussianBlur(23, p=blur),
        RandomSolarize(128, p=solarize),
        ToTensor(),
        ToDevice(device),
        ToTorchImage(),
        NormalizeImage(IMAGENET_MEAN, IMAGENET_STD, torch.float32),
    ]
    return PipelineSpec("image", decoder, stages)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="with the fields image and label")
    parser.add_argument("--batch-size", type=int, default=32)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # Each view is an output of its own, with its own draws. The file's fields are left out.
    pipelines = {"image": None, "label": None}
    pipelines["global 0"] = view(device, 224, (0.4, 1.0), blur=1.0)
    pipelines["global 1"] = view(device, 224, (0.4, 1.0), blur=0.1, solarize=0.2)
    pipelines |= {f"local {number}": view(device, 96, (0.05, 0.4), blur=0.5) for number in range(8)}
    loader = Loader(arguments.file, arguments.batch_size, order=OrderOption.RANDOM, pipelines=pipelines)

    for number, images in enumerate(next(iter(loader))):
        print(f"view {number}: {tuple(images.shape)}")


if __name__ == "__main__":
    main()
