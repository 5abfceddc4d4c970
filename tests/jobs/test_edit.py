"""Each kind of edit, in both formats."""

import json
import os
import shutil

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.core.tree import flatten, take
from rlds_bridge.formats.registry import open_reader
from rlds_logger import EpisodeLogger
from support.lerobot_sets import FRONT, WRIST, make, meta, tree_bytes
from support.marked_frames import mark, read_mark, record
from support.toy_data import SHARED, needs_shared


@pytest.fixture(params=["rlds", "lerobot"])
def root(request, tmp_path):
    """A recording of four takes, or its conversion."""
    log = record(tmp_path / "log", (5, 2, 8, 4), with_depth=True)
    if request.param == "rlds":
        return log
    rb.convert(log, tmp_path / "lerobot", cameras="h264", workers=1)
    return tmp_path / "lerobot"


def values(root, ending, split="all"):
    """For each episode, the key of its steps or its metadata that ends so."""
    episodes = [flatten(episode.steps) | flatten(episode.metadata) for episode in rb.open_dataset(root, split)]
    (key,) = [key for key in episodes[0] if f"/{key}".endswith(f"/{ending}")]
    return [episode[key] for episode in episodes]


def cli(*arguments):
    return main(["edit", *map(str, arguments)])


def test_numbers_are_those_before_the_edit(root, capsys):
    lengths = [len(episode) for episode in rb.open_dataset(root)]
    assert cli(root, "--delete", "0,1", "--task", "2=a=b, c", "--trim", "3=2:", "--failure", "2", "--success", "3") == 0
    assert "Delete train episode 0, train episode 1." in capsys.readouterr().out
    front = values(root, "front")
    assert [read_mark(frames[0]) for frames in front] == [mark(2, 0), mark(3, 2)]
    assert [len(frames) for frames in front] == [lengths[2], lengths[3] - 2]
    assert set(values(root, "task" if root.name == "lerobot" else "language_instruction")[0]) == {b"a=b, c"}
    assert values(root, "success") == [False, True]
    assert main(["verify", str(root)]) == 0


def test_untouched_pixels_are_not_encoded_again(root):
    before = [np.asarray(frames) for frames in values(root, "front")]
    rb.edit(root, lambda episode: episode, delete=1, trim={2: (3, 7)}, add={"station": 2})
    for old, new in zip([before[0], before[2][3:7], before[3]], values(root, "front"), strict=True):
        np.testing.assert_array_equal(np.asarray(new), old)


def test_jpegs_keep_their_bytes(tmp_path):
    with EpisodeLogger(tmp_path) as logger:
        noise = np.random.default_rng(0).integers(0, 255, (4, 32, 32, 3), np.uint8)
        logger.reset({"front": noise[0]})
        for image in noise[1:]:
            logger.step(1.0, {"front": image})
    before = values(tmp_path, "front")[0].all_encoded()
    rb.edit(tmp_path, trim={0: (1, 3)}, rename={"observation/front": "observation/top"})
    assert values(tmp_path, "top")[0].all_encoded() == before[1:3]
    assert values(tmp_path, "is_first")[0].tolist() == [True, False]
    assert values(tmp_path, "is_last")[0].tolist() == [False, True]


def test_relabelling_writes_only_what_holds_the_label(root):
    def big_files():
        return {path: path.stat().st_ino for pattern in ("*.tfrecord*", "videos/*/*/*") for path in root.glob(pattern)}

    before = big_files()
    rb.edit(root, task={1: "wipe"}, success={1: True})
    changed = [path.name for path, inode in big_files().items() if before[path] != inode]
    assert changed == ([] if root.name == "lerobot" else ["marked-train.tfrecord-00001"])


def test_metadata_takes_the_type_of_its_key_or_of_its_value(root, capsys):
    assert (
        cli(
            root,
            "--metadata",
            "0",
            "who=007",
            "--metadata",
            "1",
            "grade=4",
            "--metadata",
            "2",
            "grade=4.5",
            "--metadata",
            "all",
            "lab=a",
        )
        == 0
    )
    assert "grade is a new key" in capsys.readouterr().out
    assert values(root, "who")[:2] == [b"007", b"desk 1"]
    assert values(root, "grade") == [0, 4, 4.5, 0]
    assert cli(root, "--metadata", "all", 'fruit=["banana"]') == 0
    assert values(root, "fruit")[0].tolist() == [b"banana"]
    assert set(values(root, "lab")) == {b"a"}


