"""The kernels give the same pixels on a CPU without vector extensions, and stay inside their buffers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import xxhash

from ffcv_pipeline import transforms as T
from ffcv_pipeline.integrations.dataloader.translate.stages import ErasePlanes, ToPlanes
from tests.transforms.helpers import array_file, epoch, noise


def digests(folder):
    stages = [
        T.ColorJitter(0.8, 0.8, 0.8, 0.5),
        T.GaussianBlur(23),
        T.ImageMixupOrCutMix(1, 1, False),
        T.RandAugment(3),
        T.TrivialAugmentWide(interpolation="bilinear"),
        T.TimmRandAugment("rand-n3-mstd101-inc1"),
        T.RandomChoice([T.Grayscale(3), [T.RandomErasing(1, value="random_color", count=(1, 3)), T.RandAugment()]]),
    ]
    results = []
    for size in [(1, 1), (2, 35), (35, 2), (19, 37)]:
        path = array_file(Path(folder) / "a.ffcv", noise((4, *size, 3)))
        results += [epoch(path, [stage], batch_size=16, indices=[0, 1, 2, 3] * 30) for stage in stages]
        erasing = ErasePlanes(T.RandomErasing(1, value="random"), torch.arange(150.0).view(3, 1, 50))
        results.append(epoch(path, [ToPlanes(torch.arange(768.0).view(3, 256)), erasing]))
    return [xxhash.xxh3_64_hexdigest(result.tobytes()) for result in results]


@pytest.mark.slow
def test_a_generic_cpu_with_bounds_checks_gives_the_same_pixels(tmp_path):
    script = f"from tests.transforms.test_portability import digests; print(*digests({str(tmp_path)!r}))"
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=root, text=True)
    assert output.split() == digests(tmp_path)
