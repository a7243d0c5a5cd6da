"""Newer recipes at 224 px, beside torchvision v2 in a DataLoader on the same JPEGs."""

import torch
from torchvision.transforms import v2

from benchmarks.contenders import Library, crop_and_flip, torchvision_loader
from benchmarks.rounds import COMPARISON, alternate, compare, epoch_rate, header

SIDE, BATCH = 224, 64  # Small batches keep both of the DataLoader's workers busy to the end of a short epoch.


class TwoViews:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return torch.stack([self.transform(image), self.transform(image)])


def run(data, rounds):
    ours, path, folder = Library("ffcv_pipeline"), data.file("ours", 1), data.jpeg_folder()

    def start():
        return [
            ours.RandomResizedCropRGBImageDecoder((SIDE, SIDE), interpolation="bilinear"),
            ours.RandomHorizontalFlip(),
        ]

    def race(work, loader, transform, count):
        peer = torchvision_loader(folder, transform, count, BATCH)
        compare(
            work,
            alternate({"ours": epoch_rate(loader), "torchvision": epoch_rate(peer)}, min(rounds, 3)),
            "torchvision",
        )

    header(*COMPARISON)
    loader = ours.loader(path, [*start(), ours.RandAugment(), ours.RandomErasing()], BATCH)
    transform = v2.Compose([*crop_and_flip(SIDE), v2.RandAugment(), v2.RandomErasing()])
    race("crop, flip, RandAugment, RandomErasing", loader, transform, 1536)

    def view():
        colour = ours.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), ours.RandomGrayscale(0.2)
        return [*start(), *colour, ours.GaussianBlur(23, p=0.5), ours.ToTensor()]

    pipelines = {"image": view(), "second": ours.PipelineSpec("image", transforms=view())}
    colour = v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8), v2.RandomGrayscale(0.2)
    transform = v2.Compose([*crop_and_flip(SIDE), *colour, v2.RandomApply([v2.GaussianBlur(23)], 0.5)])
    race("SimCLR's two views", ours.loader(path, [], BATCH, pipelines=pipelines), TwoViews(transform), 384)
