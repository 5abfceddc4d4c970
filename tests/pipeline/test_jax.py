"""JAX itself, alone and as two processes, in a virtual environment that has everything but torch."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import rlds_bridge as rb
from support import epoch_checks
from support.toy_data import ROOT, write


@pytest.fixture(scope="module")
def python_without_torch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("env")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("torch", "functorch", "triton")):
            (packages / entry.name).symlink_to(entry)
    (packages / "support").symlink_to(ROOT / "tests/support")  # tests/ itself has a folder called torch
    return folder / "bin/python"


@pytest.mark.parametrize("world_size", [1, 2])
def test_jax(python_without_torch, tmp_path, world_size):
    data = write(tmp_path, epoch_checks.LENGTHS)
    rb.write_demo_dataset(tmp_path / "demo")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "bridge"), "JAX_PLATFORMS": "cpu"}
    command = [python_without_torch, ROOT / "tests/support/jax_job.py", data, tmp_path / "demo", str(world_size)]
    jobs = [subprocess.Popen([*command, str(rank)], cwd=tmp_path, env=environment) for rank in range(world_size)]
    try:
        assert [job.wait(timeout=600) for job in jobs] == [0] * world_size
    finally:
        for job in jobs:
            job.kill()

    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(world_size)]
    epochs = epoch_checks.epochs_of(ranks, 6)
    epoch_checks.check_each_step_once(epochs)
    epoch_checks.check_epochs_differ(epochs)
    epoch_checks.check_ranks_decode_only_their_own(ranks)
    epoch_checks.check_resumes(ranks)
    assert ranks[0]["example"]["resumed"] == ranks[0]["example"]["whole"] != 0
    assert ranks[0]["stacked"] == [2, 1, 8, 8, 3]
