"""The two steps that together decode on a GPU: packing on the workers, and a batch step that launches the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ...cuda.decoding import LateCopy, decode_packed
from ...errors import DatasetError
from ...kernels import packed
from ...kernels.decode import decode_image
from ...kernels.packing import pack_image
from ...pipeline import AllocationQuery, State
from ...pipeline.context import Context
from ...pipeline.steps import BatchStep, KernelStep, Step

_UINT8 = np.dtype(np.uint8)
_UNEVENNESS = 2  # How many times its share of a JPEG's bytes a crop is expected to hold at most.


def packing_step(decoder: KernelStep) -> KernelStep:
    """The decoder's own draws, with a table of jobs as the result. The block is left in `context.shared[decoder]`."""
    assert decoder.kernel is decode_image and decoder.draw is not None
    draw_crops, (height, width, _) = decoder.draw, decoder.output.shape
    pixel_room = -(-3 * height * width // packed.ALIGNMENT) * packed.ALIGNMENT

    def draw(parameters: np.ndarray, context: Context) -> np.ndarray:
        draw_crops(parameters, context)
        count = len(parameters)
        parameters["out_height"], parameters["out_width"] = height, width
        parameters["own_address"] = parameters.ctypes.data + parameters.itemsize * np.arange(count)
        spare = int(np.maximum(expected_sizes(parameters) - pixel_room, 0).sum())
        # Rounded up this far, it is the same for most batches, which can then reuse each other's memory.
        extra = 1 << max((packed.HEADER_BYTES + spare) // count, pixel_room // 8).bit_length()
        block = context.host.allocate(AllocationQuery((pixel_room + extra,), _UINT8), "block").reshape(-1)
        block[: packed.HEADER_BYTES] = packed.block_header()
        record = packed.HEADER_BYTES, extra * count - packed.HEADER_BYTES, decode_image.address
        block[: packed.BLOCK.itemsize].view(packed.BLOCK)[0] = record
        context.shared[decoder] = block
        return block

    return replace(decoder, output=replace(decoder.output, shape=(packed.JOB.itemsize,)), kernel=pack_image, draw=draw)


def expected_sizes(parameters: np.ndarray) -> np.ndarray:
    """A generous guess at each sample's part of the block. One that is too low only costs speed."""
    height, width = parameters["height"], parameters["width"]
    area = (height + 3 * packed.MCU_SIZE) * (width + 3 * packed.MCU_SIZE)  # With the MCUs that the crop only touches.
    share = np.minimum(_UNEVENNESS * area / (parameters["image_height"] * parameters["image_width"]), 1)
    # Bicubic filters are the largest: four 16-bit shares for each source pixel or each output, in luma and in chroma.
    filters = 16 * (height + width) + 28 * (parameters["out_height"] + parameters["out_width"])
    mcu_starts, padding = 4 * area // packed.MCU_SIZE**2, 16 * packed.ALIGNMENT
    return np.where(parameters["is_raw"], 0, share * parameters["size"] + filters + mcu_starts + padding)


def decoding_step(decoder: KernelStep, views: Sequence[Step], output: State, non_blocking: bool) -> BatchStep:
    """From the result of the decoder's packing step to its images on the GPU, to which it then applies the `views`."""
    height, width, _ = decoder.output.shape

    def decode(table: np.ndarray, context: Context) -> torch.Tensor:
        assert context.transfers is not None
        upload = partial(context.transfers.upload, device=output.device, non_blocking=non_blocking)
        images, damaged = decode_packed(table, context.shared[decoder], (height, width), upload)
        sample_error = context.encoded.sample_error
        context.host.check_later(partial(_raise_if_damaged, LateCopy(damaged), context.ids.copy(), sample_error))
        for view in views:
            images = view.apply(images, context)
        return images

    return BatchStep(output, decode)


def _raise_if_damaged(flags: LateCopy, ids: np.ndarray, sample_error: Callable[[int, str], DatasetError]) -> None:
    if len(damaged := ids[flags.result() != 0]):
        raise sample_error(int(damaged[0]), "cannot be decoded: its JPEG is damaged")
