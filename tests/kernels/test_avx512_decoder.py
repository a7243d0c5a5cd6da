"""The decoder with an MCU in each vector lane against the general one. It is portable, so any CPU can test it."""

import json

import pytest

from ffcv_pipeline.kernels.jpeg.avx512.region import has_fast_gathers
from tests.kernels.test_safety_and_portability import PORTABLE, python

# The largest size takes two rounds of jobs.
FUZZ = """
from tests.kernels.fuzz_jpeg import SIZES, main
main(6000, 1, [*SIZES[:3], (100, 115), (270, 290)], ["420"])
"""
FORCED = f"""
import numpy as np
from ffcv_pipeline._jit import routine, span_at
from ffcv_pipeline.kernels.jpeg import region
from ffcv_pipeline.kernels.jpeg.avx512 import region as avx512
from ffcv_pipeline.kernels.sample import DONE

count = np.zeros(1, np.int64)
address = count.ctypes.data

@routine
def counting(header, scan, starts, columns, mcus, steps, scale, planes, space):
    result = avx512.decode_with_avx512(header, scan, starts, columns, mcus, steps, scale, planes, space)
    span_at(address, np.int64, 1)[0] += result == DONE
    return result

region.USE_AVX512, region.MIN_MCUS, region.decode_with_avx512 = True, 1, counting
{FUZZ}
print(count[0])
"""


def printed(script, **variables):
    done = python("-c", script, **variables)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_it_stays_in_bounds_and_gives_the_same_pixels_and_verdicts(tmp_path):
    (general,) = printed(FUZZ, **PORTABLE)
    wide, decoded = printed(FORCED, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path), **PORTABLE)
    assert wide == general and decoded > 300
    assert printed(FUZZ) == [general]  # With this CPU's instructions, where they are faster.


@pytest.mark.parametrize(
    ("cpu", "features", "is_used"),
    [
        ("cascadelake", "+avx2,+avx512bw,-avx512fp16", True),
        ("emeraldrapids", "+avx2,+avx512bw,+avx512fp16", True),
        ("cascadelake", "+avx2,-avx512bw", False),  # A hypervisor may hide AVX-512.
        ("icelake-server", "+avx2,+avx512bw,-avx512fp16", False),
        ("znver4", "+avx2,+avx512bw,-avx512fp16", False),
        ("generic", "", False),
    ],
)
def test_which_cpus_use_it(cpu, features, is_used):
    assert has_fast_gathers(cpu, features) == is_used
