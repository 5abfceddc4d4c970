"""Absolute fields, relative chunks, and the way back to a robot's commands."""

import dataclasses
import json
import warnings

import numpy as np
import pytest
import torch

import rlds_bridge as rb
from rlds_bridge.core.tree import map_leaves
from rlds_bridge.index.vector_statistics import METHODS
from rlds_bridge.pipeline import sample_statistics
from rlds_bridge.pipeline.config import Conventions
from support.toy_data import first_batch

NAMES = ("shoulder", "elbow", "gripper")
RECIPE = rb.Recipe(
    action=rb.Field("action", NAMES, absolute=True),
    state=[rb.Field("force"), rb.Field("state", NAMES)],
)
CHUNK = 6


@pytest.fixture
def arm(tmp_path):
    rng = np.random.default_rng(0)
    paths = [(1 + rng.normal(0, 0.05, (length + 1, 3)).cumsum(0)).astype("f4") for length in (30, 12, 21)]
    episodes = [rb.Episode({"state": q[:-1], "action": q[1:], "force": rng.random(len(q) - 1)}) for q in paths]
    return rb.write_rlds(tmp_path / "arm", episodes, name="arm"), paths


def pipeline(folder, *, form=None, **options):
    source = rb.Source(folder, **{"recipe": RECIPE, "split": "train", **options})
    return rb.Pipeline([source], cameras=[], proprio=True, **(form or {"action_offsets": range(CHUNK)}))


def everything(described):
    return first_batch(described, 1000, repeat=False)


def commands(paths, batch):
    """Each sample's stored chunk, and its stored state with a zero for the force."""
    rows = [(paths[episode], step) for _, episode, step in batch["sample_id"]]
    chunks = [q[np.minimum(step + 1 + np.arange(CHUNK), len(q) - 1)] for q, step in rows]
    return np.array(chunks), np.array([[0, *q[step]] for q, step in rows], "f4")


@pytest.mark.parametrize("per_offset", [False, True])
def test_statistics_are_of_the_differences_from_the_state(arm, per_offset):
    folder, paths = arm
    relative = rb.RelativeActions(per_offset=per_offset)
    batch = everything(pipeline(folder, relative_actions=relative, normalization=None))
    chunks, state = commands(paths, batch)
    expected = chunks - state[:, None, 1:] * [1, 1, 0]
    np.testing.assert_allclose(batch["action"], expected, atol=1e-6)

    found = rb.NumpyDataset(pipeline(folder, relative_actions=relative)).statistics["arm"].action
    axis = 0 if per_offset else (0, 1)
    np.testing.assert_allclose(found.mean, expected.mean(axis), atol=1e-6)
    np.testing.assert_allclose(found.std, expected.std(axis), atol=1e-6)
    np.testing.assert_allclose(found.p99, np.quantile(expected, 0.99, axis), atol=1e-6)
    assert found.relative_to.tolist() == [1, 2, -1]


def test_statistics_of_a_large_dataset_come_from_a_fixed_choice_of_steps(arm, monkeypatch):
    described = pipeline(arm[0], relative_actions=rb.RelativeActions())
    exact = rb.NumpyDataset(described).statistics["arm"].action
    monkeypatch.setattr(sample_statistics, "_MOST_VALUES", 40 * CHUNK * 3)
    one, other = (rb.NumpyDataset(described).statistics["arm"].action for _ in range(2))
    assert one.std.tolist() == other.std.tolist() != exact.std.tolist()
    np.testing.assert_allclose(one.std, exact.std, rtol=0.2)


