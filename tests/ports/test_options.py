"""The ports' keywords and refusals. tests/peers compares their samples with the peers'."""

import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from peers import datasets, inputs, lerobot_v2
from peers.comparing import ANSWERS
from peers.openpi_stand_in import data_config
from peers.questions import middle_mark
from rlds_bridge import ports


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ports")
    for name in ("libero", "aloha"):
        lerobot_v2.write(folder / name, f"openpi/{name}")
    for name in ("libero_goal_no_noops", "droid"):
        datasets.write(folder, f"oft/{name}")
    return folder


def in_order(pipeline):
    return list(rb.NumpyDataset(pipeline, shuffle=False, repeat=False, threads=0))


def test_ofts_defaults_are_batched_in_place_and_augmented(data):
    pipeline = ports.openvla_oft("libero", data, "libero_goal_no_noops")
    assert not pipeline.transforms
    batch = next(iter(rb.TorchRLDSDataset(pipeline, batch_size=8, shuffle=False)))
    assert batch["action"].shape == (8, 8, 7)
    assert batch["observation"]["proprio"].shape == (8, 1, 8)
    assert batch["observation"]["image_wrist"].shape == (8, 1, 224, 224, 3)
    assert len(batch["observation"]["image_primary"][:, 0, 0, 0, 0].unique()) > 2  # stored, that channel is constant


def test_ofts_keywords(data):
    pipeline = ports.openvla_oft("libero", data, {"libero_goal_no_noops": 2}, chunk=3, wrist=False, normalization=None)
    samples = in_order(pipeline)
    steps, _ = inputs.episodes("oft/libero_goal_no_noops")[1]
    assert len(samples) == len(steps["action"]) - 2
    assert np.array_equal(samples[-1]["action"][:, :6], steps["action"][-3:, :6])
    assert "image_wrist" not in samples[0]["observation"]


def test_oft_validates_on_its_val_split_and_on_no_other(data, tmp_path):
    with pytest.raises(rb.ConfigError, match="validation_split"):
        rb.NumpyDataset(ports.openvla_oft("libero", data, "libero_goal_no_noops"), train=False)
    episodes = [rb.Episode(steps) for steps, _ in inputs.episodes("oft/libero_10_no_noops")]
    rb.write_rlds(tmp_path / "mine/1.0.0", {"train": [episodes[1]], "val": [episodes[2]]}, name="mine")
    pipeline = ports.openvla_oft("libero", tmp_path, "mine")
    assert (len(rb.NumpyDataset(pipeline)), len(rb.NumpyDataset(pipeline, train=False))) == (3, 2)


def test_ofts_idle_filter_follows_the_chunk(data):
    def steps_of_episode_1(chunk):
        ids = [sample["sample_id"] for sample in in_order(ports.openvla_oft("droid", data, "droid", chunk=chunk))]
        return [step for _, episode, step in ids if episode == 1]

    assert steps_of_episode_1(1) == [0, 1, 11, 14, 15]
    assert steps_of_episode_1(2) == [0, 1, 10, 11, 13, 14, 15]


def test_a_batch_transform_reaches_a_collator_through_a_spawned_worker(data):
    pipeline = ports.openvla_oft("libero", data, "libero_goal_no_noops", batch_transform=dict)
    dataset = rb.TorchRLDSDataset(pipeline, shuffle=False)
    samples = next(iter(DataLoader(dataset, 2, collate_fn=list, num_workers=1, multiprocessing_context="spawn")))
    steps, _ = inputs.episodes("oft/libero_goal_no_noops")[1]
    assert [sample["task"]["language_instruction"] for sample in samples] == list(steps["language_instruction"][:2])


def test_openpis_keywords(data):
    pipeline = ports.openpi(
        "pi05_aloha_pen_uncap",
        data / "aloha",
        action_horizon=2,
        delta_actions=False,
        adapt_to_pi=False,
        prompt_from_task=True,
        cameras={"primary": "observation/images/cam_low"},
        image_size=None,
        normalization=None,
    )
    sample = in_order(pickle.loads(pickle.dumps(pipeline)))[0]
    steps, _ = inputs.episodes("openpi/aloha")[0]
    assert np.array_equal(sample["action"], np.pad(steps["action"][:2], [(0, 0), (0, 18)]))
    assert np.array_equal(sample["observation"]["image_primary"], steps["observation.images.cam_low"][:1])
    assert "image_left_wrist" not in sample["observation"]
    assert sample["task"]["language_instruction"] == steps["task"][0].decode()


