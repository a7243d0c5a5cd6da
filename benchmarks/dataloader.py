"""Scripts with torch's DataLoader, and the same with ours, on the original photos. Whole epochs are timed."""

import logging

import torch
from PIL import Image
from timm.data import create_transform
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import ffcv_pipeline
from benchmarks.data import WORKERS
from benchmarks.rounds import alternate, epoch_rate, header, ratios, row, spread

SAMPLES, BATCH_SIZE = 1536, 64
TO_TENSOR = T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class OwnDataset(torch.utils.data.Dataset):
    def __init__(self, samples, transform):
        self.samples, self.transform = samples, transform

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.transform(Image.open(path).convert("RGB")), label


def run(data, rounds):
    logging.getLogger("ffcv_pipeline").setLevel(logging.ERROR)
    torch.set_num_threads(1)

    def folder(transform, **arguments):
        dataset = ImageFolder(data.root / "train", transform, **arguments)
        dataset.samples = [dataset.samples[number * len(dataset) // SAMPLES] for number in range(SAMPLES)]
        return dataset

    def race(script, dataset, our_dataset=None, is_compiled=True):
        options = {"batch_size": BATCH_SIZE, "shuffle": True, "num_workers": WORKERS}
        theirs = torch.utils.data.DataLoader(dataset, **options)
        if our_dataset is None:
            ours = ffcv_pipeline.DataLoader(dataset, **options)
            assert ours.is_compiled == is_compiled
        else:
            ours = torch.utils.data.DataLoader(our_dataset, **options)
        epoch_rate(ours)()  # It compiles, and brings the files into the system's cache for both.
        rates = alternate({"ours": epoch_rate(ours), "torch": epoch_rate(theirs)}, rounds, warm_up=False)
        row(script, spread(rates["ours"]), spread(rates["torch"]), spread(ratios(*rates.values()), ".2f"))

    training = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *TO_TENSOR])
    recipe = create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    header("script", "ours, images/s", "torch's, images/s", "ratio")
    race("random resized crop to 224 px, flip, `ToTensor`, `Normalize`", folder(training))
    race("timm's `rand-m9-mstd0.5-inc1`, bicubic, with erasing", folder(recipe))
    race("`Resize(256)`, `CenterCrop(224)`", folder(T.Compose([T.Resize(256), T.CenterCrop(224), *TO_TENSOR])))
    lazy = folder(training, loader=ffcv_pipeline.open_image)
    race("torch's own loader with `loader=open_image`", folder(training), lazy)
    race("a dataset that we do not know", OwnDataset(lazy.samples, training), is_compiled=False)
