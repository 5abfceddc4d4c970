"""The converter's output, read with pyarrow and PyAV. tests/interop reads it with the real LeRobot."""

import io
import json
import time

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.lerobot import video
from support.marked_frames import depth, expected_rows, mark, picture, read_mark, record, task
from support.recording import files
from support.toy_data import SHARED, episode, needs_shared, python, write

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return record(tmp_path_factory.mktemp("source"), with_depth=True)


def convert(source, target, **options):
    return rb.convert(source, target, **{"workers": 1, **options})


def meta(root, name="info"):
    return json.loads((root / f"meta/{name}.json").read_text())


def rows(root, folder="data"):
    return [row for path in sorted(root.glob(f"{folder}/*/*.parquet")) for row in pq.read_table(path).to_pylist()]


def marks(root, camera):
    """The id of each row's frame, found through the episodes' pointers."""
    info, found = meta(root), []
    if info["features"][camera]["dtype"] == "image":
        return [read_mark(Image.open(io.BytesIO(row[camera]["bytes"]))) for row in rows(root)]
    for entry in rows(root, "meta/episodes"):
        own = {key.rpartition("/")[2]: value for key, value in entry.items() if key.startswith(f"videos/{camera}/")}
        with av.open(str(root / info["video_path"].format(video_key=camera, **own))) as container:
            start, stop = own["from_timestamp"] - 1e-6, own["to_timestamp"] - 1e-6
            frames = [frame for frame in container.decode(video=0) if start <= frame.time < stop]
        np.testing.assert_allclose(
            [f.time - start for f in frames], np.arange(entry["length"]) / info["fps"], atol=1e-5
        )
        found += [read_mark(frame.to_ndarray(format="rgb24")) for frame in frames]
    return found


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cameras": "h264", "fps": 3.75},
        {"cameras": "images"},
        {"video_file_mb": 0.004, "data_file_mb": 0.001, "files_per_chunk": 2},
    ],
    ids=str,
)
def test_a_recording_comes_through_whole(source, tmp_path, options):
    report = convert(source, out := tmp_path / "out", **options)
    assert (report.read, report.written, report.frames, report.skipped) == (4, 4, 18, [])
    assert report.notes == ["The final observation of 4 episodes is left out: no action was taken from it."]
    tasks, table, info = pq.read_table(out / "meta/tasks.parquet")["task"].to_pylist(), rows(out), meta(out)
    for index, (row, expected) in enumerate(zip(table, expected_rows(), strict=True)):
        e, t = expected["episode_index"], expected["frame_index"]
        for key, value in {**expected, "index": index, "extra.observation.pose": np.full((2, 2), t / 3)}.items():
            np.testing.assert_array_equal(row[key], value, key)
        assert tasks[row["task_index"]] == task(e, t)
        for key, stored in (("depth", depth(e, t)), ("range", depth(e, t) / np.float32(1000))):
            np.testing.assert_array_equal(
                Image.open(io.BytesIO(row[f"observation.images.{key}"]["bytes"])), stored[..., 0]
            )
    for at, camera in enumerate(("front", "wrist")):
        assert marks(out, f"observation.images.{camera}") == [
            mark(r["episode_index"], r["frame_index"], at) for r in table
        ]
    assert (info["fps"], info["total_frames"], info["splits"]) == (options.get("fps", 10), 18, {"train": "0:4"})
    assert info["features"]["action"]["names"] == ["arm_0", "arm_1", "arm_2", "grip"]
    kept = [
        (e["metadata/episode_metadata/who"], e["metadata/episode_metadata/success"]) for e in rows(out, "meta/episodes")
    ]
    assert kept == [(f"desk {e}", e % 2 == 0) for e in range(4)]
    assert (meta(out, "rlds_bridge")["source"], meta(out, "rlds_bridge")["values"]) == (source.name, "standardised")
    assert "observation/front -> observation.images.front" in (out / "README.md").read_text()
    assert (out / "data/chunk-001").exists() == ("files_per_chunk" in options)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_statistics_equal_numpys(source, tmp_path):
    convert(source, out := tmp_path / "out")
    table, steps = rows(out), [(row["episode_index"], row["frame_index"]) for row in expected_rows()]
    values = {
        key: np.array([row[key] for row in table], float).reshape(18, -1) for key in ("action", "next.done", "index")
    }
    values["observation.images.front"] = np.array([picture(mark(*step)) for step in steps]) / 255
    values["observation.images.depth"] = np.array([depth(*step) for step in steps], float)
    values["observation.images.range"] = values["observation.images.depth"] / 1000
    last = rows(out, "meta/episodes")[-1]
    for key, array in values.items():
        for ours, part in (
            (meta(out, "stats")[key], array),
            ({k.rpartition("/")[2]: v for k, v in last.items() if f"stats/{key}/" in k}, array[-4:]),
        ):
            flat = part.reshape(-1, array.shape[-1])
            expected = {name: getattr(flat, name)(axis=0) for name in ("mean", "std", "min", "max")}
            expected |= {f"q{q:02d}": np.quantile(flat, q / 100, axis=0) for q in (1, 10, 50, 90, 99)}
            assert ours.keys() == {*expected, "count"} and ours["count"] == [len(part)]
            for name, value in expected.items():
                np.testing.assert_allclose(
                    np.ravel(ours[name]), value, 1e-6 if "range" in key else 1e-10, err_msg=f"{key} {name}"
                )


