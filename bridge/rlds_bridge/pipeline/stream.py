"""A mixture as a numbered sequence of samples, which are planned in blocks."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.block_order import BlockOrder
from rlds_bridge.pipeline.decode import Announcer, Canvas
from rlds_bridge.pipeline.fetch import REMOTE_READ_AHEAD
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.samples import Plan, plan
from rlds_bridge.pipeline.threads import READ_AHEAD, Allocator, painted, private_memory

_PLAN_BLOCK = 512  # samples planned at once, which spreads NumPy's cost per call


@dataclass(frozen=True)
class Stream:
    """A numbered sequence of items: samples, or with `whole_episodes` all the samples of an episode."""

    mixture: Mixture
    shuffled: bool
    endless: bool
    batch_size: int | None = None
    whole_episodes: bool = False
    in_place: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """The items of one epoch."""
        order = self.mixture.order
        return len(order.starts) - 1 if self.whole_episodes else order.size

    def identity(self) -> dict[str, Any]:
        """All that the order depends on, in a form that survives JSON and moving the data."""
        mixture = self.mixture
        datasets = [
            f"{member.name}: {size} samples, weight {weight:.9g}, content {member.digest}"
            for member, size, weight in zip(mixture.members, mixture.order.sizes, mixture.weights, strict=True)
        ]
        mode = {"shuffle": self.shuffled, "repeat": self.endless, "whole_episodes": self.whole_episodes}
        blocks = mixture.pipeline.blocks if self._blocks else None
        return {"seed": mixture.pipeline.seed, "datasets": datasets, "blocks": blocks and asdict(blocks), **mode}

    def batches(self, chunks: Iterable[IntArray], threads: int, allocate: Allocator = private_memory) -> Iterator[Tree]:
        """One batch for each chunk of item numbers. With no `threads`, the caller's does the work."""
        mixture = self.mixture
        ahead = REMOTE_READ_AHEAD if self.mixture.pieces else READ_AHEAD
        if mixture.pieces and not self._by_episode and not mixture.pipeline.disk_cache:
            warnings.warn(
                "A global shuffle fetches each image on its own, which is slow from a URL. Pass blocks=Blocks().",
                stacklevel=2,
            )
        return painted(
            self.plans(chunks),
            lambda p: Canvas(mixture, p, allocate),
            Announcer(mixture),
            threads,
            ahead,
        )

    def plans(self, chunks: Iterable[IntArray]) -> Iterator[Plan]:
        block: list[IntArray] = []
        count = 0
        for chunk in chunks:
            block.append(self._samples_of(chunk) if self.whole_episodes else chunk)
            count += len(block[-1])
            if count >= _PLAN_BLOCK:
                yield from self._plan_block(block)
                block = []
                count = 0
        if block:
            yield from self._plan_block(block)

    @functools.cached_property
    def _blocks(self) -> BlockOrder | None:
        mixture = self.mixture
        blocks = self.mixture.pipeline.blocks
        if not (blocks and self.shuffled) or self.whole_episodes:
            return None
        weights = mixture.weights if self.endless else None
        return BlockOrder(mixture.order, weights, mixture.pipeline.seed, blocks.window, blocks.lanes)

    @property
    def _by_episode(self) -> bool:
        """Whether an episode's samples come close together, and its images are better fetched as one."""
        in_turn = self.whole_episodes or not self.shuffled
        return bool(self._blocks or (in_turn and self.mixture.pieces))

    def _samples_of(self, chunk: IntArray) -> IntArray:
        order = self.mixture.order
        lap, episode = np.divmod(chunk, self.size)
        if self.shuffled:
            episode = stateless_random.permute(
                episode, self.size, stateless_random.key(self.mixture.pipeline.seed, "episodes", lap)
            )
        return lap[0] * order.size + np.arange(order.starts[episode[0]], order.starts[episode[0] + 1])

    def _plan_block(self, chunks: list[IntArray]) -> Iterator[Plan]:
        numbers = np.concatenate(chunks)
        order = self.mixture.order
        if self._blocks:
            positions = self._blocks.positions(numbers)
        elif self.endless and not self.whole_episodes:
            positions = order.mixture(numbers, self.mixture.weights, self.shuffled)
        else:
            positions = order.passes(numbers, self.shuffled and not self.whole_episodes)
        whole = plan(self.mixture, numbers, positions, self._by_episode)
        start = 0
        for chunk in chunks:
            yield whole[start : start + len(chunk)]
            start += len(chunk)
