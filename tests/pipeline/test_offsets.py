"""Offsets, whole chunks and a common rate, against values that are worked out one sample at a time."""

import numpy as np
import pytest

import rlds_bridge as rb
from support.toy_data import first_batch, ids, raw, write

LENGTHS = (5, 3, 7, 4)


def everything(pipeline):
    return first_batch(pipeline, 10_000, repeat=False)


def test_offsets_give_strides_and_the_next_observation(tmp_path):
    observed, acted = [-4, -2, 0, 1], [-1, 0, 2, 4]
    pipeline = rb.Pipeline([raw(write(tmp_path))], proprio=True, observation_offsets=observed, action_offsets=acted)
    batch = everything(pipeline)
    assert len(batch["action"]) == sum(LENGTHS)
    for row, (_, episode, step) in enumerate(batch["sample_id"]):
        inside = range(LENGTHS[episode])
        seen = [min(max(step + offset, 0), inside[-1]) for offset in observed]
        assert batch["observation/image_primary"][row, :, 0, 0, 1].tolist() == seen
        assert (batch["observation/proprio"][row, :, 1] - 0.5).tolist() == seen
        assert batch["observation/timestep"][row].tolist() == seen
        assert batch["observation/timestep_pad_mask"][row].tolist() == [step + k in inside for k in observed]
        assert batch["action"][row, :, 1].tolist() == [min(max(step + k, 0), inside[-1]) for k in acted]
        assert batch["action_pad_mask"][row, :, 0].tolist() == [step + k in inside for k in acted]


def test_offsets_of_a_window_equal_that_window(tmp_path):
    source = rb.Source(write(tmp_path))
    options = {"proprio": True, "horizon": 3, "goal": rb.Goal(), "image_dropout": rb.ImageDropout(0.5)}
    options["cameras"] = ["primary", "wrist"]
    by_offsets = everything(rb.Pipeline([source], observation_offsets=np.arange(-2, 1), **options))
    for key, expected in everything(rb.Pipeline([source], window=3, **options)).items():
        np.testing.assert_array_equal(by_offsets[key], expected, key)


def test_the_chunk_of_an_observation_past_the_end_is_masked(tmp_path):
    batch = everything(rb.Pipeline([raw(write(tmp_path))], observation_offsets=[0, 1], horizon=1))
    assert (batch["action_pad_mask"][:, :, 0, 0] == batch["observation/timestep_pad_mask"]).all()
    assert (~batch["observation/timestep_pad_mask"]).sum() == len(LENGTHS)


@pytest.mark.parametrize("options", [{"action_offsets": range(4)}, {"horizon": 4}, {"future_actions": 3}])
@pytest.mark.parametrize("keep_steps", [None, lambda episode: np.arange(len(episode)) != 1])
def test_whole_chunks_never_pass_the_end(tmp_path, options, keep_steps):
    source = raw(write(tmp_path), recipe=rb.Recipe(keep_steps=keep_steps))
    dataset = rb.NumpyDataset(rb.Pipeline([source], cameras=[], whole_chunks=True, **options), repeat=False)
    samples = list(dataset)
    expected = [(0, e, t) for e, n in enumerate(LENGTHS) for t in range(n - 3) if not (keep_steps and t == 1)]
    assert sorted(ids(samples)) == expected
    assert all(sample["action_pad_mask"].all() for sample in samples)
    assert dataset.dropped["toy"]["shorter than a chunk"] == 1


def moving_robot(folder, rate, seconds=4):
    """Its position is time squared. Actions are the change over a step, and the position that the step ends at."""
    position = (np.arange(round(seconds * rate) + 1) / rate) ** 2
    steps = {"change": np.diff(position), "target": position[1:], "position": position[:-1]}
    path = rb.write_rlds(folder / f"at_{rate}", [rb.Episode(steps)], name=f"at_{int(rate)}")
    action = [rb.Field("change", absolute=False), rb.Field("target", absolute=True)]
    return {"path": path, "recipe": rb.Recipe(action=action, state="position", rate=rate), "split": "train"}