def test_model_transforms_run_in_order_on_unpadded_samples(data):
    config = data_config("pi05_libero")
    config.model_transforms.inputs = [lambda inputs: {"width": len(inputs["state"])}, lambda inputs: {"twice": inputs}]
    assert in_order(ports.openpi("pi05_libero", data / "libero", data_config=config))[0] == {"twice": {"width": 8}}


def test_a_camera_that_is_left_out_is_black_and_masked(data):
    pipeline = ports.openpi(
        "pi05_libero", data / "libero", data_config=data_config("pi05_libero"), cameras={"primary": "wrist_image"}
    )
    sample = in_order(pipeline)[0]
    assert [middle_mark(image) for image in sample["image"].values()] == [41000, 0, 0]
    assert list(sample["image_mask"].values()) == [True, False, False]


def test_a_port_is_a_pipeline_to_change(data):
    pipeline = replace(ports.openpi("pi05_libero", data / "libero"), action_dim=10, window=2)
    sample = in_order(pipeline)[0]
    assert sample["action"].shape == (10, 10)
    assert sample["observation"]["image_wrist"].shape == (2, 224, 224, 3)


def changed(name, **fields):
    return SimpleNamespace(**{**vars(data_config(name)), **fields})


def test_an_aloha_config_may_take_its_prompt_from_the_task(data):
    config = changed("pi0_aloha_pen_uncap", prompt_from_task=True)
    sample = in_order(ports.openpi("pi0_aloha_pen_uncap", data / "aloha", data_config=config))[0]
    assert sample["prompt"] == inputs.episodes("openpi/aloha")[0][0]["task"][0].decode()


def test_the_statistics_of_a_port_undo_a_checkpoints_relative_actions(data, tmp_path):
    path = tmp_path / "norm_stats.json"
    path.write_text(json.dumps(ANSWERS["openpi"]["configs"]["pi0_libero"]["norm_stats.json"]))
    dataset = rb.NumpyDataset(ports.openpi("pi0_libero", data / "libero", statistics=path), shuffle=False, threads=0)
    steps, _ = inputs.episodes("openpi/libero")[0]
    commands = dataset.statistics["libero"].action.unnormalize(next(iter(dataset))["action"], state=steps["state"][0])
    np.testing.assert_allclose(commands[:3], steps["actions"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pi5_libero", {}, "pi05_libero"),
        ("pi05_libero", {"ranges": "ranges.json"}, "full_droid"),
        ("pi05_libero", {"adapt_to_pi": True}, "ALOHA"),
        ("pi05_libero", {"cameras": {"wrist": "image"}}, "needs 'primary'"),
        ("pi05_libero", {"cameras": {"primary": "image", "left_wrist": "image"}}, "may have any of"),
        ("pi05_libero", {"action_horizon": 0}, "action_offsets"),
        ("pi05_full_droid_finetune", {}, "ranges=False"),
        ("pi0_aloha_sim", {"recipe": rb.Recipe(action=["left", "right"])}, "adapt_to_pi=False"),
        ("pi05_libero", {"data_config": data_config("pi0_libero")}, "delta_actions=True"),
        ("pi0_libero", {"data_config": data_config("pi0_fast_libero")}, "PI0_FAST"),
        ("pi0_aloha_sim", {"data_config": data_config("pi0_aloha_sim"), "adapt_to_pi": False}, "adapt_to_pi=True"),
        ("pi05_libero", {"data_config": data_config("pi05_libero"), "statistics": "a.json"}, "statistics cannot go"),
        ("pi05_libero", {"data_config": changed("pi05_libero", norm_stats=None)}, "no norm_stats"),
        (
            "pi05_libero",
            {"data_config": changed("pi05_libero", data_transforms=SimpleNamespace(inputs=[print]))},
            "transform_dataset",
        ),
        (
            "pi05_full_droid_finetune",
            {
                "data_config": changed("pi05_full_droid_finetune", action_space=SimpleNamespace(name="JOINT_VELOCITY")),
                "ranges": False,
            },
            "joint_velocity",
        ),
    ],
)
def test_what_openpi_would_not_undo_or_cannot_mean_is_refused(name, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        ports.openpi(name, "data", **options)


@pytest.mark.parametrize(("robot", "options", "message"), [("Libero", {}, "libero"), ("droid", {"chunk": 0}, "chunk")])
def test_ofts_refusals(robot, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        ports.openvla_oft(robot, "data", "mine", **options)
