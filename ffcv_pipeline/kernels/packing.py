"""The CPU's part of decoding on a GPU: check a JPEG, cut out the MCUs under its crop, and build its filters.

All parsing is done here, so the GPU gets only offsets that are known to be good. Whatever is unusual or wrong goes to
the CPU's decoder, which puts finished pixels in the block or reports the damage. `packed.py` has the layout.

A block cannot overflow. It has room for every sample's finished pixels, and some spare bytes. A JPEG that needs more
than its pixels would takes the difference from the spare bytes, and is decoded here if too few are left.
"""

from typing import NamedTuple

import numpy as np

from .._jit import Span, address_of, carve, clear, copy, inline, record_at, routine, span_at, view
from .._jit.system import call, fetch_add
from .decode import STORED_IMAGE
from .jpeg.codes import are_equal
from .jpeg.header import COMPONENTS, Header, carve_header, parse_header
from .jpeg.sampling import YUV420, mcus_under
from .jpeg.segments import SPARE_STARTS, find_segments, has_right_marker
from .packed import (
    ALIGNMENT,
    BLOCK,
    DEFINITION_BYTES,
    DEFINITIONS_AT,
    JOB,
    MCU_SIZE,
    MOST_COLUMNS,
    MOST_MCUS,
    MOST_PART_BYTES,
    READ_AHEAD,
    SPARE,
    USED,
)
from .resize.filters import Filter, build_chroma_filter, build_filter, carve_chroma_filter, carve_filter, choose_kind
from .sample import DONE, STEP, UNSUPPORTED, WORKSPACE, Image, sample_kernel
from .simd.bits import variable

# It starts as a STORED_IMAGE does, so the CPU's decoder can read the same record, which lies at `own_address`.
# `claimed` is the size of the sample's part of the block, and 0 until it has one.
_PACKING_FIELDS = ("out_height", "out_width", "own_address", "claimed", "is_packed")
PACKED_IMAGE = np.dtype([*STORED_IMAGE.descr, *((name, np.int64) for name in _PACKING_FIELDS)], align=True)
_STEP_SIZE, _WORKSPACE_SIZE = STEP.itemsize, WORKSPACE.itemsize


class _Axis(NamedTuple):
    """One side of a crop."""

    start: int  # In pixels, from the edge of the first MCU.
    length: int
    outputs: int
    first_mcu: int
    mcus: int
    chroma_length: int


class _Part(NamedTuple):
    """The pieces of a JPEG's part of the block, under the names that JOB gives them."""

    down: Filter
    across: Filter
    chroma_down: Filter
    chroma_across: Filter
    quantisers: Span
    mcu_starts: Span
    data: Span


@sample_kernel(PACKED_IMAGE)
def pack_image(source: Image, target: Image, stored: np.record, block: Span, scratch: Span) -> int:
    """The target is the sample's JOB, and the constants are the whole block.

    A worker starts a sample afresh when any of its steps needed help from Python, so this claims space only once.
    """
    if stored.is_packed:
        return DONE
    job = record_at(address_of(target.data), JOB)
    if not stored.claimed:
        clear(target.data, len(target.data))
        result = _pack_jpeg(stored, job, block, scratch)
        if result != UNSUPPORTED:
            return result
        _claim(stored, job, block, _pixel_room(stored))
    return _decode_here(stored, block + job.start, record_at(address_of(block), BLOCK).decoder, scratch)


@inline
def _pixel_room(stored: np.record) -> int:
    return 3 * stored.out_height * stored.out_width + ALIGNMENT - 1 & -ALIGNMENT


@inline
def _claim(stored: np.record, job: np.record, block: Span, size: int) -> None:
    job.start, stored.claimed = fetch_add(view(block, np.int64), USED, size), size


@inline
def _take_spare(block: Span, size: int) -> bool:
    """A negative size gives back what a sample does not need of the room for its pixels."""
    counters = view(block, np.int64)
    if fetch_add(counters, SPARE, -size) >= size or size <= 0:
        return True
    fetch_add(counters, SPARE, size)
    return False


@inline
def _decode_here(stored: np.record, pixels: Span, decoder: int, space: Span) -> int:
    """Call the decoder as a worker would. Calling it by name would compile all of it a second time."""
    step_bytes, space = carve(space, np.uint8, _STEP_SIZE)
    workspace_bytes, space = carve(space, np.uint8, _WORKSPACE_SIZE)
    if len(space) < 0:
        return len(space)
    clear(step_bytes, _STEP_SIZE)
    clear(workspace_bytes, _WORKSPACE_SIZE)
    step, workspace = record_at(address_of(step_bytes), STEP), record_at(address_of(workspace_bytes), WORKSPACE)
    target, size = step.target, 3 * stored.out_height * stored.out_width
    target.address, target.stride, target.size = address_of(pixels), size, size
    target.height, target.width, target.channels = stored.out_height, stored.out_width, 3
    step.parameters = stored.own_address
    workspace.address, workspace.size = address_of(space), len(space)
    return call(decoder, address_of(step_bytes), 0, address_of(workspace_bytes))


@inline
def _axis(start: int, length: int, image_length: int, outputs: int) -> _Axis:
    first, after, chroma_length = mcus_under(start, length, image_length, MCU_SIZE)
    return _Axis(start - first * MCU_SIZE, length, outputs, first, after - first, chroma_length)


