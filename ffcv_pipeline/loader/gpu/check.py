"""The check at first use on each GPU: its kernels must decode generated JPEGs to the CPU's bytes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...cuda.decoding import decode_packed
from ...cuda.kernels import FirstUseCheck
from ...imaging.opencv import encode_jpeg
from ...kernels import packed
from ...kernels.decode import STORED_IMAGE, decode_image
from ...kernels.resize import filters
from ...pipeline import AllocationQuery, Draws, State
from ...pipeline.context import Context, Host
from ...pipeline.steps import KernelStep
from .packing import packing_step

_SIZE = (19, 45)  # Two whole bands and a part of one, with more pixels in a band than a block has threads.
# The image's height, width and JPEG quality, which is None for a raw one. Then the crop, the filter and the flip.
_CASES = (
    (150, 230, 90, (0, 0, 150, 230), filters.AREA, False),  # More MCUs than a block has threads.
    (70, 90, 100, (19, 33, 40, 51), filters.BICUBIC, True),  # The longest codes, and much stuffing.
    (33, 47, 20, (2, 1, 31, 46), filters.BILINEAR, False),
    (20, 20, None, (1, 2, 17, 15), filters.AREA, True),
    (17, 18, 75, (9, 9, 8, 9), filters.AREA, True),
)


class _OwnMemory(Host):
    def __init__(self, count: int) -> None:
        self._count = count

    def allocate(self, query: AllocationQuery, part: object) -> Any:
        return np.empty((self._count, math.prod(query.shape)), query.dtype)


def run_kernel(step: KernelStep, count: int) -> tuple[np.ndarray, Context]:
    """A decoder's result for `count` samples, made on this thread and outside any loader."""
    ids = np.arange(count)
    context = Context(ids, Draws(0, "", ids), _OwnMemory(count))
    return step.apply(ids, context), context


def decoder_of(records: np.ndarray, size: tuple[int, int]) -> KernelStep:
    """A decoding step whose STORED_IMAGE `records` are given instead of drawn."""

    def draw(parameters: np.ndarray, context: Context) -> None:
        parameters[list(STORED_IMAGE.names or ())] = records

    output = State(True, torch.device("cpu"), (*size, 3), np.dtype(np.uint8))
    return KernelStep(output, decode_image, draw, reads_storage=True)


def decode_records(
    records: np.ndarray, size: tuple[int, int], upload: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pack them and wait for the GPU. Returns the images, which of them are flagged, and which the GPU decoded."""
    decoder = decoder_of(records, size)
    table, context = run_kernel(packing_step(decoder), len(records))
    images, damaged = decode_packed(table, context.shared[decoder], size, upload)
    return images.cpu().numpy(), damaged.cpu().numpy() != 0, table.view(packed.JOB)["rows"][:, 0] > 0


def _check(gpu: torch.device) -> None:
    random, stored, records = np.random.default_rng(0), [], np.zeros(len(_CASES) + 1, STORED_IMAGE)
    for record, (height, width, quality, crop, interpolation, mirror) in zip(records, _CASES, strict=False):
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        pixels[: height // 2] //= 16  # Quiet blocks end early, and noisy ones have every coefficient.
        stored.append(data := pixels.ravel() if quality is None else encode_jpeg(pixels, quality))
        record["address"], record["size"], record["is_raw"] = data.ctypes.data, data.size, quality is None
        record["image_height"], record["image_width"] = height, width
        record["top"], record["left"], record["height"], record["width"] = crop
        record["interpolation"], record["mirror"] = interpolation, mirror
    # The last sample is the first again, with bytes too many in its last MCU.
    broken = np.insert(stored[0], -2, [1, 2, 3])
    records[-1] = records[0]
    records[-1]["address"], records[-1]["size"] = broken.ctypes.data, broken.size

    expected, _ = run_kernel(decoder_of(records[:-1], _SIZE), len(_CASES))
    with torch.cuda.device(gpu):
        found, flagged, on_gpu = decode_records(records, _SIZE, lambda tensor: tensor.to(gpu))
    if not np.array_equal(on_gpu, records["is_raw"] == 0):
        raise ArithmeticError("This OpenCV writes JPEGs that the kernels do not cover, so they cannot be checked.")
    if not np.array_equal(found[:-1], expected) or np.flatnonzero(flagged).tolist() != [len(_CASES)]:
        raise ArithmeticError("The kernels' results differ from the CPU's. Check that CuPy is built for torch's CUDA.")


FIRST_USE = FirstUseCheck(_check, "JPEGs are decoded by the CPU instead of")
