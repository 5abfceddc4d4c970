import collections

import numpy as np
import pytest

import rlds_bridge as rb
from support.toy_data import episode, first_batch, head, ids, raw, write

LENGTHS = (5, 1, 9, 4)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"), LENGTHS)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"), (20, 18), name="wide", width=5, wrist=False, text="", side=12)


@pytest.mark.parametrize(
    ("window", "horizon", "goal"), [(1, 1, None), (3, 4, None), (2, 3, rb.Goal()), (4, 2, rb.Goal(max_distance=2))]
)
def test_samples_against_a_brute_force_oracle(toy, window, horizon, goal):
    pipeline = rb.Pipeline(
        raw(toy), cameras=["primary", "wrist"], proprio=True, window=window, horizon=horizon, goal=goal, action_dim=4
    )
    for sample in head(rb.TorchRLDSDataset(pipeline), 150):
        _, number, t = sample["sample_id"]
        last, observation, task = LENGTHS[number] - 1, sample["observation"], sample["task"]
        stored = episode(number, last + 1).steps
        target = task["timestep"] if goal else last
        assert (task["language_instruction"], sample["dataset_name"]) == (f"task {number}", "toy")
        if goal:
            assert t <= target <= min(last, t + (goal.max_distance or 99) - 1)
            assert (task["image_wrist"] == stored["observation"]["wrist_image"][target]).all()
            assert (task["proprio"] == stored["observation"]["state"][target]).all()
        for w in range(window):
            seen = max(t - (window - 1) + w, 0)
            assert observation["timestep"][w] == seen
            assert observation["timestep_pad_mask"][w] == (t - (window - 1) + w >= 0)
            assert (observation["image_primary"][w] == stored["observation"]["image"][seen]).all()
            assert (observation["proprio"][w] == stored["observation"]["state"][seen]).all()
            for h in range(horizon):
                assert sample["action"][w, h].tolist() == [*stored["action"][min(seen + h, last)], 0]
                assert sample["action_pad_mask"][w, h].tolist() == [seen + h <= target] * 3 + [False]
                assert observation["task_completed"][w, h] == (seen + h >= target)


def test_goals_are_uniform(toy):
    batch = first_batch(rb.Pipeline(toy, cameras=[], goal=rb.Goal()), 19 * 600)
    goals = batch["task/timestep"][(batch["sample_id"] == (0, 2, 3)).all(axis=1)]
    assert all(65 < count < 135 for count in np.bincount(goals)[3:]) and (goals.min(), goals.max()) == (3, 8)


def test_a_mixture_pads_and_masks_what_a_dataset_lacks(toy, wide):
    cameras = [rb.Camera("primary", (6, 6)), rb.Camera("wrist")]
    batch = first_batch(rb.Pipeline([raw(toy), raw(wide)], cameras=cameras, proprio=True, action_dim=5, proprio_dim=6))
    is_toy = batch["dataset_name"] == "toy"
    assert 0 < is_toy.sum() < 256 and (is_toy == (batch["sample_id"][:, 0] == 0)).all()
    assert (batch["observation/pad_mask_dict/image_wrist"][:, 0] == is_toy).all()
    assert (batch["observation/image_wrist"].any(axis=(1, 2, 3, 4)) == is_toy).all()
    assert (batch["task/pad_mask_dict/language_instruction"] == is_toy).all()
    assert (batch["action_pad_mask"].sum(axis=(1, 2, 3)) == np.where(is_toy, 3, 5)).all()
    assert (batch["observation/image_primary"][:, 0, 5, 5, 1] == batch["sample_id"][:, 2]).all()


@pytest.mark.parametrize(("balance", "share"), [(False, 3 / 4), (True, 3 * 19 / (3 * 19 + 38))])
def test_weights(toy, wide, balance, share):
    pipeline = rb.Pipeline([rb.Source(toy, weight=3), wide], cameras=[], action_dim=5, balance_weights=balance)
    assert rb.TorchRLDSDataset(pipeline).weights == pytest.approx({"toy": share, "wide": 1 - share})
    assert (first_batch(pipeline, 1024)["dataset_name"] == "toy").mean() == pytest.approx(share, abs=0.002)


def test_weight_zero_is_never_drawn(toy, wide):
    pipeline = rb.Pipeline([rb.Source(toy, weight=0), wide], cameras=[], action_dim=5)
    assert (
        set(first_batch(pipeline)["dataset_name"])
        == set(first_batch(pipeline, train=False)["dataset_name"])
        == {"wide"}
    )


