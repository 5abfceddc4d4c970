"""The order stage: which dataset, episode and step each sample of a stream is."""

import functools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.block_order import BlockOrder
from rlds_bridge.pipeline.config import Blocks
from rlds_bridge.pipeline.order import IntArray, Order, StepRefs


@dataclass(frozen=True)
class Ordering:
    """One way through the steps of some datasets. Its items are samples, or with `whole_episodes` episodes."""

    order: Order
    weights: NDArray[np.float64]
    """Each dataset's share of an endless stream."""
    blocks: Blocks | None
    shuffled: bool
    endless: bool
    whole_episodes: bool = False

    @property
    def size(self) -> int:
        """The items of one epoch."""
        return len(self.order.starts) - 1 if self.whole_episodes else self.order.size

    @property
    def uses_blocks(self) -> bool:
        return self.blocks is not None and self.shuffled and not self.whole_episodes

    @property
    def is_sequential(self) -> bool:
        """Whether the steps of an episode come one after the other."""
        return self.whole_episodes or not self.shuffled

    def sample_numbers(self, items: IntArray) -> IntArray:
        """The numbers of the samples in these items. Whole episodes come one at a time."""
        if not self.whole_episodes:
            return items
        epoch, episode = np.divmod(items, self.size)
        if self.shuffled:
            key = stateless_random.key(self.order.seed, "episodes", epoch)
            episode = stateless_random.permute(episode, self.size, key)
        start, stop = self.order.starts[episode[0] : episode[0] + 2]
        return epoch[0] * self.order.size + np.arange(start, stop)

    def step_refs(self, numbers: IntArray) -> StepRefs:
        """The steps that these samples are."""
        if self.uses_blocks:
            return self._block_order.step_refs(numbers)
        if self.endless and not self.whole_episodes:
            return self.order.mixture(numbers, self.weights, self.shuffled)
        return self.order.passes(numbers, not self.is_sequential)

    def identity(self) -> dict[str, Any]:
        """The settings that a saved position depends on, as its state holds them."""
        return {
            "seed": self.order.seed,
            "blocks": asdict(self.blocks) if self.blocks and self.uses_blocks else None,
            "shuffle": self.shuffled,
            "repeat": self.endless,
            "whole_episodes": self.whole_episodes,
        }

    @functools.cached_property
    def _block_order(self) -> BlockOrder:
        assert self.blocks
        weights = self.weights if self.endless else None
        return BlockOrder(self.order, weights, self.order.seed, self.blocks.window, self.blocks.lanes)
