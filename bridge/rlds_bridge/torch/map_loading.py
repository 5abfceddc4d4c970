"""What a `MapDataset` does differently inside a DataLoader."""

from typing import Any

from torch.utils.data import get_worker_info

from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.map_ordering import EpochSetting
from rlds_bridge.pipeline.map_reader import MapReader
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.torch import compat
from rlds_bridge.torch.collate import BatchRow, sample_maker
from rlds_bridge.torch.map_epochs import LoaderEpochs
from rlds_bridge.torch.shared_memory import batch_allocator


class MapLoading:
    """The part of a `MapDataset` that needs torch."""

    def __init__(self, setting: EpochSetting) -> None:
        self.epochs = LoaderEpochs(setting)

    @property
    def is_worker(self) -> bool:
        return get_worker_info() is not None

    def is_accelerate_calling(self) -> bool:
        return compat.prepared_loader("set_epoch") is not None

    def read(self, dataset: object, reader: MapReader, numbers: IntArray, threads: int) -> list[Any]:
        """These samples. Where nobody but `default_collate` would see them, their batch is made in place instead."""
        if reader.stream.transform is None and compat.is_indexed_unseen(dataset):
            return [BatchRow(reader.batch(numbers, threads, batch_allocator()))] * len(numbers)
        samples = reader.samples(numbers, threads)
        return list(map(sample_maker(samples[0]), samples))

    def to_sample(self, sample: Tree) -> Tree:
        """A single sample in the form that suits the caller."""
        return sample_maker(sample)(sample)