def test_validation_is_one_plain_pass(toy):
    camera = rb.Camera("primary", augment=[rb.RandomBrightness(0.5)])
    options = {"image_dropout": rb.ImageDropout(1), "goal": rb.Goal(keep_image_probability=0), "subsample_length": 1}
    samples = list(rb.TorchRLDSDataset(rb.Pipeline(toy, cameras=[camera, "wrist"], **options), train=False))
    assert ids(samples) == [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, 2)]
    assert all(s["observation"]["image_primary"][0, 0, 0, 2] == 100 and s["task"]["image_wrist"].any() for s in samples)


def test_without_a_val_split_the_last_twentieth_validates(tmp_path):
    pipeline = rb.Pipeline(write(tmp_path, [2] * 40, val=()), cameras=[])
    assert {e for _, e, _ in ids(rb.TorchRLDSDataset(pipeline, train=False))} == {38, 39}
    assert {e for _, e, _ in ids(rb.TorchRLDSDataset(pipeline, repeat=False))} == set(range(38))


def test_subsampling(toy):
    dataset = rb.TorchRLDSDataset(rb.Pipeline(toy, subsample_length=4), repeat=False)
    assert collections.Counter(e for _, e, _ in set(ids(dataset))) == {0: 4, 1: 1, 2: 4, 3: 4}
    assert len(dataset) == 13


def test_filters_say_what_they_dropped(tmp_path):
    episodes = [episode(0, 3), episode(1, 3, text=""), episode(2, 9), episode(3, 5), episode(4, 0), episode(0, 2)]
    source = raw(rb.write_rlds(tmp_path, episodes, name="toy"), split="train")
    limits = rb.Filter(require_language=True, max_action=7, max_proprio=4)
    dataset = rb.TorchRLDSDataset(rb.Pipeline(source, proprio=True, filter=limits), repeat=False)
    assert {e for _, e, _ in ids(dataset)} == {0, 5}
    assert dataset.dropped["toy"] == {"empty": 1, "without language": 1, "action beyond 7": 1, "state beyond 4": 1}


def test_limits_apply_after_normalisation(toy):
    everything = first_batch(rb.Pipeline(toy), repeat=False)
    beyond = set(everything["sample_id"][np.abs(everything["action"]).max(axis=(1, 2, 3)) > 2, 1])
    kept = first_batch(rb.Pipeline(toy, filter=rb.Filter(max_action=2)), repeat=False)
    assert beyond and set(kept["sample_id"][:, 1]) == {0, 1, 2, 3} - beyond


def test_a_sample_keeps_its_goal_or_its_language(toy, wide):
    goal = rb.Goal(keep_image_probability=0.3)
    batch = first_batch(rb.Pipeline([toy, wide], cameras=rb.Camera("primary", (8, 8)), action_dim=5, goal=goal), 3000)
    image, is_toy = batch["task/pad_mask_dict/image_primary"], batch["dataset_name"] == "toy"
    assert image[~is_toy].all() and image[is_toy].mean() == pytest.approx(0.3, abs=0.05)
    assert (batch["task/pad_mask_dict/language_instruction"] == ~image).all()
    assert ((batch["task/language_instruction"] == "") == image).all()
    assert (batch["task/image_primary"].any(axis=(1, 2, 3)) == image).all()
    assert (batch["task/timestep"][~image] == np.array(LENGTHS)[batch["sample_id"][~image, 1]] - 1).all()


def test_paraphrases(toy):
    paraphrase = rb.Paraphrase({"task 2": ["second", "número dos"]}, 0.6)
    batch = first_batch(rb.Pipeline(toy, cameras=[], paraphrase=paraphrase), 4000)
    texts, counts = np.unique(batch["task/language_instruction"][batch["sample_id"][:, 1] == 2], return_counts=True)
    assert texts.tolist() == ["número dos", "second", "task 2"]
    assert counts / counts.sum() == pytest.approx([0.2, 0.2, 0.6], abs=0.04)
    assert set(batch["task/language_instruction"][batch["sample_id"][:, 1] == 0]) == {"task 0"}


def test_all_language_keys_are_equally_likely(tmp_path):
    steps = {"action": np.arange(4.0), **{f"text_{n}": [f"say {n}"] * 4 for n in range(3)}}
    source = rb.Source(rb.write_rlds(tmp_path, [rb.Episode(steps)], name="toy"), recipe=rb.Recipe(language="text_*"))
    counts = collections.Counter(first_batch(rb.Pipeline(source, cameras=[]), 3000)["task/language_instruction"])
    assert len(counts) == 3 and min(counts.values()) > 900


