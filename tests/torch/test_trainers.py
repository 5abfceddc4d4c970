"""Hugging Face's Trainer, Accelerate and Lightning themselves, in one process and as two ranks over gloo."""

import json
import os
import subprocess
import sys

import pytest
from filelock import FileLock

import rlds_bridge as rb
from support import epoch_checks
from support.toy_data import ROOT, write

TWO_RANKS = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
SINGLE_PASSES = [
    "hugging face",
    "hugging face, persistent workers",
    "accelerate",
    "accelerate, seedable, persistent workers",
    "lightning, persistent workers",
    "lightning, map",
]
ENDLESS = {
    "lightning": 6,
    "lightning, limited": 4,
    "lightning, validating": 6,
    "lightning, max_steps": 6,
    "lightning, max_steps, epoch end": 6,
    "lightning, max_steps, validating": 4,
}


def run_job(folder, world_size):
    data = write(folder, epoch_checks.LENGTHS, val=(2, 2))
    rb.write_demo_dataset(folder / "demo")
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    launcher = TWO_RANKS if world_size == 2 else []
    command = [sys.executable, *launcher, ROOT / "tests/support/trainers_job.py", data, folder / "demo"]
    with (
        (folder / "output.txt").open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as job,
    ):
        try:
            job.wait(timeout=900)
        finally:
            job.terminate()
    (folder / "status.txt").write_text(str(job.returncode))


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two ranks"])
def folder(request, tmp_path_factory):
    """Where the job ran. Of pytest-xdist's workers, only the first runs it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    folder = shared / f"trainers-{request.param}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            run_job(folder, request.param)
    assert (folder / "status.txt").read_text() == "0", (folder / "output.txt").read_text()[-5000:]
    return folder


def findings(folder, name):
    return [json.loads(path.read_text())[name] for path in sorted(folder.glob("[01].json"))]


@pytest.mark.parametrize("name", SINGLE_PASSES)
def test_epochs_of_each_step_once(folder, name):
    ranks = findings(folder, name)
    epochs = epoch_checks.epochs_of(ranks, 6)
    epoch_checks.check_each_step_once(epochs)
    epoch_checks.check_epochs_differ(epochs)
    epoch_checks.check_ranks_decode_only_their_own(ranks)
    epoch_checks.check_resumes(ranks)


@pytest.mark.parametrize("name", ENDLESS)
def test_epochs_of_an_endless_stream(folder, name):
    ranks = findings(folder, name)
    epoch_checks.check_epochs_differ(epoch_checks.epochs_of(ranks, ENDLESS[name]))
    epoch_checks.check_ranks_decode_only_their_own(ranks)
    epoch_checks.check_resumes(ranks)


def test_the_iterable_is_prepared_in_one_process_and_refused_on_every_rank_of_two(folder):
    found = findings(folder, "prepared iterable")
    if len(found) == 2:
        assert all("Use rlds_bridge.MapDataset" in message for message in found)
        return
    ranks = findings(folder, "hugging face, iterable")
    assert found[0] == ranks[0]["seen"][:2] == findings(folder, "lightning")[0]["seen"][:2]
    epoch_checks.check_epochs_differ(epoch_checks.epochs_of(ranks, 6))
    epoch_checks.check_resumes(ranks)


def test_lightning_goes_on_where_max_steps_stopped_it(folder):
    assert findings(folder, "lightning, max_steps raised") == [rank["seen"] for rank in findings(folder, "lightning")]


def test_lightning_with_a_plain_loader_is_warned_once(folder):
    for (message,) in findings(folder, "replays"):
        assert "EpochLoader" in message and "set_epoch" in message
    assert not any(findings(folder, "no replays"))


def test_the_examples_leave_checkpoints(folder):
    assert (folder / "hf example/checkpoint-20").is_dir() and (folder / "accelerate example/5").is_dir()
    assert rb.Statistics.load(folder / "hf example/dataset_statistics.json").num_transitions > 0
