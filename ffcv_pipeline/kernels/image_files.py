"""Reading an image file into a batch's block of memory, and its size from its header, without the GIL."""

from typing import Any

import numpy as np

from .._jit import Span, address_of, inline, record_at, span_at
from .._jit.system import fetch_add, pread
from ..storage.system import close, file_size, open_for_reading
from .jpeg.sizes import read_size
from .sample import DONE, Image, sample_kernel

# Given: `path`, the address of a C string, and the `offset` and `size` of the image in that file, where a size of -1
# means all of it. Or with a `path` of 0, the `address` and `size` of an image that is in memory already.
# Set: `size`; `address`, if the image is now in the block; and the rest, if it is a JPEG that is not cut short.
# So a file that cannot be read has neither an address nor a height.
_FILE_MEMBERS = ("path", "offset", "size", "address", "height", "width", "orientation")
FILE = np.dtype([(name, np.int64) for name in _FILE_MEMBERS], align=True)
# The kernel's constants. `used` comes first, since it is a counter. A file that does not fit is read through all the
# same, so that the system has it in its cache when it is decoded. With `headers_only`, nothing but its start is read.
BLOCK = np.dtype([(name, np.int64) for name in ("used", "address", "capacity", "headers_only")], align=True)
_LARGEST_FILE = (1 << 32) - 1
# Reading a larger one again costs little beside decoding it, and its worker needs the memory more than the block does.
_LARGEST_KEPT = 2 << 20

# The header must lie in the first piece and the end marker in the last, whether or not the file fits in the block.
_PIECE = 256 << 10
_USUAL_HEADER = 16 << 10
_START_OF_SCAN, _FIRST_RESTART = 0xDA, 0xD0


@sample_kernel(FILE)
def read_image_file(source: Image, target: Image, file: Any, constants: Span, scratch: Span) -> int:
    if len(scratch) < _PIECE:
        return -_PIECE
    descriptor = open_for_reading(file.path) if file.path else -1
    if descriptor >= 0:
        if file.size < 0:
            file.size = file_size(descriptor)
        if 0 < file.size <= _LARGEST_FILE:
            _read_file(descriptor, file, address_of(constants), address_of(scratch))
        close(descriptor)
    if file.address:
        piece = min(file.size, _PIECE)
        if _is_complete(span_at(file.address + file.size - piece, np.uint8, piece)):
            file.height, file.width, file.orientation = read_size(span_at(file.address, np.uint8, piece))
    return DONE


@inline
def _read_file(descriptor: int, file: np.record, block_address: int, scratch: int) -> None:
    block, used = record_at(block_address, BLOCK), span_at(block_address, np.int64, 1)
    if file.size <= _LARGEST_KEPT and fetch_add(used, 0, 0) + file.size <= block.capacity:
        place = fetch_add(used, 0, file.size)
        if place + file.size <= block.capacity:
            if _read_exactly(descriptor, block.address + place, file.size, file.offset):
                file.address = block.address + place
            return
    piece, height, width, orientation = min(file.size, _PIECE), 0, 0, 0
    for size in (min(piece, _USUAL_HEADER), piece):
        if not height and _read_exactly(descriptor, scratch, size, file.offset):
            height, width, orientation = read_size(span_at(scratch, np.uint8, size))
    if not block.headers_only:
        for start in range(0, file.size, _PIECE):
            if not _read_exactly(descriptor, scratch, piece, file.offset + min(start, file.size - piece)):
                return
        if not _is_complete(span_at(scratch, np.uint8, piece)):
            return
    file.height, file.width, file.orientation = height, width, orientation


@inline
def _read_exactly(descriptor: int, target: int, size: int, offset: int) -> bool:
    done = 0
    while done < size:
        received = pread(descriptor, target + done, size - done, offset + done)
        if received <= 0:
            return False
        done += received
    return True


@inline
def _is_complete(tail: Span) -> bool:
    """False if it ends inside a scan, since a crop near the top would decode from a truncated file too.

    Going back from the end, a truncated file has no marker but restart markers before its scan's header. Any other
    marker is the end of the image, or belongs to what follows that, such as the video of a phone's motion photo.
    """
    for at in range(len(tail) - 1, 0, -1):
        if tail[at - 1] == 0xFF and tail[at] != 0 and tail[at] != 0xFF and tail[at] & 0xF8 != _FIRST_RESTART:
            return not (tail[at] == _START_OF_SCAN and at + 1 < len(tail) and tail[at + 1] == 0)
    return False
