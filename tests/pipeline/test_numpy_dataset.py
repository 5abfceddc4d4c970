import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.tree import flatten, map_leaves
from rlds_bridge.pipeline import ranks
from support.toy_data import assert_same, head, ids, python, write


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    camera = rb.Camera("primary", (6, 6), [rb.RandomResizedCrop()])
    return rb.Pipeline(write(tmp_path_factory.mktemp("data")), cameras=camera, proprio=True, window=2, goal=rb.Goal())


@pytest.mark.parametrize("batch_size", [None, 4])
def test_it_gives_the_torch_datasets_samples_as_plain_dicts(pipeline, batch_size):
    ours, theirs = (head(kind(pipeline, batch_size=batch_size), 7) for kind in (rb.NumpyDataset, rb.TorchRLDSDataset))
    assert_same(ours, [map_leaves(lambda leaf: leaf.numpy() if hasattr(leaf, "numpy") else leaf, x) for x in theirs])
    assert type(ours[0]) is dict
    assert all(isinstance(leaf, np.ndarray | np.generic | str | list) for leaf in flatten(ours[0]).values())


def test_ranks_and_state_are_the_torch_datasets(pipeline):
    everything = ids(head(rb.TorchRLDSDataset(pipeline), 24))
    dataset = rb.NumpyDataset(pipeline, batch_size=3, rank=1, world_size=2)
    assert ids(head(dataset, 2)) == everything[1:12:2]
    for kind in (rb.NumpyDataset, rb.TorchRLDSDataset):
        resumed = kind(pipeline)
        resumed.load_state_dict(dataset.state_dict())
        assert ids(head(resumed, 12)) == everything[12:]


def test_it_works_where_torch_cannot_be_imported(pipeline):
    code = """
import sys
sys.modules["torch"] = None
import rlds_bridge as rb
from rlds_bridge import octo
source = rb.Source(sys.argv[1], split="train[:95%]")
dataset = rb.NumpyDataset(rb.Pipeline(source, cameras=rb.Camera("primary", (4, 4), [rb.RandomHue()])), batch_size=2)
batches = iter(dataset)
print(next(batches)["observation"]["image_primary"].shape, dataset.state_dict()["position"])
"""
    assert python(code, pipeline.sources[0].path) == "(2, 1, 4, 4, 3) 2\n"


@pytest.mark.parametrize(
    ("variables", "usable", "expected"),
    [
        ({}, 32, 32),
        ({"LOCAL_WORLD_SIZE": "8"}, 32, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_CPUS_ON_NODE": "32"}, 32, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_CPUS_ON_NODE": "32"}, 6, 6),  # bound by --cpus-per-task
        ({"SLURM_STEP_TASKS_PER_NODE": "1", "LOCAL_WORLD_SIZE": "2"}, 32, 16),  # torchrun under srun
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 64, 32),
    ],
)
def test_a_rank_takes_its_share_of_the_cores(monkeypatch, variables, usable, expected):
    monkeypatch.setattr(ranks, "usable_cores", lambda: usable)
    monkeypatch.setattr(ranks.os, "cpu_count", lambda: 64)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ranks.cores_of_this_rank() == expected


def test_ranks_that_no_launcher_describes_share_the_cores_too(tmp_path):
    code = """
import sys, torch
from torch.testing._internal.distributed.fake_pg import FakeStore
from rlds_bridge.pipeline import ranks
ranks.usable_cores = lambda: 32
torch.distributed.init_process_group("fake", store=FakeStore(), rank=3, world_size=16)
torch.cuda.device_count = lambda: 4
print(ranks.cores_of_this_rank())
"""
    assert python(code) == "8\n"


def test_only_rank_0_prints_the_mixture(pipeline, capsys):
    for rank in (0, 1):
        rb.NumpyDataset(pipeline, rank=rank, world_size=2)
        assert ("toy train: 4 episodes" in capsys.readouterr().err) == (rank == 0)
