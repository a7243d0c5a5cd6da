"""Running stages on arrays through real files."""

import numpy as np
import torch

from ffcv_pipeline import Loader
from ffcv_pipeline.fields import IntField, NDArrayField
from tests.support.pictures import write_samples


def array_file(path, arrays):
    """The fields are `image`, of any type and shape, and `label`, which is each array's index."""
    fields = {"image": NDArrayField(arrays[0].dtype, arrays[0].shape), "label": IntField()}
    return write_samples(path, fields, [(array, index) for index, array in enumerate(arrays)])


def epoch(path, images, labels=None, batch_size=64, **arguments):
    """Each output's batches, joined."""
    arguments = {"seed": 0, "num_workers": 1, "drop_last": False, **arguments}
    loader = Loader(path, batch_size, pipelines={"image": images, "label": labels}, **arguments)
    outputs = [np.concatenate(batches) for batches in zip(*loader, strict=True)]
    return outputs if labels else outputs[0]


def repeated(path, count, *stages):
    """The first sample, augmented `count` times."""
    return epoch(path, list(stages), indices=[0] * count)


def torchvision(function, image, *arguments, **keywords):
    return function(torch.from_numpy(image).permute(2, 0, 1), *arguments, **keywords).permute(1, 2, 0).numpy()


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(np.float64) - second).max(initial=0)


def box_of(mask):
    """The (top, left, height, width) of a mask that must be one rectangle, or empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not mask.any():
        return 0, 0, 0, 0
    height, width = np.ptp(rows) + 1, np.ptp(columns) + 1
    assert mask.sum() == height * width
    return rows[0], columns[0], height, width


def noise(shape, dtype=np.uint8, low=0):
    return np.random.default_rng(0).integers(low, 256, shape).astype(dtype)


def in_any_arrangement(path, stages):
    """The epoch, after checking that workers, batch size and ranks do not matter, and that the seed does."""
    whole = epoch(path, stages)
    assert (epoch(path, stages, batch_size=5, num_workers=3) == whole).all()
    for rank in range(2):
        assert (epoch(path, stages, batch_size=4, rank=rank, world_size=2) == whole[rank::2]).all()
    assert (epoch(path, stages, seed=1) != whole).any()
    return whole