def test_keys_are_renamed_dropped_added_and_named(root):
    is_lerobot = root.name == "lerobot"
    front, wrist, state = (
        (FRONT, WRIST, "observation.state")
        if is_lerobot
        else ("observation/front", "observation/wrist", "observation/joints")
    )
    top = "top" if is_lerobot else "observation/top"
    arguments = ["--rename", f"{front}={top}", "--drop", wrist, "--add", "force=[1,2.5]", "--robot", "so101"]
    assert cli(root, *arguments, "--names", f"{state}=x,y,z", "--names", "force=left,right") == 0
    reader = open_reader(root)
    keys = flatten(reader.schema.steps)
    assert ("observation/images/top" if is_lerobot else top) in keys
    assert not [key for key in keys if key.endswith(("front", "wrist"))]
    assert values(root, "force")[0][0].tolist() == [1, 2.5]
    assert list(reader.dimension_names[state.replace(".", "/")]) == ["x", "y", "z"]
    assert list(reader.dimension_names["force"]) == ["left", "right"]
    assert reader.robot == "so101"


def test_names_alone_change_no_data(root):
    key = "observation.state" if root.name == "lerobot" else "joints"
    rb.edit(root, names={key: ["a", "b", "c"]})
    assert ["a", "b", "c"] in map(list, open_reader(root).dimension_names.values())
    assert all(path.stat().st_nlink == 2 for pattern in ("*.tfrecord*", "data/*/*") for path in root.glob(pattern))


def test_resizing_filters_colour_and_makes_up_no_depth(root):
    depths = set(np.asarray(values(root, "depth")[2]).ravel())
    wrist = np.asarray(values(root, "wrist")[2])
    assert cli(root, "--resize", "front=96x144", "--resize", "depth=16") == 0
    front = values(root, "front")[2]
    assert front[3].shape == (96, 144, 3)
    assert read_mark(front[3]) == mark(2, 3)
    assert values(root, "depth")[2][0].shape[:2] == (16, 16)
    assert set(np.asarray(values(root, "depth")[2]).ravel()) <= depths
    np.testing.assert_array_equal(np.asarray(values(root, "wrist")[2]), wrist)
    assert main(["verify", str(root)]) == 0


def test_a_function_changes_values_keys_and_steps(root):
    def slower(episode):
        steps = take(episode.steps, slice(None, None, 2))
        steps["count"] = np.arange(len(steps["timestamp"]))
        return rb.Episode(steps, {**episode.metadata, "halved": True})

    rb.edit(root, slower, keep=lambda episode: len(episode) > 3)
    assert [read_mark(image) for image in values(root, "front")[1]][:4] == [mark(2, t) for t in (0, 2, 4, 6)]
    assert values(root, "count")[0].tolist() == [0, 1, 2]
    assert values(root, "halved") == [True] * 3
    assert main(["verify", str(root)]) == 0


def test_a_function_may_change_its_argument_and_the_statistics_follow(tmp_path):
    def darker(episode):
        episode.steps["action"] *= 2
        images = episode.steps["observation"]["images"]
        images["front"] = np.asarray(images["front"]) // 2
        return episode

    root = make(tmp_path / "set")
    before = meta(root, "stats")
    rb.edit(root, darker, count_pixels=True)
    after = meta(root, "stats")
    np.testing.assert_allclose(after["action"]["mean"], 2 * np.array(before["action"]["mean"]), rtol=1e-6)
    np.testing.assert_allclose(after[FRONT]["mean"], np.array(before[FRONT]["mean"]) / 2, atol=0.01)
    assert "q99" in after[FRONT]


def test_a_validation_split_is_drawn_once(root, tmp_path):
    rb.edit(root, validation=0.5, output=tmp_path / "copy")
    rb.edit(root, validation=0.5)
    assert values(root, "who", "val") == values(tmp_path / "copy", "who", "val")
    assert sorted(values(root, "who", "val") + values(root, "who", "train")) == [b"desk %d" % n for n in range(4)]
    assert len(values(root, "who", "val")) == 2
    assert rb.edit(root, validation=0.5).changes == []


@pytest.mark.parametrize("noise", [0, 2e-4])
def test_idle_ends_are_cut(noise, tmp_path):
    rng = np.random.default_rng(0)
    paths = [np.r_[np.zeros(30), np.linspace(0, 1, 20), np.ones(40)], np.linspace(0, 1, 20), np.zeros(20)]
    with EpisodeLogger(tmp_path, rate=10) as logger:
        for path in paths:
            joints = np.column_stack([path, 0 * path]) + rng.normal(0, noise * path.max(), (len(path), 2))
            logger.reset({"joints": joints[0], "t": np.zeros((2, 2))})
            for t, row in enumerate(joints[1:], 1):
                logger.step(
                    row + 1, {"joints": row, "t": np.full((2, 2), t)}, t == len(path) - 1, terminated=t == len(path) - 1
                )
    assert rb.edit(tmp_path, trim_idle=True).changes == ["Trim train episode 0, by 67 idle steps in all."]
    assert values(tmp_path, "reward")[0].nonzero()[0].tolist() == [22]
    assert values(tmp_path, "t")[0][[0, -1], 0, 0].tolist() == [28, 50]
    assert values(tmp_path, "is_terminal")[0].nonzero()[0].tolist() == [22]