@pytest.mark.parametrize("format", ["octo", "openpi"])
@pytest.mark.parametrize("relative", [None, rb.RelativeActions(), rb.RelativeActions({1: "elbow"}, per_offset=True)])
@pytest.mark.parametrize("method", [*METHODS, None])
def test_a_saved_file_alone_turns_samples_back_into_commands(arm, tmp_path, method, relative, format):
    folder, paths = arm
    described = pipeline(folder, normalization=method, relative_actions=relative, action_mask=[True, True, False])
    described = dataclasses.replace(described, action_dim=8)
    if method is None and format == "openpi":
        with pytest.raises(rb.ConfigError, match="normalised no action"):
            rb.NumpyDataset(described).statistics["arm"].save(tmp_path / "norm_stats.json", format)
        return
    rb.NumpyDataset(described).statistics["arm"].save(tmp_path / "assets/saved.json", format)
    batch = everything(described)
    chunks, state = commands(paths, batch)
    with warnings.catch_warnings():
        warnings.simplefilter("error" if method else "ignore")
        found = rb.Statistics.load(tmp_path / "assets/saved.json").action.unnormalize(batch["action"], state=state)
    is_unclipped = np.abs(batch["action"][..., :3]) != 1
    assert is_unclipped.mean() > 0.9
    np.testing.assert_allclose(found[is_unclipped], chunks[is_unclipped], atol=1e-5)


def test_each_observations_chunk_is_relative_to_its_own_state(arm):
    described = pipeline(arm[0], relative_actions=rb.RelativeActions(), form={"window": 2, "horizon": 3})
    plain = everything(pipeline(arm[0], normalization=None, form={"window": 2, "horizon": 3}))
    statistics = rb.NumpyDataset(described).statistics["arm"].action
    found = statistics.normalize(plain["action"], state=plain["observation/proprio"])
    np.testing.assert_allclose(found, everything(described)["action"], atol=1e-5)


def test_the_inverse_refuses_what_would_be_a_wrong_command(arm):
    relative = rb.RelativeActions(per_offset=True)
    action = rb.NumpyDataset(pipeline(arm[0], relative_actions=relative)).statistics["arm"].action
    with pytest.raises(rb.ConfigError, match="relative to the robot's state"):
        action.unnormalize(np.zeros((CHUNK, 3)))
    with pytest.raises(rb.ConfigError, match="whole chunks of 6"):
        action.unnormalize(np.zeros(3), state=np.zeros(4))
    for shape in [(2,), (5, 4), (2, 2, 4), (2, CHUNK, 4), ()]:
        with pytest.raises(rb.ConfigError, match="one state of at least 3 dimensions for each chunk"):
            action.unnormalize(np.zeros((2, CHUNK, 3)), state=np.zeros(shape))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("method", ["normal", "bounds_q99"])
def test_tensors_stay_tensors_with_their_gradient(arm, dtype, method):
    described = pipeline(arm[0], normalization=method, relative_actions=rb.RelativeActions())
    action = rb.NumpyDataset(described).statistics["arm"].action
    output = torch.full((CHUNK, 3), 0.5, dtype=dtype, requires_grad=True)
    for state in (np.ones(4), torch.ones(4, dtype=dtype)):
        command = action.unnormalize(output, state=state)
        assert command.dtype == torch.float32
        expected = action.unnormalize(np.full((CHUNK, 3), 0.5), state=state)
        np.testing.assert_allclose(command.detach(), expected, atol=1e-6)
    action.normalize(command, state=state).sum().backward()
    np.testing.assert_allclose(output.grad.float(), 1, atol=1e-2)


def test_a_doubtful_method_is_warned_of(arm, tmp_path):
    statistics = rb.NumpyDataset(pipeline(arm[0], normalization="bounds")).statistics["arm"]
    with pytest.warns(UserWarning, match="normalised with 'bounds', not 'normal'"):
        statistics.action.unnormalize([0, 0, 0], "normal")
    with pytest.warns(UserWarning, match="pass normalization='bounds'"):
        rb.NumpyDataset(pipeline(arm[0], statistics=statistics, proprio_normalization="bounds"))
    with pytest.warns(UserWarning, match="do not record their method"):
        unrecorded = rb.Statistics.from_dict({"action": {"mean": [1], "std": [2]}})
        assert unrecorded.action.unnormalize([1]).tolist() == [3]
    with pytest.raises(rb.ConfigError, match="do not record whether actions are relative"):
        unrecorded.action.unnormalize([1], "normal", state=[5])


