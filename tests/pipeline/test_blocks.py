import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlds_bridge as rb
from rlds_bridge.pipeline.block_order import BlockOrder
from rlds_bridge.pipeline.order import Order
from support.toy_data import write

LENGTHS = st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=8).map(np.array), min_size=1, max_size=3)


def triples(step_refs):
    return list(zip(*(column.tolist() for column in step_refs), strict=True))


@given(LENGTHS, st.integers(1, 300), st.integers(1, 9), st.integers(0, 10**9))
def test_an_epoch_has_every_step_once_however_it_is_asked_for(lengths, window, lanes, epoch):
    order = Order(lengths, 0)
    numbers = epoch * order.size + np.arange(order.size)
    found = triples(BlockOrder(order, None, 0, window, lanes).step_refs(numbers))
    assert sorted(found) == [(d, e, t) for d, own in enumerate(lengths) for e, n in enumerate(own) for t in range(n)]
    assert triples(BlockOrder(order, None, 0, window, lanes).step_refs(numbers[::-3])) == found[::-3]


@given(LENGTHS, st.lists(st.floats(0.01, 1), min_size=3, max_size=3), st.sampled_from([None, 4]))
def test_shares_are_exact_and_no_step_runs_ahead_of_another(lengths, weights, limit):
    order, weights = Order(lengths, 0, limit), np.array(weights[: len(lengths)]) / sum(weights[: len(lengths)])
    step_refs = BlockOrder(order, weights, 1, 40, 4).step_refs(np.arange(5 * order.size))
    np.testing.assert_allclose(np.bincount(step_refs.dataset, minlength=len(weights)), weights * 5 * order.size, atol=3)
    counts = collections.Counter(triples(step_refs))
    for d, own in enumerate(lengths if limit is None else ()):
        assert np.ptp([counts[d, e, t] for e, n in enumerate(own) for t in range(n)]) <= 1


def test_few_episodes_are_open_at_a_time_and_ranks_share_hardly_any():
    order = Order([np.full(2000, 50)], 0)
    episodes = BlockOrder(order, None, 0, 4000, 8).step_refs(np.arange(order.size)).episode
    assert 80 <= len(set(episodes[50_000:51_000])) <= 130 and len(set(episodes[50_000:50_032])) >= 24
    assert sum(len(set(episodes[rank::4])) for rank in range(4)) <= 2000 + 8


def test_the_order_is_pinned():
    order = BlockOrder(Order([np.array([3, 4]), np.array([5])], 0), np.array([0.5, 0.5]), 7, 8, 2)
    assert triples(order.step_refs(np.arange(10, 16))) == [
        (1, 0, 1),
        (0, 0, 1),
        (0, 0, 2),
        (1, 0, 4),
        (0, 0, 2),
        (1, 0, 3),
    ]


def test_state_of_the_other_order_is_refused(tmp_path):
    plain, blocked = (
        rb.TorchRLDSDataset(rb.Pipeline([write(tmp_path / str(b))], blocks=b)) for b in (None, rb.Blocks())
    )
    with pytest.raises(rb.ConfigError, match="saved blocks: None\n  current blocks: {'window': 65536"):
        blocked.load_state_dict(plain.state_dict())
