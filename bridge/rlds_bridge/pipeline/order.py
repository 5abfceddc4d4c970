"""The global order: which dataset, episode and step sample number `i` is, as a pure function of the seed and `i`.

Saved states count in this order, so its results, and the purposes that it passes to `key`, must never change.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.stateless_random import key, permute

IntArray: TypeAlias = NDArray[np.int64]

_MIXED_TOGETHER = 1024  # mixture shares are exact, to a sample or two, over each run of this many numbers
_SHARE_BITS = 30  # the precision of a share; products with it stay inside 63 bits


class StepRefs(NamedTuple):
    """The steps that some samples are."""

    dataset: IntArray
    episode: IntArray
    """Counts that dataset's episodes as they were given to `Order`."""
    step: IntArray


class Order:
    """The steps of some datasets, laid end to end as slots, and two endless ways through them.

    An episode has one slot for each step. If it is longer than `limit` it has that many slots, which stand for other
    steps in each epoch. Every dataset goes through all its slots before any comes again.
    """

    def __init__(self, lengths: Sequence[IntArray], seed: int, limit: int | None = None) -> None:
        self.seed = seed
        self._lengths = np.concatenate(lengths).astype(np.int32)
        self._limit = limit or int(self._lengths.max())
        self.subsamples = bool(self._lengths.max() > self._limit)
        self.starts = np.concatenate([[0], np.cumsum(np.minimum(self._lengths, self._limit), dtype=np.int64)])
        """The first slot of each episode, then the number of slots."""
        self.size = int(self.starts[-1])
        self.first_episodes = np.cumsum([0, *map(len, lengths)])
        """The first episode of each dataset, then the number of episodes."""
        self._first_slots = self.starts[self.first_episodes]
        self.sizes = np.diff(self._first_slots)
        """The slots of each dataset."""
        # The episode of every `_stride`th slot. It leaves a search of a few episodes, however many exist.
        self._stride = max(1, self.size // len(self._lengths))
        marks = np.arange(0, self.size + self._stride, self._stride)
        self._episode_at_mark = (np.searchsorted(self.starts[:-1], marks, side="right") - 1).astype(np.int32)

    def passes(self, numbers: IntArray, shuffle: bool) -> StepRefs:
        """The steps in the order that has every slot of every dataset once in each run of `size` numbers."""
        epoch, slot = np.divmod(numbers, self.size)
        if shuffle:
            slot = permute(slot, self.size, key(self.seed, "pass", epoch))
        return self.locate(slot, epoch)

    def mixture(self, numbers: IntArray, weights: NDArray[np.float64], shuffle: bool) -> StepRefs:
        """The steps in the order that draws datasets in proportion to `weights`, each going round at its own pace."""
        if shuffle:
            run, within_run = np.divmod(numbers, _MIXED_TOGETHER)
            numbers = run * _MIXED_TOGETHER + permute(within_run, _MIXED_TOGETHER, key(self.seed, "mix", run))
        dataset, earlier = _assign_datasets(numbers, weights)
        epoch, slot = np.divmod(earlier, self.sizes[dataset])
        if shuffle:
            slot = permute(slot, self.sizes[dataset], key(self.seed, "slots", dataset, epoch))
        return self.locate(self._first_slots[dataset] + slot, epoch)

    def locate(self, slot: IntArray, epoch: IntArray) -> StepRefs:
        """The steps that these slots stand for in these epochs of their datasets."""
        episode = self._episodes_of(slot)
        step = slot - self.starts[episode]
        length = self._lengths[episode]
        subsampled = np.flatnonzero(length > self._limit)
        if len(subsampled):
            keys = key(self.seed, "subsample", episode[subsampled], epoch[subsampled])
            step[subsampled] = permute(step[subsampled], length[subsampled], keys)
        dataset = np.searchsorted(self.first_episodes, episode, side="right") - 1
        return StepRefs(dataset, episode - self.first_episodes[dataset], step)

    def _episodes_of(self, slot: IntArray) -> IntArray:
        """The episode of each slot, by a binary search between two marks."""
        mark = slot // self._stride
        low = self._episode_at_mark[mark].astype(np.int64)
        high = self._episode_at_mark[mark + 1].astype(np.int64)
        while (low < high).any():
            middle = (low + high + 1) // 2
            is_reached = self.starts[middle] <= slot
            low = np.where(is_reached, middle, low)
            high = np.where(is_reached, high, middle - 1)
        return low


def samples_per_dataset(count: int, weights: NDArray[np.float64]) -> IntArray:
    """How many of a mixture's first `count` numbers go to each dataset."""
    counts = np.zeros(len(weights), np.int64)
    for dataset in np.flatnonzero(weights).tolist():
        counts[dataset] = (count - int(counts.sum())) * _share(weights, dataset) >> _SHARE_BITS
    return counts


def _share(weights: NDArray[np.float64], dataset: int) -> int:
    """A dataset's part of what the datasets before it leave, in fixed point."""
    return max(1, round(float(weights[dataset] / weights[dataset:].sum()) * 2**_SHARE_BITS))


def _assign_datasets(numbers: IntArray, weights: NDArray[np.float64]) -> tuple[IntArray, IntArray]:
    """The dataset of each number, and how many earlier numbers went to it.

    The first dataset takes its share, evenly spaced. The rest are renumbered and assigned likewise.
    """
    datasets = np.empty_like(numbers)
    earlier = np.empty_like(numbers)
    pending = np.arange(len(numbers))
    for dataset in np.flatnonzero(weights).tolist():
        share = _share(weights, dataset)
        fraction = (numbers & (2**_SHARE_BITS - 1)) * share
        before = (numbers >> _SHARE_BITS) * share + (fraction >> _SHARE_BITS)
        is_taken = (fraction + share) >> _SHARE_BITS > fraction >> _SHARE_BITS
        datasets[pending[is_taken]] = dataset
        earlier[pending[is_taken]] = before[is_taken]
        pending = pending[~is_taken]
        numbers = (numbers - before)[~is_taken]
    return datasets, earlier
