"""What real cameras, clocks and operators give a recorder."""

import json
import os
import warnings

import numpy as np
import pytest
import simplejpeg

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.storage import writing
from rlds_logger import EpisodeLogger, recover
from support.lerobot_sets import meta
from support.marked_frames import picture, read_mark
from support.tfds_oracle import read_with_tfds
from support.toy_data import python

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")


def jpeg(number, size=(64, 96)):
    return simplejpeg.encode_jpeg(np.ascontiguousarray(picture(number, size)), 90)


def take(logger, observations, **last):
    logger.reset(observations[0])
    for t, observation in enumerate(observations[1:], 1):
        logger.step(np.float32([t]), observation, **(last if t == len(observations) - 1 else {}))


def camera(folder, key="top"):
    return rb.open_dataset(folder)[0].steps["observation"][key]


def metadata(folder, key):
    return [episode["episode_metadata"][key] for episode in read_with_tfds(folder)]


def findings(folder, capsys):
    capsys.readouterr()
    main(["verify", str(folder), "--json"])
    return {found["kind"]: found for found in json.loads(capsys.readouterr().out)["datasets"][0]["findings"]}


def test_jpeg_bytes_are_stored_as_they_come(tmp_path):
    forms = [jpeg(0), bytearray(jpeg(1)), np.frombuffer(jpeg(2), np.uint8)[:, None], memoryview(jpeg(3) + bytes(5000))]
    with EpisodeLogger(tmp_path, bgr=True, jpeg_quality=10) as logger:
        take(logger, [{"top": form} for form in forms])
        with pytest.raises(rb.DataError, match=r"'observation/top': expected uint8 of shape \(64, 96, 3\)"):
            logger.step([0], {"top": jpeg(0, (32, 32))})
    assert camera(tmp_path).all_encoded() == [jpeg(t) for t in range(4)]
    assert [read_mark(step["observation"]["top"]) for step in read_with_tfds(tmp_path)[0]["steps"]] == [0, 1, 2, 3]


@pytest.mark.parametrize("image_format", ["jpeg", "png"])
def test_bgr_is_stored_as_rgb(image_format, tmp_path):
    with EpisodeLogger(tmp_path, bgr=["top"], image_format=image_format) as logger:
        take(logger, [{"top": picture(t)[..., ::-1], "wrist": picture(t)} for t in range(2)])
    assert read_mark(camera(tmp_path)[1]) == read_mark(camera(tmp_path, "wrist")[1]) == 1
    with EpisodeLogger(tmp_path / "other", bgr=["tpo"]) as logger, pytest.raises(rb.ConfigError, match="'tpo'"):
        logger.reset({"top": picture(0)})


def test_the_quality_is_the_one_asked_for(tmp_path):
    image = np.ascontiguousarray(picture(5))
    with EpisodeLogger(tmp_path, jpeg_quality=60) as logger:
        take(logger, [{"top": image}] * 2)
    assert camera(tmp_path).encoded(0) == simplejpeg.encode_jpeg(image, 60, "RGB", "420")


@pytest.mark.parametrize("image_format", ["jpeg", "png"])
def test_a_missing_frame_is_marked_and_its_action_kept(image_format, tmp_path, capsys):
    frames = [picture(0), None, jpeg(2)[:300], picture(3), b"", picture(5)]
    depths = [np.ones((32, 32), np.uint16), None] * 3
    with EpisodeLogger(log := tmp_path / "log", image_format=image_format) as logger:
        with pytest.raises(rb.DataError, match="wait for its first frame"):
            logger.reset({"top": None, "depth": depths[0]})
        with pytest.warns(UserWarning, match="gave no whole frame"):
            take(logger, [{"top": frame, "depth": depth} for frame, depth in zip(frames, depths, strict=True)])
    with EpisodeLogger(log) as logger, pytest.warns(UserWarning, match="gave no whole frame"):
        take(logger, [{"top": None, "depth": None}] * 2)
    expected = [False, True, True, False, True, False]
    steps = read_with_tfds(log)[0]["steps"]
    assert [not step["observation"]["top"].any() for step in steps] == expected
    assert [step["action"][0] for step in steps[:-1]] == [1, 2, 3, 4, 5]
    rb.edit(log, delete=1, resize={"top": 32})
    assert camera(log).missing.tolist() == expected
    assert "3 of 6 steps" in findings(log, capsys)["missing"]["text"]
    samples = rb.MapDataset(rb.Pipeline([rb.Source(log, split="train")], cameras=[rb.Camera("primary", (32, 32))]))
    shown = {int(own["sample_id"][2]): own["observation"]["pad_mask_dict"]["image_primary"][0] for own in samples}
    assert [not shown[t] for t in range(5)] == expected[:-1]


