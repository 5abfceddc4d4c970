"""The block order: whole episodes, shuffled inside a moving window. It too is a pure function of the seed and `i`.

An epoch's schedule is a list of visits to episodes, each dataset's evenly spread and in a new order every time round.
That list is cut into lanes, and sample `i` comes from lane `i % lanes`. A rank takes every n-th sample, so it stays
within its own lanes, and no two ranks fetch one episode. A lane is shuffled one block of steps at a time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.order import IntArray, Order, StepRefs, samples_per_dataset
from rlds_bridge.pipeline.stateless_random import key, permute, uniform


class _Visits(NamedTuple):
    """Visits to episodes, each of which takes some consecutive slots."""

    times: NDArray[np.float64]
    """When in the epoch each comes, from 0 to 1."""
    counts: IntArray
    first_slots: IntArray
    dataset_epochs: IntArray
    """How often the dataset has been gone through before."""


class _Schedule(NamedTuple):
    """The visits of one epoch, in order."""

    starts: IntArray
    """Where in the epoch each begins."""
    first_slots: IntArray
    dataset_epochs: IntArray


class BlockOrder:
    """The block order over the slots of `order`. Without `weights`, an epoch has every slot once."""

    def __init__(self, order: Order, weights: NDArray[np.float64] | None, seed: int, window: int, lanes: int) -> None:
        self._order = order
        self._weights = weights
        self._seed = seed
        self._lanes = lanes
        self._block_size = max(1, window // lanes)
        self._schedules: dict[int, _Schedule] = {}

    def step_refs(self, numbers: IntArray) -> StepRefs:
        """The steps that these samples are."""
        epochs, offsets = np.divmod(numbers, self._order.size)
        places = self._shuffled(epochs, offsets)
        slots = np.empty_like(places)
        dataset_epochs = np.empty_like(places)
        for epoch in np.unique(epochs).tolist():
            rows = epochs == epoch
            schedule = self._schedule(epoch)
            visit = schedule.starts.searchsorted(places[rows], "right") - 1
            slots[rows] = schedule.first_slots[visit] + places[rows] - schedule.starts[visit]
            dataset_epochs[rows] = schedule.dataset_epochs[visit]
        return self._order.locate(slots, dataset_epochs)

    def _shuffled(self, epochs: IntArray, offsets: IntArray) -> IntArray:
        """The place in its epoch's schedule that each sample takes."""
        shortest_lane, longer_lanes = divmod(self._order.size, self._lanes)
        within_lane, lane = np.divmod(offsets, self._lanes)
        lead = lane * self._block_size // self._lanes  # lanes change blocks at different times, so fetching is steady
        block = (within_lane + lead) // self._block_size
        low = np.maximum(block * self._block_size - lead, 0)
        high = np.minimum((block + 1) * self._block_size - lead, shortest_lane + (lane < longer_lanes))
        within_lane = low + permute(within_lane - low, high - low, key(self._seed, "block", epochs, lane, block))
        return lane * shortest_lane + np.minimum(lane, longer_lanes) + within_lane

    def _schedule(self, epoch: int) -> _Schedule:
        if (schedule := self._schedules.get(epoch)) is not None:
            return schedule
        before = self._samples_before(epoch)
        after = self._samples_before(epoch + 1)
        parts = [self._visits(d, int(before[d]), int(after[d])) for d in np.flatnonzero(after > before).tolist()]
        visits = _Visits(*map(np.concatenate, zip(*parts, strict=True)))
        by_time = np.argsort(visits.times, kind="stable")
        counts = visits.counts[by_time]
        schedule = _Schedule(np.cumsum(counts) - counts, visits.first_slots[by_time], visits.dataset_epochs[by_time])
        previous = list(self._schedules.items())[-1:]  # reading ahead may span two epochs
        self._schedules = dict([*previous, (epoch, schedule)])
        return schedule

    def _samples_before(self, epoch: int) -> IntArray:
        """How many samples each dataset has given before this epoch."""
        if self._weights is None:
            return epoch * self._order.sizes
        return samples_per_dataset(epoch * self._order.size, self._weights)

    def _visits(self, dataset: int, start: int, stop: int) -> _Visits:
        """The visits that make up a dataset's samples from number `start` to `stop`."""
        order = self._order
        size = int(order.sizes[dataset])
        first, end = order.first_episodes[dataset : dataset + 2]
        epochs = np.arange(start // size, (stop - 1) // size + 1)
        keys = key(self._seed, "visits", epochs[:, None], np.arange(first, end))
        episodes = first + keys.argsort(axis=1, kind="stable").ravel()
        epochs = epochs.repeat(end - first)
        lengths = order.starts[episodes + 1] - order.starts[episodes]
        begins = epochs[0] * size + np.cumsum(lengths) - lengths
        low = begins.clip(start, stop)
        counts = (begins + lengths).clip(start, stop) - low
        times = (low - start + counts * uniform(self._seed, "times", epochs, episodes)) / (stop - start)
        is_used = counts > 0
        first_slots = order.starts[episodes] + low - begins
        return _Visits(times[is_used], counts[is_used], first_slots[is_used], epochs[is_used])
