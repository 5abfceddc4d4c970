"""Who reads what: ranks take every n-th item, and a rank's workers take its batches in turn."""

import inspect
import itertools
import os
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.order import IntArray


class Ranks(NamedTuple):
    rank: int
    world_size: int


class Reader(NamedTuple):
    rank: int
    world_size: int
    worker: int
    workers: int
    turn: int  # how many of the rank's items a worker takes before the next worker's turn

    def chunks(self, start: int, stop: int | None, size: int, skip: int = 0, joined: int = 0) -> Iterator[IntArray]:
        """This reader's item numbers from `start` on, `size` at a time, without the first `skip`.

        The last `joined` numbers, which are too few for every rank to have one, go with the chunk before.
        """
        for first in itertools.count(skip, size):
            rounds, within = np.divmod(np.arange(first, first + size), self.turn)
            local = (rounds * self.workers + self.worker) * self.turn + within
            numbers = start + local * self.world_size + self.rank
            if stop is not None:
                numbers = numbers[numbers < stop - joined]
                if len(numbers) and stop - joined <= (following := numbers[-1] + self.world_size) < stop:
                    numbers = np.append(numbers, following)
            if not len(numbers):
                return
            yield numbers


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or (not 0 <= rank < world_size):
        raise ConfigError(f"Give both rank and world_size, with 0 <= rank < world_size; found {rank} and {world_size}.")
    return Ranks(rank or 0, world_size or 1)


def detect_ranks() -> Ranks:
    """From `torch.distributed` once it is initialised, and before that from torchrun's variables."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return Ranks(0, 1)


def default_threads() -> int:
    """This rank's share of the cores, and one more to run while another waits for the GIL or the disk."""
    return usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) + 1


def loader_batch_size() -> int:
    """The `batch_size` of the `DataLoader` that is asking for an item right now, or else 1.

    Workers must take whole batches in turn for the order to be the same with any number of them.
    PyTorch does not tell a dataset the size, so it is read from the caller. Should a later PyTorch
    rename these variables, workers still get disjoint samples, in another order.
    """
    for frame in _callers():
        if frame.f_code.co_name == "fetch" and "possibly_batched_index" in frame.f_locals:
            return len(frame.f_locals["possibly_batched_index"] or [None])
    return 1


def accelerate_wrapper() -> Any:
    """The loader or shard of Hugging Face Accelerate that is asking for items, if one is."""
    for frame in _callers():
        if frame.f_globals.get("__name__") == "accelerate.data_loader":  # noqa: SIM102
            if type(caller := frame.f_locals.get("self")).__name__ in ("DataLoaderDispatcher", "IterableDatasetShard"):
                return caller
    return None


def _callers() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
