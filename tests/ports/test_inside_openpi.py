"""The port in openpi's own training and inference code. Run it in openpi's environment:

pytest --confcutdir tests/ports tests/ports/test_inside_openpi.py -s
"""

import dataclasses
import json

import numpy as np
import pytest

pytest.importorskip("openpi", reason="it needs openpi's environment")

import jax
from footage import frames, motion
from lerobot.common.datasets.lerobot_dataset import LeRobotDataset
from openpi import transforms
from openpi.shared import normalize
from openpi.training import data_loader
from openpi_client.image_tools import resize_with_pad

import rlds_bridge as rb
from peers import datasets, lerobot_v2
from peers.offline_openpi import local_config
from peers.port_layouts import DROID_RANGES, OPENPI_DATASETS
from rlds_bridge import ports

STEPS = 16
CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLDS_BRIDGE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def aloha(tmp_path_factory):
    """A dataset with videos, written by the LeRobot that openpi pins."""
    folder = tmp_path_factory.mktemp("openpi") / "aloha"
    video = {"dtype": "video", "shape": (3, 480, 640), "names": ["channels", "height", "width"]}
    joints = {"dtype": "float32", "shape": (14,), "names": None}
    features = {f"observation.images.{camera}": video for camera in CAMERAS}
    dataset = LeRobotDataset.create(
        "aloha", 50, folder, features={**features, "observation.state": joints, "action": joints}
    )
    columns = {f"observation.images.{camera}": frames(f"tabletop/001/{camera}.mp4", STEPS) for camera in CAMERAS}
    columns |= {"observation.state": motion(0, STEPS, 14), "action": motion(1, STEPS, 14)}
    for step in range(STEPS):
        dataset.add_frame({**{key: column[step] for key, column in columns.items()}, "task": "stack"})
    dataset.save_episode()
    return folder


def configured(name, folder, assets, ranges=None):
    """openpi's config and data config, with statistics that we wrote. A batch is the whole dataset."""
    dataset = rb.NumpyDataset(ports.openpi(name, folder, ranges=ranges))
    (statistics,) = dataset.statistics.values()
    statistics.save(assets / "norm_stats.json", format="openpi")
    config = local_config(name, folder, assets, ranges, batch_size=len(dataset))
    return config, config.data.create(config.assets_dirs, config.model)


def map_loader(dataset, data_config, **options):
    batches = data_loader.TorchDataLoader(dataset, len(dataset), **options)
    return data_loader.DataLoaderImpl(data_config, batches)


def stream_loader(pipeline, data_config, batch_size):
    batches = data_loader.RLDSDataLoader(rb.NumpyDataset(pipeline, batch_size=batch_size, shuffle=False))
    return data_loader.DataLoaderImpl(data_config, batches)


