import errno
import gc
import json
import os
import re
import shutil
import sys
import threading
import time
import types

import gymnasium
import numpy as np
import pytest
import torch
from dm_env import specs

import rlds_bridge as rb
from rlds_bridge.core import codecs
from rlds_bridge.formats.registry import open_reader
from rlds_logger import EpisodeLogger, RecordingError, assembly
from support.recording import files, observation, record, stored
from support.tfds_oracle import F, assert_episode, read_with_tfds
from support.toy_data import ROOT, SHARED, first_batch, ids, needs_shared, python, raw, write

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")


def only_episode(folder):
    (ours,), (theirs,) = rb.open_dataset(folder), read_with_tfds(folder)
    assert_episode(ours, theirs)
    return ours


def test_everything_a_robot_gives_comes_back(tmp_path):
    rng = np.random.default_rng(0)
    seen = {
        "cameras": {"front": np.full((16, 24, 3), 77, np.uint8), "mask": rng.integers(0, 256, (5, 5, 1), np.uint8)},
        "depth_mm": rng.integers(0, 2**16, (6, 7, 1), np.uint16),
        "depth_m": rng.random((6, 7, 1), np.float32),
        "depth_flat": rng.integers(0, 2**16, (40, 50), np.uint16),
        "joints": [0.1, 0.2],
        "force": torch.tensor([1.0, 2.0], requires_grad=True),
        "contact": True,
        "mode": "free",
    }
    before = time.time()
    with EpisodeLogger(tmp_path, "robot", rate=7.5, instruction="größe") as logger:
        logger.reset(seen, metadata={"pedal": 3}, episode_metadata={"operator": "left desk"})
        logger.step({"arm": np.ones(2, np.float32), "grip": 1}, seen, 0.5)
        logger.step({"arm": [3, 4], "grip": 0}, seen, instruction="stop", metadata={"pedal": 4}, timestamp=1234.5678901)
        logger.end_episode(success=True)
    episode = only_episode(tmp_path)
    steps, got = episode.steps, episode.steps["observation"]
    assert (
        got["cameras"]["front"].encoded(0).startswith(b"\xff\xd8")
        and np.abs(got["cameras"]["front"][0] - 77.0).max() <= 1
    )
    for key in ("depth_mm", "depth_m", "depth_flat", "joints", "contact"):
        np.testing.assert_array_equal(got[key][2], seen[key], strict=True)
    np.testing.assert_array_equal(got["cameras"]["mask"][1], seen["cameras"]["mask"])
    assert (got["force"][0].tolist(), got["mode"][0]) == ([1, 2], b"free")
    assert steps["action"]["arm"].tolist() == [[1, 1], [3, 4], [0, 0]]
    assert steps["language_instruction"].tolist() == ["größe".encode()] * 2 + [b"stop"]
    assert steps["pedal"].tolist() == [3, 3, 4]
    assert (
        before <= steps["timestamp"][0] <= steps["timestamp"][1] <= time.time()
        and steps["timestamp"][2] == 1234.5678901
    )
    assert episode.metadata == {"episode_metadata": {"operator": b"left desk", "success": True, "recovered": False}}
    assert json.loads((tmp_path / "recording.json").read_text()) == {"version": 1, "rate": 7.5, "recovered": {}}


def test_buffers_are_copied_and_png_is_exact(tmp_path):
    frame, action = np.random.default_rng(0).integers(0, 100, (9, 9, 3), np.uint8), torch.zeros(2)
    original = frame.copy()
    with EpisodeLogger(tmp_path, image_format="png") as logger:
        logger.reset(frame[..., ::-1])
        for _ in range(20):
            frame += 1
            logger.step(action.add_(1), frame[..., ::-1])
    steps = only_episode(tmp_path).steps
    np.testing.assert_array_equal(steps["observation"], original[..., ::-1] + np.arange(21)[:, None, None, None])
    assert steps["action"][:, 0].tolist() == [*range(1, 21), 0]


DECLARED = {
    "gymnasium": (
        gymnasium.spaces.Dict(
            x=gymnasium.spaces.Box(-9, 9, (2,)), image=gymnasium.spaces.Box(0, 255, (4, 4, 3), np.uint8)
        ),
        gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(3), gymnasium.spaces.Text(9)]),
    ),
    "dm_env": (
        {"x": specs.Array((2,), np.float32), "image": specs.Array((4, 4, 3), np.uint8)},
        (specs.DiscreteArray(3, np.int64), specs.StringArray(())),
    ),
    "tfds": (
        F.FeaturesDict({"x": F.Tensor(shape=(2,), dtype=np.float32), "image": F.Image(shape=(4, 4, 3))}),
        {"0": np.int64, "1": F.Text()},
    ),
}


