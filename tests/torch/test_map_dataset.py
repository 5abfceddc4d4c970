import collections
import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    Subset,
    WeightedRandomSampler,
    default_collate,
)
from torchdata.stateful_dataloader import StatefulDataLoader

import rlds_bridge as rb
from support.logged_decoding import logged_pipeline, rows, rows_of
from support.toy_data import assert_same, ids, python, raw, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
WORKERS = [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("small"))  # 19 steps


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write(tmp_path_factory.mktemp("large"), (20, 21, 20), name="large")


@pytest.fixture
def dataset(path, tmp_path):
    return rb.MapDataset(logged_pipeline(path, tmp_path / "log"))


def in_epoch(dataset, epoch):
    """The samples of an epoch by index, as `rows` gives them."""
    dataset = copy.copy(dataset)
    dataset.set_epoch(epoch)
    return [rows([sample["sample_id"]], [sample["observation"]["image_primary"]])[0] for sample in dataset]


def epoch_of(dataset, loader):
    """Which epoch the samples of one pass are from."""
    seen = {tuple(row) for batch in loader for row in rows_of(batch)}
    (epoch,) = (epoch for epoch in range(8) if seen <= set(map(tuple, in_epoch(dataset, epoch))))
    return epoch


def add_noise(sample, rng):
    return sample | {"noise": rng.random(2)}


def test_by_default_each_step_comes_once_and_keeps_its_index(path, large):
    pipeline = rb.Pipeline([path, large])
    dataset = rb.MapDataset(pipeline)
    first = ids(dataset)
    assert len(dataset) == 80 and sorted(first) == sorted(ids(rb.NumpyDataset(pipeline, repeat=False)))
    dataset.set_epoch(5)
    assert ids(dataset) == first


def test_a_sample_is_the_iterables(path):
    pipeline = rb.Pipeline([raw(path)], window=2, horizon=3, proprio=True, goal=rb.Goal())
    dataset = rb.MapDataset(pipeline, train=False)
    dataset.set_epoch(3)
    streamed = rb.NumpyDataset(pipeline, train=False)
    assert_same(list(dataset), list(streamed))
    assert dataset.weights == streamed.weights and dataset.dropped == streamed.dropped
    assert type(dataset[0]) is dict
    assert dataset.locate(dataset[4]["sample_id"])[-3:] == streamed.locate([0, 1, 2])[-3:] == ("val", 1, 2)


@pytest.mark.parametrize(("length", "counts"), [(None, [60, 20]), (8, [6, 2]), (400, [300, 100])])
def test_weights_hold_and_no_step_is_left_behind(path, large, length, counts):
    sources = [rb.Source(path, weight=3), rb.Source(large, weight=1)]
    dataset = rb.MapDataset(rb.Pipeline(sources, balance_weights=False, cameras=[]), length=length)
    drawn = collections.Counter()
    for epoch in range(31):
        dataset.set_epoch(epoch)
        found = ids(dataset.__getitems__(range(len(dataset))))
        assert np.bincount([source for source, _, _ in found]).tolist() == counts
        drawn.update(found)
    for source, size in enumerate((19, 61)):
        times = [count for step, count in drawn.items() if step[0] == source]
        assert len(times) == size and max(times) - min(times) <= 1
    if length == 400:
        assert 60 < sum(source == 0 for source, _, _ in found[:100]) < 90


def test_a_weight_of_zero_is_left_out_and_a_tiny_one_is_named(path, large):
    assert {i[0] for i in ids(rb.MapDataset(rb.Pipeline([rb.Source(path, weight=0), large])))} == {1}
    with pytest.warns(UserWarning, match=r"\['toy'\] come to less than one of 80 samples"):
        rb.MapDataset(rb.Pipeline([rb.Source(path, weight=0.001), large]))


def test_subsampled_episodes_give_other_steps_in_each_epoch(large):
    dataset = rb.MapDataset(rb.Pipeline([large], subsample_length=4))
    first = set(ids(dataset))
    dataset.set_epoch(1)
    assert len(dataset) == len(first) == 12 and set(ids(dataset)) != first


def test_a_shorter_validation_set_is_evenly_spaced(path):
    pipeline = rb.Pipeline([path])
    everything = ids(rb.MapDataset(pipeline, train=False))
    assert ids(rb.MapDataset(pipeline, train=False, length=3)) == [everything[0], everything[1], everything[3]]


