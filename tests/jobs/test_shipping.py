"""Appending, filling, naming and exporting."""

import json
import shutil

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.core.tree import flatten
from rlds_logger import EpisodeLogger
from support.lerobot_sets import FRONT, WRIST, make, meta, tree_bytes
from support.marked_frames import record


def cli(*arguments):
    return main(list(map(str, arguments)))


def data(root):
    files = tree_bytes(root)
    del files["meta/rlds_bridge.json"]
    return files


@pytest.mark.parametrize("options", [{"cameras": "h264"}, {"cameras": "images"}, {"format": "lerobot-v2.1"}], ids=str)
def test_appending_gives_the_bytes_of_a_fresh_conversion(options, tmp_path):
    log = record(record(tmp_path / "log", (3, 2)), (2,), split="val", first=2)
    assert rb.convert(log, tmp_path / "out", append=True, **options).written == 3
    record(log, (4,), first=3)
    assert rb.convert(log, tmp_path / "out", append=True, **options).frames == 4
    rb.convert(log, tmp_path / "fresh", **options)
    assert data(tmp_path / "out") == data(tmp_path / "fresh")
    assert rb.convert(log, tmp_path / "out", append=True, **options).read == 0


def test_so_does_appending_to_rlds(tmp_path):
    rb.convert(make(tmp_path / "short/set", (3, 2), cameras="images"), tmp_path / "a/out")
    longer = make(tmp_path / "long/set", (3, 2, 4), cameras="images")
    assert rb.convert(longer, tmp_path / "a/out", append=True).written == 1
    rb.convert(longer, tmp_path / "b/out")
    assert data(tmp_path / "a/out") == data(tmp_path / "b/out")
    rb.edit(longer, success={1: True})
    with pytest.raises(rb.ConfigError, match="has been edited since"):
        rb.convert(longer, tmp_path / "a/out", append=True)


def test_another_day_is_appended_beside_the_users_files(tmp_path, capsys):
    out = tmp_path / "out"
    monday, tuesday = record(tmp_path / "monday", (2, 2)), record(tmp_path / "tuesday", (3,), first=2)
    rb.convert(monday, out, cameras="images")
    (out / "README.md").write_text("my card")
    for day in (tuesday, monday, tuesday):
        assert cli("convert", day, out, "--cameras", "images", "--append") == 0
    assert capsys.readouterr().out.count("has every episode already") == 2
    assert [len(episode) for episode in rb.open_dataset(out)] == [2, 2, 3]
    assert (out / "README.md").read_text() == "my card"
    with pytest.raises(rb.ConfigError, match="from 2 sources"):
        rb.convert(monday, out, overwrite=True)
    shutil.rmtree(monday)
    with pytest.raises(rb.ConfigError, match="emptied for a new day"):
        rb.convert(record(monday, (2,), first=5), out, cameras="images", append=True)


@pytest.mark.parametrize("edit", [{"delete": 0}, {"task": {1: "wipe"}}, {"task": {"all": "x"}}, {"move": {0: "val"}}])
def test_appending_notices_an_edited_source(edit, tmp_path):
    log = record(tmp_path / "log", (2, 2))
    rb.convert(log, tmp_path / "out", cameras="images")
    before = tree_bytes(tmp_path / "out")
    rb.edit(log, output=tmp_path / "elsewhere", **edit)
    rb.edit(log, **edit)
    for source in (log, tmp_path / "elsewhere"):
        with pytest.raises(rb.ConfigError, match="has been edited since"):
            rb.convert(source, tmp_path / "out", cameras="images", append=True)
    assert tree_bytes(tmp_path / "out") == before


def test_appending_notices_other_options_and_an_edited_result(tmp_path):
    log = record(tmp_path / "log", (2, 2))
    rb.convert(log, tmp_path / "out", cameras="images")
    with pytest.raises(rb.ConfigError, match=r"it has: to lerobot-v3.0 at 10 fps"):
        rb.convert(log, tmp_path / "out", cameras="images", fps=20, append=True)
    rb.edit(tmp_path / "out", delete=0)
    with pytest.raises(rb.ConfigError, match="changed after"):
        rb.convert(log, tmp_path / "out", cameras="images", append=True)


@pytest.mark.parametrize("format", ["rlds", "lerobot"])
def test_merge_fills_what_one_day_lacks(format, tmp_path, capsys):
    is_lerobot = format == "lerobot"
    days = [make(tmp_path / name, (2,), first) for first, name in enumerate(("monday", "tuesday"))]
    days = days if is_lerobot else [day.with_name(f"{day.name}-rlds") for day in days]
    wrist, exact = (WRIST, "extra.exact") if is_lerobot else ("observation/wrist", "exact")
    rb.edit(days[0], drop=[wrist, exact] if is_lerobot else [wrist, exact, "who"])
    assert cli("merge", *days, "-o", tmp_path / "out") == 1
    assert "--fill KEY=VALUE" in capsys.readouterr().err
    assert cli("merge", *days, "-o", tmp_path / "out", "--fill", wrist, "--fill", f"{exact}=-1", "--fill", "who=7") == 0
    monday, tuesday = (flatten(e.steps) | flatten(e.metadata) for e in rb.open_dataset(tmp_path / "out"))
    assert np.asarray(monday[wrist.replace(".", "/")]).max() < 3 < np.asarray(tuesday[wrist.replace(".", "/")]).max()
    assert [day[exact.replace(".", "/")].tolist() for day in (monday, tuesday)] == [[-1, -1], [0, 1 / 3]]
    assert monday["who"] == (b"desk 0" if is_lerobot else b"7")
    assert cli("verify", tmp_path / "out") == 0


