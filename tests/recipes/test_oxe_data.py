"""What goes wrong with published OXE data."""

import contextlib
import json

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge import octo
from support.toy_data import SHARED, episode, first_batch, fixture, ids, needs_shared, raw, write

pytestmark = pytest.mark.filterwarnings("ignore:.*does not vary")


@needs_shared
@pytest.mark.parametrize("name", ["bridge", "bridge_orig", "bridge_dataset", "bridge_oxe"])
@pytest.mark.parametrize("older", [True, False])
def test_bridges_schema_picks_its_recipe(name, older, tmp_path):
    stored = rb.open_dataset(SHARED / "rlds/bridge" if older else fixture("bridge_dataset"))
    rb.write_rlds(tmp_path / name, stored, name=name)
    with pytest.warns(UserWarning, match="in its place") if name != "bridge_dataset" else contextlib.nullcontext():
        batch = first_batch(
            rb.Pipeline(rb.oxe_mix("bridge", tmp_path, split="train", normalization=None)), shuffle=False
        )
    first, state = int(older or name == "bridge_orig"), stored[0].steps["observation"]["state"]
    np.testing.assert_array_equal(batch["action"][0, 0, 0, :6], state[first + 1, :6] - state[first, :6])


def test_every_missing_member_is_named_at_once_beside_what_is_there(tmp_path):
    write(tmp_path, name="kukaa")
    with pytest.raises(rb.DataError) as caught:
        rb.TorchRLDSDataset(rb.Pipeline(rb.oxe_mix("rtx", tmp_path)))
    lines = str(caught.value).splitlines()
    assert (
        len(lines) == 12 and "kuka is not a folder. Did you mean 'kukaa'?" in lines[1] and lines[-1] == "Known: kukaa."
    )


def test_building_a_mixture_prints_its_weights(tmp_path, capsys):
    sources = [rb.Source(write(tmp_path, name=name), weight=weight) for name, weight in (("a", 1), ("b", 3))]
    rb.TorchRLDSDataset(rb.Pipeline(sources))
    assert " 25.00%  a train: 4 episodes, 19 steps\n 75.00%  b train" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("side", "format", "asked", "swapped"),
    [(128, "png", None, True), (256, "jpeg", None, False), (128, "png", False, False), (256, "jpeg", True, True)],
    ids=["raw", "prepared", "raw, overridden", "prepared, overridden"],
)
def test_bgr_is_swapped_once(side, format, asked, swapped, tmp_path, capsys):
    images, spec = np.full((2, side, side, 3), (200, 90, 10), np.uint8), rb.ImageSpec((side, side, 3), format=format)
    steps = {"observation": {"image": images, "wrist_image": images, "state": np.eye(2, 24)}, "action": np.eye(2, 7)}
    specs = {
        "observation": {"image": spec, "wrist_image": spec, "state": rb.TensorSpec((24,))},
        "action": rb.TensorSpec((7,)),
    }
    path = rb.write_rlds(
        tmp_path / "utaustin_mutex", [rb.Episode(steps)] * 2, name="utaustin_mutex", schema=rb.Schema(specs)
    )
    expected = pytest.approx([10, 90, 200] if swapped else [200, 90, 10], abs=3)
    assert (
        first_batch(rb.Pipeline([rb.Source(path, bgr=asked)]), 1)["observation/image_primary"][0, 0, 0, 0].tolist()
        == expected
    )
    assert ("swapping red and blue" in capsys.readouterr().err) == swapped
    assert (
        any("Red and blue" in note for note in rb.convert(path, tmp_path / "out", cameras="images", bgr=asked).notes)
        == swapped
    )
    assert rb.open_dataset(tmp_path / "out")[0].steps["observation"]["images"]["image"][0][0, 0].tolist() == expected
    dataset = octo.make_single_dataset(octo.make_oxe_dataset_kwargs("utaustin_mutex", tmp_path), train=True)
    assert next(iter(dataset))["observation"]["image_primary"][0, 0, 0, 0].tolist() == pytest.approx(
        [200, 90, 10], abs=3
    )


@needs_shared
def test_episodes_end_with_their_records_whatever_is_last_says(tmp_path):
    stored = rb.open_dataset(fixture("roboturk"))
    unmarked = [rb.Episode({**e.steps, "is_last": np.zeros(len(e), bool)}, e.metadata) for e in stored]
    path = rb.write_rlds(tmp_path, unmarked, name="roboturk", schema=stored.schema)
    batch = first_batch(rb.Pipeline([rb.Source(path, split="train")], horizon=2), repeat=False)
    last = [t == len(stored[e]) - 1 for _, e, t in batch["sample_id"].tolist()]
    assert len(last) == sum(map(len, stored)) and (~batch["action_pad_mask"][:, 0, 1, 0]).tolist() == last


def test_step_ranges_choose_samples_and_leave_their_surroundings(tmp_path):
    recipe = rb.Recipe(keep_steps=lambda e: (e.steps["action"][:, 1] % 3 == 2) & (e.steps["action"][:, 0] != 1))
    pipeline = rb.Pipeline([raw(write(tmp_path), recipe=recipe)], cameras=[], window=2, horizon=2)
    dataset = rb.TorchRLDSDataset(pipeline, repeat=False)
    assert sorted(ids(dataset)) == [(0, 0, 2), (0, 2, 2), (0, 2, 5), (0, 3, 2)] and len(dataset) == 4
    assert dataset.dropped["toy"] == {"with no step that the recipe keeps": 1, "steps that the recipe leaves out": 12}
    for sample in dataset:
        assert (sample["action"][:, :, 1] - sample["sample_id"][2]).tolist() == [[-1, 0], [0, 1]]
    mistaken = rb.Source(tmp_path / "toy", recipe=rb.Recipe(keep_steps=lambda e: [0, 1]))
    with pytest.raises(rb.ConfigError, match="one bool for each of the 5 steps"):
        rb.TorchRLDSDataset(rb.Pipeline([mistaken], cameras=[]))


