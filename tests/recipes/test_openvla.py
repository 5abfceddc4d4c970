"""The typed API beside the saved output of OpenVLA's own loader."""

import json
from dataclasses import replace

import numpy as np
import pytest
from test_recipes import digest

import rlds_bridge as rb
from rlds_bridge.recipes.mixes import weights_of
from rlds_bridge.recipes.recipe import standardize
from support.toy_data import SHARED, first_batch, fixture, raw, write

SAVED = SHARED / "openvla"
NAMES = sorted({path.stem for path in SAVED.glob("*.json")} - {"mixes", "dataset_statistics"})
needs_saved = pytest.mark.skipif(not NAMES, reason="OpenVLA's saved output (../shared/data/openvla) is absent")
pytestmark = pytest.mark.filterwarnings("ignore:.*does not vary")


@needs_saved
@pytest.mark.parametrize("own_statistics", [True, False], ids=["our statistics", "its file"])
@pytest.mark.parametrize("name", NAMES)
def test_samples_equal_openvlas(name, own_statistics):
    # OpenVLA reads a copy of Kuka that is filtered already, and swaps no colours.
    recipe = replace(rb.RECIPES[name].for_openvla(), keep=None, keep_steps=None)
    statistics = None if own_statistics else SAVED / "dataset_statistics.json"
    source = rb.Source(
        fixture(name), name=name, recipe=recipe, normalization="bounds_q99", statistics=statistics, bgr=False
    )
    stored = rb.open_dataset(fixture(name))
    views = {"primary", *recipe.swap} & recipe.cameras.keys()
    sizes = {view: standardize(recipe, stored[0]).images[recipe.cameras[view]][0].shape[:2] for view in views}
    cameras = [rb.Camera(view, size) for view, size in sizes.items()]
    batch = first_batch(
        rb.Pipeline([source], cameras=cameras, proprio=True, window=2, future_actions=3), repeat=False, shuffle=False
    )
    episodes = batch["sample_id"][:, 1]
    numbers = sorted(set(episodes), key=lambda number: np.sum(episodes == number))
    for number, expected in zip(numbers, json.loads((SAVED / f"{name}.json").read_text()), strict=True):
        rows = episodes == number
        np.testing.assert_allclose(batch["action"][rows], expected["action"], atol=2e-5)
        np.testing.assert_allclose(batch["observation/proprio"][rows, -1], expected["proprio"], atol=2e-5)
        assert batch["task/language_instruction"][rows].tolist() == expected["language_instruction"]
        # OpenVLA's images are saved as digests of their stored bytes. Ours must be those bytes, decoded.
        images = standardize(recipe, stored[number]).images
        options = [[digest(images[recipe.cameras[v]].encoded(t)) for t in range(rows.sum())] for v in views]
        assert expected["image_primary"] in (options or [[""] * rows.sum()])
        for t, pixels in enumerate(batch["observation/image_primary"][rows, -1] if views else ()):
            assert any(np.array_equal(pixels, images[recipe.cameras[view]][t]) for view in views), t


@needs_saved
def test_every_dataset_and_mix_of_both_peers():
    saved = json.loads((SAVED / "mixes.json").read_text())
    assert set(saved.pop("datasets")) <= rb.RECIPES.keys()
    for variant, mixes in saved.items():
        assert {name: weights_of(name, variant) for name in mixes} == mixes


def test_a_run_of_actions_is_neutral_past_the_goal(tmp_path):
    pipeline = rb.Pipeline(
        [raw(write(tmp_path), action_mask=[True, False, True])], window=2, future_actions=3, goal=rb.Goal()
    )
    batch = first_batch(pipeline)
    for (_, e, t), goal, action, mask in zip(
        *map(batch.get, ("sample_id", "task/timestep", "action", "action_pad_mask")), strict=True
    ):
        steps = np.arange(t - 1, t + 4)
        assert action[:, :2].tolist() == [[e * (s <= goal), min(max(s, 0), goal)] for s in steps]
        assert mask.all(axis=1).tolist() == [0 <= s <= goal for s in steps]


@pytest.mark.parametrize("method", ["bounds_q99", "min_max"])
def test_its_bounds_and_its_statistics_file(method, tmp_path):
    dataset = rb.TorchRLDSDataset(rb.Pipeline([rb.Source(write(tmp_path, (9,), val=(4,)), normalization=method)]))
    dataset.save_statistics(path := tmp_path / "dataset_statistics.json")
    saved, action = json.loads(path.read_text())["toy"], rb.Statistics.load(path, "toy").action
    assert saved["action"]["q99"] == saved["action"]["p99"] and saved["num_transitions"] == 13
    low, high = (saved["action"][key][1] for key in (("q01", "q99") if "q" in method else ("min", "max")))
    scaled = action.normalize([0, 2, 0], method)
    assert scaled[:2] == pytest.approx([0, 2 * (2 - low) / (high - low) - 1])
    assert action.unnormalize(scaled, method) == pytest.approx([0, 2, 0], abs=1e-6)
