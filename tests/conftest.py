import gc
import os
import re
import signal

# Tests run side by side, and so do the processes that they start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# These make the tests the same on every machine.
os.environ.pop("FFCV_DEFAULT_CACHE_PROCESS", None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # No client may look for credentials beyond this machine.
os.environ["no_proxy"] = "127.0.0.1,localhost"

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """`-m gpu` must import every test file to find its own, and a GPU machine need not have all that the rest use."""
    report = yield
    if report.failed and collector.config.option.markexpr == "gpu":
        absent = re.search(r"^E +ModuleNotFoundError: No module named '(\w+)", report.longreprtext, re.MULTILINE)
        if absent and absent[1] not in ("ffcv_pipeline", "tests", "benchmarks"):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"{absent[1]} is not installed")
    return report


def pytest_collection_finish():
    """The libraries have made millions of objects, which each full collection would visit, also in forked workers."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """What is kept of the tests' datasets stays out of the user's own cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FFCV_PIPELINE_CACHE", str(folder := tmp_path_factory.mktemp("user_cache")))
        yield folder


@pytest.fixture(scope="session")
def ffcv():
    return pytest.importorskip("ffcv", reason="FFCV is the oracle here. Install it with `make ffcv`.")


@pytest.fixture(scope="session")
def pictures():
    """48 images of differing sizes."""
    from tests.support.pictures import picture

    return [picture(index, 60 + index * 7 % 90, 50 + index * 13 % 110) for index in range(48)]


@pytest.fixture(scope="session")
def image_file(tmp_path_factory, pictures):
    """`pictures` as `image`, about half of them JPEG, with each one's index as `label`."""
    from tests.support.pictures import write_images

    return write_images(tmp_path_factory.mktemp("images") / "images.ffcv", pictures, write_mode="proportion")


@pytest.fixture(scope="session")
def small_imagenet(tmp_path_factory):
    """A folder with `imagenet/{train,val}`, of four classes told apart by colour, and the two files in `data`."""
    import subprocess
    import sys

    import cv2

    from tests.support.pictures import picture

    root = tmp_path_factory.mktemp("small_imagenet")
    for split, count in (("train", 64), ("val", 16)):
        for number in range(count):
            image, label = picture(number, 70 + number, 120 - number // 2), number % 4
            image[..., label : label + 1] //= 8
            (root / "imagenet" / split / f"n{label}").mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / "imagenet" / split / f"n{label}" / f"{number}.JPEG"), image)
        command = ["write", root / "imagenet", root / f"data/{split}_500_0.5_90.ffcv", "--split", split]
        (root / "data").mkdir(exist_ok=True)
        subprocess.run([sys.executable, "-m", "ffcv_pipeline", *command], check=True, capture_output=True)
    return root
