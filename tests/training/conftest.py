from collections.abc import Iterator
from pathlib import Path

import pytest
import torch

from tests.training.helpers import Trainer, write_colours


@pytest.fixture(scope="session")
def colours(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("colours")
    write_colours(folder / "train.ffcv", 50, seed=0)
    write_colours(folder / "val.ffcv", 31, seed=1)  # On three ranks, one has a batch more than the others.
    return folder


@pytest.fixture
def trainer(colours: Path, tmp_path: Path, request: pytest.FixtureRequest, monkeypatch) -> Iterator[Trainer]:
    if "real_plot" not in request.fixturenames:  # Drawing takes far longer than these runs do.
        monkeypatch.setattr("ffcv_pipeline.training.run.log.draw_plot", lambda lines: b"")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in the processes that the tests start. More threads could sum in another order.
    yield Trainer(colours, tmp_path / "runs")
    torch.set_num_threads(threads)


@pytest.fixture
def real_plot() -> None:
    pass
