"""Real LeRobot reads what `merge` and `convert` write, also from datasets that it cannot read itself."""

import base64

import numpy as np
import pyarrow as pa
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import rlds_bridge as rb
from support.lerobot_sets import FRONT
from support.marked_frames import mark, read_mark
from support.published_sets import CHANGES, TASKS, Draft, add_images

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIDE = "observation.images.side"


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_odd_types_and_stale_metadata_come_through(version, tmp_path):
    draft = Draft(version, lengths=(2, 3))
    draft.add("blob", "binary", [1], lambda e, t: bytes([255, e, t]))
    draft.add("force", "object", [2], lambda e, t: [e / 2, t], pa.list_(pa.float32()))
    add_images(draft, [8, 12, 3], (8, 12), np.uint16, 300)
    for name in ("nested names", "stale file pointers", "lengths one short", "the size before resizing"):
        CHANGES[name](draft)
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index"):
        del draft.features[name]
    source = draft.write(tmp_path / "source")
    depth = np.concatenate([episode.steps["observation"]["images"]["side"] for episode in rb.open_dataset(source)])
    assert depth.max() > 255
    rb.merge([source], tmp_path / "merged")
    rb.convert(source, tmp_path / "rlds", workers=1)
    rb.convert(tmp_path / "rlds", tmp_path / "back", cameras="images", workers=1)
    for name in ("merged", "back"):
        dataset = LeRobotDataset("local/odd", root=tmp_path / name, video_backend="pyav")
        assert len(dataset) == len(draft.steps)
        assert dataset.meta.names["action"] == ["e", "t"]
        for row, (e, t) in enumerate(draft.steps):
            item = dataset[row]
            assert (item["action"].tolist(), item["force"].tolist(), item["task"]) == ([e, t], [e / 2, t], TASKS[e % 2])
            assert base64.b64decode(item["blob"]) == bytes([255, e, t])
            assert read_mark(item[FRONT].permute(1, 2, 0) * 255) == mark(e, t)
            np.testing.assert_array_equal(item[SIDE][0], depth[row, ..., 0])
