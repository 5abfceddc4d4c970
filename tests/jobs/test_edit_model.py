"""Random edits against a list of episodes. TFDS reads RLDS, and tests/interop has the real LeRobot do the same."""

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.review.verification import open_datasets, verify
from support.lerobot_sets import FRONT, meta, rows_by_pointers
from support.marked_frames import mark, read_mark, state
from support.random_edits import random_edits, start


def expected_rows(takes):
    return [(mark(take.number, t), task) for take in takes for t, task in zip(take.steps, take.tasks, strict=True)]


@pytest.mark.parametrize("seed", range(2))
def test_tfds_reads_what_the_list_says(seed, tmp_path):
    from support.tfds_oracle import read_with_tfds

    root, takes = start(tmp_path / "set", "rlds", cameras="images")
    for now in random_edits(root, takes, seed, 6):
        read = [(split, e) for split in sorted({take.split for take in now}) for e in read_with_tfds(root, split)]
        assert [(split, e["success"], e["who"].decode(), len(e["steps"])) for split, e in read] == [
            (take.split, take.success, take.who, len(take.steps)) for take in now
        ]
        steps = [step for _, episode in read for step in episode["steps"]]
        seen = [(read_mark(step["observation"]["front"]), step["language_instruction"].decode()) for step in steps]
        assert seen == expected_rows(now)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("format", "cameras"), [("lerobot-v3.0", "h264"), ("lerobot-v3.0", "images"), ("lerobot-v2.1", "h264")]
)
def test_lerobot_holds_what_the_list_says(format, cameras, seed, tmp_path):
    root, takes = start(tmp_path / "set", format, cameras=cameras)
    for now in random_edits(root, takes, seed, 6):
        episodes = list(rb.open_dataset(root, "all"))
        assert [(e.metadata["success"], e.metadata["who"].decode()) for e in episodes] == [
            (take.success, take.who) for take in now
        ]
        seen = [
            (read_mark(image), task.decode())
            for e in episodes
            for image, task in zip(e.steps["observation"]["images"]["front"], e.steps["task"], strict=True)
        ]
        assert seen == expected_rows(now)
        if (format, cameras) == ("lerobot-v3.0", "h264"):
            assert [(row[FRONT], row["task"]) for row in rows_by_pointers(root)] == expected_rows(now)
        (reader,) = open_datasets([root])
        assert [(split, len(span)) for split, span in reader.spans.items()] == [
            (split, [take.split for take in now].count(split)) for split in sorted({take.split for take in now})
        ]
        assert not [finding for finding in verify(reader) if finding.kind in ("stale", "metadata", "damaged", "image")]
        assert meta(root)["total_tasks"] == len({task for take in now for task in take.tasks})
        statistics = meta(root, "stats")
        states = np.array([state(take.number, t) for take in now for t in take.steps])
        np.testing.assert_allclose(statistics["observation.state"]["mean"], states.mean(axis=0), atol=1e-5)
        indices = np.concatenate([e.steps["task_index"] for e in episodes])
        np.testing.assert_allclose(statistics["task_index"]["mean"], [indices.mean()])