@pytest.mark.parametrize("library", DECLARED)
def test_declared_schemas(tmp_path, library):
    seen = {"x": [1, 2], "image": np.zeros((4, 4, 3), np.uint8)}
    options = {"episode_metadata_spec": {"score": np.float32}, "step_metadata_spec": {"objects": F.Sequence(F.Text())}}
    with EpisodeLogger(
        tmp_path, observation_spec=DECLARED[library][0], action_spec=DECLARED[library][1], **options
    ) as logger:
        with pytest.raises(rb.DataError, match="observation/x"):
            logger.reset({**seen, "x": [1]})
        logger.reset(seen)
        logger.step((2, "go"), seen, metadata={"objects": ["cup", "lid"]})
        logger.set_episode_metadata(score=3)
    episode = only_episode(tmp_path)
    assert episode.steps["observation"]["x"].dtype == np.float32
    assert (episode.steps["action"]["0"].tolist(), episode.steps["action"]["1"].tolist()) == ([2, 0], [b"go", b""])
    assert [row.tolist() for row in episode.steps["objects"]] == [[], [b"cup", b"lid"]]
    assert episode.metadata["episode_metadata"]["score"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.zeros(3)}, r"'action': expected shape \(2,\), found \(3,\)"),
        ({"action": None}, "'action'"),
        ({"action": ["a", "b"]}, "'action': expected float32"),
        ({"action": [1, [2]]}, "'action'"),
        ({"action": {"arm": 1}}, "'action'.*found a dict"),
        ({"observation": {**observation(0, 0), "image": np.zeros((8, 8, 3))}}, "'observation/image': expected uint8"),
        ({"observation": {**observation(0, 0), "imgae": 1}}, "'observation/imgae'.*Did you mean 'image'"),
        ({"observation": {"state": [0, 0]}}, "'observation/image' is missing"),
        ({"observation": [1, 2]}, "'observation': expected a dict"),
        ({"reward": [1, 2]}, "'reward'"),
        ({"discount": "1"}, "'discount'"),
        ({"metadata": {"pedal": 1}}, "'pedal' is not in the schema"),
        ({"episode_metadata": {"sucess": True}}, "Did you mean 'success'"),
        ({"episode_metadata": {"success": 0.5}}, "success"),
        ({"instruction": 3}, "language_instruction"),
    ],
)
def test_a_bad_value_is_refused_and_the_episode_goes_on(tmp_path, change, message):
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 0, 1)
        good = {"action": [0, 1.5], "observation": observation(0, 2)}
        with pytest.raises(rb.DataError, match=message):
            logger.step(**{**good, "terminated": True, **change})
        logger.step(**good)
    assert stored(tmp_path) == [(0, 2, False, False)]


def test_resets_discards_and_undo_leave_nothing(tmp_path):
    with EpisodeLogger(tmp_path) as logger:
        logger.reset({"another": 1.0})
        logger.reset(observation(0, 0))
        record(logger, 0, 3)
        logger.discard()
        record(logger, 1, 3, terminated=True)
        assert logger.undo() and not logger.undo()
        logger.reset(observation(2, 0))
    assert not list(tmp_path.iterdir())
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 3, 2)
    before = files(tmp_path)
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 4, 2, truncated=True)
        assert logger.undo() and not logger.undo()
    assert files(tmp_path) == before


def test_tfds_loads_the_folder_while_recording_goes_on(tmp_path):
    stop, counts = threading.Event(), []
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 0, 1, terminated=True)
        record(logger, 1, 1, terminated=True)
        logger.flush()

        def operate():
            while not stop.wait(0.02):
                record(logger, logger.episodes, 1, terminated=True)

        (thread := threading.Thread(target=operate)).start()
        try:
            counts = [len(read_with_tfds(tmp_path, "train[-2:]" if n else "train")) for n in range(6)]
        finally:
            stop.set(), thread.join()
    assert counts[1:] == [2] * 5 and len(stored(tmp_path)) == logger.episodes