def assert_same_batch(ours, theirs):
    """Of the pairs of an `Observation` and actions that the trainer gets."""
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    distances = np.abs(np.asarray(theirs[0].state)[:, None] - np.asarray(ours[0].state)).sum(axis=-1)
    rows = distances.argmin(axis=1)  # the order may differ
    for own, their in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (type(own), own.shape) == (type(their), their.shape)
        np.testing.assert_allclose(np.asarray(own, float)[rows], np.asarray(their, float), atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", [name for name, dataset in OPENPI_DATASETS.items() if dataset != "droid"])
def test_the_trainer_gets_the_same_batch(name, tmp_path):
    lerobot_v2.write(tmp_path / "data", f"openpi/{OPENPI_DATASETS[name]}")
    config, data_config = configured(name, tmp_path / "data", tmp_path)
    pipeline = ports.openpi(name, tmp_path / "data", data_config=data_config)
    theirs = next(iter(data_loader.create_data_loader(config)))
    assert_same_batch(next(iter(stream_loader(pipeline, data_config, config.batch_size))), theirs)
    assert_same_batch(next(iter(map_loader(rb.MapDataset(pipeline), data_config))), theirs)


@pytest.mark.parametrize("name", [name for name, dataset in OPENPI_DATASETS.items() if dataset == "droid"])
def test_a_droid_batch_is_what_the_model_declares(name, tmp_path):
    datasets.write(tmp_path, "openpi/droid")
    ranges = tmp_path / "ranges.json"
    ranges.write_text(json.dumps(DROID_RANGES))
    config, data_config = configured(name, tmp_path / "droid", tmp_path, ranges)
    pipeline = ports.openpi(name, tmp_path / "droid", data_config=data_config, ranges=ranges)
    batch = next(iter(stream_loader(pipeline, data_config, STEPS)))
    declared = config.model.inputs_spec(batch_size=STEPS)
    assert [leaf.shape for leaf in jax.tree.leaves(batch)] == [leaf.shape for leaf in jax.tree.leaves(declared)]


@pytest.mark.parametrize("framework", ["jax", "pytorch"])
def test_videos_in_a_spawned_worker_when_openpi_resizes(aloha, tmp_path, framework):
    config, data_config = configured("pi05_aloha_pen_uncap", aloha, tmp_path)
    pipeline = ports.openpi(config.name, aloha, data_config=data_config, image_size=None)
    ours = next(iter(map_loader(rb.MapDataset(pipeline), data_config, num_workers=1, framework=framework)))
    assert_same_batch(ours, next(iter(data_loader.create_data_loader(config, framework=framework))))


def repack(sample):
    observation = sample["observation"]
    return {
        "observation/image": observation["image_primary"][0],
        "observation/wrist_image": observation["image_wrist"][0],
        "observation/state": observation["proprio"][0],
        "actions": sample["action"],
        "prompt": sample["task"]["language_instruction"],
    }


def test_its_transform_dataset_takes_raw_samples(tmp_path):
    lerobot_v2.write(tmp_path / "data", "openpi/libero")
    config, data_config = configured("pi0_libero", tmp_path / "data", tmp_path)
    cameras = {"primary": "image", "wrist": "wrist_image"}
    recipe = rb.Recipe(action=["actions"], state=["state"], cameras=cameras, language="task")
    pipeline = rb.Pipeline(
        [rb.Source(tmp_path / "data", recipe=recipe, split="all", normalization=None)],
        cameras=["primary", "wrist"],
        proprio=True,
        action_offsets=range(config.model.action_horizon),
    )
    repacking = dataclasses.replace(data_config, repack_transforms=transforms.Group(inputs=[repack]))
    dataset = data_loader.transform_dataset(rb.MapDataset(pipeline), repacking)
    assert_same_batch(next(iter(map_loader(dataset, repacking))), next(iter(data_loader.create_data_loader(config))))


@pytest.mark.parametrize("name", ["pi0_aloha_pen_uncap", "pi05_aloha_pen_uncap"])
def test_its_inference_turns_our_actions_back_into_the_stored_ones(aloha, tmp_path, name):
    _, data_config = configured(name, aloha, tmp_path)
    sample = next(iter(rb.NumpyDataset(ports.openpi(name, aloha, data_config=data_config), shuffle=False)))
    unnormalize = transforms.Unnormalize(data_config.norm_stats, use_quantiles=data_config.use_quantile_norm)
    commands = transforms.compose([unnormalize, *data_config.data_transforms.outputs])(sample)["actions"]
    np.testing.assert_allclose(commands[:STEPS], motion(1, STEPS, 14), atol=2e-5)


def test_a_file_that_it_saves_again_is_read(aloha, tmp_path):
    _, data_config = configured("pi05_aloha_pen_uncap", aloha, tmp_path)
    normalize.save(tmp_path / "checkpoint", data_config.norm_stats)
    ours = rb.Statistics.load(tmp_path / "norm_stats.json")
    again = rb.Statistics.load(tmp_path / "checkpoint/norm_stats.json")
    for name in ("mean", "std", "p01", "p99"):
        np.testing.assert_allclose(getattr(again.action, name), getattr(ours.action, name))
        np.testing.assert_allclose(getattr(again.proprio, name), getattr(ours.proprio, name))


def test_its_histogram_quantiles_are_near_ours(tmp_path):
    episodes = [rb.Episode({"action": motion(seed, 300, 7), "state": motion(100 + seed, 300, 7)}) for seed in range(40)]
    source = rb.Source(
        rb.write_rlds(tmp_path / "walks", episodes, name="walks"),
        recipe=rb.Recipe(state=["state"]),
        split="all",
        normalization=None,
        relative_actions=rb.RelativeActions(range(6)),
    )
    dataset = rb.NumpyDataset(
        rb.Pipeline([source], cameras=[], action_offsets=range(50)), batch_size=32, shuffle=False, repeat=False
    )
    running = normalize.RunningStats()
    for batch in dataset:
        running.update(batch["action"])
    theirs = running.get_statistics()
    ours = dataset.statistics["walks"].action
    error = np.abs([ours.p01 - theirs.q01, ours.p99 - theirs.q99]) / (ours.p99 - ours.p01)
    print(f"\nquantiles differ by at most {error.max():.2%} of their range")
    assert error.max() < 0.01


@pytest.mark.parametrize(
    ("video", "size"),
    [
        ("tabletop/001/cam_high.mp4", (256, 256)),
        ("tabletop/001/cam_high.mp4", (480, 640)),
        ("droid/00/0.mp4", (180, 320)),
    ],
)
def test_its_resizing_is_near_ours(video, size):
    images = frames(video, STEPS, size)
    theirs = resize_with_pad(images, 224, 224)
    ours = np.stack([rb.resize_image(image, (224, 224), fit="pad") for image in images])
    is_picture = theirs.any(axis=(0, 2, 3))
    assert np.array_equal(ours.any(axis=(0, 2, 3)), is_picture)
    levels = np.abs(ours.astype(int) - theirs)[:, is_picture]
    print(
        f"\n{size}: pixels differ by {levels.mean():.2f} on average, and 99% by at most {np.quantile(levels, 0.99):.0f}"
    )
    assert levels.mean() < 3
