"""Open GOPs, colour tags and rotation, with the real LeRobot as the judge."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import rlds_bridge as rb
from support.marked_frames import read_mark
from support.published_video import CAMERA, MATRICES, OPEN_GOPS, cut_from_one_video

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
SPANS = [range(5, 13), range(13, 19), range(24, 25), range(35, 40)]


def pixels(item):
    return (item[CAMERA].permute(1, 2, 0) * 255).round().to(torch.uint8).numpy()


def assert_lerobot_reads(root, marks):
    for backend in ("torchcodec", "pyav"):
        dataset = LeRobotDataset("local/merged", root=root, video_backend=backend)
        assert len(dataset) == len(marks)
        in_turn = range(len(marks)) if backend == "torchcodec" else []  # only it keeps a decoder from item to item
        for index in [*in_turn, *np.random.default_rng(0).permutation(len(marks)).tolist()]:
            item = dataset[index]
            assert read_mark(pixels(item)) == item["action"] == marks[index], (backend, index)


@pytest.mark.parametrize(("name", "fps"), [("hevc", Fraction(30000, 1001)), ("h264", 10)])
def test_lerobot_reads_every_item_of_merged_open_gops(name, fps, tmp_path):
    source = cut_from_one_video(tmp_path / "cut", SPANS, OPEN_GOPS[name], fps)
    marks = [mark for span in SPANS for mark in span]
    rb.merge([source], tmp_path / "once")
    rb.merge([source, tmp_path / "once"], tmp_path / "twice")
    assert_lerobot_reads(tmp_path / "twice", marks * 2)


def test_tagged_videos_read_as_in_torchcodec_and_merge_unchanged(tmp_path):
    tags = [
        {},
        {"colorspace": 1},
        {"colorspace": 1, "color_range": 2},
        {"colorspace": 9},
        {"encoder": ("libsvtav1", {"g": "2", "preset": "12"}), "color_range": 2},
        {"matrix": MATRICES["180"]},
        {"matrix": MATRICES["mirror"]},
        {"matrix": MATRICES["90"], "size": (96, 64)},
        {"matrix": MATRICES["270"], "size": (96, 64), "colorspace": 1},
    ]
    sources = [cut_from_one_video(tmp_path / f"set{n}", [range(1, 3)], **own) for n, own in enumerate(tags)]

    def theirs(root):
        dataset = LeRobotDataset("local/tagged", root=root, video_backend="torchcodec")
        return np.array([pixels(dataset[index]) for index in range(len(dataset))])

    def ours(root):
        return np.concatenate([episode.steps["observation"]["images"]["front"] for episode in rb.open_dataset(root)])

    expected = np.concatenate([theirs(source) for source in sources])
    assert len({frame.tobytes() for frame in expected[::2]}) >= len(tags) - 1  # a mirror is taken for a half turn
    np.testing.assert_array_equal(np.concatenate([ours(source) for source in sources]), expected)
    rb.merge(sources, merged := tmp_path / "merged")
    np.testing.assert_array_equal(theirs(merged), expected)
    np.testing.assert_array_equal(ours(merged), expected)
    rb.convert(merged, tmp_path / "rlds", cameras="png", workers=1)
    converted = [episode.steps["observation"]["front"] for episode in rb.open_dataset(tmp_path / "rlds")]
    np.testing.assert_array_equal(np.concatenate(converted), expected)
    streamed = {int(item["index"]): pixels(item) for item in rb.LeRobotStream(merged, shuffle=False)}
    np.testing.assert_array_equal([streamed[index] for index in range(len(expected))], expected)
