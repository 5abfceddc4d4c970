"""LeRobot datasets as a source: of episodes, of mixtures, and of RLDS."""

import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge import octo
from rlds_bridge.cli import main
from support.lerobot_sets import FRONT, WRIST, edit_info, edit_table, make, meta, rows_by_pointers
from support.marked_frames import depth, mark, read_mark, record, state, task
from support.toy_data import SHARED, first_batch, head, needs_shared, python, raw, write

LENGTHS = (5, 1, 8, 4)
GR00T = SHARED / "lerobot/gr00t_pick_place_v2.0"
KINDS = {
    "video": {"cameras": "av1"},
    "small files": {"video_file_mb": 0.003, "data_file_mb": 0.001, "files_per_chunk": 2, "fps": 3.75},
    "images": {"cameras": "images"},
    "v2.1": {"format": "lerobot-v2.1"},
}


@pytest.fixture(scope="module", params=KINDS)
def root(request, tmp_path_factory):
    return make(tmp_path_factory.mktemp("sets") / "marked", val=(2,), **KINDS[request.param])


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return make(tmp_path_factory.mktemp("sets") / "marked", **KINDS["small files"])


@pytest.fixture
def copy(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "copy")


def test_episodes_hold_the_rows_frames_and_metadata(root, tmp_path):
    dataset = rb.open_dataset(root)
    assert [len(episode) for episode in dataset] == list(LENGTHS) and len(rb.open_dataset(root, "val")) == 1
    rewritten = rb.open_dataset(rb.write_rlds(tmp_path / "again", dataset, name="again"))
    for e, episode in [*enumerate(dataset), *enumerate(rewritten)]:
        steps, frames = range(len(episode)), episode.steps["observation"]["images"]["wrist"]
        np.testing.assert_array_equal(episode.steps["observation"]["state"], [state(e, t) for t in steps], strict=True)
        np.testing.assert_array_equal(episode.steps["extra"]["exact"], np.array(steps) / 3, strict=True)
        assert [text.decode() for text in episode.steps["task"]] == [task(e, t) for t in steps]
        assert [read_mark(image) for image in np.asarray(frames[::-1])] == [mark(e, t, 1) for t in steps][::-1]
        assert read_mark(frames[-1]) == mark(e, len(steps) - 1, 1) and frames.encoded(0)[:2] in (b"\xff\xd8", b"\x89P")
        assert episode.metadata == {"success": e % 2 == 0, "who": f"desk {e}".encode()}


def test_reading_imports_neither_lerobot_nor_torch_nor_tensorflow(pristine):
    code = "import sys, rlds_bridge as rb; rb.open_dataset(sys.argv[1])[0].steps['observation']['images']['front'][0]"
    assert python(code + "; print({'lerobot', 'torch', 'tensorflow'} & set(sys.modules))", pristine) == "set()\n"


@needs_shared
@pytest.mark.parametrize("name", ["images_v3.0", "video_v3.0"])
def test_what_lerobot_wrote(name):
    for e, episode in enumerate(rb.open_dataset(SHARED / "lerobot" / name)):
        assert episode.steps["observation"]["state"].tolist() == [[e, t] for t in range(len(episode))]
        assert np.asarray(episode.steps["observation"]["images"]["front"]).shape == (len(episode), 64, 96, 3)


@needs_shared
def test_gr00ts_faults_are_each_named_and_can_be_read_around(tmp_path):
    with pytest.warns(UserWarning) as caught:
        dataset = rb.open_dataset(GR00T)
    (warning,) = caught
    faults = ["total_videos is 2, but there are 5", "total_chunks is 0", "'0:100'", "data_path is", "video_path is"]
    for words in [*faults, "'observation.images.egoview' has no video files"]:
        assert words in str(warning.message)
    with pytest.warns(UserWarning, match="does not match"):
        items = rb.LeRobotStream(GR00T, [4], shuffle=False)
        assert rb.merge([GR00T, GR00T], tmp_path / "out").written == 10
    assert [len(episode) for episode in dataset] == [416, 470, 470, 412, 328] and not dataset.skipped
    frames, merged = dataset[4].steps["observation"]["images"]["ego_view"], rb.open_dataset(tmp_path / "out")[9]
    np.testing.assert_array_equal(
        merged.steps["observation"]["images"]["ego_view"][[0, 255, 327]], frames[[0, 255, 327]]
    )
    np.testing.assert_array_equal(next(iter(items))["observation.images.ego_view"].permute(1, 2, 0) * 255, frames[0])


