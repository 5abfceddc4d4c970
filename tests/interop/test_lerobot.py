"""The real LeRobot reads what we convert. `make interop` runs this in an environment of its own."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset
from torch.utils.data import DataLoader

import rlds_bridge as rb
from support.marked_frames import depth, expected_rows, long_dataset, mark, read_mark, record, task
from support.toy_data import ROOT, SHARED, needs_shared, python

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than", "ignore:.*fork")
LENGTHS = (5, 1, 8, 4, 6)
CAMERAS = ["observation.images.front", "observation.images.wrist"]
CASES = {
    "av1": {},
    "h264 at 29.97": {"cameras": "h264", "fps": 30000 / 1001},
    "images": {"cameras": "images"},
    "rollover at 3.75": {"fps": 3.75, "video_file_mb": 0.001, "data_file_mb": 0.001, "files_per_chunk": 2},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return record(tmp_path_factory.mktemp("source"), LENGTHS, wrist=(67, 73), with_depth=True)


@pytest.fixture(scope="module", params=CASES)
def root(request, source, tmp_path_factory):
    rb.convert(source, out := tmp_path_factory.mktemp("out"), **CASES[request.param])
    assert len(list(out.glob("data/*"))) > 1 < len(list(out.glob("videos/*wrist/*"))) or "rollover" not in request.param
    return out


def seen(image):
    return read_mark(image.permute(1, 2, 0) * 255)


def items(dataset, workers=0):
    for batch in DataLoader(dataset, batch_size=4, num_workers=workers):
        yield from ({key: value[row] for key, value in batch.items()} for row in range(len(batch["index"])))


@pytest.mark.parametrize("offsets", [None, (-2, 0, 1)], ids=["plain", "delta_timestamps"])
@pytest.mark.parametrize("backend", ["pyav", "torchcodec"])
@pytest.mark.parametrize("kind", [LeRobotDataset, StreamingLeRobotDataset])
def test_every_item_is_the_right_one(root, kind, backend, offsets):
    fps, rows = json.loads((root / "meta/info.json").read_text())["fps"], expected_rows(LENGTHS)
    deltas = offsets and {key: [offset / fps for offset in offsets] for key in ("action", *CAMERAS)}
    dataset = kind("local/marked", root=root, delta_timestamps=deltas, video_backend=backend)
    indices = []
    for item in items(dataset, workers=int(kind is LeRobotDataset and backend == "pyav")):
        indices.append(index := int(item["index"]))
        expected = dict(rows[index])
        e, t = expected["episode_index"], expected["frame_index"]
        steps = [min(max(t + offset, 0), LENGTHS[e] - 1) for offset in offsets or [0]]
        if offsets:
            expected["action"] = [rows[index + step - t]["action"] for step in steps]
            expected["action_is_pad"] = [step != t + offset for step, offset in zip(steps, offsets, strict=True)]
        for key, value in {**expected, "extra.observation.pose": np.full((2, 2), t / 3, np.float32)}.items():
            np.testing.assert_array_equal(item[key], value, key)
        assert item["task"] == task(e, t)
        for camera, key in enumerate(CAMERAS):
            assert item[key].dtype == torch.float32
            assert [seen(image) for image in (item[key] if offsets else [item[key]])] == [
                mark(e, s, camera) for s in steps
            ]
        np.testing.assert_array_equal(item["observation.images.depth"][0], depth(e, t)[..., 0])
        np.testing.assert_allclose(
            item["observation.images.range"][0], depth(e, t)[..., 0], 1e-6
        )  # it gives millimetres
    assert sorted(indices) == list(range(len(rows)))


def test_its_metadata_and_statistics(root):
    dataset = LeRobotDataset("local/marked", root=root, episodes=[2, 4], video_backend="pyav")
    assert len(dataset) == 14 and dataset.meta.depth_keys == ["observation.images.depth", "observation.images.range"]
    assert dataset.meta.episodes[2]["metadata/episode_metadata/who"] == "desk 2"
    actions = np.array([row["action"] for row in expected_rows(LENGTHS)], float)
    np.testing.assert_allclose(dataset.meta.stats["action"]["q99"], np.quantile(actions, 0.99, axis=0))
    assert dataset.meta.stats[CAMERAS[0]]["mean"].shape == (3, 1, 1)


def test_a_video_file_an_hour_long(tmp_path):
    rb.convert(long_dataset(tmp_path / "source", 60, 1801), out := tmp_path / "out", fps=30000 / 1001, cameras="h264")
    assert len(list(out.rglob("*.mp4"))) == 1
    for backend in ("pyav", "torchcodec"):
        dataset = LeRobotDataset("local/long", root=out, video_backend=backend)
        assert dataset.meta.episodes[-1]["videos/observation.images.image/to_timestamp"] > 3600
        for index in (first + step for first in range(0, len(dataset), 1801) for step in (0, 901, 1800)):
            assert seen(dataset[index]["observation.images.image"]) == index
    stream = StreamingLeRobotDataset("local/long", root=out, episodes=[59], video_backend="pyav")
    assert sorted(seen(item["observation.images.image"]) for item in stream) == list(range(59 * 1801, 60 * 1801))


@needs_shared
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "name", ["kuka", "taco_play", "bridge_dataset", "bc_z", "nyu_franka_play_dataset_converted_externally_to_rlds"]
)
def test_oxe_schemas(name, raw, tmp_path):
    report = rb.convert(SHARED / "oxe" / name, out := tmp_path / "out", raw=raw)
    for kind in (LeRobotDataset, StreamingLeRobotDataset):
        assert len(list(items(kind("local/oxe", root=out, video_backend="pyav")))) == report.frames


def test_training_on_converted_teleoperation(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "teleop_examples/real_robot.py", "--log_dir", tmp_path / "log", "--scripted", "2"],
        check=True,
    )
    rb.convert(tmp_path / "log", tmp_path / "out")
    policy = {
        "type": "act",
        "device": "cpu",
        "push_to_hub": "false",
        "pretrained_backbone_weights": "null",
        "chunk_size": 4,
    }
    policy |= {
        "n_action_steps": 4,
        "dim_model": 32,
        "dim_feedforward": 32,
        "n_encoder_layers": 1,
        "n_vae_encoder_layers": 1,
    }
    options = {
        "dataset.repo_id": "local/arm",
        "dataset.root": tmp_path / "out",
        "output_dir": tmp_path / "run",
        "steps": 3,
    }
    options |= {
        "batch_size": 2,
        "num_workers": 0,
        "log_freq": 1,
        "trackio.enable": "false",
        **{f"policy.{key}": value for key, value in policy.items()},
    }
    command = [
        os.path.join(os.path.dirname(sys.executable), "lerobot-train"),
        *(f"--{k}={v}" for k, v in options.items()),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "loss:nan" not in done.stderr + done.stdout, done.stderr[-3000:]
    assert list(tmp_path.glob("run/checkpoints/*3/pretrained_model/model.safetensors"))


OLD_READER = """
import json, sys, lerobot, torch
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset
from support.marked_frames import read_mark
dataset = LeRobotDataset("a/b", root=sys.argv[1], delta_timestamps={"action": [0, 0.1]}, video_backend="torchcodec")
rows = [
    [read_mark(item[key][0].permute(1, 2, 0) * 255) for key in sorted(dataset.meta.camera_keys)]
    + [item["action"][0, 0].tolist(), item["task"][0]]
    for item in torch.utils.data.DataLoader(dataset)
]
print(json.dumps([CODEBASE_VERSION, rows, dataset.meta.stats["action"]["std"].tolist()]))
"""


@pytest.mark.parametrize("cameras", ["av1", "h264", "images"])
def test_a_release_that_reads_v2_1(source, tmp_path, cameras):
    rb.convert(source, out := tmp_path / "out", format="lerobot-v2.1", cameras=cameras, files_per_chunk=2)
    older = {**os.environ, "PYTHONPATH": f"{sys.prefix}/lerobot-v2.1{os.pathsep}{ROOT / 'tests'}"}
    version, rows, deviation = json.loads(python(OLD_READER, out, env=older).splitlines()[-1])
    expected = [(row["episode_index"], row["frame_index"], list(row["action"])) for row in expected_rows(LENGTHS)]
    assert version == "v2.1"
    assert rows == [[mark(e, t), mark(e, t, 1), action, task(e, t)] for e, t, action in expected]
    np.testing.assert_allclose(deviation, np.array([action for *_, action in expected], float).std(axis=0))