def test_state_and_action_are_normalised_differently(arm):
    mixed = everything(pipeline(arm[0], normalization="min_max", proprio_normalization="normal"))
    np.testing.assert_array_equal(mixed["action"], everything(pipeline(arm[0], normalization="min_max"))["action"])
    np.testing.assert_array_equal(mixed["observation/proprio"], everything(pipeline(arm[0]))["observation/proprio"])
    statistics = rb.NumpyDataset(pipeline(arm[0], proprio_normalization=None)).statistics["arm"]
    assert (statistics.action.method, statistics.proprio.method) == ("normal", "none")


def test_statistics_of_other_actions_are_refused(arm):
    relative = {"relative_actions": rb.RelativeActions(per_offset=True)}
    of_stored, of_relative = (rb.NumpyDataset(pipeline(arm[0], **o)).statistics["arm"] for o in ({}, relative))
    with pytest.raises(rb.ConfigError, match="given are of actions as stored, and the source has actions relative"):
        rb.NumpyDataset(pipeline(arm[0], statistics=of_stored, **relative))
    with pytest.raises(rb.ConfigError, match="given are of actions relative"):
        rb.NumpyDataset(pipeline(arm[0], statistics=of_relative))
    with pytest.raises(rb.ConfigError, match="chunks of 6 actions, not 2"):
        rb.NumpyDataset(pipeline(arm[0], statistics=of_relative, form={"horizon": 2}, **relative))


def test_statistics_with_relative_actions_count_only_the_steps_that_are_samples(arm):
    recipe = dataclasses.replace(RECIPE, keep_steps=lambda episode: np.arange(len(episode)) % 3 == 1)
    described = pipeline(arm[0], recipe=recipe, relative_actions=rb.RelativeActions([]))
    batch = everything(described)
    for key in ("action", "observation/proprio"):
        np.testing.assert_allclose(batch[key].mean(axis=(0, 1)), 0, atol=1e-5)
        np.testing.assert_allclose(batch[key].std(axis=(0, 1)), 1, atol=1e-5)


@pytest.mark.parametrize("method", [*METHODS, None])
def test_a_dict_of_statistics_is_all_numbers_and_keeps_the_method(arm, method):
    statistics = rb.NumpyDataset(pipeline(arm[0], normalization=method)).statistics["arm"]
    tensors = map_leaves(torch.tensor, statistics.to_dict())
    assert tensors["action"]["q01"].tolist() == statistics.action.p01.tolist()
    assert rb.Statistics.from_dict(tensors).action.method == (method or "none")


def test_other_programs_files_load(arm, tmp_path):
    vector = {"mean": [1, 2, 3, 0, 0], "std": [2, 2, 2, 0, 0], "q01": [0, 0, 0, 0, 0], "q99": [4, 4, 4, 0, 0]}
    (tmp_path / "norm_stats.json").write_text(json.dumps({"norm_stats": {"actions": vector}}))
    (tmp_path / "config.json").write_text(json.dumps({"vocab": 3, "norm_stats": {"arm": {"action": vector}}}))
    stored = everything(pipeline(arm[0], normalization=None))["action"]
    for name in ("norm_stats.json", "config.json"):
        options = {"normalization": "quantiles", "proprio_normalization": None, "statistics": tmp_path / name}
        np.testing.assert_allclose(everything(pipeline(arm[0], **options))["action"], stored / 2 - 1, atol=1e-5)
    (tmp_path / "later.json").write_text(json.dumps({"action": vector, "version": 3}))
    with pytest.raises(rb.DataError, match="version 3"):
        rb.Statistics.load(tmp_path / "later.json")


