"""Signatures change with what an episode is read by, and with nothing else."""

import json
import shutil

import pytest

from rlds_bridge.formats.registry import open_reader
from support.lerobot_sets import edit_info, make, meta
from support.toy_data import write


def signatures(root):
    reader = open_reader(root)
    return reader.signature, [shard.signature() for shard in reader.shards]


def edit_line(path, number, **changes):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    lines[number] |= changes
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make(tmp_path_factory.mktemp("data") / "three", (2, 3, 2), format="lerobot-v2.1")


@pytest.fixture
def root(made, tmp_path):
    return shutil.copytree(made, tmp_path / "three")


def test_they_are_plain_json(root, tmp_path):
    for folder in (root, write(tmp_path)):
        found = list(signatures(folder))
        assert repr(json.loads(json.dumps(found))) == repr(found)


def test_old_shards_keep_theirs_when_episodes_and_tasks_are_added(root):
    tasks = root / "meta/tasks.jsonl"
    count = len(tasks.read_text().splitlines())
    whole, shards = signatures(root)
    with tasks.open("a") as file, (root / "meta/episodes.jsonl").open("a") as episodes:
        print(json.dumps({"task_index": count, "task": "a new task"}), file=file)
        print(json.dumps({"episode_index": 3, "tasks": ["a new task"], "length": 2}), file=episodes)
    edit_info(root, total_episodes=4, total_frames=9, total_tasks=count + 1, splits={"train": "0:4"})
    grown, grown_shards = signatures(root)
    assert grown == whole and grown_shards[:3] == shards and len(grown_shards) == 4


def test_an_episodes_row_changes_only_its_shard(root):
    whole, shards = signatures(root)
    edit_line(root / "meta/episodes.jsonl", 1, **{"metadata/who": "another desk"})
    edited, edited_shards = signatures(root)
    assert edited == whole and [a == b for a, b in zip(shards, edited_shards, strict=True)] == [True, False, True]


def test_every_edit_of_a_task_changes_the_shard_that_uses_it(root):
    seen = [signatures(root)[1][0]]
    for text in ("one wording", "another wording"):
        edit_line(root / "meta/tasks.jsonl", 0, task=text)
        assert signatures(root)[1][0] not in seen
        seen.append(signatures(root)[1][0])


def test_the_rate_and_the_features_change_the_datasets(root):
    features = meta(root)["features"]
    seen = {signatures(root)[0]}
    for change in ({"fps": 11}, {"features": {**features, "action": {**features["action"], "dtype": "float64"}}}):
        edit_info(root, **change)
        seen.add(signatures(root)[0])
    assert len(seen) == 3
