import socket
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.data_loader import DataLoaderAdapter
from accelerate.state import AcceleratorState, GradientState

import ffcv_pipeline
from ffcv_pipeline.errors import ConfigError
from ffcv_pipeline.integrations.accelerate import keep_dataloader, prepare
from tests.integrations.making import bare_loop, describe, load, load_buckets
from tests.support.processes import Python


@pytest.fixture(autouse=True)
def fresh_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture
def accelerator():
    return Accelerator(cpu=True, gradient_accumulation_steps=2)


def syncs(accelerator, batches):
    found = []
    for _ in batches:
        with accelerator.accumulate():
            found.append(accelerator.sync_gradients)
    return found


def test_accumulation_ends_with_the_epoch(accelerator, image_file):
    loader = ffcv_pipeline.integrations.accelerate.prepare(accelerator, load(image_file))
    assert syncs(accelerator, loader) + syncs(accelerator, loader) == [False, True, True] * 2
    assert syncs(accelerator, skip_first_batches(loader, 2)) == [True]
    for _ in loader:
        break
    assert not accelerator.gradient_state.in_dataloader and len(bare_loop(loader)) == 3


@pytest.mark.parametrize("arguments", [{}, {"batch_size": 2, "global_batch_size": 4}], ids=str)
@pytest.mark.parametrize("way", ["nothing", "set_epoch", "skip", "set_epoch and skip"])
def test_a_state_from_any_step_resumes(accelerator, image_file, tmp_path, way, arguments):
    loader, whole = prepare(accelerator, load(image_file, **arguments)), []
    for _ in range(3):
        for batch in loader:
            whole.append(describe(batch))
            accelerator.save_state(tmp_path / str(len(whole)))
    assert whole == bare_loop(load(image_file, **arguments), 3)

    for done in range(loader.micro_batches, 2 * len(loader) + 1, loader.micro_batches):
        resumed_accelerator = Accelerator(cpu=True)
        resumed = prepare(resumed_accelerator, load(image_file, **arguments, seed=None))
        resumed_accelerator.load_state(tmp_path / str(done))
        # Scripts count an epoch's last step either as its end or as the start of the next.
        epoch, step = divmod(done - 1, len(loader))
        epoch, step = (epoch, step + 1) if "set_epoch" in way else divmod(done, len(loader))
        if "set_epoch" in way:
            resumed.set_epoch(epoch)
        assert resumed.next_epoch == epoch
        first = skip_first_batches(resumed, step) if "skip" in way else resumed
        assert bare_loop(first) + bare_loop(resumed, 2 - epoch) == whole[done:]


def test_skipped_batches_are_not_loaded_and_torchs_generator_stays_put(accelerator, image_file):
    loader, before = prepare(accelerator, load(image_file, batch_size=2, global_batch_size=4)), torch.get_rng_state()
    whole = bare_loop(load(image_file, batch_size=2, global_batch_size=4), 3)
    rest = accelerator.skip_first_batches(loader, 5)
    assert len(rest) == 1 and bare_loop(rest) == whole[5:6] and loader.stats.samples == 4
    assert bare_loop(skip_first_batches(loader, 6)) == [] and bare_loop(loader) == whole[12:]
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    "arguments", [{"train": False}, {"drop_last": False}, {"train": False, "global_batch_size": 24}]
)
@pytest.mark.parametrize(("ranks", "samples"), [(3, 19), (4, 21), (4, 45), (4, 2), (3, 24)])
def test_only_padding_is_cut_from_the_gathered_batches(accelerator, image_file, ranks, samples, arguments):
    """Each rank runs in turn, and their batches are joined and cut as gather_for_metrics does it."""
    by_rank, gathered = [], []
    for rank in range(ranks):
        loader = prepare(
            accelerator, load(image_file, indices=range(samples), rank=rank, world_size=ranks, **arguments)
        )
        state = accelerator.gradient_state
        by_rank.append([(labels, state.remainder * state.end_of_dataloader) for _, labels in loader])
    for batches in zip(*by_rank, strict=True):
        gathered += torch.cat([labels for labels, _ in batches])[: batches[0][1] or None].tolist()
    assert (sorted(gathered) if "drop_last" in arguments else gathered) == list(range(samples))


