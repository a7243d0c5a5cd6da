"""SimCLR's two views of each image.

python simclr_views.py train.ffcv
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
    ToDevice,
    ToTensor,
    ToTorchImage,
)


def view(device):
    stages = [
        RandomHorizontalFlip(),
        ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
        RandomGrayscale(0.2),
        GaussianBlur(23, p=0.5),
        ToTensor(),
        ToDevice(device),
        ToTorchImage(),
        NormalizeImage(IMAGENET_MEAN, IMAGENET_STD, torch.float32),
    ]
    return PipelineSpec("image", RandomResizedCropRGBImageDecoder((224, 224)), stages)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="with the fields image and label")
    parser.add_argument("--batch-size", type=int, default=32)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # Each view is an output of its own, with its own draws. The file's fields are left out.
    pipelines = {"image": None, "label": None}
    pipelines |= {"first": view(device), "second": view(device)}
    loader = Loader(arguments.file, arguments.batch_size, order=OrderOption.RANDOM, pipelines=pipelines)

    for number, images in enumerate(next(iter(loader))):
        print(f"view {number}: {tuple(images.shape)}")


if __name__ == "__main__":
    main()