@pytest.mark.parametrize(("keep", "shares"), [(None, [0.7, 0.7]), ("wrist", [0.4, 1])])
def test_image_dropout(toy, keep, shares):
    pipeline = rb.Pipeline(
        toy, cameras=["primary", "wrist"], window=2, goal=rb.Goal(), image_dropout=rb.ImageDropout(0.6, keep)
    )
    batch = first_batch(pipeline, 1500)
    masks = np.array([batch[f"task/pad_mask_dict/image_{view}"] for view in ("primary", "wrist")])
    assert masks.any(axis=0).all() and masks.mean(axis=1) == pytest.approx(shares, abs=0.04)
    assert (batch["observation/pad_mask_dict/image_primary"] == masks[0][:, None]).all()
    assert (batch["observation/image_primary"].any(axis=(1, 2, 3, 4)) == masks[0]).all()


def test_one_draw_serves_a_cameras_window_and_goal(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    steps = {"action": np.arange(5.0), "observation": {"image": [picture] * 5, "wrist": [picture] * 5}}
    augment = [rb.RandomResizedCrop(), rb.RandomBrightness(), rb.RandomHue(), rb.RandomRot90()]
    cameras = [rb.Camera(view, augment=augment) for view in ("primary", "wrist")]
    folder = rb.write_rlds(tmp_path, [rb.Episode(steps)], name="toy")
    batch = first_batch(rb.Pipeline(folder, cameras=cameras, window=2, goal=rb.Goal()), 20)
    assert (batch["observation/image_primary"] == batch["task/image_primary"][:, None]).all()
    assert len({image.tobytes() for view in ("primary", "wrist") for image in batch[f"task/image_{view}"]}) == 40


def test_depth_images_keep_their_units(tmp_path):
    observation = {
        "depth_a": np.full((2, 4, 4, 1), 1234, np.uint16),
        "depth_b": np.full((2, 4, 4, 1), 0.75, np.float32),
    }
    folder = rb.write_rlds(tmp_path, [rb.Episode({"action": [0.0, 1.0], "observation": observation})], name="toy")
    batch = first_batch(rb.Pipeline(folder, cameras=[], depth=["primary", rb.Camera("depth_b", (2, 3))]), 2)
    np.testing.assert_array_equal(
        batch["observation/depth_primary"], np.full((2, 1, 4, 4), 1234, np.float32), strict=True
    )
    np.testing.assert_allclose(batch["observation/depth_depth_b"], np.full((2, 1, 2, 3), 0.75), 1e-6)


def test_actions_stored_as_chunks(tmp_path):
    chunks = np.random.default_rng(0).random((6, 3, 2), np.float32)
    source = raw(rb.write_rlds(tmp_path, [rb.Episode({"action": chunks})], name="toy"), recipe=rb.Recipe())
    batch = first_batch(rb.Pipeline(source, cameras=[], window=2, horizon=2))
    np.testing.assert_array_equal(batch["action"], chunks[batch["observation/timestep"], :2])
    with pytest.raises(rb.ConfigError, match="chunks of 3 actions"):
        first_batch(rb.Pipeline(source, cameras=[], horizon=4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_dim": None}, "'toy': 3, 'wide': 5.*action_dim=5"),
        ({"action_dim": 4}, "action_dim=5"),
        ({"proprio": True}, "'toy': 3, 'wide': 5.*proprio_dim=5"),
        ({"cameras": ["primary"]}, r"no one size.*\(8, 8\).*\(12, 12\)"),
        ({"cameras": [rb.Camera("writs", (8, 8))]}, "Did you mean 'wrist'"),
        ({"cameras": [rb.Camera("primary", (8, 9), [rb.RandomRot90()])]}, "square"),
        ({"filter": rb.Filter(require_language=True)}, "wide has no episode left.*without language"),
        ({"window": 0}, "window is a whole number"),
        ({"goal": "uniform"}, "goal is a Goal"),
        ({"image_dropout": rb.ImageDropout(0.5, "wrist")}, "not loaded"),
    ],
)
def test_what_cannot_work_is_refused_at_construction(toy, wide, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.TorchRLDSDataset(rb.Pipeline([toy, wide], **{"cameras": [], "action_dim": 5, **options}))


def test_every_missing_member_is_named_at_once(toy):
    with pytest.raises(rb.DataError, match=r"(?s)kuka is not a folder.*viola is not a folder"):
        rb.TorchRLDSDataset(rb.Pipeline(rb.oxe_mix({"kuka": 1, "toy": 1, "viola": 1}, toy.parent)))
