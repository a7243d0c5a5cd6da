"""The order alone, simulated for ImageNet stored in class order."""

import numpy as np
import pytest

from ffcv_pipeline.traversal_order.quasi_random import deal_runs

SAMPLES = 1_281_167


def simulate(sizes, seed=0):
    ends = np.cumsum(sizes)
    return deal_runs(np.arange(len(sizes)), ends - sizes, ends, np.random.RandomState(seed))


def classes_in_a_batch(order):
    labels = np.sort(order[: 2500 * 512].reshape(2500, 512) * 1000 // SAMPLES)
    return (np.diff(labels) != 0).sum(axis=1) + 1


@pytest.mark.parametrize("mean_size", [55_000, 265_000])
def test_at_imagenets_size(mean_size):
    random = np.random.default_rng(0)
    sizes = random.integers(mean_size // 5, mean_size * 9 // 5, SAMPLES)
    order = simulate(sizes)
    assert (np.sort(order) == np.arange(SAMPLES)).all()
    assert classes_in_a_batch(order).min() > 0.8 * classes_in_a_batch(random.permutation(SAMPLES)).mean()
    for rank in (0, 7):
        own = np.sort(order[rank::8])
        assert sizes[own].sum() == pytest.approx(sizes.sum() / 8, rel=0.01)
        assert sizes[own].sum() / (np.diff(own) > 1).sum() > 1 << 20, "a rank's samples lie in long runs"


@pytest.mark.parametrize("count", [1, 2, 479, 480, 481, 5000])
def test_a_small_file_is_shuffled_fully(count):
    first, second = (simulate(np.full(count, 100), seed) for seed in (0, 1))
    assert sorted(first) == list(range(count))
    assert count < 3 or ((first == second).mean() < 0.02 and (np.abs(np.diff(first)) == 1).mean() < 0.02)
