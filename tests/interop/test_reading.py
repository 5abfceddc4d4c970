"""What we read and merge, beside what the real LeRobot reads."""

import os
import sys

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import rlds_bridge as rb
from support import random_merges
from support.lerobot_sets import FRONT, WRIST, make, meta
from support.marked_frames import mark, picture, read_mark, record, state, task
from support.toy_data import SHARED, needs_shared, python

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than", "ignore:.*fork")
DEPTH = "observation.images.depth"


def recorded_by_lerobot(root, use_videos):
    camera = {"dtype": "video" if use_videos else "image", "names": ["height", "width", "channels"]}
    features = {
        FRONT: {**camera, "shape": (64, 96, 3)},
        DEPTH: {**camera, "shape": (64, 64, 1), "info": {"is_depth_map": True}},
        "action": {"dtype": "float64", "shape": (3,), "names": {"motors": ["e", "t", "sine"]}},
        "grid": {"dtype": "int32", "shape": (2, 2), "names": None},
        "touch": {"dtype": "bool", "shape": (1,), "names": None},
        "note": {"dtype": "string", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create("local/own", 10, root=root, features=features, use_videos=use_videos)
    for e, length in enumerate((4, 7)):
        for t in range(length):
            images = {FRONT: picture(mark(e, t)), DEPTH: np.full((64, 64, 1), 0.5 + e + t / 8, np.float32)}
            numbers = {
                "action": state(e, t) / np.float64(3),
                "grid": np.full((2, 2), t, np.int32),
                "touch": np.array([t > 1]),
            }
            dataset.add_frame({**images, **numbers, "note": f"step {t}", "task": task(e, t)})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def converted(folder, **options):
    rb.convert(record(folder / "log", wrist=(67, 73), with_depth=True), folder / "out", **options)
    return folder / "out"


SETS = {
    "its video": lambda folder: recorded_by_lerobot(folder / "out", True),
    "its images": lambda folder: recorded_by_lerobot(folder / "out", False),
    "our video": lambda folder: converted(folder, fps=30000 / 1001, video_file_mb=0.005, data_file_mb=0.001),
    "our images": lambda folder: converted(folder, cameras="images"),
}
SHARED_SETS = [pytest.param(name, marks=needs_shared) for name in ("images_v3.0", "video_v3.0")]


@pytest.fixture(scope="module", params=[*SETS, *SHARED_SETS])
def root(request, tmp_path_factory):
    return (
        SETS[request.param](tmp_path_factory.mktemp("set"))
        if request.param in SETS
        else SHARED / "lerobot" / request.param
    )


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        if isinstance(value, torch.Tensor):
            # It finds the millimetres of depth video in float32, and may round them the other way.
            torch.testing.assert_close(
                ours[key], value, rtol=0, atol=float(key == DEPTH), msg=lambda m, k=key: f"{k}: {m}"
            )
        else:
            assert ours[key] == value, key


@pytest.mark.parametrize("return_uint8", [False, True])
@pytest.mark.parametrize("offsets", [None, (0,), (-2, 0, 1)])
def test_items_are_equal_key_for_key(root, offsets, return_uint8):
    keys = [key for key, feature in meta(root)["features"].items() if feature["dtype"] != "string"]
    keys = [key for key in keys if key not in ("timestamp", "task_index")]  # LeRobot raises on windows of those
    options = {"delta_timestamps": offsets and {key: [n / meta(root)["fps"] for n in offsets] for key in keys}}
    options |= {"episodes": [1], "image_transforms": v2.CenterCrop(32)} if offsets == (0,) else {}
    options["return_uint8"] = return_uint8
    theirs = LeRobotDataset("local/set", root=root, video_backend="pyav", **options)
    ours = rb.LeRobotStream(root, shuffle=False, **options)
    assert len(ours) == len(theirs)
    for at, item in enumerate(ours):
        assert_equal(item, theirs[at])
    for batches in zip(DataLoader(ours, 3, num_workers=1), DataLoader(theirs, 3), strict=True):
        assert_equal(*batches)


def test_it_reads_a_merge_as_it_reads_the_source(root, tmp_path):
    rb.merge([root, root], tmp_path / "out", video_file_mb=0.01, count_pixels=True)
    source, merged = (LeRobotDataset("local/set", root=path, video_backend="pyav") for path in (root, tmp_path / "out"))
    assert len(merged) == 2 * len(source)
    for index in range(len(merged)):
        copy, item = divmod(index, len(source))
        expected = source[item]
        moved = {"index": torch.tensor(index), "episode_index": expected["episode_index"] + copy * source.num_episodes}
        assert_equal(merged[index], expected | moved)
    for key in source.meta.camera_keys:
        np.testing.assert_allclose(merged.meta.stats[key]["mean"], source.meta.stats[key]["mean"], rtol=0.03)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return random_merges.sources(tmp_path_factory.mktemp("pool"))


@settings(max_examples=6, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(merges=random_merges.MERGES)
def test_it_reads_merges_of_merges(pool, tmp_path_factory, merges):
    root, expected = random_merges.merged(pool, merges, tmp_path_factory.mktemp("merges"))
    for backend in ("pyav", "torchcodec"):
        dataset = LeRobotDataset("local/merged", root=root, video_backend=backend)
        assert len(dataset) == len(expected)
        for index, (e, t) in enumerate(expected):
            item = dataset[index]
            assert [read_mark(item[key].permute(1, 2, 0) * 255) for key in (FRONT, WRIST)] == [
                mark(e, t),
                mark(e, t, 1),
            ]
            assert (item["observation.state"].tolist(), item["task"]) == (state(e, t).tolist(), task(e, t))


@needs_shared
@pytest.mark.filterwarnings("ignore:.*does not match")
def test_it_reads_gr00ts_reordered_frames_once_merged(tmp_path):
    rb.merge([source := SHARED / "lerobot/gr00t_pick_place_v2.0"], tmp_path / "out")
    frames = rb.open_dataset(source, "train[1:2]")[0].steps["observation"]["images"]["ego_view"]
    for backend in ("pyav", "torchcodec"):
        dataset = LeRobotDataset("local/gr00t", root=tmp_path / "out", video_backend=backend)
        for t in (0, 1, 2, 251, 469):
            image = dataset[416 + t]["observation.images.ego_view"].permute(1, 2, 0) * 255
            assert np.abs(image.numpy() - frames[t]).mean() < 0.01


OLD_ITEMS = """
import sys, torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
dataset = LeRobotDataset("a/b", root=sys.argv[1], delta_timestamps={"action": [0, 0.1]}, video_backend="torchcodec")
torch.save([dataset[at] for at in range(len(dataset))], sys.argv[2])
"""


def test_items_of_v2_1_equal_those_of_a_release_that_reads_it(tmp_path):
    source = make(tmp_path / "source", (3, 4))
    rb.merge([source, source], root := tmp_path / "old", format="lerobot-v2.1")
    python(OLD_ITEMS, root, tmp_path / "items", env={**os.environ, "PYTHONPATH": f"{sys.prefix}/lerobot-v2.1"})
    ours = rb.LeRobotStream(root, delta_timestamps={"action": [0, 0.1]}, shuffle=False)
    for pair in zip(ours, torch.load(tmp_path / "items"), strict=True):
        assert_equal(*pair)
