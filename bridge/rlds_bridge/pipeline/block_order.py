"""The block order: whole episodes, shuffled inside a moving window. It too is a pure function of the seed and `i`.

An epoch is a list of visits to episodes, each dataset's evenly spread and in a new order on every lap. That
list is cut into lanes, and sample `i` comes from lane `i % lanes`. A rank takes every n-th sample, so it stays
within its own lanes, and no two ranks fetch one episode. A lane is shuffled one block of steps at a time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.order import IntArray, Order, Positions, dealt


class _Visits(NamedTuple):
    starts: IntArray  # within the epoch
    slots: IntArray  # the first of each visit
    laps: IntArray


class BlockOrder:
    """Without `weights`, an epoch has every slot once."""

    def __init__(self, order: Order, weights: NDArray[np.float64] | None, seed: int, window: int, lanes: int) -> None:
        self._order = order
        self._weights = weights
        self._seed = seed
        self._lanes = lanes
        self._block = max(1, window // lanes)
        self._epochs: dict[int, _Visits] = {}

    def positions(self, numbers: IntArray) -> Positions:
        size = self._order.size
        lanes = self._lanes
        block = self._block
        epochs, place = np.divmod(numbers, size)
        turn, lane = np.divmod(place, lanes)
        # Lanes change blocks at different times, so that fetching is steady.
        lead = lane * block // lanes
        number = (turn + lead) // block
        low = np.maximum(number * block - lead, 0)
        high = np.minimum((number + 1) * block - lead, size // lanes + (lane < size % lanes))
        turn = low + stateless_random.permute(
            turn - low, high - low, stateless_random.key(self._seed, "block", epochs, lane, number)
        )
        place = lane * (size // lanes) + np.minimum(lane, size % lanes) + turn
        slots = np.empty_like(place)
        laps = np.empty_like(place)
        for epoch in np.unique(epochs).tolist():
            rows = epochs == epoch
            visits = self._visits(epoch)
            visit = visits.starts.searchsorted(place[rows], "right") - 1
            slots[rows] = visits.slots[visit] + place[rows] - visits.starts[visit]
            laps[rows] = visits.laps[visit]
        return self._order.locate(slots, laps)

    def _visits(self, epoch: int) -> _Visits:
        if (visits := self._epochs.get(epoch)) is None:
            order = self._order
            weights = self._weights
            before, after = (
                e * order.sizes if weights is None else dealt(e * order.size, weights) for e in (epoch, epoch + 1)
            )
            parts = [self._visits_of(d, int(before[d]), int(after[d])) for d in np.flatnonzero(after > before).tolist()]
            times, counts, slots, laps = map(np.concatenate, zip(*parts, strict=True))
            ordered = np.argsort(times, kind="stable")
            visits = _Visits(np.cumsum(counts[ordered]) - counts[ordered], slots[ordered], laps[ordered])
            self._epochs = {**dict(list(self._epochs.items())[-1:]), epoch: visits}
        return visits

    def _visits_of(
        self, dataset: int, start: int, stop: int
    ) -> tuple[NDArray[np.float64], IntArray, IntArray, IntArray]:
        """Those that make up a dataset's turns from `start` to `stop`, with their times from 0 to 1."""
        order = self._order
        size = int(self._order.sizes[dataset])
        first, end = order.first_episodes[dataset : dataset + 2]
        laps = np.arange(start // size, (stop - 1) // size + 1)
        keys = stateless_random.key(self._seed, "visits", laps[:, None], np.arange(first, end))
        episodes = first + keys.argsort(axis=1, kind="stable").ravel()
        laps = laps.repeat(end - first)
        lengths = order.starts[episodes + 1] - order.starts[episodes]
        begins = laps[0] * size + np.cumsum(lengths) - lengths
        low = begins.clip(start, stop)
        high = (begins + lengths).clip(start, stop)
        times = (low - start + (high - low) * stateless_random.uniform(self._seed, "times", laps, episodes)) / (
            stop - start
        )
        used = high > low
        return times[used], (high - low)[used], (order.starts[episodes] + low - begins)[used], laps[used]
