"""When an index is used again, in whole or in part, and when it must not be."""

import gc
import json
import os
import pickle
import shutil
import warnings

import numpy as np
import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge import octo
from rlds_bridge.cli import main
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.formats.mp4 import video
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.index.columns import RecipeColumns
from rlds_bridge.recipes.catalogue import in_variant
from rlds_logger import EpisodeLogger
from support.lerobot_sets import make
from support.toy_data import ROOT, assert_same, episode, first_batch, head, ids, raw, write

pytestmark = pytest.mark.filterwarnings("ignore:.*does not vary", "ignore:.*fork")


@pytest.fixture
def reads(monkeypatch, own_cache):
    """The number of each episode that any shard reads."""
    numbers = []
    for kind in (TFRecordShard, ParquetShard):

        def counted(shard, record, schema, read=kind.read):
            numbers.append(shard.first + record)
            return read(shard, record, schema)

        monkeypatch.setattr(kind, "read", counted)
    return numbers


def record(folder, numbers):
    with EpisodeLogger(folder, rate=10) as logger:
        for number in numbers:
            observation = {"image": np.full((8, 8, 3), 20 * number, np.uint8)}
            logger.reset(observation, instruction=f"task {number}")
            for t in range(number + 2):
                logger.step(np.float32([number, t + 1]), observation)
            logger.end_episode()


def one_pass(path, **options):
    return rb.NumpyDataset(rb.Pipeline(rb.Source(path, split="train", **options)), repeat=False)


def test_a_grown_recording_indexes_only_its_new_episodes(tmp_path, own_cache, reads, monkeypatch):
    for numbers in ([0, 1, 2], [3], [4, 5]):
        record(tmp_path / "log", numbers)
        reads.clear()
        samples = list(one_pass(tmp_path / "log"))
        assert sorted(reads) == numbers
        assert len(list(own_cache.glob("*/*/index.json"))) == 1
    monkeypatch.setenv("RLDS_BRIDGE_CACHE", str(tmp_path / "other"))
    assert_same(samples, list(one_pass(tmp_path / "log")))


def test_an_index_in_use_outlives_the_one_that_supersedes_it(tmp_path, own_cache):
    record(tmp_path / "log", [0, 1])
    training = rb.TorchRLDSDataset(rb.Pipeline(raw(tmp_path / "log", split="train")), repeat=False)
    expected = ids(training)
    record(tmp_path / "log", [2])
    one_pass(tmp_path / "log")
    assert main(["index", str(tmp_path / "log"), "--rebuild"]) == 0
    assert ids(DataLoader(training, 2, num_workers=1, multiprocessing_context="spawn")) == expected
    del training
    gc.collect()
    assert main(["index", str(tmp_path / "log"), "--rebuild"]) == 0
    assert len(list(own_cache.glob("*/*/index.json"))) == 1


def test_a_pickle_that_outlived_its_index_says_what_to_do(tmp_path, own_cache):
    record(tmp_path / "log", [0, 1])
    saved = pickle.dumps(one_pass(tmp_path / "log"))
    gc.collect()
    record(tmp_path / "log", [2])
    one_pass(tmp_path / "log")
    with pytest.raises(rb.DataError, match="Make the dataset again"):
        pickle.loads(saved)


def test_a_published_index_does_not_silently_override_a_change_that_was_noticed(tmp_path, own_cache):
    folder = write(tmp_path)
    assert main(["index", str(folder), "--publish"]) == 0
    os.utime(next(folder.glob("*tfrecord*")), (1, 1))
    with pytest.warns(UserWarning, match="modified since.*--rebuild"):
        one_pass(folder)


def test_another_list_of_bad_episodes_reads_only_their_shards(tmp_path, reads):
    folder = write(tmp_path, [3] * 6, val=(), shard_bytes=1)
    one_pass(folder)
    entry = {"name": "toy", "path": str(folder), "total": 6, "episodes": {"train": [2]}}
    (tmp_path / "bad.json").write_text(json.dumps({"version": 1, "datasets": [entry]}))
    reads.clear()
    assert {e for _, e, _ in ids(one_pass(folder, exclude=tmp_path / "bad.json"))} == {0, 1, 3, 4, 5}
    assert reads == []


def test_lerobot_streams_of_other_episodes_share_their_rows(tmp_path, reads):
    root = make(tmp_path / "set", data_file_mb=1e-6)
    reads.clear()
    parts = [list(rb.LeRobotStream(root, episodes, shuffle=False)) for episodes in ([0, 1], [2, 3])]
    assert_same(list(rb.LeRobotStream(root, shuffle=False)), parts[0] + parts[1])
    assert sorted(reads) == [0, 1, 2, 3]


def test_streaming_parses_no_video_table(tmp_path, monkeypatch):
    root = make(tmp_path / "set")
    expected = list(rb.LeRobotStream(root))
    monkeypatch.setattr(video, "read_track", lambda path: pytest.fail(f"{path} was parsed"))
    assert_same(list(rb.LeRobotStream(root)), expected)


