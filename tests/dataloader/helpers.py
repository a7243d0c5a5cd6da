"""Transforms, and comparisons with torch's own loader."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torchvision import transforms as T

from tests.support.processes import run_python

CENTRE = T.Compose([T.Resize(40), T.CenterCrop(32), T.ToTensor()])
AUGMENT = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor()])
UNKNOWN = T.Compose([T.Resize(40), T.CenterCrop(32), T.Lambda(T.functional.to_tensor)])


def psnr(first, second, peak=1.0):
    error = np.mean((np.asarray(first, np.float64) - np.asarray(second, np.float64)) ** 2)
    return 10 * np.log10(peak**2 / max(error, 1e-12))


def assert_alike(ours, theirs):
    """The same classes, shapes, types, strides and values, but for the rounding of images."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(ours, torch.Tensor):
        assert (ours.shape, ours.dtype, ours.stride()) == (theirs.shape, theirs.dtype, theirs.stride())
        if ours.ndim < 3:
            assert torch.equal(ours, theirs)
        else:
            pairs = zip(*(images.reshape(-1, *ours.shape[-3:]) for images in (ours, theirs)), strict=True)
            assert min(psnr(*pair, 1 if ours.is_floating_point() else 255) for pair in pairs) > 38
    else:
        assert np.array_equal(ours, theirs)


def labels_of(batches):
    return [labels.tolist() for _, labels in batches]


def crops_of(batches):
    """By label, a checksum of each image that came with it."""
    found = {}
    for images, labels in batches:
        for image, label in zip(images, labels.tolist(), strict=True):
            found.setdefault(label, []).append(hash(tuple(image.flatten().tolist())))
    return found


def run_ranks(ranks, *arguments):
    """Gives what each rank printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}

    def run(rank):
        places = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
        sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
        env = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"} | (group | places | sizes if ranks > 1 else {})
        return run_python(*arguments, env=env, timeout=400)

    with ThreadPoolExecutor(ranks) as threads:
        results = list(threads.map(run, range(ranks)))
    assert not any(result.returncode for result in results), "\n".join(result.stderr for result in results)
    return [result.stdout for result in results]
