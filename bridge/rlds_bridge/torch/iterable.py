"""What both datasets share: dealing a numbered sequence out to ranks and workers, and resuming it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch.utils.data import IterableDataset, get_worker_info

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline import sharding
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.position import Cursor, Tail
from rlds_bridge.pipeline.threads import Allocator, private_memory
from rlds_bridge.torch import collate
from rlds_bridge.torch.shared_memory import SharedBatches

_CHUNK = 8  # single samples are made this many at a time


class Numbered(Protocol):
    """A sequence of items, each a pure function of its number."""

    @property
    def size(self) -> int: ...
    @property
    def endless(self) -> bool: ...
    @property
    def batch_size(self) -> int | None: ...
    @property
    def whole_episodes(self) -> bool: ...
    @property
    def in_place(self) -> bool: ...
    def identity(self) -> dict[str, Any]: ...
    def batches(self, chunks: Iterable[IntArray], threads: int, allocate: Allocator) -> Iterator[Tree]: ...


class ShardedDataset(IterableDataset[Any]):
    def __init__(
        self, rank: int | None, world_size: int | None, threads: int | None, batch_size: int | None, drop_tail: bool
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ConfigError(f"batch_size is 1 or more; found {batch_size}.")
        if threads is not None and threads < 0:
            raise ConfigError(f"threads is 0 or more; found {threads}.")
        self._given_ranks = sharding.given_ranks(rank, world_size)
        self._parent_ranks = self._given_ranks or sharding.detect_ranks()
        self._threads = threads
        self._drop_tail = drop_tail

    def __len__(self) -> int:
        """The samples, or batches, that this rank gets in one epoch. An endless stream goes on past it."""
        rank, world_size = self._ranks()
        size = self._numbered.size
        stop = size if self._numbered.endless else size - sum(self._tail.of(size, world_size))
        samples = len(range(0 if self._numbered.endless else rank, stop, world_size))
        return -(-samples // (self._numbered.batch_size or 1))

    def __iter__(self) -> Iterator[Any]:
        stream = self._numbered
        cursor = self._cursor
        worker = get_worker_info()
        self._refuse_second_sharding()
        self._warn_of_uneven_steps()
        size = 1 if stream.whole_episodes else stream.batch_size
        if worker is None:
            reader = sharding.Reader(*self._ranks(), 0, 1, 1)
            threads = sharding.default_threads() if self._threads is None else self._threads
        else:
            turn = sharding.loader_batch_size() * (size or 1)
            reader = sharding.Reader(*self._ranks(), worker.id, worker.num_workers, turn)
            threads = self._threads or 0
        chunks = cursor.begin(reader, worker is not None, size or _CHUNK)
        shared = SharedBatches() if worker is not None and size and stream.in_place else None
        for batch in stream.batches(chunks, threads, shared.allocate if shared else private_memory):
            if size:
                cursor.taken += 1 if stream.whole_episodes else collate.length(batch)
                yield collate.as_tensors(batch, shared.tensor if shared else torch.from_numpy)
                continue
            for sample in self._samples(batch):
                cursor.taken += 1
                yield sample
        cursor.finish(reader)

    def set_epoch(self, epoch: int) -> None:
        """Start the next iteration at this epoch. A position restored within that epoch is kept."""
        self._cursor.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where to resume, as plain data. It is the same on all ranks and suits any number of them.

        With `DataLoader` workers, give `consumed`: the samples this rank has used of this iteration.
        """
        return self._cursor.state(self._ranks().world_size, consumed, get_worker_info() is not None)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Start the next iteration where `state` was saved. State of another order is refused."""
        self._cursor.restore(state, get_worker_info() is not None)

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_second_sharding()  # a spawned worker cannot see who started it
        return {**vars(self), "_parent_ranks": self._ranks(), "_sent": True}

    def _serve(self, numbered: Numbered) -> None:
        self._numbered = numbered
        self._tail = Tail(self._drop_tail, numbered.batch_size)
        self._cursor = Cursor(numbered.size, numbered.endless, numbered.identity(), self._tail)

    def _samples(self, batch: Tree) -> Iterator[Any]:
        return collate.as_samples(batch)

    def _refuse_second_sharding(self) -> None:
        wrapper = sharding.accelerate_wrapper()
        is_shard = type(wrapper).__name__ == "IterableDatasetShard"
        if wrapper is not None and (not is_shard or self._ranks().world_size != 1):
            raise ConfigError(
                "This dataset shards itself over ranks, and Accelerate would shard it again or read only rank 0's part. "
                "Leave its DataLoader out of accelerator.prepare(), and move each batch with "
                "accelerate.utils.send_to_device(batch, accelerator.device). Or, where every rank may decode every sample, "
                "give the dataset rank=0, world_size=1 and Accelerate DataLoaderConfiguration(dispatch_batches=False)."
            )

    def _warn_of_uneven_steps(self) -> None:
        stream = self._numbered
        world_size = self._ranks().world_size
        share, odd = divmod(stream.size, world_size)
        if odd and not (stream.endless or any(self._tail.of(stream.size, world_size))):  # noqa: SIM102
            if not share % ((stream.batch_size or 1) * sharding.loader_batch_size()):
                message = (
                    f"{odd} of {world_size} ranks get one batch more, so a collective call in the loop would hang."
                )
                warnings.warn(f"{message} Give the dataset batch_size= or drop_tail=True.", stacklevel=2)

    def _ranks(self) -> sharding.Ranks:
        if get_worker_info() is not None and getattr(self, "_sent", False):
            return self._parent_ranks  # a spawned worker has no process group to ask
        return self._given_ranks or sharding.detect_ranks()
