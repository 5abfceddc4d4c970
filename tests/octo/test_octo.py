import json

import numpy as np
import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge import octo
from rlds_bridge.core.tree import flatten
from support.toy_data import SHARED, assert_same, head, ids, needs_shared, write

CASES = {
    "normal_w2_h4": ("normal", {"window_size": 2, "action_horizon": 4}),
    "bounds_w3_h12_padded": (
        octo.NormalizationType.BOUNDS,
        {"window_size": 3, "action_horizon": 12, "max_action_dim": 10, "max_proprio_dim": 9},
    ),
}


@needs_shared
@pytest.mark.parametrize("given_statistics", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_outputs_match_octos(case, given_statistics):
    method, trajectory = CASES[case]
    kwargs = octo.make_oxe_dataset_kwargs(
        "bridge_dataset",
        SHARED / "rlds",
        ("primary", "wrist"),
        load_proprio=True,
        action_proprio_normalization_type=method,
    )
    if given_statistics:
        kwargs["dataset_statistics"] = str(SHARED / "octo_pipeline/statistics.json")
    frame = {"resize_size": {"primary": (32, 32), "wrist": (4, 4)}}
    dataset = octo.make_single_dataset(
        {**kwargs, "shuffle": False}, train=False, traj_transform_kwargs=trajectory, frame_transform_kwargs=frame
    )
    episodes, expected = [flatten(e) for e in dataset.iterator()], np.load(SHARED / f"octo_pipeline/{case}.npz")
    assert episodes[0].keys() == {*expected, "sample_id"}
    for key, theirs in expected.items():
        ours = np.concatenate([episode[key] for episode in episodes])
        if theirs.dtype.kind == "U":
            assert [text.decode() for text in ours] == theirs.tolist()
            continue
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), key
        difference = np.abs(ours.astype(float) - theirs)
        assert difference.max() <= (1 if ours.dtype == np.uint8 else 1e-5) and difference.mean() < 1e-3, key
    statistics = flatten(json.loads((SHARED / "octo_pipeline/statistics.json").read_text()))
    assert flatten(dataset.dataset_statistics).keys() == statistics.keys()
    for key, ours in flatten(dataset.dataset_statistics).items():
        np.testing.assert_allclose(ours, statistics[key], atol=1e-6)


