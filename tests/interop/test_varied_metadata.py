"""Whatever real LeRobot reads of a dataset with odd metadata, we read with the same values and without `skip_bad`.

VARIED_ROUNDS and VARIED_SEED make a longer or another run.
"""

import os
import random

import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import rlds_bridge as rb
import rlds_bridge.lerobot_plugin
from rlds_bridge.cli import main
from support.published_sets import CHANGES, Draft

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CYCLE = 16  # the rounds within which every change is made
ROUNDS = int(os.environ.get("VARIED_ROUNDS", CYCLE))
SEED = int(os.environ.get("VARIED_SEED", "0"))


def varied(number):
    """A draft and the names of its changes. The rounds take the changes in turn, so that a short run has each."""
    rng = random.Random(f"{SEED} {number}")
    draft = Draft(lengths=[rng.randint(1, 5) for _ in range(rng.randint(2, 4))], video=rng.random() < 0.85)
    names = list(
        dict.fromkeys([*list(CHANGES)[number % CYCLE :: CYCLE], *rng.sample(list(CHANGES), rng.randint(0, 4))])
    )
    rng.shuffle(names)
    for name in names:
        CHANGES[name](draft)
    return draft, names


def items_of(root, count, deltas):
    dataset = LeRobotDataset("local/varied", root=root, video_backend="pyav", delta_timestamps=deltas)
    return [dataset[row] for row in range(count)]


def assert_same(found, expected):
    for item, wanted in zip(found, expected, strict=True):
        assert item.keys() == wanted.keys()
        for key, value in wanted.items():
            if isinstance(value, torch.Tensor):
                torch.testing.assert_close(item[key], value, rtol=0, atol=0, msg=lambda text, k=key: f"{k}: {text}")
            else:
                assert item[key] == value, key


@pytest.mark.parametrize("number", range(ROUNDS))
def test_we_read_what_it_reads(number, tmp_path):
    draft, names = varied(number)
    print(names)
    root = draft.write(tmp_path / "set")
    count = len(draft.steps)
    # LeRobot's own windows are wrong where dataset_to_index is.
    deltas = None if "the last row as the end" in names else dict.fromkeys(["action", *draft.cameras], (-0.1, 0, 0.2))
    expected = items_of(root, count, deltas)
    assert_same(rb.LeRobotStream(root, delta_timestamps=deltas, shuffle=False), expected)
    assert main(["verify", str(root)]) == 0

    rb.link(root, tmp_path / "link")
    assert_same(items_of(tmp_path / "link", count, deltas), expected)
    rb.merge([root], tmp_path / "merged")
    assert_same(items_of(tmp_path / "merged", count, deltas), expected)
