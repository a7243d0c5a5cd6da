"""Each library's loader, set up as its own documentation advises. All but TurboLoader give uint8 batches."""

import importlib

import torch
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from benchmarks.data import WORKERS

BATCH = 256
EPOCH = 32 * BATCH  # The photos repeat to fill it.


class Library:
    """FFCV or this package: `Library("ffcv").ToTensor`."""

    def __init__(self, name):
        modules = ("loader", "fields.decoders", "transforms", "pipeline", "pipeline.operation")
        self._modules = [importlib.import_module(f"{name}.{module}") for module in modules]

    def __getattr__(self, name):
        return next(getattr(module, name) for module in self._modules if hasattr(module, name))

    def loader(self, path, stages, batch_size=BATCH, **arguments):
        pipelines = {"image": [*stages, self.ToTensor()], "label": [self.IntDecoder(), self.ToTensor(), self.Squeeze()]}
        arguments = {"num_workers": WORKERS, "order": self.OrderOption.RANDOM, "pipelines": pipelines, **arguments}
        return self.Loader(str(path), batch_size, **arguments)

    def training(self, path, side=160, **arguments):
        stages = [self.RandomResizedCropRGBImageDecoder((side, side)), self.RandomHorizontalFlip()]
        return self.loader(path, stages, **arguments)

    def validation(self, path, side=256, **arguments):
        stages = [self.CenterCropRGBImageDecoder((side, side), 224 / 256)]
        return self.loader(path, stages, **{"order": self.OrderOption.SEQUENTIAL, "drop_last": True} | arguments)


class Dali:
    """On the CPU, with the crop fused into the decoder."""

    def __init__(self, folder, side, epoch=EPOCH):
        from nvidia.dali import fn, pipeline_def

        @pipeline_def(batch_size=BATCH, num_threads=WORKERS, device_id=None)
        def training():
            jpegs, labels = fn.readers.file(file_root=str(folder), random_shuffle=True, name="files")
            crops = fn.decoders.image_random_crop(
                jpegs, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 4 / 3], num_attempts=10
            )
            return fn.flip(fn.resize(crops, size=[side, side]), horizontal=fn.random.coin_flip()), labels

        self._pipeline, self._epoch = training(), epoch
        self._pipeline.build()

    def __iter__(self):
        for _ in range(self._epoch // BATCH):
            yield (range(len(self._pipeline.run()[0])),)


def turbo_loader(tar, side):
    """Its fused pass, which decodes only the crop. It reads only a tar, and gives only float32."""
    import turboloader

    arguments = {"batch_size": BATCH, "num_workers": WORKERS, "shuffle": True, "drop_last": True}
    return turboloader.DataLoader(str(tar), image_size=side, output_format="numpy_chw", train_aug=True, **arguments)


def spread_over(length, count=EPOCH):
    """`count` indices, among which each photo has as fair a share as can be."""
    return [i % length if count > length else i * length // count for i in range(count)]


def _read(path):
    return decode_image(path, ImageReadMode.RGB)


def torchvision_loader(folder, transform, count=EPOCH, batch_size=BATCH):
    """Tensors of uint8 throughout, and workers that last."""
    dataset = ImageFolder(folder, transform, loader=_read)
    dataset = torch.utils.data.Subset(dataset, spread_over(len(dataset), count))
    arguments = {"num_workers": WORKERS, "persistent_workers": True, "shuffle": True, "drop_last": True}
    return torch.utils.data.DataLoader(dataset, batch_size, **arguments)


def crop_and_flip(side):
    return [v2.RandomResizedCrop(side, antialias=True), v2.RandomHorizontalFlip()]
