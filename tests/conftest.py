import os

# Tests run side by side, and so do the processes that they start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# These make the tests the same on every machine.
os.environ.pop("FFCV_DEFAULT_CACHE_PROCESS", None)

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def ffcv():
    return pytest.importorskip("ffcv", reason="FFCV is the oracle here. Install it with `make ffcv`.")


@pytest.fixture(scope="session")
def pictures():
    """48 images of differing sizes."""
    from tests.pictures import picture

    return [picture(index, 60 + index * 7 % 90, 50 + index * 13 % 110) for index in range(48)]


@pytest.fixture(scope="session")
def image_file(tmp_path_factory, pictures):
    """`pictures` as `image`, about half of them JPEG, with each one's index as `label`."""
    from tests.pictures import write_images

    return write_images(tmp_path_factory.mktemp("images") / "images.ffcv", pictures, write_mode="proportion")