@pytest.mark.parametrize("arguments", [{}, {"global_batch_size": 12}], ids=str)
@pytest.mark.parametrize("ranks", [2, 3])
def test_each_buckets_padding_is_cut_from_the_gathered_batches(accelerator, image_file, ranks, arguments):
    by_rank, gathered, state = [], [], accelerator.gradient_state
    for rank in range(ranks):
        loader = prepare(accelerator, load_buckets(image_file, rank=rank, world_size=ranks, **arguments))
        by_rank.append([(labels.ravel().clone(), state.remainder * state.end_of_dataloader) for _, labels in loader])
    for batches in zip(*by_rank, strict=True):
        gathered += torch.cat([labels for labels, _ in batches])[: batches[0][1] or None].tolist()
    assert sorted(gathered) == list(range(20)) and any(remainder for _, remainder in by_rank[0][:-1])

    optimizer, ends = torch.optim.SGD([torch.zeros(1)]), []
    for _ in loader:
        optimizer.step()
        ends.append(state.end_of_dataloader)
    assert ends[-1] and not any(ends[1:-1])


@pytest.mark.parametrize("through", ["the result", "its batch sampler", "the prepared loader"])
def test_an_epoch_chosen_after_skipping_is_the_one_that_comes(accelerator, image_file, through):
    loader = prepare(accelerator, load(image_file))
    rest = skip_first_batches(loader, 2)
    targets = {"the result": rest, "its batch sampler": rest.batch_sampler.batch_sampler, "the prepared loader": loader}
    targets[through].set_epoch(1)
    assert bare_loop(rest) + bare_loop(loader) == bare_loop(load(image_file), 3)[5:]


def test_other_loaders_are_skipped_and_prepared_as_before(accelerator, image_file):
    prepare(accelerator, load(image_file))
    plain = torch.utils.data.DataLoader(range(4), 2)
    rest = skip_first_batches(plain, 1)
    assert type(rest) is type(plain) and not hasattr(rest, "set_epoch")
    assert [batch.tolist() for batch in (*rest, *accelerator.prepare(plain))] == [[2, 3], [0, 1], [2, 3]]


def test_one_line_names_keep_dataloader_when_accelerate_drops_our_class(accelerator, caplog, monkeypatch):
    dropped = accelerator.prepare(ffcv_pipeline.DataLoader(range(4), 2))
    accelerator.prepare(dropped, torch.utils.data.DataLoader(range(4), 2))
    assert not isinstance(dropped, ffcv_pipeline.DataLoader) and caplog.text.count("keep_dataloader()") == 1

    monkeypatch.setattr(DataLoaderAdapter, "__init__", DataLoaderAdapter.__init__)  # Both are put back afterwards.
    monkeypatch.setattr(DataLoaderAdapter, "keeps_ffcv_pipeline", None, raising=False)
    del DataLoaderAdapter.keeps_ffcv_pipeline
    keep_dataloader()
    kept = accelerator.prepare(ffcv_pipeline.DataLoader(range(4), 2))
    assert isinstance(kept, ffcv_pipeline.DataLoader) and caplog.text.count("keep_dataloader()") == 1


@pytest.mark.parametrize(
    ("arguments", "trains", "remaining"),
    [({"train": False}, False, 3), ({"train": False}, True, 1), ({}, False, 1)],
    ids=["validation", "training in order", "shuffled"],
)
def test_only_a_validation_pass_that_was_left_early_starts_anew(accelerator, image_file, arguments, trains, remaining):
    loader, optimizer = prepare(accelerator, load(image_file, **arguments)), torch.optim.SGD([torch.zeros(1)])
    for number, _ in enumerate(loader):
        if trains:
            optimizer.step()
        if number == 1:
            within = loader.state_dict()
            break
    resumed = prepare(accelerator, load(image_file, **arguments))
    for state, count in ((loader.state_dict(), remaining), (within, 1)):
        resumed.load_state_dict(state)
        assert len(bare_loop(resumed)) == count


def test_attributes_are_the_loaders_and_preparing_again_changes_nothing(accelerator, image_file):
    loader = prepare(accelerator, load(image_file))
    loader.resolution = 5
    assert next(iter(loader))[0].shape == (4, 3, 5, 5)
    assert prepare(accelerator, loader) is accelerator.prepare(loader) is loader
    with pytest.raises(ConfigError, match="given ImageNetLoader and Accelerator"):
        prepare(load(image_file), accelerator)


def test_two_ranks(image_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command, root = ("-m", "tests.integrations.on_two_ranks", image_file, tmp_path), Path(__file__).parents[2]
    places = [meeting | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"} for rank in "01"]
    with Python(*command, env=places[0], cwd=root) as first, Python(*command, env=places[1], cwd=root) as second:
        errors = [process.communicate()[1] for process in (first, second)]
        assert (first.returncode, second.returncode) == (0, 0), errors


def test_the_example_learns_and_resumes(run_example):
    first, _, last = run_example("train_with_accelerate.py")
    assert last < first and run_example("train_with_accelerate.py") == []
