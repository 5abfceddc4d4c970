"""`MapDataset`: a pipeline's samples by index. This file imports torch only once the program has."""

import numbers
import operator
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.dataset import MixtureInfo
from rlds_bridge.pipeline.map_ordering import EpochSetting, map_ordering
from rlds_bridge.pipeline.map_reader import MapReader
from rlds_bridge.pipeline.opening import OpenPipeline
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.ranks import cores_of_this_rank

if TYPE_CHECKING:
    from torch.utils.data import Dataset

    from rlds_bridge.torch.map_loading import MapLoading

    _TorchDataset = Dataset[dict[str, Any]]  # only type checkers ask a DataLoader's dataset for this base
else:
    _TorchDataset = object

_live_datasets: "weakref.WeakSet[MapDataset]" = weakref.WeakSet()


class MapDataset(MixtureInfo, _TorchDataset):
    """The samples of a `Pipeline` by index, for samplers and for trainers that shard by themselves.

    A sample is a nested dict of NumPy arrays, and depends only on the seed, the epoch and its index. Under a
    `DataLoader` the epoch follows the trainer's or the sampler's; see `set_epoch`. It works without torch too.

    Args:
        pipeline: A `Pipeline`, whose datasets are indexed now if they have no index, or a dataset from
            `rlds_bridge.octo`, which keeps the `train` it was made with.
        train: True is the training splits, augmented, and each dataset has its weight's share of the indices. With
            the default weights that is each usable step once. False is each step of the validation splits, in order.
        length: The samples of an epoch. By default the number of usable steps. In training, steps that one epoch has
            no room for come in the next. With `train=False` they are evenly spaced.
        threads: Decode a batch in this many threads. By default this rank's share of the cores, and none in a worker.
    """

    def __init__(
        self,
        pipeline: Pipeline | OpenPipeline,
        train: bool = True,
        length: int | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 0):
            raise ConfigError(f"threads is 0 or more, as a whole number; found {threads!r}.")
        stream = self._open_stream(pipeline, train, ranks=None)
        ordering = map_ordering(stream.ordering, length, list(self.weights))
        self._reader = MapReader(replace(stream, ordering=ordering))
        self._threads = threads
        self._setting = EpochSetting(ordering.shuffled, ordering.has_one_index_per_step)
        self._loading: MapLoading | None = None
        _live_datasets.add(self)
        self._in_torch()  # now, if it can be: what workers will share cannot be set up while they are being spawned

    def __len__(self) -> int:
        """The samples of an epoch, over all ranks."""
        return self._reader.stream.ordering.size

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """One sample."""
        (sample,) = self._reader.samples(self._numbers([index]), threads=0)
        loading = self._in_torch()
        return loading.to_sample(sample) if loading else sample

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """Several samples, which is faster than one at a time. A `DataLoader` calls this for each batch."""
        if not len(indices):
            return []
        loading = self._in_torch()
        threads = self._threads
        if threads is None:
            threads = 0 if loading and loading.is_worker else cores_of_this_rank() + 1
        if loading:
            return loading.read(self, self._reader, self._numbers(indices), threads)
        return self._reader.samples(self._numbers(indices), threads)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The samples by rising index."""
        return (self[index] for index in range(len(self)))

    def set_epoch(self, epoch: int) -> None:
        """Use this epoch's augmentations and other draws from now on, and in a `DataLoader` from its next pass on.

        A `DataLoader` seldom needs it. Its pass has the epoch of Accelerate, Hugging Face's Trainer or Lightning, or
        else of its sampler. If none has one and this was never called, each shuffled pass is the next epoch.
        """
        if not isinstance(epoch, numbers.Integral) or epoch < 0:
            raise ConfigError(f"An epoch is 0 or more, as a whole number; found {epoch!r}.")
        loading = self._in_torch()
        if loading and loading.is_accelerate_calling():
            return  # it does so only in some set-ups, so its epoch is read from it when the pass begins
        self._setting.epoch = int(epoch)
        self._setting.times_set += 1

    def __getstate__(self) -> dict[str, Any]:
        self._prepare_for_child()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _live_datasets.add(self)

    def __copy__(self) -> "MapDataset":
        """A dataset with the same samples and an epoch of its own."""
        duplicate = object.__new__(type(self))
        duplicate.__setstate__(vars(self) | {"_loading": None, "_setting": replace(self._setting)})
        return duplicate

    def _numbers(self, indices: Sequence[SupportsIndex]) -> IntArray:
        """The numbers of the samples that these indices are in the current epoch."""
        length = len(self)
        positions = [operator.index(index) for index in indices]
        for position in positions:
            if not -length <= position < length:
                raise IndexError(f"This dataset has {length} samples; found the index {position}.")
        loading = self._in_torch()
        epoch = loading.epochs.current() if loading else self._setting.epoch
        if not self._reader.stream.ordering.shuffled:
            epoch = 0  # validation draws the same goals and instructions every time
        return epoch * length + np.array(positions, np.int64) % length

    def _prepare_for_child(self) -> None:
        if loading := self._in_torch():
            loading.epochs.prepare_for_child()

    def _in_torch(self) -> "MapLoading | None":
        """None while the program has not imported torch, and so has no `DataLoader`."""
        if self._loading is None and sys.modules.get("torch.utils.data"):
            from rlds_bridge.torch.map_loading import MapLoading

            self._loading = MapLoading(self._setting)
        return self._loading


def _before_fork() -> None:
    for dataset in list(_live_datasets):
        dataset._prepare_for_child()


os.register_at_fork(before=_before_fork)