def test_robots_of_any_rate_give_the_same_motion_at_a_common_one(tmp_path):
    sources = [raw(**moving_robot(tmp_path, rate)) for rate in (10, 30, 50)]
    options = {"observation_offsets": [-1, 0], "action_offsets": range(5), "whole_chunks": True}
    batch = everything(rb.Pipeline(sources, cameras=[], proprio=True, rate=10, **options))
    now = batch["sample_id"][:, 2] / np.array([10, 30, 50])[batch["sample_id"][:, 0]]
    ticks = now[:, None] + np.arange(6) / 10
    assert np.bincount(batch["sample_id"][:, 0]).tolist() == [36, 106, 176]
    np.testing.assert_allclose(batch["action"][..., 0], np.diff(ticks**2), atol=1e-5)
    np.testing.assert_allclose(batch["action"][..., 1], ticks[:, 1:] ** 2, atol=1e-5)
    np.testing.assert_allclose(batch["observation/proprio"][:, 0, 0], (now - 0.1).clip(0) ** 2, atol=1e-5)


@pytest.mark.parametrize("rate", [3, 5, 12.5, 15, 29.97])
def test_the_changes_of_a_chunk_add_up_to_the_whole_way_at_any_ratio(tmp_path, rate):
    robot = moving_robot(tmp_path, rate)
    batch = everything(rb.Pipeline([raw(**robot)], cameras=[], proprio=True, rate=10, action_offsets=range(45)))
    end = (round(4 * rate) / rate) ** 2
    np.testing.assert_allclose(batch["action"][..., 0].sum(1), end - batch["observation/proprio"][:, 0, 0], atol=1e-4)
    np.testing.assert_allclose(batch["action"][:, -1, 1], end, rtol=1e-6)  # the target holds


def test_a_slower_robot_shares_out_its_changes_and_holds_its_targets(tmp_path):
    pipeline = rb.Pipeline([raw(**moving_robot(tmp_path, 5))], cameras=[], rate=15, horizon=6)
    chunk = next(iter(rb.NumpyDataset(pipeline, shuffle=False)))["action"][0]
    np.testing.assert_allclose(chunk, [[0.04 / 3, 0.04]] * 3 + [[0.12 / 3, 0.16]] * 3, atol=1e-6)


def test_nearly_equal_rates_go_step_by_step(tmp_path):
    for own, common in ((29.97, 30), (30, 29.97)):
        source = raw(**moving_robot(tmp_path, own))
        pipeline = rb.Pipeline([source], cameras=[], rate=common, observation_offsets=[0, 1], action_offsets=range(9))
        sample = next(iter(rb.NumpyDataset(pipeline, shuffle=False)))
        assert sample["observation"]["timestep"].tolist() == [0, 1]
        np.testing.assert_allclose(sample["action"][:, 1], (np.arange(1, 10) / own) ** 2, rtol=1e-5)


def test_statistics_are_taken_at_the_common_rate(tmp_path):
    action = everything(rb.Pipeline([rb.Source(**moving_robot(tmp_path, 50))], cameras=[], rate=10))["action"]
    np.testing.assert_allclose(action.mean(axis=(0, 1, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(action.std(axis=(0, 1, 2)), 1, atol=1e-5)


def test_a_rate_needs_to_know_the_dataset(tmp_path):
    folder = write(tmp_path)
    with pytest.raises(rb.ConfigError, match=r"toy does not say its rate.*Source\(rate=\)"):
        rb.NumpyDataset(rb.Pipeline([folder], rate=5))
    with pytest.raises(rb.ConfigError, match="whether action_0, action_1, action_2 are absolute"):
        rb.NumpyDataset(rb.Pipeline([rb.Source(folder, rate=10)], rate=5))
    source = raw(folder, rate=10, absolute_actions=[True, False, True])
    assert next(iter(rb.NumpyDataset(rb.Pipeline([source], rate=5, horizon=2), shuffle=False)))["action"][
        0, :, 1
    ].tolist() == [0 + 1, 2 + 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_offsets": [0, 0.1]}, "whole steps, not seconds"),
        ({"action_offsets": 8}, r"range\(8\)"),
        ({"observation_offsets": []}, "whole steps"),
        ({"observation_offsets": [0], "window": 2}, "takes the place of window"),
        ({"action_offsets": [0], "future_actions": 2}, "takes the place of horizon and future_actions"),
        ({"rate": 0}, "in Hz"),
    ],
)
def test_mistaken_timing_is_explained(options, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.Pipeline(["data"], **options)
