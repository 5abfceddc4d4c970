"""LeRobot datasets whose metadata is odd or wrong: the files win, and a bad episode spares the others."""

import base64
import itertools
import json
import warnings

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.registry import open_reader
from rlds_bridge.review.overview import overview
from support.marked_frames import mark, read_mark
from support.published_sets import CHANGES, EXTRA, FRONT, INDEX_COLUMNS, TASKS, Draft, add_images, image_cell
from support.toy_data import first_batch, raw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VERSIONS = ["v3.0", "v2.1"]
BLOB = b"\x80\x04box\xff"


def marks(episode):
    return [read_mark(frame) for frame in episode.steps["observation"]["images"]["front"]]


def assert_read_right(dataset, draft, numbers=(0, 1, 2)):
    for e, episode in zip(numbers, dataset, strict=True):
        steps = range(draft.lengths[e])
        assert episode.steps["action"].tolist() == [[e, t] for t in steps]
        assert set(episode.steps["task"]) == {TASKS[e % 2].encode()}
        assert not draft.cameras or marks(episode) == [mark(e, t) for t in steps]


def read_all(root):
    """The episodes, and the text of each warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        episodes = list(rb.open_dataset(root))
    return episodes, [str(warning.message) for warning in caught if warning.category is UserWarning]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", CHANGES)
def test_what_lerobot_reads_is_read(name, version, tmp_path):
    draft = Draft(version)
    CHANGES[name](draft)
    assert_read_right(rb.open_dataset(draft.write(tmp_path)), draft)


def clock(period):
    return lambda d: d.store("timestamp", lambda e, t: t * period, pa.float32())


CLEAR = {
    "total_frames is 99, but there are 12": CHANGES["stale total_frames"],
    "total_episodes is 5, but there are 3": lambda d: d.info.update(total_episodes=5),
    "features lacks ['timestamp'": lambda d: [d.features.pop(name) for name in INDEX_COLUMNS],
    "'action' is float32 [7], but the files hold float32 [2]": lambda d: d.features["action"].update(shape=[7]),
    "'action' is object [2], but the files hold float32 [2]": lambda d: d.features["action"].update(dtype="object"),
    "'gone' has no column": lambda d: d.features.update(gone={"dtype": "int64", "shape": [1]}),
    "'rear' has no video files": lambda d: d.features.update(rear=d.features[FRONT]),
    "is video [480, 640, 3], but the files hold video [64, 96, 3]": CHANGES["the size before resizing"],
    "is image [64, 96, 3], but the files hold video": lambda d: d.features[FRONT].update(dtype="image"),
    "one a row and are taken in order": clock(0.07),
    "which the table of tasks lacks": CHANGES["old wording in the episodes"],
    "length is wrong for episodes 0, 1, 2": CHANGES["no lengths"],
}
CLEAR_IN_ONE = {
    ("v3.0", "those of 1 are in data/chunk-000/file-001.parquet"): CHANGES["stale file pointers"],
    ("v3.0", "to_timestamp is 0.2"): CHANGES["the last frame as the end"],
    ("v3.0", "its rows have the index 0 to 4"): lambda d: d.store("index", lambda e, t: t),
    ("v3.0", "tasks are found by their row"): CHANGES["tasks numbered from one"],
    ("v3.0", "where LeRobot would go by the row"): lambda d: d.tasks.reverse(),
    ("v2.1", "episode_index 1 is there twice"): lambda d: d.lines.insert(0, {**d.lines[1], "length": 9}),
    ("v2.1", "episodes 1 are not listed, but total_episodes counts them"): lambda d: d.lines.pop(1),
    ("v2.1", "line 2 is not a JSON object"): lambda d: d.lines.insert(1, "rubbish"),
}
CLEAR_IN_ONE |= {(version, words): change for words, change in CLEAR.items() for version in VERSIONS}


@pytest.mark.parametrize(("version", "words"), CLEAR_IN_ONE)
def test_clear_files_win_with_one_warning_and_verify_passes(version, words, tmp_path, capsys):
    draft = Draft(version)
    CLEAR_IN_ONE[version, words](draft)
    episodes, (warning,) = read_all(draft.write(tmp_path))
    assert_read_right(episodes, draft)
    assert words in warning
    assert main(["verify", str(tmp_path)]) == 0
    assert any(words in line and line.endswith("[stale]") for line in capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("version", VERSIONS)
def test_a_sound_dataset_gives_no_warning(version, tmp_path):
    assert read_all(Draft(version).write(tmp_path))[1] == []


def in_episode_one(good, bad):
    return lambda e, t: bad(t) if e == 1 else good(e, t)


def bad_action(value):
    return lambda d: d.store("action", in_episode_one(lambda e, t: [e, t], value), pa.list_(pa.float32()))


def null_pointer(key):
    return lambda d: d.lines[1].update({f"videos/{FRONT}/{key}": None})


BAD = {
    f"no videos/{FRONT}/file_index for it": null_pointer("file_index"),
    f"no videos/{FRONT}/from_timestamp for it": null_pointer("from_timestamp"),
    "'action' has 0 values in 5 rows": bad_action(lambda t: None),
    "'action' has 5 values in 5 rows": bad_action(lambda t: [1, None]),
    "'action' has 15 values in 5 rows": bad_action(lambda t: [1, 2, 3]),
    "'action' has lists of 1 to 3 values": bad_action(lambda t: [0] * (1, 3, 2, 2, 2)[t]),
    "it has 5 rows, but .* has 4 frames": lambda d: d.lines[1].update({f"videos/{FRONT}/from_timestamp": 0.4}),
    "has no image in 5 of 5 rows": lambda d: d.add(
        EXTRA, "image", [4, 4, 1], in_episode_one(lambda e, t: image_cell(np.zeros((4, 4), np.uint8)), lambda t: None)
    ),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_episode_spares_the_others(words, tmp_path):
    draft = Draft()
    BAD[words](draft)
    dataset = rb.open_dataset(draft.write(tmp_path))
    assert_read_right([dataset[0], dataset[2]], draft, (0, 2))
    with pytest.raises(rb.DataError, match=f"episode 1: .*{words}"):
        dataset[1]
    assert len(rb.LeRobotStream(tmp_path, skip_bad=True)) == 7
    assert main(["verify", str(tmp_path)]) == 1


def test_an_odd_first_episode_does_not_decide_the_shape(tmp_path):
    draft = Draft()
    draft.store("action", lambda e, t: [e, t] if e else [0, 0, 0], pa.list_(pa.float32()))
    assert_read_right(rb.open_dataset(draft.write(tmp_path), skip_bad=True), draft, (1, 2))


def test_an_episode_that_is_split_between_files_is_not_cut_short(tmp_path):
    path = Draft().write(tmp_path) / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    pq.write_table(table[:5], path)
    pq.write_table(table[5:], path.with_name("file-001.parquet"))
    dataset = rb.open_dataset(tmp_path, skip_bad=True)
    assert [len(episode) for episode in dataset] == [3, 4] and "in several files" in dataset.skipped[0]


@pytest.mark.parametrize("version", VERSIONS)
def test_videos_that_were_not_downloaded_are_an_error(version, tmp_path):
    for path in Draft(version).write(tmp_path).rglob("*.mp4"):
        path.unlink()
    with pytest.raises(rb.DataError, match="has no video files.* partial download"):
        rb.open_dataset(tmp_path)


def test_a_missing_data_file_may_be_a_partial_download(tmp_path):
    (Draft("v2.1").write(tmp_path) / "data/chunk-000/episode_000001.parquet").unlink()
    with pytest.raises(rb.DataError, match="000001.parquet is missing.* `rlds-bridge download "):
        rb.open_dataset(tmp_path)


@pytest.mark.parametrize("video", [False, True])
def test_files_that_were_renamed_go_with_videos_only_on_request(video, tmp_path):
    draft = Draft("v2.1", video=video)
    draft.store("episode_index", lambda e, t: e + 7)
    assert_read_right(rb.open_dataset(draft.write(tmp_path), skip_bad=video), draft)
    if video:
        with pytest.raises(rb.DataError, match="holds episodes 7 to 7"):
            rb.open_dataset(tmp_path)[0]


def test_types_come_from_the_files_on_every_way_out(tmp_path):
    draft = Draft(video=False)
    draft.add("observation.state", "object", [2], lambda e, t: [e / 3, t], pa.list_(pa.float64()))
    draft.add("box", "binary", [1], lambda e, t: BLOB)
    add_images(draft, [8, 12, 3], (8, 12), np.uint16, 1000)
    root = draft.write(tmp_path / "set")
    rb.convert(root, tmp_path / "rlds", workers=1)
    rb.merge([root], tmp_path / "merged")
    for path in (root, tmp_path / "rlds", tmp_path / "merged"):
        steps = rb.open_dataset(path)[1].steps
        observation = steps["observation"]
        assert observation["state"][2].tolist() == [1 / 3, 2]
        assert steps["box"][2] == (base64.b64encode(BLOB) if path.name == "merged" else BLOB)  # LeRobot must read it
        depth = observation.get("images", observation)["side"][2]
        np.testing.assert_array_equal(depth, np.full((8, 12, 1), 12_000, np.uint16), strict=True)
    item = list(rb.LeRobotStream(root, [1], shuffle=False))[2]
    assert item["observation.images.side"].unique().tolist() == [12_000] and item["box"] == BLOB
    batch = first_batch(rb.Pipeline([raw(root)], cameras=[], proprio=True), 4)
    for (_, e, t), state in zip(batch["sample_id"], batch["observation/proprio"], strict=True):
        np.testing.assert_allclose(state[-1], [e / 3, t], rtol=1e-6)


def test_lists_of_any_length_stay_structured(tmp_path):
    draft = Draft(video=False)
    draft.add("boxes", "int64", [-1], lambda e, t: [t] * (e + 1))
    assert json.loads(rb.open_dataset(draft.write(tmp_path))[2].steps["boxes"][1]) == [1, 1, 1]


def test_a_reward_that_is_null_until_the_end(tmp_path):
    draft = Draft(video=False)
    draft.add("next.reward", "float32", [1], lambda e, t: 0.5 if t + 1 == draft.lengths[e] else None, pa.float32())
    items = rb.LeRobotStream(draft.write(tmp_path), [0], shuffle=False)
    assert [item["next.reward"] for item in items] == [None, None, 0.5]


def test_tasks_numbered_from_one_that_no_episode_lists(tmp_path):
    draft = Draft()
    CHANGES["tasks numbered from one"](draft)
    CHANGES["no listed tasks"](draft)
    assert_read_right(rb.open_dataset(draft.write(tmp_path)), draft)


@pytest.mark.parametrize("name", ["nested names", "names by group", "names by place"])
def test_dimension_names_in_any_form(name, tmp_path):
    draft = Draft(video=False)
    CHANGES[name](draft)
    assert open_reader(draft.write(tmp_path)).description.features["action"].names == ("e", "t")


@pytest.mark.parametrize("version", VERSIONS)
def test_tasks_are_those_of_the_table_of_tasks(version, tmp_path):
    draft = Draft(version, video=False)
    draft.tasks[0]["task"] = "lift the bowl"
    draft.tasks[1]["task"] = None
    assert [episode.steps["task"][0] for episode in rb.open_dataset(draft.write(tmp_path))][:2] == [
        b"lift the bowl",
        b"",
    ]
    assert overview(open_reader(tmp_path))["tasks"] == {"lift the bowl": 2, "": 1}


MESSAGES = {
    r"info.json needs features": lambda d: d.info.pop("features"),
    r"info.json: the feature 'action' needs a dtype": lambda d: d.features.update(action=None),
    r"info.json: the feature 'action' needs whole numbers": lambda d: d.features["action"].update(shape=["two"]),
    r"tasks.jsonl needs a task_index and a task": lambda d: d.tasks[0].pop("task"),
    r"episode_000000.parquet, episode 0: .* no column 'task_index'": lambda d: d.columns.pop("task_index"),
}


@pytest.mark.parametrize("words", MESSAGES)
def test_a_message_names_the_file_and_the_key(words, tmp_path):
    draft = Draft("v2.1", video=False)
    MESSAGES[words](draft)
    with pytest.raises(rb.DataError, match=words):
        list(rb.open_dataset(draft.write(tmp_path)))


def test_only_a_dataset_with_a_clock_of_its_own_loses_its_index(tmp_path):
    drafts = [Draft(), Draft(), Draft(video=False), Draft(video=False)]
    clock(0.09)(drafts[1])
    clock(0.09)(drafts[3])
    signatures = [open_reader(draft.write(tmp_path / str(n))).signature for n, draft in enumerate(drafts)]
    assert signatures[0] != signatures[1] and signatures[2] == signatures[3]


def test_a_link_states_what_the_files_hold(tmp_path):
    draft = Draft()
    for name in ("the size before resizing", "stale total_frames", "the last row as the end", "lengths one short"):
        CHANGES[name](draft)
    rb.link(draft.write(tmp_path / "set"), tmp_path / "link")
    info = json.loads((tmp_path / "link/meta/info.json").read_text())
    assert info["total_frames"] == 12 and info["features"][FRONT]["shape"] == [64, 96, 3]
    table = pq.read_table(tmp_path / "link/meta/episodes/chunk-000/file-000.parquet").to_pydict()
    assert table["length"] == [3, 5, 4] and table["dataset_to_index"] == [3, 8, 12]


@pytest.mark.parametrize("version", VERSIONS)
def test_no_odd_value_in_the_metadata_shows_a_python_error(version, tmp_path):
    plain = Draft(version, (2, 1))
    places = [(lambda d: d.info, key) for key in plain.info]
    places += [(lambda d: d.lines[0], key) for key in plain.lines[0] if version == "v2.1"]
    places += [(lambda d, n=name: d.features[n], key) for name in ("action", FRONT) for key in plain.features[name]]
    plain.write(tmp_path)
    refused = 0
    for (holder, key), value in itertools.product(places, [None, -1, 1e30, "x", [], [None], {"a": []}, True]):
        draft = Draft(version, (2, 1))
        draft.cameras = []  # the videos are there already
        holder(draft)[key] = value
        try:
            list(rb.open_dataset(draft.write(tmp_path)))
        except rb.DataError as error:
            assert "Error(" not in str(error) and str(tmp_path) in str(error), (key, value)
            refused += 1
    assert refused


def test_stale_pointers_at_a_url(tmp_path):
    draft = Draft()
    CHANGES["stale file pointers"](draft)
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(draft.write(tmp_path)), url, recursive=True)
    assert_read_right(rb.open_dataset(url), draft)
