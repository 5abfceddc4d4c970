"""Which dataset, episode and step sample number `i` is. A pure function of the seed and `i`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline import stateless_random

IntArray = NDArray[np.int64]

_BLOCK = 1024  # mixture shares are exact, to a sample or two, over each run of this many numbers
_BITS = 30  # the precision of a share; products with it stay inside 63 bits


class Positions(NamedTuple):
    dataset: IntArray
    episode: IntArray  # counts that dataset's episodes as they were given to `Order`
    step: IntArray


class Order:
    """An endless sequence of positions.

    Each episode has one slot per step, or `limit` slots if it is longer, which stand for other steps on
    each pass. Every dataset goes through all its slots before any comes again.
    """

    def __init__(self, lengths: Sequence[IntArray], seed: int, limit: int | None = None) -> None:
        self._seed = seed
        self._lengths = np.concatenate(lengths).astype(np.int32)
        self._limit = limit or int(self._lengths.max())
        self.starts = np.concatenate([[0], np.cumsum(np.minimum(self._lengths, self._limit), dtype=np.int64)])
        """The first slot of each episode, then the number of slots."""
        self.size = int(self.starts[-1])
        self.first_episodes = np.cumsum([0, *map(len, lengths)])
        self._first_slots = self.starts[self.first_episodes]
        self.sizes = np.diff(self._first_slots)
        # The episode of every `_stride`th slot. It leaves a search of a few episodes, however many exist.
        self._stride = max(1, self.size // len(self._lengths))
        marks = np.arange(0, self.size + self._stride, self._stride)
        self._guide = (np.searchsorted(self.starts[:-1], marks, side="right") - 1).astype(np.int32)

    def passes(self, numbers: IntArray, shuffle: bool) -> Positions:
        """Every slot of every dataset once in each run of `size` numbers."""
        lap, slot = np.divmod(numbers, self.size)
        if shuffle:
            slot = stateless_random.permute(slot, self.size, stateless_random.key(self._seed, "pass", lap))
        return self.locate(slot, lap)

    def mixture(self, numbers: IntArray, weights: NDArray[np.float64], shuffle: bool) -> Positions:
        """Datasets in proportion to `weights`, each going round at its own pace."""
        if shuffle:
            block, place = np.divmod(numbers, _BLOCK)
            numbers = block * _BLOCK + stateless_random.permute(
                place, _BLOCK, stateless_random.key(self._seed, "mix", block)
            )
        dataset, turn = _deal(numbers, weights)
        lap, slot = np.divmod(turn, self.sizes[dataset])
        if shuffle:
            slot = stateless_random.permute(
                slot, self.sizes[dataset], stateless_random.key(self._seed, "slots", dataset, lap)
            )
        return self.locate(self._first_slots[dataset] + slot, lap)

    def locate(self, slot: IntArray, lap: IntArray) -> Positions:
        mark = slot // self._stride
        low = self._guide[mark].astype(np.int64)
        high = self._guide[mark + 1].astype(np.int64)
        while (low < high).any():
            middle = (low + high + 1) // 2
            reached = self.starts[middle] <= slot
            low = np.where(reached, middle, low)
            high = np.where(reached, high, middle - 1)
        step = slot - self.starts[low]
        length = self._lengths[low]
        if len(long := np.flatnonzero(length > self._limit)):
            keys = stateless_random.key(self._seed, "subsample", low[long], lap[long])
            step[long] = stateless_random.permute(step[long], length[long], keys)
        dataset = np.searchsorted(self.first_episodes, low, side="right") - 1
        return Positions(dataset, low - self.first_episodes[dataset], step)


def dealt(count: int, weights: NDArray[np.float64]) -> IntArray:
    """How many of the first `count` numbers go to each dataset."""
    counts = np.zeros(len(weights), np.int64)
    for candidate in np.flatnonzero(weights).tolist():
        counts[candidate] = (count - int(counts.sum())) * _share(weights, candidate) >> _BITS
    return counts


def _share(weights: NDArray[np.float64], candidate: int) -> int:
    return max(1, round(float(weights[candidate] / weights[candidate:].sum()) * 2**_BITS))


def _deal(numbers: IntArray, weights: NDArray[np.float64]) -> tuple[IntArray, IntArray]:
    """The dataset of each number, and how many earlier numbers went to it.

    The first dataset takes its share, evenly spaced. The rest are renumbered and dealt on likewise.
    """
    dataset = np.empty_like(numbers)
    turn = np.empty_like(numbers)
    pending = np.arange(len(numbers))
    for candidate in np.flatnonzero(weights).tolist():
        share = _share(weights, candidate)
        fraction = (numbers & (2**_BITS - 1)) * share
        before = (numbers >> _BITS) * share + (fraction >> _BITS)
        taken = (fraction + share) >> _BITS > fraction >> _BITS
        dataset[pending[taken]] = candidate
        turn[pending[taken]] = before[taken]
        pending = pending[~taken]
        numbers = (numbers - before)[~taken]
    return dataset, turn
