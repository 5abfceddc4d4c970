"""What `torch/compat.py` takes for granted of torch. A failure here means that a private part has changed."""

import os
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import rlds_bridge
from rlds_bridge.torch import compat

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:'set_vital'")


class Asking(IterableDataset):
    def __init__(self, question):
        self.question = question

    def __iter__(self):
        return (self.question() for _ in range(6))


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_can_tell_the_loaders_batch_size(kind, workers):
    assert next(iter(kind(Asking(compat.loader_batch_size), 3, num_workers=workers))).tolist() == [3, 3, 3]
    assert next(iter(kind(Asking(compat.loader_batch_size), None, num_workers=workers))) == 1


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_the_end_of_a_loader_can_be_watched(kind):
    heard = []

    class Listener:
        def batch_arrived(self, asked_at):
            heard.append("batch")

        def ended(self):
            heard.append("end")

    def watch():
        compat.listen(compat.calling_loader(), "key", Listener())
        return compat.is_stateful_loader_calling()

    assert list(kind(Asking(watch), None)) == [kind is StatefulDataLoader] * 6
    assert heard == ["batch"] * 5 + ["end"]  # the first was under way already


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_each_pass_of_a_persistent_worker_has_its_own_fetcher(kind):
    fetchers = []

    def count_fetchers():
        fetchers.append(compat.calling_fetcher())
        return len(set(fetchers))

    loader = kind(Asking(count_fetchers), None, num_workers=1, persistent_workers=True)
    assert [list(loader), list(loader)] == [[1] * 6, [2] * 6]


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="shared memory is reused only on Linux")
def test_a_descriptor_becomes_a_shared_storage():
    with open(os.memfd_create("test"), "r+b", buffering=0) as file:
        file.write(b"abc")
        storage = compat.storage_on_descriptor(file.fileno(), 3)
    assert storage.is_shared() and bytes(torch.empty(0, dtype=torch.uint8).set_(storage).tolist()) == b"abc"


def test_no_other_file_reaches_into_torch():
    for path in Path(rlds_bridge.__file__).parent.rglob("*.py"):
        if path.name != "compat.py":
            text = path.read_text().replace("torch.__version__", "")
            assert not any(sign in text for sign in ("torch._", "data._utils", "Storage._", "f_locals")), path
