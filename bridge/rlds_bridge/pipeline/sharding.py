"""Who reads what: ranks take every n-th item of an epoch, and a rank's workers take its batches in turn."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.position import Position
from rlds_bridge.pipeline.ranks import Ranks


class WorkerShard(NamedTuple):
    """The share of one worker of one rank. A worker's saved state holds these values in this order."""

    rank: int
    world_size: int
    worker: int = 0
    workers: int = 1
    batch_size: int = 1
    """How many of the rank's items a worker takes before it is the next worker's turn."""

    def offsets(self, taken: IntArray) -> IntArray:
        """Where this worker's n-th items are among those of all ranks."""
        turns, within_batch = np.divmod(taken, self.batch_size)
        within_rank = (turns * self.workers + self.worker) * self.batch_size + within_batch
        return within_rank * self.world_size + self.rank


class Remainder(NamedTuple):
    """What becomes of the last items of a pass, which are too few for every rank to have one."""

    dropped: int = 0
    joined: int = 0
    """These go with the batch before, since a batch of their own would give some ranks one step more."""


@dataclass(frozen=True)
class Epochs:
    """The arithmetic of dealing a stream's items out."""

    size: int
    """The items of one epoch, over all ranks."""
    endless: bool
    batch_size: int | None
    drop_tail: bool

    def length(self, ranks: Ranks) -> int:
        """The items, or batches, that one rank gets in an epoch."""
        if self.endless:
            items = math.ceil(self.size / ranks.world_size)
        else:
            dropped, joined = self._remainder(self.size, ranks.world_size)
            items = len(range(ranks.rank, self.size - dropped - joined, ranks.world_size))
        return math.ceil(items / (self.batch_size or 1))

    def chunks(self, start: Position, shard: WorkerShard, taken: int, chunk_size: int) -> Iterator[IntArray]:
        """The numbers of a worker's items from `start` on, `chunk_size` at a time, without the first `taken`."""
        first = start.epoch * self.size + start.offset
        left = self.size - start.offset
        dropped, joined = self._remainder(left, shard.world_size)
        for done in itertools.count(taken, chunk_size):
            offsets = shard.offsets(np.arange(done, done + chunk_size))
            if not self.endless:
                offsets = offsets[offsets < left - dropped - joined]
                if not len(offsets):
                    return
                following = offsets[-1] + shard.world_size
                if left - joined <= following < left:
                    offsets = np.append(offsets, following)
            yield first + offsets

    def after(self, start: Position, taken: int, world_size: int) -> Position:
        """The position once every rank has taken this many items from `start` on."""
        offset = start.offset + world_size * taken
        left = self.size - start.offset
        # The few items past the last that all ranks have are dropped, or come within the last batch.
        has_short_end = self.drop_tail or (self.batch_size is not None and left > world_size)
        end = self.size - left % world_size if has_short_end else self.size
        return Position(start.epoch, offset if self.endless or offset < end else self.size)

    def ranks_with_one_batch_more(self, world_size: int, batch_size: int) -> int:
        """How many ranks get more batches of this size from a pass than the others."""
        share, odd = divmod(self.size, world_size)
        is_even = self.endless or any(self._remainder(self.size, world_size)) or share % batch_size
        return 0 if is_even else odd

    def _remainder(self, items: int, world_size: int) -> Remainder:
        share, odd = divmod(items, world_size)
        if self.drop_tail:
            return Remainder(dropped=odd)
        fills_last_batch = self.batch_size is not None and share > 0 and share % self.batch_size == 0
        return Remainder(joined=odd if fills_last_batch else 0)
