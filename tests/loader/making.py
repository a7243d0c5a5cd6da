import numpy as np

from ffcv_pipeline import Loader
from ffcv_pipeline.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.transforms import RandomHorizontalFlip, Squeeze


def augmenting(path, batch_size=8, *stages, side=16, **arguments):
    """Yields arrays of images and of labels, which in `image_file` are the samples' ids."""
    pipelines = {
        "image": [RandomResizedCropRGBImageDecoder((side, side)), RandomHorizontalFlip(), *stages],
        "label": [IntDecoder(), Squeeze()],
    }
    return Loader(path, batch_size, pipelines=pipelines, **{"order": OrderOption.RANDOM, "seed": 7, **arguments})


def samples(batches):
    """For each batch, its (label, pixels) pairs: values that `==` compares whole."""
    return [[(int(y), np.asarray(x).tobytes()) for x, y in zip(*batch[:2], strict=True)] for batch in batches]


def ids(batches):
    return [int(label) for batch in batches for label in batch[1]]
