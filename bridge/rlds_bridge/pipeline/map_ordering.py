"""The order stage of `MapDataset`: which step each index of each epoch is."""

import functools
import itertools
import math
import numbers
from dataclasses import dataclass

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.ordering import Ordering

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


@dataclass
class EpochSetting:
    """The epoch that the user last set, how often they have set one, and what an epoch changes."""

    is_training: bool
    has_one_index_per_step: bool
    epoch: int = 0
    times_set: int = 0


@dataclass(frozen=True, kw_only=True)
class MapOrdering(Ordering):
    """Epochs of `length` samples, in which index `i` of epoch `e` has the number `e * length + i`.

    When `shuffled`, each dataset has a fixed set of indices, as many as its weight asks for. If that is a whole
    number of times its size, an index is the same step in every epoch. Otherwise the dataset goes round at its own
    pace, so that the steps which one epoch has no room for come in the next. Unshuffled, steps are in stored order.
    """

    length: int

    @property
    def size(self) -> int:
        return self.length

    @functools.cached_property
    def quotas(self) -> IntArray:
        """How many indices each dataset has."""
        ends = np.round(np.cumsum(self.weights) * self.length)
        return np.diff(ends, prepend=0).astype(np.int64)

    @property
    def has_one_index_per_step(self) -> bool:
        """Whether each index is the same step in every epoch, and no other index is that step."""
        return bool((self.quotas == self.order.sizes).all()) and not self.order.subsamples

    def step_refs(self, numbers: IntArray) -> StepRefs:
        epoch, index = np.divmod(numbers, self.length)
        if not self.shuffled:
            return self.order.locate(index * self.order.size // self.length, epoch)
        place = _spread(index, np.full(len(index), self.length))  # with the datasets' indices laid end to end
        ends = np.cumsum(self.quotas)
        dataset = np.searchsorted(ends, place, side="right")
        quota = self.quotas[dataset]
        size = self.order.sizes[dataset]
        earlier = epoch * quota + place - (ends[dataset] - quota)
        lap, slot = np.divmod(earlier, size)
        slot = np.where(quota % size, _spread(slot, size), slot)
        first_slots = np.cumsum(self.order.sizes) - self.order.sizes
        return self.order.locate(first_slots[dataset] + slot, lap)


def map_ordering(ordering: Ordering, length: int | None, names: list[str]) -> MapOrdering:
    """The steps of a stream's ordering by index. `names` are those of its datasets."""
    if ordering.whole_episodes:
        raise ConfigError("A MapDataset has steps, and this dataset has whole episodes. Call .unbatch() on it first.")
    if length is None:
        length = ordering.size
    if not isinstance(length, numbers.Integral) or length < 1:
        raise ConfigError(f"length is 1 or more, as a whole number; found {length!r}.")
    if not ordering.shuffled and length > ordering.size:
        raise ConfigError(
            f"With train=False no step comes twice, so length is at most {ordering.size}; found {length}."
        )
    mapped = MapOrdering(
        ordering.order, ordering.weights, blocks=None, shuffled=ordering.shuffled, endless=False, length=int(length)
    )
    left_out = np.flatnonzero((mapped.quotas == 0) & (ordering.weights > 0))
    if ordering.shuffled and len(left_out):
        warn(
            f"The weights of {[names[dataset] for dataset in left_out]} come to less than one of {length} samples, so "
            f"they are never drawn. Give length={int(1 / ordering.weights[left_out].min()) + 1} or more.",
            stacklevel=3,
        )
    return mapped


def _spread(positions: IntArray, sizes: IntArray) -> IntArray:
    """A permutation of each `range(size)` that spreads any run of positions evenly over it.

    The sampler shuffles, so it need not look random. For a few positions it costs a fraction of one that does.
    """
    pairs = zip(positions.tolist(), sizes.tolist(), strict=True)  # the product may not fit in 64 bits
    return np.array([position * _stride(size) % size for position, size in pairs], np.int64)


@functools.cache
def _stride(size: int) -> int:
    """The step nearest above the golden section that has no factor in common with `size`, and so reaches all of it."""
    return next(stride for stride in itertools.count(int(size * _GOLDEN_SECTION)) if math.gcd(stride, size) == 1)
