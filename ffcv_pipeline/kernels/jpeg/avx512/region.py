"""A faster way through a rectangle of MCUs, for CPUs with AVX-512 and JPEGs with a marker after every MCU.

It gives the same bits as the general decoder in `region`, or gives up and leaves the whole rectangle to that.
"""

from numba.core.registry import cpu_target

from ...._jit import Span, clear, inline, routine
from ...sample import DONE, UNSUPPORTED
from ...simd import lanes_equal, load, store
from ...simd.bits import trailing_zeros
from ..header import Header
from ..idct import Planes
from ..sampling import McuRange
from ..segments import CHUNK, has_right_marker, segment_end
from .huffman import MCU_STRIDE, SPARE_JOBS, Jobs, build_entries, carve_jobs, decode_jobs
from .idct import reconstruct_two

MIN_MCUS = 24  # Fewer would leave too many lanes idle.
_MAX_JOBS = 256  # At once. This and the next keep the work in the CPU's cache, and every offset within 32 bits.
_MAX_STREAM_BYTES = 1 << 19


def has_fast_gathers(cpu: str, features: str) -> bool:
    """For a CPU as LLVM describes it. The lanes need quick gathers and scatters.

    AMD's are microcoded, and the fix for Downfall slows those of Ice Lake by an amount that we have not measured.
    `avx512fp16` stands for Sapphire Rapids and its successors, which need no such fix.
    """
    present = features.split(",")
    is_skylake = cpu in ("skylake-avx512", "cascadelake", "cooperlake")
    return "+avx512bw" in present and (is_skylake or ("+avx512fp16" in present and not cpu.startswith("znver")))


USE_AVX512 = has_fast_gathers(*cpu_target.target_context.codegen().magic_tuple()[1:])


@routine
def decode_with_avx512(
    header: Header,
    scan: Span,
    starts: Span,
    columns: int,
    region: McuRange,
    steps: Span,
    scale: Span,
    planes: Planes,
    space: Span,
) -> int:
    """Returns DONE, UNSUPPORTED if it gives up, or minus the bytes of space that it lacks."""
    width = region.right - region.left
    total = width * (region.bottom - region.top)
    rounds = (total + _MAX_JOBS - 1) // _MAX_JOBS
    stream_size = min(len(scan), _MAX_STREAM_BYTES)
    jobs, space = carve_jobs(space, min(total, _MAX_JOBS), stream_size)
    if len(space) < 0:
        return len(space)
    if not build_entries(header, jobs.entries):
        return UNSUPPORTED
    for number in range(rounds):
        first = total * number // rounds
        count, corner = total * (number + 1) // rounds - first, divmod(first, width)
        clear(jobs.coefficients, count * MCU_STRIDE)
        if not _fill(jobs, count, stream_size, corner, scan, starts, columns, region) or not decode_jobs(jobs, count):
            return UNSUPPORTED
        _reconstruct(jobs, count, corner, width, steps, scale, planes)
    return DONE


@inline
def _next_mcu(at: tuple[int, int], columns: int) -> tuple[int, int]:
    row, column = at
    return (row, column + 1) if column + 1 < columns else (row + 1, 0)


@inline
def _unstuff(scan: Span, at: int, end: int, target: Span) -> int:
    """Copy `scan[at:end]` without the zero after each 0xFF. Returns the length, and may dirty a chunk more."""
    length = 0
    while at < end and at + CHUNK <= len(scan):
        chunk = load(scan, at, CHUNK)
        store(target, length, chunk)
        plain = trailing_zeros(lanes_equal(chunk, 0xFF))
        stuffed = plain < CHUNK
        length += min(plain + stuffed, end - at)
        at += plain + 2 * stuffed
    while at < end:
        target[length] = scan[at]
        length += 1
        at += 2 if scan[at] == 0xFF else 1
    return length


@routine
def _fill(
    jobs: Jobs, count: int, room: int, at: tuple[int, int], scan: Span, starts: Span, columns: int, region: McuRange
) -> bool:
    """Make jobs of `count` MCUs, from a row and column of the region on. False for a wrong marker or too many bytes."""
    size = 0
    for job in range(count):
        segment = (region.top + at[0]) * columns + region.left + at[1]
        start, end = starts[segment], segment_end(scan, starts, segment)
        if not has_right_marker(scan, starts, segment) or size + end - start > room:
            return False
        jobs.starts[job], jobs.places[job] = 8 * size, job * MCU_STRIDE
        size += _unstuff(scan, start, end, jobs.stream + size)
        at = _next_mcu(at, region.right - region.left)
    for job in range(count, count + SPARE_JOBS):
        jobs.starts[job], jobs.places[job] = 8 * size, count * MCU_STRIDE
    return True


@routine
def _reconstruct(
    jobs: Jobs, count: int, at: tuple[int, int], width: int, steps: Span, scale: Span, planes: Planes
) -> None:
    for job in range(count):  # A marker resets the DC prediction, so only the later luma blocks have one.
        mcu = jobs.coefficients + job * MCU_STRIDE
        for block in range(1, 4):
            mcu[64 * block] += mcu[64 * (block - 1)]
    for job in range(0, count, 2):
        first = second = jobs.coefficients + job * MCU_STRIDE
        second_at = at  # An odd one at the end is done twice.
        if job + 1 < count:
            second, second_at = first + MCU_STRIDE, _next_mcu(at, width)
        reconstruct_two(first, at, second, second_at, steps, scale, planes)
        at = _next_mcu(second_at, width)
