"""The real LeRobot reads what random edits leave."""

import os
import shutil
import sys

import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from support.lerobot_sets import FRONT
from support.marked_frames import mark, read_mark
from support.random_edits import random_edits, start
from support.toy_data import ROOT, python


def expected(takes):
    rows = [(at, take, row) for at, take in enumerate(takes) for row in range(len(take.steps))]
    return [(at, row, mark(take.number, take.steps[row]), take.tasks[row]) for at, take, row in rows]


@pytest.mark.parametrize(("cameras", "seed"), [("av1", 0), ("h264", 1), ("images", 2)])
def test_every_item_is_the_one_that_the_list_has(cameras, seed, tmp_path):
    root, takes = start(tmp_path / "set", "lerobot-v3.0", cameras=cameras)
    for number, now in enumerate(random_edits(root, takes, seed, 6)):
        # LeRobot keeps its decoders by path for as long as the process lives.
        dataset = LeRobotDataset("local/edited", root=shutil.copytree(root, tmp_path / str(number)))
        items = [dataset[index] for index in range(len(dataset))]
        assert expected(now) == [
            (
                int(item["episode_index"]),
                int(item["frame_index"]),
                read_mark(item[FRONT].permute(1, 2, 0) * 255),
                item["task"],
            )
            for item in items
        ]


OLD_RELEASE = """
import sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from support.marked_frames import read_mark
dataset = LeRobotDataset("local/edited", root=sys.argv[1], video_backend="torchcodec")
items = [dataset[index] for index in range(len(dataset))]
marks = [read_mark(item["observation.images.front"].permute(1, 2, 0) * 255) for item in items]
print(ascii([(int(i["episode_index"]), int(i["frame_index"]), m, i["task"]) for i, m in zip(items, marks)]))
"""


def test_so_does_a_release_that_reads_v2_1(tmp_path):
    root, takes = start(tmp_path / "set", "lerobot-v2.1")
    *_, now = random_edits(root, takes, 0, 6)
    older = {**os.environ, "PYTHONPATH": f"{sys.prefix}/lerobot-v2.1{os.pathsep}{ROOT / 'tests'}"}
    assert python(OLD_RELEASE, root, env=older).splitlines()[-1] == ascii(expected(now))
