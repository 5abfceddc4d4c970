"""The real `lerobot-train` on a link to a recording, in one process and on two ranks."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rlds_bridge.cli import main
from support.marked_frames import record

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")
LENGTHS = (5, 1, 6, 4)
FRAMES = sum(LENGTHS)
TRAIN = str(Path(sys.executable).with_name("lerobot-train"))
TWO_RANKS = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TWO_RANKS += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
TINY_OFFLINE_POLICY = [
    *("--policy.type=act", "--policy.device=cpu", "--policy.push_to_hub=false", "--trackio.enable=false"),
    *("--policy.pretrained_backbone_weights=null", "--policy.chunk_size=4", "--policy.n_action_steps=4"),
    *("--policy.dim_model=32", "--policy.dim_feedforward=32", "--policy.n_encoder_layers=1"),
    "--policy.n_vae_encoder_layers=1",
]


@pytest.fixture
def link_flags(tmp_path, capsys):
    """What `rlds-bridge link` says to give lerobot-train."""
    assert main(["link", str(record(tmp_path / "log", LENGTHS)), str(tmp_path / "link"), "--workers=1"]) == 0
    return shlex.split(capsys.readouterr().out.splitlines()[-1])


def train(log, flags, launcher=()):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PROBE_LOG": str(log), "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *launcher, TRAIN, "--policy.discover_packages_path=training_probe", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=1200)
    assert done.returncode == 0, done.stderr[-5000:]


def resume_flags(link_flags, run, step):
    (checkpoint,) = run.glob(f"checkpoints/*0{step}")
    return [link_flags[0], "--resume=true", f"--config_path={checkpoint}/pretrained_model/train_config.json"]


def logged(log, kind, rank=0):
    return [json.loads(line) for line in Path(f"{log}.{kind}.{rank}").read_text().splitlines()]


def column(batches, key):
    return [value for batch in batches for value in batch[key]]


def assert_two_different_epochs(first, second):
    assert sorted(column(first, "index")) == sorted(column(second, "index")) == list(range(FRAMES))
    assert column(first, "index") != column(second, "index")
    assert len(set(column(first, "pixels")) & set(column(second, "pixels"))) < FRAMES / 4


def test_one_process_with_the_default_workers(link_flags, tmp_path):
    """Four spawned workers, and batches of 8."""
    run = tmp_path / "run"
    options = [f"--output_dir={run}", "--steps=4", "--save_freq=3", "--dataset.image_transforms.enable=true"]
    train(tmp_path / "whole", [*link_flags, *TINY_OFFLINE_POLICY, *options])
    batches = logged(tmp_path / "whole", "batches")
    assert_two_different_epochs(batches[:2], batches[2:])
    train(tmp_path / "resumed", [*resume_flags(link_flags, run, 3), "--num_workers=0"])  # only to save time
    assert column(logged(tmp_path / "resumed", "batches"), "index") == batches[3]["index"]


def test_two_ranks(link_flags, tmp_path):
    """Without workers, so that the probe sees what is decoded."""
    run = tmp_path / "run"
    options = [f"--output_dir={run}", "--steps=4", "--save_freq=3", "--dataset.image_transforms.enable=true"]
    train(
        tmp_path / "whole",
        [*link_flags, *TINY_OFFLINE_POLICY, *options, "--batch_size=4", "--num_workers=0"],
        TWO_RANKS,
    )
    batches = [logged(tmp_path / "whole", "batches", rank) for rank in (0, 1)]
    assert_two_different_epochs(batches[0][:2] + batches[1][:2], batches[0][2:] + batches[1][2:])
    decoded = [[tuple(ref) for (ref,) in logged(tmp_path / "whole", "decoded", rank)] for rank in (0, 1)]
    images = 2 * FRAMES  # of an epoch, from two cameras
    assert len(decoded[0]) == len(decoded[1]) == images
    for epoch in (slice(images // 2), slice(images // 2, None)):
        assert len({*decoded[0][epoch], *decoded[1][epoch]}) == images
    train(tmp_path / "resumed", resume_flags(link_flags, run, 3), TWO_RANKS)
    for rank in (0, 1):
        assert column(logged(tmp_path / "resumed", "batches", rank), "index") == batches[rank][3]["index"]