@inline
def _pack_jpeg(stored: np.record, job: np.record, block: Span, space: Span) -> int:
    """Returns what a kernel does. It claims nothing unless it succeeds."""
    if stored.is_raw or stored.orientation > 1:
        return UNSUPPORTED
    rows = _axis(stored.top, stored.height, stored.image_height, stored.out_height)
    columns = _axis(stored.left, stored.width, stored.image_width, stored.out_width)
    if columns.mcus > MOST_COLUMNS or rows.mcus * columns.mcus > MOST_MCUS:
        return UNSUPPORTED
    stride = (stored.image_width + MCU_SIZE - 1) // MCU_SIZE  # MCUs in a row of the whole image.
    corner = rows.first_mcu * stride + columns.first_mcu
    after = corner + (rows.mcus - 1) * stride + columns.mcus
    header, space = carve_header(space)
    starts, space = carve(space, np.int64, after + SPARE_STARTS)
    if len(space) < 0:
        return len(space)

    jpeg = span_at(stored.address, np.uint8, stored.size)
    scan_start, interval, sampling = parse_header(jpeg, stored.image_height, stored.image_width, header)
    if scan_start == 0 or interval != 1 or sampling != YUV420 or not _has_usual_tables(header, block + DEFINITIONS_AT):
        return UNSUPPORTED
    scan, data_size = jpeg + scan_start, READ_AHEAD
    if not find_segments(scan, after, starts):
        return UNSUPPORTED
    for first in range(corner, after, stride):
        data_size += starts[first + columns.mcus] - starts[first]
        for mcu in range(first, first + columns.mcus):
            if not has_right_marker(scan, starts, mcu):
                return UNSUPPORTED

    kind = choose_kind(stored.interpolation, rows.length, columns.length, rows.outputs, columns.outputs)
    size = len(block) - len(_carve_part(block, kind, rows, columns, data_size)[1])
    if size > MOST_PART_BYTES or not _take_spare(block, size - _pixel_room(stored)):
        return UNSUPPORTED
    _claim(stored, job, block, size)
    part, _ = _carve_part(block + job.start, kind, rows, columns, data_size)
    base = address_of(block) + job.start
    _build_filters(part.down, part.chroma_down, kind, rows)
    _build_filters(part.across, part.chroma_across, kind, columns)
    copy(part.quantisers, header.tables + header.quantisers[0], 64)
    copy(part.quantisers + 64, header.tables + header.quantisers[1], 64)
    _copy_mcus(part, base, scan, starts + corner, stride, rows.mcus, columns.mcus)
    _describe(job, part, base)
    job.rows, job.columns, job.mirror, stored.is_packed = rows.mcus, columns.mcus, stored.mirror != 0, True
    return DONE


@routine
def _has_usual_tables(header: Header, definitions: Span) -> bool:
    """The GPU knows only the standard Huffman tables, and one set of quantiser steps for both Cb and Cr."""
    for component in range(COMPONENTS):
        dc = min(component, 1)
        for table, standard in ((header.dc_table[component], dc), (header.ac_table[component], 2 + dc)):
            given, wanted = header.tables + header.huffman[table], definitions + standard * DEFINITION_BYTES
            if not are_equal(given, wanted, variable(DEFINITION_BYTES)):
                return False
    return are_equal(header.tables + header.quantisers[1], header.tables + header.quantisers[2], variable(64))


@inline
def _carve_part(space: Span, kind: int, rows: _Axis, columns: _Axis, data_size: int) -> tuple[_Part, Span]:
    down, space = carve_filter(space, kind, rows.length, rows.outputs)
    across, space = carve_filter(space, kind, columns.length, columns.outputs)
    chroma_down, space = carve_chroma_filter(space, down, rows.chroma_length)
    chroma_across, space = carve_chroma_filter(space, across, columns.chroma_length)
    quantisers, space = carve(space, np.uint8, 2 * 64)
    mcu_starts, space = carve(space, np.int32, rows.mcus * (columns.mcus + 1))
    data, space = carve(space, np.uint8, data_size)
    return _Part(down, across, chroma_down, chroma_across, quantisers, mcu_starts, data), space


@inline
def _build_filters(luma: Filter, chroma: Filter, kind: int, axis: _Axis) -> None:
    build_filter(luma, kind, axis.start, axis.length)
    build_chroma_filter(chroma, luma, axis.chroma_length)


@inline
def _copy_mcus(part: _Part, base: int, scan: Span, starts: Span, stride: int, rows: int, columns: int) -> None:
    """A row's MCUs lie together in the scan, so they are copied as one run, with their markers and stuffing."""
    data = part.data
    for row in range(rows):
        sources, targets = starts + row * stride, part.mcu_starts + row * (columns + 1)
        shift, length = address_of(data) - base - sources[0], sources[columns] - sources[0]
        for column in range(columns + 1):
            targets[column] = sources[column] + shift
        copy(data, scan + sources[0], length)
        data = data + length


@inline
def _describe(job: np.record, part: _Part, base: int) -> None:
    job.quantisers, job.mcu_starts = address_of(part.quantisers) - base, address_of(part.mcu_starts) - base
    _describe_filter(job.down, part.down, base)
    _describe_filter(job.across, part.across, base)
    _describe_filter(job.chroma_down, part.chroma_down, base)
    _describe_filter(job.chroma_across, part.chroma_across, base)


@inline
def _describe_filter(record: np.record, taps: Filter, base: int) -> None:
    record.first, record.shares = address_of(taps.first) - base, address_of(taps.shares) - base
    record.steps = taps.steps