@pytest.mark.parametrize("size", [(171, 213), (24, 36), (65, 64)])
def test_odd_and_small_sizes_are_kept(tmp_path, size):
    report = convert(record(tmp_path / "source", [3], wrist=size), out := tmp_path / "out")
    assert marks(out, "observation.images.wrist") == [mark(0, t, 1) for t in range(3)]
    assert meta(out)["features"]["observation.images.wrist"]["shape"] == [*size, 3] and "H.264" in report.notes[0]


def test_one_pixel_grey_and_rgba_cameras_and_what_cannot_be_kept(tmp_path):
    specs = {"dot": rb.ImageSpec((1, 1, 1)), "rgba": rb.ImageSpec((2, 3, 4)), "names": rb.SequenceSpec(rb.TextSpec())}
    steps = {"dot": np.full((2, 1, 1, 1), 99, np.uint8), "rgba": np.zeros((2, 2, 3, 4), np.uint8), "names": [["a"], []]}
    schema = rb.Schema({"observation": specs, "action": rb.TensorSpec()}, {"map": rb.ImageSpec((1, 1, 3))})
    episodes = [rb.Episode({"observation": steps, "action": [1, 2]}, {"map": np.zeros((1, 1, 3), np.uint8)})]
    report = convert(
        rb.write_rlds(tmp_path / "source", episodes, name="toy", schema=schema),
        out := tmp_path / "out",
        fps=5,
        task="look",
    )
    for words in ("observation/names is left out", "alpha channel of observation/rgba", "metadata map is left out"):
        assert any(words in note for note in report.notes)
    assert np.ravel(meta(out, "stats")["observation.images.dot"]["mean"]) == pytest.approx([99 / 255] * 3)
    assert rows(out, "meta/episodes")[0]["tasks"] == ["look"]


def test_a_slow_encoder_loses_no_frame_and_a_lossy_one_is_caught(source, tmp_path, monkeypatch):
    class Faulty:
        def __init__(self, stream):
            vars(self)["stream"] = stream

        def __setattr__(self, name, value):
            setattr(self.stream, name, value)

        def encode(self, frame):
            time.sleep(0.01)
            return [] if lossy and frame is not None and frame.pts == 2 else self.stream.encode(frame)

    class Container:
        def __init__(self, inner):
            self.inner, self.mux = inner, inner.mux

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.inner.close()

        def add_stream(self, *arguments, **options):
            return Faulty(self.inner.add_stream(*arguments, **options))

    real, lossy = av.open, False
    monkeypatch.setattr(
        video.av,
        "open",
        lambda f, mode="r", **o: (
            Container(real(f, mode, **o)) if isinstance(f, io.BytesIO) and mode == "w" else real(f, mode, **o)
        ),
    )
    convert(source, tmp_path / "slow")
    assert len(marks(tmp_path / "slow", "observation.images.front")) == 18
    lossy = True
    with pytest.raises(rb.BridgeError, match="gave 4 frames for 5"):
        convert(source, tmp_path / "lossy")
    assert not (tmp_path / "lossy").exists()


def test_raw_values_renaming_and_dropping(source, tmp_path):
    rename = {
        "observation/joints": "observation.state",
        "observation.images.front": "observation.images.top",
        "observation/wrist": None,
    }
    report = convert(source, out := tmp_path / "out", raw=True, rename=rename)
    features = meta(out)["features"]
    assert {
        "action.arm",
        "action.grip",
        "observation.state",
        "observation.pose",
        "observation.images.top",
    } <= features.keys()
    assert (
        "observation.images.wrist is left out, as asked." in report.notes and "observation.images.wrist" not in features
    )
    assert [row["action.arm"] for row in rows(out)] == [list(row["action"][:3]) for row in expected_rows()]
    assert meta(out, "rlds_bridge")["values"] == "raw"


def test_choosing_episodes_accounts_for_each(source, tmp_path):
    report = convert(
        source, out := tmp_path / "out", episodes=[3, 0, 2], success_only=True, keep=lambda e: len(e) > 6, workers=2
    )
    assert (report.read, report.written) == (3, 1)
    assert report.skipped == ["train episode 0: keep= rejects it", "train episode 3: it is not a success"]
    assert [entry["source/episode"] for entry in rows(out, "meta/episodes")] == [2]
    assert meta(out, "rlds_bridge")["skipped"] == report.skipped