def test_output_leaves_the_source_and_shares_no_file_with_it(root, tmp_path):
    (root / "LICENSE").write_text("mine")
    before = tree_bytes(root)
    report = rb.edit(root, task={0: "wipe"}, output=tmp_path / "copy")
    assert tree_bytes(root) == before
    assert any("LICENSE" in note for note in report.notes)
    assert {path.stat().st_nlink for path in (tmp_path / "copy").rglob("*") if path.is_file()} == {1}
    with pytest.raises(rb.ConfigError, match="Pass --overwrite"):
        rb.edit(root, delete=0, output=tmp_path / "copy")
    assert rb.edit(root, delete=0, output=tmp_path / "copy", overwrite=True).episodes == 3


def test_a_damaged_episode_can_be_deleted(tmp_path):
    log = record(tmp_path, (2, 2, 2))
    (log / "marked-train.tfrecord-00001").unlink()
    rb.edit(log, delete=1)
    assert values(log, "who") == [b"desk 0", b"desk 2"]


def test_what_else_the_metadata_says_stays(root):
    path = root / ("meta/info.json" if root.name == "lerobot" else "dataset_info.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"citation": "ours"}))
    rb.edit(root, delete=0)
    assert json.loads(path.read_text())["citation"] == "ours"
    if root.name == "lerobot":
        assert "dataset of 3 episodes and 14 frames" in (root / "README.md").read_text()


def test_the_loader_never_takes_a_renumbered_shard_for_the_old_one(tmp_path):
    episodes = [rb.Episode({"action": np.full((3, 2), n, np.float32)}) for n in (1, 2, 3)]
    root = rb.write_rlds(tmp_path / "set", episodes, name="set", shard_bytes=1)
    for path in root.iterdir():
        os.utime(path, (1e9, 1e9))  # as after unpacking an archive

    def actions():
        pipeline = rb.Pipeline([rb.Source(root, split="train", normalization=None)], cameras=[])
        return {float(sample["action"].flat[0]) for sample in rb.MapDataset(pipeline)}

    assert actions() == {1, 2, 3}
    rb.edit(root, delete=0)
    assert actions() == {2, 3}
    rb.edit(root, undo=True)
    assert actions() == {1, 2, 3}


MISTAKES = {
    "from 0 to 3; found 9": {"delete": "2-9"},
    "no split 'val'": {"task": {"val:0": "x"}},
    "such as 1,3": {"delete": "first"},
    "without an episode": {"delete": "all"},
    "leaves none": {"trim": {1: (40, None)}},
    "a dict by episode": {"task": "x"},
    "cannot hold": {"metadata": {0: {"success": "perhaps"}}},
    "no key 'nope'": {"drop": "nope"},
    "no camera 'nope'": {"resize": {"nope": 8}},
    "different names": {"names": {"action": ["x"]}},
    "have 'action' already": {"add": {"action": 1}},
    "must return an Episode": {"function": lambda episode: None},
    "raised KeyError": {"function": lambda episode: episode if len(episode) < 8 else episode.steps["nope"]},
    "no edit to undo": {"undo": True},
    "no marks": {"marks": True},
}


def test_a_mistake_is_named_and_changes_nothing(root):
    before = tree_bytes(root)
    for message, arguments in MISTAKES.items():
        with pytest.raises(rb.BridgeError, match=message):
            rb.edit(root, **arguments)
        assert tree_bytes(root) == before
    assert rb.edit(root, delete=0, dry_run=True).episodes == 3
    assert tree_bytes(root) == before


@needs_shared
def test_an_instruction_that_the_recipe_would_never_read_is_refused(tmp_path):
    with pytest.raises(rb.ConfigError, match="would never be used"):
        rb.edit(SHARED / "rlds/language_table", task={0: "wipe"}, output=tmp_path / "out")


def test_a_cache_of_symbolic_links_is_edited_only_into_a_copy(root, tmp_path):
    shutil.copytree(root, cache := tmp_path / "cache", copy_function=os.symlink)
    with pytest.raises(rb.ConfigError, match="Give --output"):
        rb.edit(cache, delete=0)
    assert rb.edit(cache, task={0: "wipe"}, output=tmp_path / "out").episodes == 4