EPISODES, DATA = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"
DAMAGE = {
    "episode 0: .* task_index 77": lambda root: edit_table(root / DATA, "task_index", 0, 77),
    "episode 3: it has 4 rows, but .* 0 frames": lambda r: edit_table(
        r / EPISODES, f"videos/{FRONT}/from_timestamp", 3, 99.0
    ),
    "file-000.mp4 is missing": lambda root: (root / f"videos/{FRONT}/chunk-000/file-000.mp4").unlink(),
    "file-000.parquet is not a whole Parquet": lambda root: (root / DATA).write_bytes((root / DATA).read_bytes()[:-9]),
    "Git LFS pointer": lambda root: (root / DATA).write_text("version https://git-lfs.github.com/spec/v1\n"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("words", DAMAGE)
def test_pointers_and_totals_are_checked_against_the_rows(words, copy, tmp_path):
    DAMAGE[words](copy)
    for use in (
        lambda: list(rb.open_dataset(copy)),
        lambda: rb.LeRobotStream(copy),
        lambda: rb.merge([copy], tmp_path / "out"),
    ):
        with pytest.raises(rb.DataError, match=words):
            use()
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]
    dataset = rb.open_dataset(copy, skip_bad=True)
    assert len(dataset) >= 1 and len(dataset) + len(dataset.skipped) == 4
    for episode in dataset:
        e = int(episode.steps["episode_index"][0])
        assert read_mark(episode.steps["observation"]["images"]["front"][0]) == mark(e, 0)


def test_a_member_of_a_mixture_beside_rlds(root, tmp_path):
    sources = [raw(root), raw(write(tmp_path))]
    cameras = [rb.Camera("primary", (64, 96)), rb.Camera("wrist", (64, 64))]
    pipeline = rb.Pipeline(sources, cameras=cameras, window=2, goal=rb.Goal(), proprio=True)
    batch = first_batch(pipeline, 74)
    rows = np.flatnonzero(batch["dataset_name"] == "marked")
    assert 30 < len(rows) < 44
    for row in rows:
        _, e, t = batch["sample_id"][row]
        assert [read_mark(image) for image in batch["observation/image_primary"][row]] == [
            mark(e, max(t - 1, 0)),
            mark(e, t),
        ]
        assert read_mark(batch["task/image_wrist"][row]) == mark(e, batch["task/timestep"][row], 1)
        np.testing.assert_array_equal(batch["observation/proprio"][row, 1], state(e, t))
        assert batch["task/language_instruction"][row] == task(e, t)


def test_under_octos_names_and_in_a_spawned_worker(pristine):
    keywords = {
        "name": "marked",
        "data_dir": pristine.parent,
        "image_obs_keys": {"primary": "images/front"},
        "language_key": "task",
    }
    dataset = rb.TorchRLDSDataset(octo.make_interleaved_dataset([keywords], train=True))
    for sample in head(DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn"), 10):
        assert read_mark(sample["observation"]["image_primary"][0]) == mark(*sample["sample_id"][1:].tolist())
    episode = next(iter(octo.make_dataset_from_rlds(**keywords, train=True, shuffle=False)[0]))
    assert episode["observation"]["image_primary"][0].startswith(b"\xff\xd8")


def test_converted_to_rlds_that_tfds_finds_by_name(root, tmp_path):
    assert main(["convert", str(root), str(out := tmp_path / "My Arm" / "2.0.0")]) == 0
    builder = tfds.builder_from_directory(str(out))
    assert (builder.name, str(builder.version), builder.info.splits["val"].num_examples) == ("my_arm", "2.0.0", 1)
    episodes = list(tfds.as_numpy(builder.as_dataset(split="train")))
    assert len(episodes) == 4
    for e, episode in enumerate(episodes):
        assert episode["who"] == f"desk {e}".encode()
        for t, step in enumerate(episode["steps"]):
            assert (step["is_first"], step["is_last"]) == (t == 0, t == LENGTHS[e] - 1)
            assert read_mark(step["observation"]["front"]) == mark(e, t) and step["extra"]["exact"] == t / 3
            assert step["language_instruction"].decode() == task(e, t)
            np.testing.assert_array_equal(step["observation"]["state"], state(e, t))


def test_a_round_trip_keeps_every_number(copy, tmp_path):
    edit_table(copy / DATA, "action", 4, [0, 0, 0])  # a real action, which is no recorder's filler
    rb.convert(copy, tmp_path / "rlds", cameras="png")
    rb.convert(tmp_path / "rlds", tmp_path / "back", cameras="h264")
    assert rows_by_pointers(tmp_path / "back") == rows_by_pointers(copy)
    assert meta(tmp_path / "back")["features"] == meta(copy)["features"] and meta(tmp_path / "back")["fps"] == 3.75
    assert len(rb.TorchRLDSDataset(rb.Pipeline([rb.Source(tmp_path / "rlds", split="train")]))) == sum(LENGTHS)


def test_a_recording_keeps_its_rewards_endings_and_depth_there_and_back(tmp_path):
    rb.convert(record(tmp_path / "log", with_depth=True), tmp_path / "lerobot", cameras="images")
    rb.convert(
        tmp_path / "lerobot", tmp_path / "rlds", success_only=True, rename={FRONT: "observation/image", WRIST: None}
    )
    for e, episode in zip((0, 2), rb.open_dataset(tmp_path / "rlds"), strict=True):
        steps, observation = episode.steps, episode.steps["observation"]
        assert steps["reward"].tolist() == [(t + 1) / 4 for t in range(LENGTHS[e])] and steps["is_terminal"].sum() == 1
        assert sorted(observation) == ["depth", "image", "range", "state"]
        np.testing.assert_array_equal(observation["depth"][1], depth(e, 1), strict=True)
        np.testing.assert_array_equal(observation["range"][1], depth(e, 1) / np.float32(1000), strict=True)


def test_names_that_overlap_and_shapes_that_put_channels_first(tmp_path):
    root = make(tmp_path / "odd", (2,), rename={"extra.exact": "action.exact"})
    features = meta(root)["features"]
    edit_info(root, features={**features, FRONT: {**features[FRONT], "shape": [3, 64, 96]}})
    (episode,) = rb.open_dataset(root)
    assert episode.steps["action"].shape == (2, 3) and episode.steps["action.exact"].tolist() == [0, 1 / 3]
    assert episode.steps["observation"]["images"]["front"].shape == (2, 64, 96, 3)


def test_conversions_that_make_no_sense_are_refused(pristine, tmp_path):
    for options, words in [
        ({"format": "lerobot-v2.1"}, "merge"),
        ({"cameras": "av1"}, "jpeg, png"),
        ({"name": "9"}, "letter"),
    ]:
        with pytest.raises(rb.ConfigError, match=words):
            rb.convert(pristine, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
