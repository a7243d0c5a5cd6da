import itertools
import zlib

import torch

from ffcv_pipeline import Loader, imagenet_loader
from ffcv_pipeline.fields.decoders import BucketRGBImageDecoder
from ffcv_pipeline.transforms import Convert, ToTensor


def load(path, **arguments):
    """Three batches an epoch on one rank. The labels of `image_file` are the samples' ids."""
    defaults = {"batch_size": 4, "resolution": 8, "device": "cpu", "seed": 5, "indices": range(12), "batches_ahead": 1}
    return imagenet_loader(path, **defaults | arguments)


def load_buckets(path, **arguments):
    stages = [BucketRGBImageDecoder(16 * 16, 4, random_crop=True), ToTensor(), Convert(torch.float32)]
    defaults = {"batch_size": 2, "seed": 5, "indices": range(20), "batches_ahead": 1, "pipelines": {"image": stages}}
    return Loader(path, **defaults | arguments)


def describe(batch):
    return [batch[1].tolist(), zlib.crc32(batch[0].contiguous().numpy().tobytes())]


def bare_loop(loader, epochs=1, limit=None):
    return [describe(batch) for _ in range(epochs) for batch in itertools.islice(loader, limit)]