def two_arms(folder, **options):
    with EpisodeLogger(folder, "arms", rate=30, instruction="fold", **options) as logger:
        for t in range(4):
            arms = {
                side: {"joints": np.full(2, t + n / 4), "grip": t + n / 8} for n, side in enumerate(("left", "right"))
            }
            seen = {**arms, "cam_time": 1.8e9 + t, "images": {"top": np.full((16, 16, 3), 50 * t, np.uint8)}}
            logger.step(arms, seen, terminated=t == 3) if t else logger.reset(seen)
    return folder


def converted(log, out, *arguments):
    assert cli("convert", log, out, "--cameras", "images", *arguments) == 0
    return meta(out)["features"]


def test_two_arms_have_different_names(tmp_path):
    features = converted(two_arms(tmp_path / "log"), tmp_path / "out")
    arms = [f"{side}_{name}" for side in ("left", "right") for name in ("grip", "joints_0", "joints_1")]
    assert features["action"]["names"] == arms
    assert features["observation.state"]["names"] == ["cam_time", *arms]


def test_keys_and_names_are_chosen_without_a_recipe(tmp_path):
    arguments = ["--robot", "bi_so101", "--action-keys", "right,left/grip", "--state-keys", "right/joints,left/joints"]
    names = ["--names", "action=a,b,c,d", "--names", "left/joints=pan,lift", "--names", "right/joints=pan,lift"]
    features = converted(two_arms(tmp_path / "log"), tmp_path / "out", *arguments, *names)
    assert meta(tmp_path / "out")["robot_type"] == "bi_so101"
    assert features["action"]["names"] == list("abcd")
    assert features["observation.state"]["names"] == [
        f"{s}_joints_{n}" for s in ("right", "left") for n in ("pan", "lift")
    ]
    steps = rb.open_dataset(tmp_path / "out")[0].steps
    assert steps["action"][0].tolist() == [1.125, 1.25, 1.25, 1]
    assert steps["observation"]["state"][0].tolist() == [0.25, 0.25, 0, 0]


def test_a_dropped_key_is_nowhere_and_a_renamed_camera_is_one(tmp_path):
    arguments = [
        "--drop",
        "observation/cam_time",
        "--drop",
        "action/left/grip",
        "--rename",
        "observation/images/top=high",
    ]
    features = converted(two_arms(tmp_path / "log"), tmp_path / "out", *arguments)
    assert "cam_time" not in json.dumps(features)
    assert features["action"]["shape"] == [5]
    assert features["observation.images.high"]["dtype"] == "image"
    rb.convert(make(tmp_path / "set"), tmp_path / "rlds", rename={FRONT: "top"})
    assert "top" in rb.open_dataset(tmp_path / "rlds").schema.steps["observation"]


def test_times_that_would_overflow_are_refused(tmp_path):
    steps = {"action": np.ones((2, 1), np.float32), "timestamp": np.array([1.7e12, 1.7e12 + 33])}
    rb.write_rlds(tmp_path / "log", [rb.Episode(steps)], name="log")
    with pytest.raises(rb.DataError, match="may be milliseconds"):
        rb.convert(tmp_path / "log", tmp_path / "out", fps=30)


def test_the_export_is_what_octo_reads_without_decoding(tmp_path):
    import tensorflow_datasets as tfds

    log = two_arms(tmp_path / "log")
    assert cli("convert", log, tmp_path / "data", "--format", "oxe", "--drop", "observation/cam_time") == 0
    builder = tfds.builder("arms", data_dir=tmp_path / "data")
    (episode,) = builder.as_dataset(split="train", decoders={"steps": tfds.decode.SkipDecoding()})
    steps = {key: value.numpy() for key, value in flatten(episode["steps"]).items()}
    assert steps["action"].dtype == steps["observation/state"].dtype == np.float32
    assert steps["action"][:, 0].tolist() == [1, 2, 3]
    assert steps["observation/state"][:, 0].tolist() == [0, 1, 2]
    assert (
        steps["observation/top"].tolist()
        == rb.open_dataset(log)[0].steps["observation"]["images"]["top"][:3].all_encoded()
    )
    assert steps["language_instruction"].tolist() == [b"fold"] * 3
    assert steps["is_last"].tolist() == steps["is_terminal"].tolist() == [False, False, True]
    assert converted(tmp_path / "data/arms", tmp_path / "out")["action"]["names"][0] == "left_grip"


def test_no_local_path_goes_into_a_dataset(tmp_path):
    log = record(tmp_path / "log", (2, 2, 2))
    (log / "notes.txt").touch()
    (log / "marked-train.tfrecord-00001").write_bytes(b"damaged")
    rb.convert(log, tmp_path / "a", skip_bad=True)
    (tmp_path / "a/notes.txt").touch()
    rb.merge([tmp_path / "a"] * 2, tmp_path / "merged")
    rb.edit(tmp_path / "merged", delete=0, output=tmp_path / "edited")
    rb.edit(tmp_path / "merged", delete=0)
    for folder in ("a", "merged", "edited"):
        assert [
            name for name, content in tree_bytes(tmp_path / folder).items() if tmp_path.name.encode() in content
        ] == []
    assert "log/marked-train.tfrecord-00001" in meta(tmp_path / "a", "rlds_bridge")["skipped"][0]
