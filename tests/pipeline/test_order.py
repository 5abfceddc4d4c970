import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.order import Order

datasets = st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=8).map(np.array), min_size=1, max_size=4)


def rows(positions):
    return [tuple(row) for row in np.column_stack(positions).tolist()]


def all_steps(lengths):
    return [(d, e, t) for d, dataset in enumerate(lengths) for e, n in enumerate(dataset) for t in range(n)]


@given(st.integers(1, 3000), st.integers(0, 2**40))
def test_permute_is_a_bijection(size, seed):
    assert sorted(stateless_random.permute(np.arange(size), size, stateless_random.key(seed, "test"))) == list(
        range(size)
    )


@pytest.mark.parametrize("size", [2, 3, 5, 10, 37])
def test_permute_sends_a_pair_anywhere_equally(size):
    keys = stateless_random.key(0, "test", np.arange(200 * size * size))
    first, second = (stateless_random.permute(np.full(len(keys), n), size, keys) for n in (0, 1))
    counts = np.bincount(first * size + second, minlength=size * size).reshape(size, size)[~np.eye(size, dtype=bool)]
    assert 0.65 < counts.min() / counts.mean() <= counts.max() / counts.mean() < 1.35


@given(datasets, st.integers(0, 5))
def test_a_pass_has_every_step_once(lengths, lap):
    order = Order(lengths, seed=1)
    numbers = lap * order.size + np.arange(order.size)
    assert rows(order.passes(numbers, shuffle=False)) == all_steps(lengths)
    assert sorted(rows(order.passes(numbers, shuffle=True))) == all_steps(lengths)


@given(datasets, st.data())
def test_a_mixture_keeps_its_weights_and_wears_each_dataset_evenly(lengths, data):
    weights = np.array([data.draw(st.floats(0.01, 1)) for _ in lengths])
    seen = collections.Counter(rows(Order(lengths, seed=2).mixture(np.arange(4096), weights, shuffle=True)))
    for dataset, weight in enumerate(weights):
        counts = [seen[step] for step in all_steps(lengths) if step[0] == dataset]
        assert abs(sum(counts) - 4096 * weight / weights.sum()) < 3
        assert max(counts) - min(counts) <= 1


def test_subsampling_takes_other_steps_on_each_pass():
    order = Order([np.array([50, 3])], seed=0, limit=5)
    assert order.size == 8
    passes = [rows(order.passes(lap * 8 + np.arange(8), shuffle=True)) for lap in range(150)]
    assert all(len(set(one)) == 8 and sum(e == 0 for _, e, _ in one) == 5 for one in passes)
    assert sorted(set().union(*passes)) == all_steps([[50, 3]])


def test_shuffling_is_global_at_a_billion_steps():
    order = Order([np.full(10**6, 900), np.full(10**5, 1000)], seed=0)
    assert order.size == 10**9
    dataset, episode, step = order.mixture(10**12 + np.arange(4096), np.array([0.75, 0.25]), shuffle=True)
    assert abs((dataset == 0).sum() - 3072) < 3
    assert len(set(zip(dataset, episode, strict=True))) > 4070
    assert np.histogram(episode[dataset == 0], 4, (0, 10**6))[0].min() > 680
    assert abs(np.corrcoef(episode[:-1], episode[1:])[0, 1]) < 0.06
    assert step.max() < 1000


def test_the_order_is_pinned():
    """Saved states count positions in this order. Changing it needs a new state version."""
    order = Order([np.array([5, 30]), np.array([7])], seed=3, limit=10)
    assert rows(order.mixture(np.arange(6), np.array([2.0, 1.0]), shuffle=True)) == [
        (0, 1, 6),
        (0, 1, 18),
        (0, 1, 16),
        (0, 1, 6),
        (1, 0, 3),
        (1, 0, 6),
    ]
    assert rows(order.passes(np.arange(4), shuffle=True)) == [(0, 1, 7), (0, 1, 20), (0, 1, 9), (0, 1, 28)]
    assert stateless_random.uniform(3, "goal", np.arange(2)).tolist() == [0.11574845609512863, 0.5795313740204598]