def test_one_pass_serves_the_typed_api_and_octos_for_a_filtered_dataset(tmp_path, reads):
    def kuka(number):
        action = {"world_vector": np.full((3, 3), number, np.float32), "rotation_delta": np.zeros((3, 3), np.float32)}
        action["gripper_closedness_action"] = np.zeros((3, 1), np.float32)
        observation = {
            "image": np.zeros((3, 8, 8, 3), np.uint8),
            "side_image": np.zeros((3, 8, 8, 3), np.uint8),
            "clip_function_input/base_pose_tool_reached": np.zeros((3, 7), np.float32),
            "gripper_closed": np.zeros((3, 1), np.float32),
        }
        return rb.Episode({"action": action, "observation": observation}, {"success": number < 2})

    rb.write_rlds(tmp_path / "kuka", {"train": map(kuka, range(4)), "val": [kuka(0)]}, name="kuka")
    assert main(["index", str(tmp_path / "kuka")]) == 0
    reads.clear()
    typed = rb.NumpyDataset(rb.Pipeline(tmp_path / "kuka"), repeat=False)
    theirs = octo.make_single_dataset(octo.make_oxe_dataset_kwargs("kuka", tmp_path, load_proprio=True), train=True)
    assert reads == []
    assert [{e for _, e, _ in ids(dataset)} for dataset in (typed, theirs)] == [{0, 1}, {0, 1, 2, 3}]
    assert typed.statistics["kuka"].action.max[0] == 1 and theirs.dataset_statistics["action"]["max"][0] == 3
    keywords = octo.make_oxe_dataset_kwargs("kuka", tmp_path)
    for change in ({"version": 1}, {"image_obs_keys": {"primary": "image", "side": "side_image"}}):
        assert {e for _, e, _ in ids(octo.make_single_dataset(keywords | change, train=True))} == {0, 1, 2, 3}


def test_what_the_hash_cannot_see_is_not_reused_in_silence(tmp_path):
    folder = write(tmp_path)
    labels = tmp_path / "labels.json"

    def episodes(wanted, version=None):
        labels.write_text(json.dumps(wanted))
        recipe = rb.Recipe(keep=lambda e: len(e) in json.loads(labels.read_text()), version=version)
        return {
            e for _, e, _ in ids(rb.NumpyDataset(rb.Pipeline(raw(folder, recipe=recipe), cameras=[]), repeat=False))
        }

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert episodes([5]) == {0}
        assert [episodes([3], 1), episodes([3], 1), episodes([7], 2)] == [{1}, {1}, {2}]
    with pytest.warns(UserWarning, match=r"uses `read_text`.*Recipe\(version=1\)"):
        episodes([3])


def test_the_keys_of_built_in_recipes_never_change():
    """A new key makes every user read that dataset again. Change one only for a recipe whose results changed."""
    keys = {
        f"{name} {variant}": RecipeColumns(in_variant(recipe, variant)).fingerprint().digest[:8]
        for name, recipe in rb.RECIPES.items()
        for variant in ("octo", "openvla")
    }
    saved = json.loads((ROOT / "tests/data/recipe-keys.json").read_text())
    new = {name: key for name, key in keys.items() if name not in saved}
    assert not new, f"Add these to tests/data/recipe-keys.json: {json.dumps(new)}"
    assert keys == saved


@pytest.mark.parametrize("name", ["rlds", "lerobot"])
def test_a_published_index_of_version_2_is_still_found(tmp_path, reads, name):
    """Whatever is renamed, the data and the inferred recipe keep their key, and the rows keep their meaning."""
    folder = shutil.copytree(ROOT / "tests/data/index-version-2" / name, tmp_path / name)
    samples = list(one_pass(folder))
    assert reads == []
    shutil.rmtree(folder / "rlds_bridge_index")
    assert main(["index", str(folder), "--rebuild"]) == 0
    assert_same(list(one_pass(folder)), samples)


@pytest.mark.parametrize("kind", ["rlds", "av1", "removed"])
@pytest.mark.parametrize("workers", [0, 1])
def test_data_replaced_under_an_open_loader_raises(tmp_path, kind, workers):
    def build(numbers):
        shutil.rmtree(tmp_path / "source", ignore_errors=True)
        path = rb.write_rlds(tmp_path / "source", [episode(n, 4, side=64) for n in numbers], name="toy")
        if kind == "av1":
            rb.convert(path, path := tmp_path / "videos", fps=5, overwrite=True)
        return path

    dataset = rb.TorchRLDSDataset(rb.Pipeline(raw(build([1, 2]), skip_bad=True)), batch_size=2)
    head(dataset, 1)
    build([2, 1])
    if kind == "removed":
        shutil.rmtree(tmp_path / "source")
    with pytest.raises(rb.DataError, match="was (changed or replaced|removed) while in use"):
        head(DataLoader(dataset, None, num_workers=workers), 1)


def test_a_transform_may_edit_depth_in_some_episodes_only(tmp_path):
    depth = np.random.default_rng(0).integers(1, 5000, (2, 3, 6, 5), np.uint16)
    episodes = [rb.Episode({"action": np.arange(3.0) + n, "depth": depth[n]}) for n in range(2)]

    def zero_the_second(episode):
        episode.steps["depth"][episode.steps["action"] == 3] = 0
        return episode

    recipe = rb.Recipe(depth={"primary": "depth"}, transform=zero_the_second)
    source = raw(rb.write_rlds(tmp_path, episodes, name="toy"), recipe=recipe, split="train")
    batch = first_batch(rb.Pipeline(source, cameras=[], depth="primary"), repeat=False, shuffle=False)
    depth[1, 2] = 0
    np.testing.assert_array_equal(batch["observation/depth_primary"], depth.reshape(6, 1, 6, 5))