@pytest.fixture(scope="module")
def kwargs(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write(root), write(root, (20, 23), name="other")
    keys = {"primary": "image", "wrist": "wrist_image", "secondary": None}
    return {"name": "toy", "data_dir": root, "image_obs_keys": keys, "language_key": "language_instruction"}


def test_every_keyword_reaches_the_typed_pipeline(kwargs):
    augment = {
        "random_resized_crop": {"scale": [0.5, 1.0], "ratio": [0.8, 1.2]},
        "random_brightness": [0.2],
        "random_contrast": {"lower": 0.7, "upper": 1.1},
        "random_saturation": [0.8, 1.3],
        "random_hue": [0.1],
    }
    order = [*augment, "random_flip_left_right", "random_flip_up_down", "random_rot90"]
    dataset = octo.make_interleaved_dataset(
        [{**kwargs, "name": name, "proprio_obs_key": "state"} for name in ("toy", "other")],
        np.array([2.0, 1.0]),
        train=True,
        shuffle_buffer_size=10,
        batch_size=64,
        seed=4,
        traj_transform_kwargs={
            "goal_relabeling_strategy": "uniform",
            "goal_relabeling_kwargs": {"max_goal_distance": 3},
            "window_size": 2,
            "action_horizon": 3,
            "subsample_length": 6,
            "skip_unlabeled": True,
            "max_action": 2.2,
            "max_proprio": 9,
            "task_augment_strategy": "delete_and_rephrase",
            "task_augment_kwargs": {"keep_image_prob": 0.4, "rephrase_prob": 0.7, "paraphrases": {"task 0": "a.b"}},
            "max_action_dim": 4,
            "max_proprio_dim": 5,
        },
        frame_transform_kwargs={
            "resize_size": (6, 6),
            "image_augment_kwargs": {**augment, "augment_order": order},
            "image_dropout_prob": 0.5,
            "image_dropout_keep_key": "image_wrist",
        },
    )
    steps = [rb.RandomResizedCrop((0.5, 1), (0.8, 1.2)), rb.RandomBrightness(0.2), rb.RandomContrast(0.7, 1.1)]
    steps += [
        rb.RandomSaturation(0.8, 1.3),
        rb.RandomHue(0.1),
        rb.RandomFlipLeftRight(),
        rb.RandomFlipUpDown(),
        rb.RandomRot90(),
    ]
    pipeline = rb.Pipeline(
        rb.oxe_mix({"toy": 2, "other": 1}, kwargs["data_dir"]),
        cameras=[rb.Camera(view, (6, 6), steps) for view in kwargs["image_obs_keys"]],
        proprio=True,
        window=2,
        horizon=3,
        goal=rb.Goal(max_distance=3, keep_image_probability=0.4),
        paraphrase=rb.Paraphrase({"task 0": ["a", "b"]}, 0.7),
        image_dropout=rb.ImageDropout(0.5, "wrist"),
        filter=rb.Filter(require_language=True, max_action=2.2, max_proprio=9),
        subsample_length=6,
        balance_weights=False,
        action_dim=4,
        proprio_dim=5,
        seed=4,
    )
    theirs, ours = next(iter(rb.TorchRLDSDataset(dataset))), next(iter(rb.TorchRLDSDataset(pipeline, batch_size=64)))
    assert ids([next(dataset.iterator())]) == ids([ours])
    theirs, ours = flatten(theirs), flatten(ours)
    for key in ("action", "observation/proprio", "task/proprio"):  # Octo's statistics are rounded
        np.testing.assert_allclose(theirs.pop(key), ours.pop(key), atol=1e-5)
    for batch in (theirs, ours):  # the one intended difference
        del batch["action_pad_mask"], batch["observation/task_completed"]
    assert_same([theirs], [ours])


def test_octos_masks_notice_the_goal_two_steps_late(kwargs):
    dataset = octo.make_single_dataset(
        {**kwargs, "shuffle": False}, train=True, traj_transform_kwargs={"action_horizon": 4}
    )
    first = next(iter(dataset))
    assert first["action_pad_mask"][-1, 0, :, 0].tolist() == [True, True, False, False]
    assert first["observation"]["task_completed"][-1, 0].tolist() == [False, False, True, True]
    assert first["observation"]["image_secondary"].shape == (5, 1, 1, 1, 3)


def test_balanced_weights_count_every_split(kwargs):
    dataset = octo.make_interleaved_dataset([kwargs, {**kwargs, "name": "other"}], train=False, balance_weights=True)
    assert dataset.sample_weights == pytest.approx([24 / 72, 48 / 72])
    assert dataset.dataset_statistics["other"]["num_transitions"] == 48
    assert len(set(ids(head(dataset, 200)))) == 10  # endless, as Octo's validation is


def shift(trajectory, by):
    trajectory["action"][:, 2] = trajectory["_frame_index"] + by
    return trajectory


def test_users_functions_get_octos_trajectory(kwargs):
    options = {
        "standardize_fn": octo.ModuleSpec.create(shift, by=10),
        "filter_functions": [lambda trajectory: trajectory["traj_metadata"]["success"][0]],
    }
    dataset, statistics = octo.make_dataset_from_rlds(**kwargs, **options, train=True, shuffle=False, skip_norm=True)
    assert [e["action"][:, 2].tolist() for e in dataset] == [list(range(10, 15)), list(range(10, 17))]
    assert statistics["num_trajectories"] == 3


def test_integer_depth_is_scaled_as_in_tensorflow(tmp_path):
    steps = {"action": [0.0, 1.0], "observation": {"depth": np.full((2, 4, 4, 1), 13107, np.uint16)}}
    rb.write_rlds(tmp_path / "toy/1.0.0", [rb.Episode(steps)], name="toy")
    kwargs = {"name": "toy:1.0.0", "data_dir": tmp_path, "depth_obs_keys": {"primary": "depth"}}
    (episode,) = octo.make_single_dataset(kwargs, train=True, frame_transform_kwargs={"depth_resize_size": (2, 2)})
    np.testing.assert_allclose(episode["observation"]["depth_primary"], np.full((2, 1, 2, 2), 0.2), 1e-6)


def test_the_chain_of_octos_finetuning_script(kwargs):
    episodes = octo.make_single_dataset(kwargs, train=True)
    assert sorted(len(e["action"]) for e in episodes) == [3, 4, 5, 7]
    assert ids(DataLoader(rb.TorchRLDSDataset(episodes), None, num_workers=2)) == ids(episodes)
    batches = list(episodes.repeat().unbatch().shuffle(100).batch(32).take(32).iterator())
    assert len(batches) == 32 and len(set(ids(batches))) == 19
    assert batches[0]["task"]["language_instruction"][0].startswith(b"task")


def test_the_typed_api_and_octos_share_an_index(tmp_path, own_cache):
    steps = {"action": np.random.default_rng(0).random((4, 7), np.float32), "language_instruction": ["a"] * 4}
    steps["observation"] = {"state": steps["action"], "image_0": np.zeros((4, 8, 8, 3), np.uint8)}
    rb.write_rlds(tmp_path / "bridge_dataset", [rb.Episode(steps)], name="bridge_dataset")
    rb.TorchRLDSDataset(rb.Pipeline(tmp_path / "bridge_dataset", action_dim=7))
    octo.make_single_dataset(octo.make_oxe_dataset_kwargs("bridge_dataset", tmp_path), train=True)
    (manifest,) = own_cache.glob("*/*/index.json")
    octo.make_single_dataset(
        octo.make_oxe_dataset_kwargs("bridge_dataset", tmp_path, force_recompute_dataset_statistics=True), train=True
    )
    (rebuilt,) = own_cache.glob("*/*/index.json")
    assert rebuilt != manifest


@pytest.mark.parametrize(
    ("trajectory", "frame", "message"),
    [
        ({"window": 2}, {}, "no option 'window'. Did you mean 'window_size'"),
        ({"task_augment_strategy": "delete_task_conditioning"}, {}, "needs keep_image_prob"),
        (
            {"task_augment_strategy": "rephrase_instruction", "task_augment_kwargs": {"paraphrases_repo": "a"}},
            {},
            "pickle",
        ),
        ({"post_chunk_transforms": [print]}, {}, "Apply them to the batch"),
        ({}, {"image_augment_kwargs": {"random_hue": [0.1]}}, "needs 'augment_order'"),
        ({}, {"image_augment_kwargs": {"augment_order": ["random_hu"]}}, "Did you mean 'random_hue'"),
        ({}, {"image_augment_kwargs": {"augment_order": ["random_hue"], "random_hue": 0.1}}, "a list or a dict"),
    ],
)
def test_mistakes_in_the_dicts(kwargs, trajectory, frame, message):
    with pytest.raises(rb.ConfigError, match=message):
        octo.make_single_dataset(kwargs, train=True, traj_transform_kwargs=trajectory, frame_transform_kwargs=frame)
