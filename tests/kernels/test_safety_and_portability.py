import json
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ffcv_pipeline

ROOT = Path(__file__).parents[2]
PORTABLE = {"NUMBA_CPU_NAME": "generic"}


def python(*arguments, cwd=ROOT, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


def fuzz(**variables):
    done = python("-m", "tests.kernels.fuzz_jpeg", "5000", **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_no_jpeg_makes_a_kernel_stray_and_the_portable_path_gives_the_same_pixels():
    checked = fuzz(NUMBA_BOUNDSCHECK="1", **PORTABLE)
    assert len(checked["results"]) == 3 and min(checked["results"].values()) > 500
    assert checked == fuzz()


STRAY = """
import numpy as np
from ffcv_pipeline._jit import native, span_at
from ffcv_pipeline.kernels.simd import lanes_equal, load

@native
def read(address, index):
    return lanes_equal(load(span_at(address, np.uint8, 32), index, 16), 0)

memory = np.zeros(64, np.uint8)
print(read(memory.ctypes.data, 16), flush=True)
read(memory.ctypes.data, 17)
"""


def test_the_bounds_check_catches_one_byte_too_many():
    done = python("-c", STRAY, NUMBA_BOUNDSCHECK="1")
    assert (done.stdout, done.returncode) == ("65535\n", -signal.SIGABRT)


FOR_ARM = """
import llvmlite.binding as llvm
from ffcv_pipeline.kernels.decode import decode_image

decode_image.address
source = decode_image.compiled._library._get_module_for_linking()
assert "llvm.x86" not in str(source)
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=1)
module = llvm.parse_assembly(str(source))
module.triple, module.data_layout = machine.triple, str(machine.target_data)
print(machine.emit_assembly(module).count(".8h"))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests already run the portable path here")
def test_the_portable_path_compiles_to_arm_vector_instructions():
    done = python("-c", FOR_ARM, **PORTABLE)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 200


PROBE = """
from .._jit import native
from .helper import answer

@native
def probe(x):
    return answer(x)
"""
HELPER = "from .._jit import inline\n\n@inline\ndef answer(x):\n    return x + {}\n"


@pytest.fixture
def ask(tmp_path):
    """Runs a kernel in a copy of the package. Gives its result, and whether that came from the cache."""
    source, package = Path(ffcv_pipeline.__file__).parent, tmp_path / "ffcv_pipeline"
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "kernels/probe.py").write_text(PROBE)
    (package / "kernels/helper.py").write_text(HELPER.format(1))

    def ask(user_cache=tmp_path / "user"):
        script = "from ffcv_pipeline.kernels.probe import probe; print(probe(10), probe.compiled.cache_hits)"
        done = python("-B", "-c", script, cwd=tmp_path, XDG_CACHE_HOME=str(user_cache), NUMBA_CACHE_DIR="")
        assert done.returncode == 0, done.stderr
        return tuple(map(int, done.stdout.split()))

    return ask


def test_the_cache_follows_inlined_files_and_survives_damage(ask, tmp_path):
    kernels = tmp_path / "ffcv_pipeline/kernels"
    assert [ask(), ask()] == [(11, 0), (11, 1)]
    (kernels / "helper.py").write_text(HELPER.format(2))
    assert ask() == (12, 0)
    for entry in kernels.glob("__pycache__/*.nb[ic]"):
        entry.write_bytes(entry.read_bytes()[:40])
    assert [ask(), ask()] == [(12, 0), (12, 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the user's cache folder in Linux's way")
def test_a_read_only_install_caches_elsewhere_or_not_at_all(ask, tmp_path):
    blocker = tmp_path / "ffcv_pipeline/kernels/__pycache__"
    blocker.touch()  # Unlike permissions, a file in the folder's place stops root too.
    assert [ask(), ask(), ask(user_cache=blocker)] == [(11, 0), (11, 1), (11, 0)]
