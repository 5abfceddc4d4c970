import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rlds_bridge as rb
from rlds_bridge.core import quantiles
from support.toy_data import episode, first_batch, write


@settings(max_examples=40)
@given(
    arrays(float, st.tuples(st.integers(1, 200), st.integers(1, 2)), elements=st.floats(-1e4, 1e4) | st.just(np.nan)),
    st.sampled_from([7, 150, 10**6]),  # in a mapped file, a column at a time, and all in memory
)
def test_statistics_are_exact(tmp_path_factory, values, block):
    values[0], levels = 1.5, [0, 1, 0.01, 0.5, 0.99]
    with mock.patch.object(quantiles, "BLOCK", block):
        ours = quantiles.Summary(values.shape[1], tmp_path_factory.getbasetemp())
        for piece in np.array_split(values, 3):
            ours.add(piece)
        expected = [np.nanmean(values, 0), np.nanstd(values, 0), *np.nanquantile(values, levels, axis=0)]
        np.testing.assert_allclose(ours.result(levels), expected, 1e-9, 1e-9)


@pytest.mark.parametrize("method", ["normal", "bounds"])
def test_the_inverse_recovers_what_was_stored(tmp_path, method):
    source = rb.Source(write(tmp_path), normalization=method, action_mask=[True, True, False])
    pipeline = rb.Pipeline(source, action_dim=5)
    batch, statistics = first_batch(pipeline), rb.TorchRLDSDataset(pipeline).statistics["toy"]
    stored = np.array([episode(e, 9).steps["action"][t] for _, e, t in batch["sample_id"]])
    if method == "bounds":
        stored[:, :2] = stored.clip(statistics.action.p01, statistics.action.p99)[:, :2]
        assert batch["action"][..., :2].min() == -1 and batch["action"][..., :2].max() == pytest.approx(1)
    np.testing.assert_allclose(statistics.action.unnormalize(batch["action"][:, 0, 0], method), stored, atol=1e-5)
    np.testing.assert_array_equal(batch["action"][:, 0, 0, 2], stored[:, 2])


@pytest.mark.parametrize("method", ["normal", "bounds"])
def test_a_constant_dimension_stays_bounded_and_is_named(tmp_path, method):
    episodes = [episode(n, 5) for n in range(3)]
    for one in episodes:
        one.steps["action"][:, 2] = 0.1
    source = rb.Source(rb.write_rlds(tmp_path, episodes, name="toy"), normalization=method)
    with pytest.warns(UserWarning, match="toy: action action_2 does not vary"):
        action = rb.TorchRLDSDataset(rb.Pipeline(source)).statistics["toy"].action
    expected = [0, 0.1] if method == "normal" else [-1, 1]  # only shifted; Octo's bounds
    assert action.normalize([[0, 0, 0.1], [0, 0, 0.2]], method)[:, 2] == pytest.approx(expected)
    assert action.unnormalize(action.normalize([0, 0, 0.1], method), method)[2] == pytest.approx(0.1)


def test_saved_statistics_load_and_replace_the_computed_ones(tmp_path):
    folder, path = write(tmp_path), tmp_path / "statistics.json"
    rb.TorchRLDSDataset(rb.Pipeline(folder, proprio=True)).statistics["toy"].save(path)
    content = json.loads(path.read_text())
    assert list(content) == ["action", "proprio", "num_transitions", "num_trajectories", "version"]
    assert (content["num_transitions"], content["num_trajectories"]) == (24, 6)
    content["action"].update(mean=[0, 0, 0], std=[1, 2, 1])
    path.write_text(json.dumps({"other": content, "toy": content}), encoding="utf-8-sig")  # a checkpoint's form
    batch = first_batch(rb.Pipeline(rb.Source(folder, statistics=path)))
    np.testing.assert_allclose(batch["action"][:, 0, 0, 1], batch["sample_id"][:, 2] / 2)
    with pytest.raises(rb.ConfigError, match="Known: other, toy"):
        rb.Statistics.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"action": {"mean": [0], "std": [1]}}', "3 action dimensions, but the statistics given have 1"),
        ('{"action": {"mean": [0, 0, 0], "std": [1, 1]}}', "action.std must list one finite number"),
        ('{"action": {"mean": [0, 0, NaN], "std": [1, 1, 1]}}', "action.mean must list"),
        ('{"action": {"mean": [0, 0, 0], "std": [1, 1, 1]}}', "needs p01 and p99"),
        ('{"actions": 1}', "expected 'action'"),
        ('{"action": ', "not valid JSON"),
    ],
)
def test_statistics_that_do_not_fit(tmp_path, content, message):
    (path := tmp_path / "statistics.json").write_text(content)
    with pytest.raises(rb.BridgeError, match=message):
        rb.TorchRLDSDataset(rb.Pipeline(rb.Source(write(tmp_path), statistics=path, normalization="bounds")))
