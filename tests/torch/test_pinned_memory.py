import itertools

import pytest
import torch
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge.core.tree import leaves
from support.toy_data import assert_same, head, write


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    return rb.Pipeline(write(tmp_path_factory.mktemp("data"), side=128), window=2)


@pytest.mark.gpu
@pytest.mark.parametrize("how", [{"processes": 2}, {"threads": 2}])
def test_batches_are_pinned_and_outlast_a_copy_that_is_still_queued(pipeline, how):
    expected = head(rb.TorchRLDSDataset(pipeline, batch_size=16, threads=0), 60)
    dataset = rb.TorchRLDSDataset(pipeline, batch_size=16, pin_memory=True, **how)
    copies = []
    for batch in itertools.islice(DataLoader(dataset, None, pin_memory=True), 60):
        assert all(leaf.is_pinned() for _, leaf in leaves(batch) if torch.is_tensor(leaf))
        torch.cuda._sleep(20_000_000)  # so that the GPU falls behind
        copies.append(batch["observation"]["image_primary"].cuda(non_blocking=True))
    for found, batch in zip(copies, expected, strict=True):
        assert torch.equal(found.cpu(), batch["observation"]["image_primary"])


@pytest.mark.gpu
def test_workers_cannot_pin(pipeline):
    with pytest.raises(rb.ConfigError, match="num_workers=0"):
        next(iter(DataLoader(rb.TorchRLDSDataset(pipeline, batch_size=4, pin_memory=True), None, num_workers=1)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_warns_and_gives_the_same(pipeline):
    with pytest.warns(UserWarning, match="no GPU"):
        dataset = rb.TorchRLDSDataset(pipeline, batch_size=4, pin_memory=True)
    assert_same(head(dataset, 2), head(rb.TorchRLDSDataset(pipeline, batch_size=4), 2))


def test_single_samples_cannot_be_pinned(pipeline):
    with pytest.raises(rb.ConfigError, match="batch_size"):
        rb.TorchRLDSDataset(pipeline, pin_memory=True)