@pytest.mark.parametrize(
    ("seen", "action", "message"),
    [
        (
            {"state": np.zeros(3), "image": observation(0, 0)["image"]},
            [0, 0],
            r"observation/state: the folder has .*\(2,\).*\(3,\)",
        ),
        ({"state": np.zeros(2)}, [0, 0], "observation/image: the folder has ImageSpec.*nothing"),
        (observation(0, 0), [0, 0, 0], r"action: the folder has .*\(2,\).*\(3,\)"),
    ],
)
def test_a_different_schema_is_refused_with_the_difference(tmp_path, seen, action, message):
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 0, 1)
    before = files(tmp_path)
    with EpisodeLogger(tmp_path) as logger, pytest.raises(rb.DataError, match=message):
        logger.reset(seen)
        logger.step(action, seen)
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "other"}, "holds the dataset 'recording'"),
        ({"rate": 10}, "recorded at 30"),
        (
            {"observation_spec": {"state": specs.Array((2,), np.int32)}, "action_spec": specs.Array((2,), np.float32)},
            "int32",
        ),
    ],
)
def test_other_mismatches_are_refused_on_opening(tmp_path, options, message):
    with EpisodeLogger(tmp_path, rate=30) as logger:
        record(logger, 0, 1)
    with pytest.raises(rb.BridgeError, match=message):
        EpisodeLogger(tmp_path, **options)
    EpisodeLogger(tmp_path).close()  # the lock was given back