@pytest.fixture
def droid(tmp_path):
    def take(number, outcome):
        seen, ones = episode(number, 6).steps["observation"], np.ones((6, 1))
        cameras = {
            "exterior_image_1_left": seen["image"],
            "exterior_image_2_left": seen["wrist_image"],
            "wrist_image_left": seen["image"],
        }
        state = {
            "cartesian_position": ones.repeat(6, 1),
            "joint_position": ones.repeat(7, 1),
            "gripper_position": ones / 4,
        }
        action = {**{key: 2 * value for key, value in state.items()}, "gripper_position": ones / 4}
        action |= {"cartesian_velocity": 3 * state["cartesian_position"], "joint_velocity": 4 * state["joint_position"]}
        texts = {f"language_instruction{n}": [text] * 6 for n, text in (("", "a"), ("_2", "b" * number), ("_3", "c"))}
        about = {"file_path": f"/lab/{outcome}/{number}.h5", "recording_folderpath": f"/rec/{number}"}
        return rb.Episode({"observation": cameras | state, "action_dict": action, **texts}, {"episode_metadata": about})

    takes = [take(*pair) for pair in enumerate(["success", "success", "failure"])]
    return rb.write_rlds(tmp_path / "droid", takes, name="droid")


def test_droid_by_default(droid):
    batch = first_batch(rb.Pipeline([raw(droid, split="train")], cameras=["primary", "secondary"], window=2), 1200)
    episodes, texts = batch["sample_id"][:, 1], batch["task/language_instruction"]
    assert set(episodes) == {0, 1} and set(texts[episodes == 0]) == {"a", "c"}
    assert all(160 < np.sum(texts[episodes == 1] == text) < 240 for text in "abc")
    primary, secondary = (
        batch[f"observation/image_{view}"][:, :, 0, 0, 2].astype(int) for view in ("primary", "secondary")
    )
    assert (primary + secondary == 300).all() and (primary[:, 0] == primary[:, 1]).all() and 140 < primary.mean() < 160
    assert batch["action"][0, 0, 0].tolist() == [3] * 6 + [0.75]


def test_droid_as_openpi_reads_it(droid, tmp_path):
    def samples(**options):
        recipe = rb.droid_recipe("joint_velocity", **options)
        return list(
            rb.TorchRLDSDataset(rb.Pipeline([raw(droid, split="train", recipe=recipe)]), repeat=False, shuffle=False)
        )

    assert len(samples(success_only=False)) == 18 and samples()[0]["action"][0, 0].tolist() == [4] * 7 + [0.25]
    ranges = tmp_path / "ranges.json"
    for spans, steps in (([[1, 3], [5, 9]], [1, 2, 5]), ([[0, 1]], [0])):
        ranges.write_text(json.dumps({"/rec/1--/lab/success/1.h5": spans}))
        assert ids(samples(ranges=ranges)) == [(0, 1, t) for t in steps]
    ranges.write_text('{"x": [3, 4]}')
    with pytest.raises(rb.DataError, match=r"expected \[\[start, stop\], ...\] for 'x'"):
        samples(ranges=ranges)


def test_a_standardize_fn_in_tensorflow_gets_what_it_would_in_octo(tmp_path, own_cache):
    import tensorflow as tf

    calls = []

    def brightest(images):
        return tf.reduce_max(tf.io.decode_image(images[0]))

    def standardize(trajectory):
        calls.append(1)
        trajectory = tf.nest.map_structure(lambda leaf: leaf[1:], trajectory)
        seen = trajectory["observation"]
        seen["front"] = tf.cond(
            brightest(seen["wrist_image"]) == 200, lambda: seen["wrist_image"], lambda: seen["image"]
        )
        trajectory["action"] = tf.concat([trajectory["action"][:, :2], tf.ones_like(trajectory["action"][:, :1])], -1)
        trajectory["text"] = tf.strings.upper(trajectory["language_instruction"])
        return trajectory

    write(tmp_path)
    keywords = {
        "name": "toy",
        "data_dir": tmp_path,
        "standardize_fn": standardize,
        "image_obs_keys": {"primary": "front"},
    }
    keywords |= {
        "language_key": "text",
        "skip_norm": True,
        "filter_functions": [lambda t: tf.shape(t["action"])[0] > 3],
    }
    dataset = octo.make_single_dataset(keywords, train=True).unbatch()
    calls.clear()
    samples = list(dataset)
    assert len(samples) == 4 + 6 + 3 and not calls
    for sample in samples:
        _, e, t = sample["sample_id"]
        assert (
            sample["action"][0, 0].tolist() == [e, t + 1, 1]
            and sample["task"]["language_instruction"] == b"TASK %d" % e
        )
        assert sample["observation"]["image_primary"][0, 0, 0].tolist() == [e + 1, t + 1, 200]
    assert next(own_cache.glob("*/*/blobs")).stat().st_size < 50  # the images stay in the shards


@needs_shared
def test_a_recipe_that_thins_the_steps_lowers_the_rate_with_them(tmp_path):
    source = fixture("berkeley_rpt_converted_externally_to_rlds")
    for raw_values, rate in ((False, 10), (True, 30)):
        assert f"at {rate} fps" in rb.convert(source, tmp_path, raw=raw_values, dry_run=True).mapping