def test_splits_are_kept(tmp_path):
    record(tmp_path / "source", [2], split="val", first=5), record(tmp_path / "source", [1, 3])
    convert(tmp_path / "source", out := tmp_path / "out", cameras="images")
    assert meta(out)["splits"] == {"train": "0:2", "val": "2:3"}
    assert [row["observation.state"][0] for row in rows(out)] == [0, 1, 1, 1, 5, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"observation/frnot": "x"}}, "Did you mean 'observation/front'"),
        ({"rename": {"observation/front": "action"}}, "Two keys would both become 'action'"),
        ({"rename": {"observation/front": "../up"}}, "cannot name a feature"),
        ({"rename": {"reward": "index"}}, "LeRobot's own"),
        ({"episodes": [9]}, "no episode"),
        ({"keep": lambda e: False}, "Every episode"),
        ({"cameras": "h265"}, "Did you mean 'h264'"),
        ({"fps": 0}, "fps is from"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(source, tmp_path, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        convert(source, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_unasked(source, tmp_path):
    convert(source, out := tmp_path / "out", cameras="images")
    before = files(out)
    with pytest.raises(rb.ConfigError, match="--overwrite"):
        convert(source, out)
    assert files(out) == before
    convert(source, out, episodes=[0], overwrite=True)
    assert meta(out)["total_episodes"] == 1
    for precious, message in ((tmp_path, "not a LeRobot dataset"), (source, "inside"), (source / "sub", "inside")):
        with pytest.raises(rb.ConfigError, match=message):
            convert(source, precious, overwrite=True)


def test_damage_stops_it_or_is_skipped_by_name(tmp_path):
    episodes = [episode(n, 3) for n in range(6)]
    episodes[2].steps["observation"]["image"] = [b"\x89PNG cut"] * 3
    folder = rb.write_rlds(tmp_path / "source", episodes, name="toy", shard_bytes=1)
    with pytest.raises(rb.DataError, match=r"00002, record 0.*observation/image.*skip_bad"):
        convert(folder, tmp_path / "out", fps=5, workers=5, keep=lambda e: True)
    assert not (tmp_path / "out").exists()
    report = convert(folder, tmp_path / "out", fps=5, skip_bad=True, overwrite=True)
    assert report.written == 5 and report.skipped[0].startswith("train episode 2: ")


def test_the_command_line(source, tmp_path, capsys):
    out = str(tmp_path / "out")
    assert main(["convert", str(write(tmp_path)), out]) == 1
    assert "Give --fps" in capsys.readouterr().err
    assert (
        main(["convert", str(source), out, "--dry-run", "--rename", "reward=score", "--drop", "observation/depth"]) == 0
    )
    assert "reward -> score: float32 [1]" in capsys.readouterr().out and not list(tmp_path.glob("out*"))
    assert (
        main(["convert", str(source), out, "--episodes", "0-1, 3", "--fps", "30000/1001", "--format", "lerobot-v2.1"])
        == 0
    )
    printed = capsys.readouterr().out
    assert "Read 3 episodes: wrote 3 (10 frames)" in printed and "observation/depth is left out" in printed
    assert meta(tmp_path / "out")["fps"] == 30000 / 1001
    assert (tmp_path / "out/videos/chunk-000/observation.images.front/episode_000002.mp4").exists()


def test_it_loads_neither_tensorflow_nor_torch(source, tmp_path):
    code = "import sys, rlds_bridge as rb; rb.convert(*sys.argv[1:], workers=1)"
    code += "; print({'tensorflow', 'torch'} & set(sys.modules))"
    assert python(code, source, tmp_path / "out") == "set()\n"


@needs_shared
@pytest.mark.parametrize("name", sorted(path.name for path in SHARED.glob("oxe/*")))
def test_every_oxe_schema_converts(name, tmp_path):
    report = convert(SHARED / "oxe" / name, out := tmp_path / "out", fps=None if rb.RECIPES[name].rate else 5)
    assert report.written == 4 and len(rows(out)) == report.frames
    if "bimanual" not in name:  # on which Octo raises
        expected = json.loads((SHARED / "oxe" / name / "expected.json").read_text())["episodes"]
        ours = sorted(([r["action"] for r in rows(out) if r["episode_index"] == e] for e in range(4)), key=len)
        for actions, theirs in zip(ours, expected, strict=True):
            np.testing.assert_allclose(actions, theirs["action"], atol=1e-5)
        assert (meta(out)["fps"], meta(out)["robot_type"]) == (rb.RECIPES[name].rate or 5, rb.RECIPES[name].robot)


@pytest.mark.parametrize("raw", [False, True])
def test_only_the_step_that_nobody_took_is_dropped(tmp_path, raw):
    def take(actions, discounts, last):
        flags = np.arange(len(actions)) == (len(actions) - 1 if last else -1)
        return rb.Episode({"action": np.float32(actions), "discount": np.float32(discounts), "is_last": flags})

    resting_at_the_end, cut_short_in_envlogger = take([1, 0, 0], [1, 0, 0], True), take([2, 0], [1, 0], False)
    episodes = [resting_at_the_end, cut_short_in_envlogger, take([3, 4], [1, 1], True), take([0], [0], True)]
    report = convert(rb.write_rlds(tmp_path / "source", episodes, name="toy"), tmp_path / "out", fps=5, raw=raw)
    assert [row["action"] for row in rows(tmp_path / "out")] == [1, 0, 2, 3, 4]
    assert report.skipped == ["train episode 3: no step of it has an action"]