@needs_shared
def test_appending_to_a_folder_of_oxe_envlogger(tmp_path):
    folder = shutil.copytree(SHARED / "rlds/oxe_envlogger_clean", tmp_path / "logs", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    seen = {"state": [7.0, 0.0], "image_primary": np.zeros((64, 64, 3), np.uint8)}
    with EpisodeLogger(folder, "teleop", instruction="again") as logger:
        logger.reset(seen)
        logger.step([1.0, 2.0], seen, 1, terminated=True)
        assert logger.episodes == 4
    episodes = read_with_tfds(folder)
    assert [e["steps"][0]["observation"]["state"][0] for e in episodes] == [0, 1, 2, 7]
    assert episodes[3]["steps"][0]["language_text"] == b"again"


def test_a_second_writer_is_refused(tmp_path):
    with EpisodeLogger(tmp_path):
        with pytest.raises(RecordingError, match="another recorder"):
            EpisodeLogger(tmp_path)
        code = "import sys, rlds_logger.cli as c; sys.stderr = sys.stdout; print(c.main(['recover', sys.argv[1]]))"
        assert python(code, tmp_path).endswith("choose another folder.\n1\n")


def test_garbage_collection_saves_the_episode(tmp_path):
    logger = EpisodeLogger(tmp_path)
    logger.cycle = logger
    record(logger, 0, 2)
    del logger
    gc.collect()
    deadline = time.monotonic() + 20  # a background thread may have been the one to collect it
    while not stored(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert stored(tmp_path) == [(0, 2, False, False)]


def test_a_slow_encoder_holds_the_loop_up_and_drops_nothing(tmp_path, monkeypatch):
    encode = codecs.encode
    monkeypatch.setattr(codecs, "encode", lambda *arguments: time.sleep(0.004) or encode(*arguments))
    with EpisodeLogger(tmp_path) as logger, pytest.warns(UserWarning, match="no frame is dropped"):
        record(logger, 0, 200)
    assert stored(tmp_path) == [(0, 200, False, False)]


def test_no_step_is_accepted_once_the_journal_is_as_far_behind_as_the_manual_says(tmp_path, monkeypatch):
    (promised,) = re.findall(r"all but the last ([\d.]+) s", (ROOT / "docs/recording.md").read_text())
    encode = codecs.encode
    resume = threading.Event()
    monkeypatch.setattr(codecs, "encode", lambda *arguments: resume.wait(20) and encode(*arguments))
    with EpisodeLogger(tmp_path) as logger:
        record(logger, 0, 1)
        time.sleep(float(promised))
        threading.Timer(0.2, resume.set).start()
        logger.step([0, 1.5], observation(0, 2))
        assert resume.is_set()
    assert stored(tmp_path) == [(0, 2, False, False)]


def test_a_background_failure_surfaces_on_the_next_call(tmp_path, monkeypatch):
    def full(*_):
        failed.set()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    failed, logger = threading.Event(), EpisodeLogger(tmp_path)
    record(logger, 0, 2, terminated=True)
    record(logger, 1, 2)
    logger.flush()
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        logger.step([1, 2.5], observation(1, 3))
        assert failed.wait(20)
        time.sleep(0.2)
    with pytest.raises(RecordingError, match=r"No space left.*rlds-logger recover"):
        logger.step([1, 3.5], observation(1, 4))
    logger.close()
    assert stored(tmp_path) == [(0, 2, True, False)]
    with pytest.warns(UserWarning, match="1 partial"):
        EpisodeLogger(tmp_path).close()
    assert stored(tmp_path)[1:] == [(1, 2, False, True)]


def test_an_episode_near_the_size_limit_is_continued(tmp_path, monkeypatch):
    monkeypatch.setattr(assembly, "RECORD_LIMIT", 9000)
    with EpisodeLogger(tmp_path) as logger, pytest.warns(UserWarning, match="2 GB"):
        record(logger, 0, 30, terminated=True, episode_metadata={"success": True})
        logger.flush()
        episodes = read_with_tfds(tmp_path)
        rb.merge([tmp_path, tmp_path], merged := tmp_path.with_name("parts"))
        assert logger.undo()
    assert open_reader(merged).parts == {"train": list(range(2 * len(episodes)))}
    assert len(episodes) > 2 and not stored(tmp_path)
    assert [step["action"][1] for e in episodes for step in e["steps"][:-1]] == [t + 0.5 for t in range(30)]
    assert [e["steps"][-1]["is_terminal"] for e in episodes] == [False] * (len(episodes) - 1) + [True]
    for e in episodes:
        assert e["episode_metadata"]["success"] and e["steps"][0]["is_first"] and e["steps"][-1]["is_last"]
        assert all(step["observation"]["state"][1] + 0.5 == step["action"][1] for step in e["steps"][:-1])


def test_a_recording_trains_with_no_recipe_alone_or_mixed(tmp_path):
    with EpisodeLogger(tmp_path / "mine", "kuka", instruction="move") as logger:
        for take in range(3):
            record(logger, take, 4)
    alone = rb.TorchRLDSDataset(rb.Pipeline(tmp_path / "mine"), repeat=False)
    assert sorted(ids(alone)) == [(0, e, t) for e in range(3) for t in range(4)]  # never the actionless last step
    batch = first_batch(
        rb.Pipeline([raw(tmp_path / "mine"), write(tmp_path)], proprio=True, action_dim=3, proprio_dim=3)
    )
    mine = batch["dataset_name"] == "kuka"
    assert (batch["action"][mine, 0, 0, 1] == batch["observation/proprio"][mine, 0, 1] + 0.5).all()
    assert set(batch["task/language_instruction"][mine]) == {"move"} and not mine.all()


def test_the_rlds_package_transforms_a_recording(tmp_path, monkeypatch):
    class Absent(types.ModuleType):  # `import rlds` needs reverb, which these transformations do not use
        def __getattr__(self, name):
            if name.startswith("__"):
                raise AttributeError(name)
            return object if name[0].isupper() else self

    monkeypatch.setitem(sys.modules, "reverb", Absent("reverb"))
    rlds = pytest.importorskip("rlds")
    import tensorflow_datasets as tfds

    with EpisodeLogger(tmp_path) as logger:
        record(logger, 0, 4, terminated=True)
    (episode,) = tfds.builder_from_directory(str(tmp_path)).as_dataset(split="train")
    steps, transformations = episode[rlds.STEPS], rlds.transformations
    assert transformations.episode_length(steps) == 5
    assert transformations.sum_dataset(steps, lambda step: step[rlds.REWARD]) == 6
    assert transformations.final_step(steps)[rlds.IS_TERMINAL]
    pairs = transformations.batch(steps, size=2, shift=1, drop_remainder=True)
    assert [pair[rlds.OBSERVATION]["state"][:, 1].numpy().tolist() for pair in pairs] == [[t, t + 1] for t in range(4)]


def test_importing_and_recording_load_nothing_heavy(tmp_path):
    code = """
import sys
from rlds_logger import *
with EpisodeLogger(sys.argv[1]) as logger:
    logger.reset(0.0), logger.step(0.0, 1.0)
print([name for name in ("torch", "tensorflow", "tensorflow_datasets", "numba", "gymnasium") if name in sys.modules])
"""
    assert python(code, tmp_path) == "[]\n"
