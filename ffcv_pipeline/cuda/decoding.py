"""Launching the kernels that turn a packed batch (`kernels/packed.py`) into images."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from ..kernels import packed
from ..kernels.jpeg import idct
from ..kernels.resize import bands
from .kernels import Kernels, c_struct

_DECODE_THREADS, _RESIZE_THREADS = 128, 256
_BAND_ROWS = 8
_BYTES_PER_THREAD = 16  # When finished pixels are moved.
_MOST_GRID_ROWS = 65_535

_SHARED_WITH_THE_CPU = {
    idct: ("FRACTION", "ROOT2_MINUS_1", "TWO_MINUS_1_848", "FRACTION_OF_1_082", "FRACTION_OF_2_613"),
    bands: ("RED_CR", "GREEN_CB", "GREEN_CR", "BLUE_CB"),
    packed: (
        "MCU_SIZE",
        "MCU_BYTES",
        "SHORT_BITS",
        "LONG_BITS",
        "FIRST_LONG_CODE",
        "TABLE_ENTRIES",
        "SIZE_SHIFT",
        "RUN_SHIFT",
    ),
}
_STRUCTS = {packed.FILTER: "Filter", packed.JOB: "Job"}
KERNELS = Kernels(
    "jpeg.cu",
    "resize.cu",
    declarations="".join(c_struct(dtype, _STRUCTS) for dtype in _STRUCTS),
    DECODE_THREADS=_DECODE_THREADS,
    RESIZE_THREADS=_RESIZE_THREADS,
    **{name: getattr(module, name) for module, names in _SHARED_WITH_THE_CPU.items() for name in names},
)


def decode_packed(
    table: np.ndarray, block: np.ndarray, size: tuple[int, int], upload: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Queue the work on the current stream. Returns the images, and for each a flag that is 1 if its JPEG is damaged.

    Args:
        table: A row of bytes for each sample, which is its JOB. This fills in `first_mcu`.
        block: What the jobs point into. Only the used part is uploaded.
        size: The images' height and width.
        upload: Copies a tensor to the GPU.
    """
    jobs, (height, width) = table.view(packed.JOB)[:, 0], size
    mcus = jobs["rows"].astype(np.int64) * jobs["columns"]
    groups = list(_groups(mcus))
    for group in groups:
        jobs["first_mcu"][group] = np.cumsum(mcus[group]) - mcus[group]
    used = block[: packed.BLOCK.itemsize].view(packed.BLOCK)["used"].item()
    all_jobs, data = upload(torch.from_numpy(table)), upload(torch.from_numpy(block[:used]))
    gpu, tables = data.device, data[packed.TABLES_AT : packed.HEADER_BYTES]
    all_images = torch.empty((len(jobs), height, width, 3), dtype=torch.uint8, device=gpu)
    damaged = torch.zeros(len(jobs), dtype=torch.int32, device=gpu)
    plane_bytes = packed.MCU_BYTES * max(int(mcus[group].sum()) for group in groups)
    planes = torch.empty(plane_bytes, dtype=torch.uint8, device=gpu)

    for group in groups:
        count, its_jobs, images = group.stop - group.start, all_jobs[group], all_images[group]
        if most := int(mcus[group].max()):
            grid = (-(-most // _DECODE_THREADS), count)
            KERNELS.launch("decode_mcus", gpu, grid, _DECODE_THREADS, its_jobs, data, tables, planes, damaged[group])
            row_bytes = packed.SHARED_BYTES_PER_COLUMN * int(jobs["columns"][group].max())
            band = min(_BAND_ROWS, packed.SHARED_BYTES // row_bytes)
            grid, arguments = (-(-height // band), count), (its_jobs, data, planes, images, height, width, band)
            KERNELS.launch("resize_bands", gpu, grid, _RESIZE_THREADS, *arguments, shared_bytes=band * row_bytes)
        if not mcus[group].all():
            image_bytes = 3 * height * width
            grid = (-(-image_bytes // (_RESIZE_THREADS * _BYTES_PER_THREAD)), count)
            KERNELS.launch("place_images", gpu, grid, _RESIZE_THREADS, its_jobs, data, images, image_bytes)
    return all_images, damaged


def _groups(mcus: np.ndarray) -> Iterator[slice]:
    """Runs of samples that one launch can take. A usual batch is one run. No sample alone has too many MCUs."""
    ends, start = np.cumsum(mcus), 0
    while start < len(mcus):
        fitting = int(np.searchsorted(ends, ends[start] - mcus[start] + packed.MOST_MCUS, "right"))
        stop = min(fitting, start + _MOST_GRID_ROWS)
        yield slice(start, stop)
        start = stop


class LateCopy:
    """A tensor on its way to the host, behind the work that is queued on the current stream."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._gpu = tensor.device
        with torch.cuda.device(self._gpu):  # Pinning makes a context on the thread's current GPU.
            self._copy = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            self._copy.copy_(tensor, non_blocking=True)
            self._arrived = torch.cuda.current_stream(self._gpu).record_event()

    def result(self) -> np.ndarray:
        """This waits if the GPU has not got that far yet."""
        with torch.cuda.device(self._gpu):
            self._arrived.synchronize()
        return self._copy.numpy()