@pytest.mark.parametrize("shape", [(8200, 8200, 1), (1, 70000, 3)])
def test_a_frame_that_could_not_be_read_back_is_refused(shape, tmp_path):
    with EpisodeLogger(tmp_path) as logger, pytest.raises(rb.DataError, match="past the limit|cannot be a JPEG"):
        logger.reset({"top": np.zeros(shape, np.uint8)})


def test_the_last_shard_that_tfds_can_number_is_the_last(tmp_path):
    with EpisodeLogger(tmp_path) as logger:
        take(logger, [0.0, 1.0])
    info = json.loads((tmp_path / "dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] = ["1"] * 99_998
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    with EpisodeLogger(tmp_path) as logger:
        take(logger, [2.0, 3.0], terminated=True)
        with pytest.raises(rb.ConfigError, match="the most that TFDS can number"):
            logger.reset(0.0)
    assert rb.open_dataset(tmp_path, "train[-1:]")[0].steps["observation"].tolist() == [2, 3]


def test_success_is_set_after_the_end(tmp_path):
    with EpisodeLogger(tmp_path, episode_metadata_spec={"note": str}) as logger:
        take(logger, [0.0, 1.0], terminated=True)
        logger.end_episode(success=True, note="well done")
        take(logger, [0.0, 1.0], terminated=True)
        logger.reset(0.0)
        logger.set_last_episode_metadata(success=True)
        take(logger, [0.0, 1.0], terminated=True)
        take(logger, [0.0, 1.0], terminated=True)
        logger.undo()
        with pytest.warns(UserWarning, match="none gets success"):
            logger.end_episode(success=True)
    assert metadata(tmp_path, "success") == [True, True, False]
    assert metadata(tmp_path, "note") == [b"well done", b"", b""]
    payload = sum(path.stat().st_size - 16 for path in tmp_path.glob("*.tfrecord-*"))
    assert json.loads((tmp_path / "dataset_info.json").read_text())["splits"][0]["numBytes"] == str(payload)


KILLED_WITH_NEW_KEYS = """
import os, sys, numpy as np
from rlds_logger import EpisodeLogger
logger = EpisodeLogger(sys.argv[1], episode_metadata_spec={"grade": float}, robot="so101")
logger.reset(0.0, episode_metadata={"operator": "b", "cups": 3})
logger.step(np.float32([1]), 1.0, episode_metadata={"grade": 4.5})
logger.flush()
os._exit(0)
"""


def test_a_folder_gains_metadata_keys(tmp_path):
    log = tmp_path / "log"
    with EpisodeLogger(log) as logger:
        take(logger, [0.0, 1.0])
    first = (log / "recording-train.tfrecord-00000").read_bytes()
    python(KILLED_WITH_NEW_KEYS, log)
    assert recover(log).partial == 1
    with EpisodeLogger(log) as logger:
        take(logger, [0.0, 1.0])
    assert (log / "recording-train.tfrecord-00000").read_bytes() == first
    assert metadata(log, "operator") == [b"", b"b", b""]
    assert metadata(log, "grade") == [np.finfo(np.float32).min, 4.5, 0]
    assert [episode.metadata["episode_metadata"]["cups"] for episode in rb.open_dataset(log)] == metadata(log, "cups")
    with EpisodeLogger(tmp_path / "new") as logger:
        logger.reset(0.0, episode_metadata={"operator": "c", "cups": 1, "grade": np.float32(1)})
        logger.step(np.float32([1]), 1.0)
    rb.merge([tmp_path / "new", log], tmp_path / "merged")
    assert metadata(tmp_path / "merged", "operator") == [b"c", b"", b"b", b""]


@pytest.mark.parametrize(
    ("start", "period", "kind", "words"),
    [
        (1.7e12, 33, "clock", "may be milliseconds"),
        (1.7e9, 1 / 15, "rate", "ran at 15 Hz"),
        (1.7e9, 1 / 45, "rate", "ran at 45 Hz"),
        (0, 33, "rate", "ran at 0.0303 Hz"),
        (1.7e9, 1 / 28, None, None),
        (1.7e9, 1e-3, None, None),
    ],
)
def test_odd_timestamps_are_reported_once_and_by_verify(start, period, kind, words, tmp_path, capsys):
    with warnings.catch_warnings(record=True) as caught, EpisodeLogger(tmp_path, rate=30) as logger:
        warnings.filterwarnings("always", ".*timestamp")
        logger.reset(0.0, timestamp=start)
        for t in range(1, 100):
            logger.step(float(t), float(t), timestamp=start + t * period)
    assert [words in str(warning.message) for warning in caught] == [True] * bool(kind)
    found = {name: own["text"] for name, own in findings(tmp_path, capsys).items() if name in ("clock", "rate")}
    assert list(found) == [kind] * bool(kind)
    assert all(words in text for text in found.values())


def test_the_robots_description_reaches_lerobot_and_the_loader(tmp_path):
    seen = {"joints": np.float32([1, 2]), "grip": np.float32(3), "cam_time": 1.8e9}
    options = {"robot": "so101", "state_keys": ["joints", "grip"], "action_keys": ["move", "grip"]}
    names = {"observation.state": ["pan", "lift", "jaw"], "action": ["x", "y", "open"]}
    with EpisodeLogger(log := tmp_path / "log", rate=30, names=names, **options) as logger:
        logger.reset(seen)
        logger.step({"grip": 6.0, "move": [4.0, 5.0]}, seen)
    rb.convert(log, tmp_path / "out")
    assert meta(tmp_path / "out")["robot_type"] == "so101"
    assert {key: meta(tmp_path / "out")["features"][key]["names"] for key in names} == names
    source = rb.Source(log, split="train", normalization=None)
    sample = rb.MapDataset(rb.Pipeline([source], cameras=[], proprio=True))[0]
    assert sample["observation"]["proprio"].ravel().tolist() + sample["action"].ravel().tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(rb.ConfigError, match="was recorded with robot 'so101'"):
        EpisodeLogger(log, robot="koch")
    with EpisodeLogger(tmp_path / "other", names={"action": ["x"]}) as logger:
        logger.reset(seen)
        with pytest.raises(rb.ConfigError, match="needs 2 different names"):
            logger.step([1.0, 2.0], seen)


def test_a_full_sync_is_asked_for_where_there_is_one(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(writing.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(writing.fcntl, "fcntl", lambda descriptor, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", None)
    with EpisodeLogger(tmp_path) as logger:
        take(logger, [0.0, 1.0])
    assert set(calls) == {51}


def test_a_camera_that_starts_with_empty_bytes_is_a_camera(tmp_path):
    with EpisodeLogger(tmp_path) as logger, pytest.warns(UserWarning, match="gave no whole frame"):
        take(logger, [{"top": b""}, {"top": jpeg(1)}])
    assert camera(tmp_path).missing.tolist() == [True, False]