@pytest.mark.parametrize(
    ("recipe", "dimensions", "message"),
    [
        (rb.Recipe(state="state"), None, "must be known whether action_0, action_1, action_2 are absolute"),
        (
            rb.Recipe(action=rb.Field("action", absolute=True), state="state"),
            None,
            "a dict from the action's dimensions",
        ),
        (RECIPE, {0: 9}, "9 is not one dimension of its state"),
    ],
)
def test_dimensions_that_cannot_be_paired_are_explained(arm, recipe, dimensions, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.NumpyDataset(pipeline(arm[0], recipe=recipe, relative_actions=rb.RelativeActions(dimensions)))
    with pytest.raises(rb.ConfigError, match="numbers or names"):
        rb.RelativeActions([True, False])


def test_absolute_dimensions_hold_past_the_end_without_a_new_index(arm, own_cache):
    def ends(absolute):
        action = [rb.Field("action", columns=[0, 1], absolute=absolute), rb.Field("action", columns=2)]
        recipe = dataclasses.replace(RECIPE, action=action)
        batch = everything(pipeline(arm[0], recipe=recipe, form={"future_actions": 3}))
        return batch["action"][~batch["action_pad_mask"][:, 1, 0]]

    held = ends(True)
    assert len(held) == 3 and (held[:, 1:, :2] == held[:, :1, :2]).all() and not held[:, 1:, 2].any()
    assert not ends(None)[:, 1:].any()
    assert len(list(own_cache.rglob("index.json"))) == 1


def test_the_catalogue_knows_its_absolute_actions():
    def flags(recipe):
        return [part.absolute for part in recipe.action]

    assert flags(rb.droid_recipe("joint_position")) == flags(rb.droid_recipe("cartesian_position")) == [True, True]
    assert flags(rb.droid_recipe("joint_velocity")) == flags(rb.RECIPES["bridge_dataset"]) == [False, True]
    assert all(flags(rb.RECIPES["aloha_static_dataset"]))


def test_a_pairing_that_the_data_contradicts_is_warned_of(arm):
    with pytest.warns(UserWarning, match="arm: shoulder - force vary more"):
        dataset = rb.NumpyDataset(pipeline(arm[0], relative_actions=rb.RelativeActions({0: 0, 1: 2})))
    assert "relative actions: shoulder - force, elbow - elbow" in repr(dataset)


def test_statistics_record_the_common_rate(arm, tmp_path):
    rb.NumpyDataset(pipeline(arm[0], rate=20, form={"rate": 5})).save_statistics(tmp_path / "saved.json")
    assert rb.Statistics.load(tmp_path / "saved.json").rate == 5
    with pytest.warns(UserWarning, match="taken with rate=5.0, and this pipeline has rate=None"):
        rb.NumpyDataset(pipeline(arm[0], statistics=tmp_path / "saved.json"))


@pytest.mark.parametrize("method", ["normal", "bounds_q99", "min_max"])
def test_a_constant_stays_harmless_in_openpis_file(arm, tmp_path, method):
    recipe = rb.Recipe(action=[rb.Field("action"), rb.Constant("fixed", 3)], state="state")
    rb.NumpyDataset(pipeline(arm[0], recipe=recipe, normalization=method)).statistics["arm"].save(
        tmp_path / "norm_stats.json", "openpi"
    )
    assert abs(rb.Statistics.load(tmp_path / "norm_stats.json").action.normalize([1, 1, 1, 3.001])[3]) < 0.002


@pytest.mark.parametrize("format", ["octo", "openpi"])
def test_pi0s_angles_are_not_passed_off_as_commands(arm, tmp_path, format):
    described = dataclasses.replace(pipeline(arm[0]), conventions=Conventions(adapted_to_pi=True))
    rb.NumpyDataset(described).statistics["arm"].save(tmp_path / "saved.json", format)
    statistics = rb.Statistics.load(tmp_path / "saved.json")
    for call in (statistics.action.unnormalize, statistics.proprio.normalize):
        with pytest.raises(rb.ConfigError, match="pi0's angles"):
            call(np.zeros(4))