def test_indices_and_arguments_are_checked(path, dataset):
    assert_same([dataset[-1], dataset[np.int32(2)], dataset[torch.tensor(2)]], dataset.__getitems__([18, 2, 2]))
    assert dataset.__getitems__([]) == []
    for index in (19, -20):
        with pytest.raises(IndexError, match=f"19 samples; found the index {index}"):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]
    with pytest.raises(rb.ConfigError, match="An epoch is 0 or more"):
        dataset.set_epoch(-1)
    for options in ({"length": 0}, {"length": 2.5}, {"threads": -1}, {"train": False, "length": 6}):
        with pytest.raises(rb.ConfigError, match="length is|threads is"):
            rb.MapDataset(rb.Pipeline([path]), **options)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("transforms", [[], [add_noise]])
def test_a_loaders_batch_is_its_samples_collated(path, workers, transforms):
    camera = rb.Camera("primary", (6, 6), [rb.RandomBrightness()])
    dataset = rb.MapDataset(rb.Pipeline([path], cameras=[camera], transforms=transforms))
    samples = list(dataset)
    expected = [default_collate(samples[first : first + 8]) for first in range(0, 19, 8)]
    assert_same(list(DataLoader(dataset, 8, num_workers=workers)), expected)
    assert_same(list(DataLoader(Subset(dataset, range(19)), 8, num_workers=workers)), expected)


def test_threads_may_share_it(dataset):
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(dataset.__getitem__, range(19))), list(dataset))


@pytest.mark.parametrize("options", [*WORKERS, {**WORKERS[2], "num_workers": 1, "multiprocessing_context": "spawn"}])
def test_each_shuffled_pass_is_the_next_epoch_until_one_is_set(dataset, options):
    loader = DataLoader(dataset, 4, shuffle=True, **options)
    assert [epoch_of(dataset, loader) for _ in range(3)] == [0, 1, 2]
    dataset.set_epoch(6)
    assert [epoch_of(dataset, loader) for _ in range(2)] == [6, 6]


@pytest.mark.parametrize("options", WORKERS)
def test_a_pass_has_its_samplers_epoch(dataset, options):
    sampler = DistributedSampler(dataset, num_replicas=2, rank=1)
    loader = DataLoader(dataset, 4, sampler=sampler, **options)
    for epoch in (4, 5, 2):
        sampler.set_epoch(epoch)
        assert epoch_of(dataset, loader) == epoch


@pytest.mark.parametrize("options", WORKERS)
def test_the_epoch_reaches_through_wrappers_and_loaders_keep_their_own(dataset, options):
    weighted = DataLoader(ConcatDataset([dataset]), 4, sampler=WeightedRandomSampler([1] * 19, 12), **options)
    in_order = DataLoader(dataset, 4, **options)
    assert [epoch_of(dataset, loader) for loader in (weighted, in_order) * 2] == [0, 0, 1, 0]


@pytest.mark.parametrize("options", WORKERS)
def test_a_stateful_loader_resumes_exactly(dataset, options):
    def start():
        own = copy.copy(dataset)
        own.set_epoch(3)
        return StatefulDataLoader(own, 4, shuffle=True, **options)

    first = start()
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    resumed = start()
    resumed.load_state_dict(state)
    assert list(map(rows_of, resumed)) == list(map(rows_of, batches))


def test_a_pickle_has_its_own_epoch(dataset):
    dataset.set_epoch(2)
    list(DataLoader(dataset, 8, num_workers=1))
    restored = pickle.loads(pickle.dumps(dataset))
    dataset.set_epoch(3)
    assert epoch_of(dataset, DataLoader(restored, 8, num_workers=1)) == 2


def test_a_dataset_that_was_made_before_torch_was_imported_follows_a_loader(path):
    code = """
import sys
import rlds_bridge as rb
dataset = rb.MapDataset(rb.Pipeline([sys.argv[1]], transforms=[lambda sample, rng: {"draw": rng.random()}]))
dataset[0]
assert "torch" not in sys.modules
from torch.utils.data import DataLoader
loader = DataLoader(dataset, 19, shuffle=True, num_workers=1, persistent_workers=True)
print(len({draw for _ in range(2) for batch in loader for draw in batch["draw"].tolist()}))
"""
    assert python(code, path) == "38\n"


def test_blocks_are_the_streams_affair(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with_blocks = rb.MapDataset(rb.Pipeline([path], blocks=rb.Blocks(window=8, lanes=2)))
    assert ids(with_blocks) == ids(rb.MapDataset(rb.Pipeline([path])))
