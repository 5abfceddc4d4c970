"""Real torchrun processes over gloo."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from support.ranks_job import pipeline, summary
from support.toy_data import ROOT, head, ids, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *map(str, arguments)]
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def output(process):
    try:
        text = process.communicate(timeout=240)[0]
    finally:
        process.terminate()
    assert process.returncode == 0
    return text


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    output(
        torchrun(ROOT / "tests/support/ranks_job.py", path := write(out, shard_bytes=1 << 30), out)
    )  # 19 steps in one shard
    return path, [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


def test_two_ranks(run):
    path, ranks = run

    def together(name):
        return sorted(tuple(item) for rank in ranks for item in rank[name])

    for name, blocks in (("global", None), ("blocks", rb.Blocks(window=16, lanes=4))):
        alone = summary(head(rb.TorchRLDSDataset(pipeline(path, blocks=blocks), batch_size=6), 7))
        assert [sorted(a + b) for a, b in zip(*(rank[name] for rank in ranks), strict=True)] == list(
            map(sorted, alone[:4])
        )
        assert ranks[0][f"{name} state"] == ranks[1][f"{name} state"]
        resumed = [rb.TorchRLDSDataset(pipeline(path, blocks=blocks), rank=rank, world_size=3) for rank in range(3)]
        for dataset in resumed:
            dataset.load_state_dict(ranks[0][f"{name} state"])
        later = zip(*(summary(head(DataLoader(dataset, 2), 3)) for dataset in resumed), strict=True)
        assert [sorted(a + b + c) for a, b, c in later] == list(map(sorted, alone[4:]))
    assert all(rank["stateful"] == rank["global"] for rank in ranks)

    everything = sorted(ids(rb.TorchRLDSDataset(pipeline(path), repeat=False)))
    assert together("pass") == together("uneven") == together("unprepared") == everything
    assert len(set(together("dropped"))) == 18 and "1 of 2 ranks get one batch more" in ranks[1]["warnings"][0]
    assert together("whole") == sorted(ids(head(rb.TorchRLDSDataset(pipeline(path)), 18)))
    for message in (ranks[0]["dispatch True"], ranks[0]["dispatch False"], ranks[1]["dispatch False"]):
        assert "out of accelerator.prepare()" in message and "dispatch_batches=False" in message


@pytest.mark.parametrize("world_size", [2, 3, 5, 9])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_a_pass_in_batches_has_each_sample_once_and_as_many_steps_on_all_ranks(tmp_path, world_size, batch_size):
    described, shares = rb.Pipeline([write(tmp_path)], cameras=[]), []
    for rank in range(world_size):
        dataset = rb.TorchRLDSDataset(described, repeat=False, batch_size=batch_size, rank=rank, world_size=world_size)
        shares.append(list(dataset))
        assert len(dataset) == len(shares[-1]) == len(shares[0])
        assert dataset.state_dict(len(dataset) * batch_size)["position"] == dataset.state_dict()["position"] == 19
    seen = [item for share in shares for item in ids(share)]
    assert len(seen) == len(set(seen)) == 19


def test_the_training_example_ends_the_same_after_a_kill(tmp_path):
    record = [sys.executable, ROOT / "teleop_examples/real_robot.py", "--log_dir", tmp_path / "log", "--scripted", "3"]
    subprocess.run(record, check=True)

    def train(checkpoint, *more):
        script = ROOT / "docs/examples/train_policy.py"
        return torchrun(
            script, tmp_path / "log", "--checkpoint", tmp_path / checkpoint, "--steps=90", "--save-every=5", *more
        )

    whole = output(train("whole.pt")).splitlines()
    with train("killed.pt") as process:
        assert process.stdout.readline().strip() == whole[0]
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            member.kill()
    resumed = output(train("killed.pt", "--workers=0")).splitlines()
    assert 0 < len(resumed) < len(whole) and resumed == whole[-len(resumed) :]
    assert float(whole[-1].split()[-1]) < float(whole[0].split()[-1])
