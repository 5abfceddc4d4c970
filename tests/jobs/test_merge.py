import json
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given, settings

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.rlds import tfrecord
from support import random_merges
from support.lerobot_sets import FRONT, WRIST, edit_info, make, meta, rows_by_pointers, tree_bytes
from support.marked_frames import mark, record, state, task
from support.toy_data import SHARED, needs_shared, write

QUANTILES = {"min": 0, "q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99, "max": 1}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return random_merges.sources(tmp_path_factory.mktemp("pool"))


def assert_statistics(stated, values):
    expected = {name: np.quantile(values, q, axis=0) for name, q in QUANTILES.items()}
    for name, value in {**expected, "mean": values.mean(axis=0), "std": values.std(axis=0)}.items():
        np.testing.assert_allclose(np.ravel(stated[name]), value, 1e-9, 1e-9, err_msg=name)


@settings(max_examples=15)
@given(merges=random_merges.MERGES)
def test_every_row_and_frame_is_the_right_one(pool, tmp_path_factory, merges):
    root, expected = random_merges.merged(pool, merges, tmp_path_factory.mktemp("merges"))
    rows, episodes = rows_by_pointers(root), np.cumsum([t == 0 for _, t in expected]) - 1
    assert len(rows) == len(expected) == meta(root)["total_frames"] and meta(root)["total_episodes"] == episodes[-1] + 1
    for index, (row, (e, t)) in enumerate(zip(rows, expected, strict=True)):
        assert (row["index"], row["episode_index"], row["frame_index"]) == (index, episodes[index], t)
        assert (row[FRONT], row[WRIST], row["task"], row["extra.exact"]) == (
            mark(e, t),
            mark(e, t, 1),
            task(e, t),
            t / 3,
        )
        assert row["observation.state"] == state(e, t).tolist()
    for name in ("action", "index", "task_index"):
        assert_statistics(meta(root, "stats")[name], np.array([row[name] for row in rows], float))


def test_any_number_of_workers_gives_the_same_bytes_and_sources_stay(pool, tmp_path):
    paths = [path for path, _ in pool]
    before = [tree_bytes(path) for path in paths]
    for workers in "13":
        arguments = ["merge", *map(str, paths), "--output", str(tmp_path / workers), "--workers", workers]
        assert main([*arguments, "--video-file-mb", "0.01"]) == 0
    assert tree_bytes(tmp_path / "1") == tree_bytes(tmp_path / "3") and before == [tree_bytes(path) for path in paths]
    assert [e.metadata["who"] for e in rb.open_dataset(tmp_path / "1")][2:4] == [b"desk 2", b"desk 11"]


def pixels_of(root, camera="front"):
    return np.concatenate([e.steps["observation"]["images"][camera] for e in rb.open_dataset(root, "all")])


def test_images_stay_images_splits_stay_splits_and_pixel_statistics_are_exact(tmp_path):
    a, b = (make(tmp_path / name, (2, 3), first, val=(1,), cameras="images") for name, first in (("a", 0), ("b", 90)))
    assert rb.merge([a, b], out := tmp_path / "out").notes == []
    assert meta(out)["features"][FRONT]["dtype"] == "image" and meta(out)["splits"] == {"train": "0:4", "val": "4:6"}
    assert [e.steps["observation"]["state"][0, 0] for e in rb.open_dataset(out, "all")] == [0, 1, 90, 91, 2, 92]
    assert_statistics(meta(out, "stats")[FRONT], pixels_of(out).reshape(-1, 3) / 255)
    shutil.copy(b / "meta/pixel_counts.json", a / "meta")  # as if another tool had since changed the frames
    assert "no quantiles" in rb.merge([a, b], tmp_path / "pooled").notes[0]
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(meta(tmp_path / "pooled", "stats")[FRONT][name], meta(out, "stats")[FRONT][name])
    assert "q50" not in meta(tmp_path / "pooled", "stats")[FRONT]


@needs_shared
@pytest.mark.parametrize("name", ["images_v3.0", "video_v3.0"])
def test_what_lerobot_wrote_merges_without_a_changed_pixel(name, tmp_path):
    source = SHARED / "lerobot" / name
    rb.merge([source, source], out := tmp_path / "out", count_pixels=True)
    np.testing.assert_array_equal(pixels_of(out), np.concatenate([pixels_of(source)] * 2))
    assert_statistics(meta(out, "stats")[FRONT], pixels_of(out).reshape(-1, 3) / 255)


def test_differences_are_shown_and_can_be_resolved(pool, tmp_path):
    first, out = pool[0][0], tmp_path / "out"
    other = make(tmp_path / "other", (2,), 40, camera="top", width=4)
    with pytest.raises(rb.ConfigError) as caught:
        rb.merge([first, other], out)
    for words in (
        f"action:\n    float32 [3] in {first}\n    float32 [4] in {other}",
        f"{FRONT}:",
        "absent in",
        "--rename",
    ):
        assert words in str(caught.value)
    assert not list(tmp_path.glob("out*"))
    with pytest.raises(rb.ConfigError, match="Did you mean 'observation.images.top'"):
        rb.merge([first, other], out, rename={"observation.image.top": FRONT})
    options = ["--rename", f"observation.images.top={FRONT}", "--drop", "action"]
    assert main(["merge", str(first), str(other), "--output", str(out), *options]) == 0
    assert rows_by_pointers(out)[-1][FRONT] == mark(40, 1) and "action" not in meta(out)["features"]


@pytest.mark.parametrize("key", ["fps", "robot_type", "action, dimension names", f"{FRONT}, codec"])
def test_other_differences(key, pool, tmp_path):
    a, b = (shutil.copytree(pool[2][0], tmp_path / name) for name in "ab")
    features = meta(b)["features"]
    features["action"]["names"][0] += "!" * ("names" in key)
    features[FRONT]["info"]["video.codec"] += "!" * ("codec" in key)
    edit_info(a, robot_type="arm")
    edit_info(b, features=features, fps=5 if key == "fps" else 10, robot_type="leg" if key == "robot_type" else None)
    with pytest.raises(rb.ConfigError, match=f"written.\n  {key}:\n.*\n.*\nGive"):
        rb.merge([a, b], tmp_path / "out")
    if key in ("robot_type", "action, dimension names"):
        cure = {"robot_type": None} if key == "robot_type" else {"action_0!": "action_0"}
        assert rb.merge([b, a], tmp_path / "out", rename=cure).written == 2
        assert meta(tmp_path / "out")["features"] == meta(a)["features"]


def test_outputs_that_would_lose_data_are_refused(pool, tmp_path):
    source = shutil.copytree(pool[2][0], tmp_path / "a")
    rb.merge([source], tmp_path / "out")
    cases = [
        (tmp_path / "out", {}, "--overwrite"),
        (source, {"overwrite": True}, "inside"),
        (source / "sub", {}, "inside"),
    ]
    for out, options, words in cases:
        with pytest.raises(rb.ConfigError, match=words):
            rb.merge([source], out, **options)
    with pytest.raises(rb.ConfigError, match="Convert one kind"):
        rb.merge([source, write(tmp_path)], tmp_path / "mixed")
    assert rb.merge([source, source], tmp_path / "out", overwrite=True, format="lerobot-v2.1").written == 2
    assert len(rb.open_dataset(tmp_path / "out")) == 2


def payloads(folder, split="train"):
    return [
        tfrecord.read(path, span)[0] for path in sorted(folder.glob(f"*-{split}.*")) for span in tfrecord.spans(path)
    ]


def test_a_week_of_recordings_is_resharded_byte_for_byte(tmp_path):
    days = [record(tmp_path / f"day{day}", (2, 3), first=2 * day) for day in range(3)]
    record(days[1], (1,), split="val")
    (days[2] / "recording.json").write_text(json.dumps({"version": 1, "rate": 10, "recovered": {"train": [1]}}))
    assert rb.merge(days, out := tmp_path / "week", data_file_mb=0.008).written == 7
    assert payloads(out) == [payload for day in days for payload in payloads(day)]
    splits = tfds.builder_from_directory(str(out)).info.splits
    assert 1 < splits["train"].num_shards < splits["train"].num_examples == 6 and splits["val"].num_examples == 1
    assert json.loads((out / "recording.json").read_text()) == {"version": 1, "rate": 10, "recovered": {"train": [5]}}
    record(out, (1,))
    assert len(rb.open_dataset(out)) == 7
    with pytest.raises(rb.ConfigError, match="holds a recording"):
        rb.merge(days[:1], days[1], overwrite=True)


def test_rlds_keys_are_renamed_and_dropped_without_decoding(tmp_path):
    def dataset(name, key, **more):
        steps = {"observation": {key: np.zeros((2, 8, 8, 3), np.uint8)}, "action": np.ones(2), **more}
        lists = {f"{key}_list": rb.SequenceSpec({"a": rb.TensorSpec()})}
        specs = {"observation": {key: rb.ImageSpec((8, 8, 3))}, "action": rb.TensorSpec(), **lists}
        schema = rb.Schema({**specs, **{k: rb.TensorSpec() for k in more}}, {"who": rb.TextSpec()})
        episode = rb.Episode({**steps, f"{key}_list": {"a": [[1], [2, 3]]}}, {"who": name})
        return rb.write_rlds(tmp_path / name, [episode], name=name, schema=schema)

    sources = [dataset("a", "cam", force=np.ones(2)), dataset("b", "image")]
    with pytest.raises(rb.ConfigError, match=r"(?s)observation/cam:\n    ImageSpec.*absent in .*/b"):
        rb.merge(sources, tmp_path / "out")
    rename = {"observation/cam": "observation/image", "cam_list": "image_list", "who": "operator"}
    rb.merge(sources, out := tmp_path / "out", rename=rename, drop=["force"])
    first, second = rb.open_dataset(out)
    assert (first.metadata, second.metadata) == ({"operator": b"a"}, {"operator": b"b"})
    assert first.steps["image_list"]["a"][1].tolist() == [2, 3]
    assert first.steps["observation"]["image"].encoded(0) == second.steps["observation"]["image"].encoded(0)
    episode = next(iter(tfds.builder_from_directory(str(out)).as_dataset(split="train")))
    assert sorted(next(iter(episode["steps"]))) == ["action", "image_list", "observation"]


def test_a_damaged_record_stops_the_merge_or_is_named(tmp_path):
    source = write(tmp_path, shard_bytes=1)
    shard = source / "toy-train.tfrecord-00002"
    shard.write_bytes(shard.read_bytes()[:-9] + bytes(9))
    with pytest.raises(rb.DataError, match=r"tfrecord-00002, record 0: .*corrupt"):
        rb.merge([source], tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["toy"]
    report = rb.merge([source], tmp_path / "out", skip_bad=True)
    assert (report.read, report.written) == (6, 5) and "train episode 2" in report.skipped[0]
