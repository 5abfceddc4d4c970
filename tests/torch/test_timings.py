"""What a dataset says of its time. Sleeps give lower bounds, which hold on any machine."""

import copy
import itertools
import time

import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from support.toy_data import head, write

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
NAP = 0.01


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"))


def slow(sample, rng):
    time.sleep(NAP)
    return sample


@pytest.mark.parametrize("workers", [None, 0, 1])
def test_a_slow_stage_shows_and_so_does_the_waiting(path, workers):
    dataset = rb.TorchRLDSDataset(rb.Pipeline(path, transforms=[slow]), batch_size=4)
    start = time.perf_counter()
    head(dataset if workers is None else DataLoader(dataset, None, num_workers=workers), 11)
    spent = time.perf_counter() - start
    timings = dataset.timings()
    assert list(timings.stages) == ["samples", "fetch", "decode", "augment", "transforms", "batch"]
    assert min(timings.stages.values()) > 0 and timings.stages["transforms"] >= 44 * NAP
    assert 0 < timings.waited <= timings.elapsed < spent
    assert workers or timings.waited >= 36 * NAP  # a DataLoader is heard from its second batch on
    assert sum(timings.shares.values()) == pytest.approx(1)
    assert f"Waited for batches {timings.waiting_share:.0%}" in str(timings)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_loops_own_time_is_not_waiting(path, workers):
    dataset = rb.TorchRLDSDataset(rb.Pipeline(path))
    other = rb.TorchRLDSDataset(rb.Pipeline(path))
    for _ in itertools.islice(DataLoader(dataset, 4, num_workers=workers), 12):
        time.sleep(NAP)
    timings = dataset.timings(reset=True)
    assert timings.elapsed - timings.waited >= 10 * NAP
    assert dataset.timings().elapsed == other.timings().elapsed == 0


def test_the_time_of_decoding_processes_counts_and_a_copy_counts_by_itself(path):
    dataset = rb.NumpyDataset(rb.Pipeline(path), batch_size=4, processes=1)
    duplicate = copy.copy(dataset)
    head(dataset, 3)
    assert dataset.timings().stages["decode"] > 0 == duplicate.timings().stages["decode"]
