"""The pipeline's iterator inside a DataLoader: workers take their shares, and batches become tensors."""

import copy
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from torch.utils.data import get_worker_info

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.backend import ImageBackend
from rlds_bridge.pipeline.batch import Allocator
from rlds_bridge.pipeline.iterator import RankStream, SampleIterator
from rlds_bridge.pipeline.position import Position, Progress, from_state, to_state
from rlds_bridge.pipeline.ranks import Ranks
from rlds_bridge.pipeline.sharding import WorkerShard
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Stopwatch, WaitMeter
from rlds_bridge.torch import compat
from rlds_bridge.torch.backend_choice import TorchBackends
from rlds_bridge.torch.collate import BatchRow, sample_maker
from rlds_bridge.torch.listeners import LoopWatch, OwnProcessListener, WorkersListener
from rlds_bridge.torch.shared_memory import batch_allocator
from rlds_bridge.torch.worker_position import SharedTracker
from rlds_bridge.torch.worker_timings import SharedTimeSheet

_live_streams: "weakref.WeakSet[TorchRankStream]" = weakref.WeakSet()


class _Parent(NamedTuple):
    """What a worker knows of the process that started it, as of that moment."""

    ranks: Ranks
    """A spawned worker has no process group to ask."""
    pending_epoch: int
    """What `_pending_epoch` gave there."""
    loader: int
    """The serial number of the DataLoader's iterator that the worker serves."""


class TorchRankStream(RankStream):
    """A `RankStream` that DataLoader workers can share. `to_sample` gives a single sample its final values."""

    tracker: SharedTracker
    time_sheet: SharedTimeSheet
    backends: TorchBackends

    def __init__(
        self,
        backends: TorchBackends,
        ranks: Ranks | None,
        drop_tail: bool,
        to_sample: Callable[[Tree], Tree] | None = None,
    ) -> None:
        super().__init__(backends, ranks, drop_tail)
        self.tracker = SharedTracker()
        self.time_sheet = SharedTimeSheet()
        self.to_sample = to_sample
        self._parent: _Parent | None = None
        self._loader_state: Mapping[str, Any] | None = None  # from StatefulDataLoader, for the next iterator alone
        self._worker_iterator: WorkerIterator | None = None
        self._moved_by: Literal["set_epoch", "load_state_dict"] | None = None  # since Accelerate last began a pass
        _live_streams.add(self)

    @property
    def parent(self) -> _Parent | None:
        """None unless this is a worker that was given the dataset."""
        return self._parent if self.tracker.memory.belongs_to_parent else None

    def ranks(self) -> Ranks:
        return self.parent.ranks if self.parent else super().ranks()

    def __iter__(self) -> "TorchIterator":
        iterator = TorchIterator(self) if get_worker_info() is None else WorkerIterator(self)
        if isinstance(iterator, WorkerIterator):
            if self._worker_iterator:
                iterator.follow(self._worker_iterator)
            self._worker_iterator = iterator
        if self._loader_state is not None:
            iterator.resume(self._loader_state)
            self._loader_state = None
        return iterator

    def set_epoch(self, epoch: int) -> None:
        self.refuse_second_sharding()  # here, since Accelerate calls this on every rank but may read only on the first
        prepared = compat.prepared_loader("__iter__")
        if prepared is None:
            super().set_epoch(epoch)
            self._moved_by = "set_epoch"
            return
        # Accelerate counts passes from 0, whatever state the dataset was given.
        if self._moved_by:
            epoch, offset = self.tracker.start
            if self._moved_by == "load_state_dict" and not self.epochs.endless and offset >= self.epochs.size:
                epoch += 1  # it fails on an empty pass, or does not count it
            prepared.iteration = epoch
            self._moved_by = None
        if epoch != self.tracker.start.epoch:
            super().set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        if self._loader_state is not None:
            return dict(self._loader_state)
        if get_worker_info() is None:
            return super().state_dict(consumed)
        return (self._worker_iterator or WorkerIterator(self)).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if get_worker_info() is None and not compat.is_stateful_loader_calling():
            self._loader_state = None
            super().load_state_dict(state)
            self._moved_by = "load_state_dict"
        elif self.enter_epoch_of(state):
            self._loader_state = state

    def enter_epoch_of(self, state: Mapping[str, Any]) -> bool:
        """Move on to the epoch of a StatefulDataLoader's state, and say whether to resume from that state.

        The loader hands its state over only when iteration begins, so `set_epoch` may have gone past it by then.
        """
        epoch = from_state(self.identity, state).epoch
        if epoch < (self.parent.pending_epoch if self.parent else self._pending_epoch()):
            return False
        if epoch > self.tracker.start.epoch:
            # Then set_epoch(epoch) keeps the position, and later passes keep the epoch.
            self.tracker.start = Position(epoch)
        return True

    def prepare_for_child(self) -> None:
        """Note what a worker needs to know, just before this object is forked or pickled."""
        self.tracker.memory.prepare_for_child()
        self.time_sheet.memory.prepare_for_child()
        if get_worker_info() is not None:
            return
        loader = compat.calling_loader()
        number = 0
        if loader is not None:
            number = compat.serial_number(loader)
            listener = WorkersListener(number, self.tracker, self.time_sheet.stopwatch(), self.loop_watch(loader))
            compat.listen(loader, self.tracker, listener)
        self._parent = _Parent(self.ranks(), self._pending_epoch(), number)

    def loop_watch(self, loader: compat.LoaderIterator) -> LoopWatch:
        """For the listener of a DataLoader over this stream."""
        return LoopWatch(loader, self.stream.ordering, self.replays)

    def refuse_second_sharding(self) -> None:
        """Raise if Accelerate is about to shard what is sharded already."""
        wrapper = compat.accelerate_wrapper()
        if wrapper == "DataLoaderDispatcher" or (wrapper and self.ranks().world_size > 1):
            raise ConfigError(
                "This dataset shards itself over ranks, and Accelerate would shard it again or read only rank 0's "
                "part. Use rlds_bridge.MapDataset, which Accelerate and Hugging Face's Trainer shard themselves. Or "
                "leave this DataLoader out of accelerator.prepare(), and move each batch with "
                "accelerate.utils.send_to_device(batch, accelerator.device). Or, where every rank may decode every "
                "sample, give the dataset rank=0, world_size=1 and Accelerate "
                "DataLoaderConfiguration(dispatch_batches=False)."
            )

    def __getstate__(self) -> dict[str, Any]:
        self.refuse_second_sharding()  # a spawned worker cannot see who started it
        self.prepare_for_child()
        return {**vars(self), "_worker_iterator": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _live_streams.add(self)

    def _pending_epoch(self) -> int:
        """The epoch that was set and not yet iterated, or 0."""
        return self.tracker.start.epoch if self.tracker.latest() is None else 0


class TorchIterator(SampleIterator):
    """A `SampleIterator` whose batches are tensors."""

    _rank_stream: TorchRankStream
    _listener: OwnProcessListener | None = None
    _sample_type: Callable[[Tree], Tree] | None = None

    def __next__(self) -> Any:
        item = super().__next__()
        if isinstance(item, BatchRow):
            return item
        if not self._rank_stream.stream.gives_batches:
            return self._to_sample(item)
        return self._rank_stream.backends.finish(item)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not compat.is_stateful_loader_calling() or self._rank_stream.enter_epoch_of(state):
            self.resume(state)

    def resume(self, state: Mapping[str, Any]) -> None:
        """Go on from `state`, whoever saved it."""
        super().load_state_dict(state)

    def _to_sample(self, item: Tree) -> Tree:
        if self._rank_stream.to_sample:
            item = self._rank_stream.to_sample(item)
        if self._sample_type is None:
            self._sample_type = sample_maker(item)
        return self._sample_type(item)

    def _watches_replays(self) -> bool:
        """A DataLoader's listener does that for its loops."""
        return super()._watches_replays() and compat.calling_fetcher() is None

    def _start_reading(self, progress: Progress) -> Iterator[tuple[Any, int]]:
        if self._rank_stream.stream.batch_size and compat.is_loader_collating():
            message = "The dataset makes batches, and the DataLoader stacks them again. Give it batch_size=None."
            warn(message, stacklevel=2)
        items = super()._start_reading(progress)
        return items if self._stream() is self._rank_stream.stream else _as_rows(items)

    def _stream(self) -> Stream:
        """Where nobody but `default_collate` would see the single samples, their batch is made in place instead."""
        stream = self._rank_stream.stream
        size = compat.loader_batch_size()
        if stream.gives_batches or stream.transform or size == 1 or not compat.is_collated_unseen(self):
            return stream
        return replace(stream, batch_size=size)

    def _shard(self) -> WorkerShard:
        self._rank_stream.refuse_second_sharding()
        shard = super()._shard()
        return shard._replace(batch_size=shard.batch_size * compat.loader_batch_size())

    def _new_wait_meter(self, stopwatch: Stopwatch) -> WaitMeter | None:
        loader = compat.calling_loader()
        if loader is None:
            return super()._new_wait_meter(stopwatch)
        progress = self._progress
        assert progress is not None
        if compat.prepared_loader("__iter__"):
            progress.read_ahead = self._peek_size
        self._listener = OwnProcessListener(progress, stopwatch, self._rank_stream.loop_watch(loader))
        compat.listen(loader, self._rank_stream.tracker, self._listener)
        return None

    def _end_pass(self, progress: Progress) -> None:
        # A DataLoader that is still filling its first batch may yet turn out to be a peek.
        is_filling = progress.is_peek and progress.taken % self._peek_size and compat.loader_batch_size() > 1
        if is_filling and self._listener:
            self._listener.on_end = functools.partial(self._rank_stream.tracker.end_pass, progress)
        else:
            super()._end_pass(progress)


class WorkerIterator(TorchIterator):
    """The iterator of one DataLoader worker. Its state is its own, and suits only the same ranks and workers."""

    _saved_shard: Sequence[int] = ()
    _ended_for: object = None

    def follow(self, earlier: "WorkerIterator") -> None:
        """Start with a whole pass if the user's own dataset goes straight on from `earlier`, as in a cycle."""
        if earlier._ended_for is not None and earlier._ended_for is compat.calling_fetcher():
            self._seek(Position(self._rank_stream.tracker.start.epoch))

    def state_dict(self) -> dict[str, Any]:
        progress = self._progress or Progress(self._rank_stream.tracker.start)
        state = to_state(self._rank_stream.identity, progress.start)
        return {**state, "taken": progress.taken, "reader": list(self._saved_shard)}

    def resume(self, state: Mapping[str, Any]) -> None:
        self._seek(from_state(self._rank_stream.identity, state)).taken = state.get("taken", 0)
        self._saved_shard = state.get("reader", ())

    def _start_reading(self, progress: Progress) -> Iterator[tuple[Tree, int]]:
        shard = self._shard()
        saved = list(self._saved_shard[1:])
        if progress.taken and saved != list(shard[1:]):
            raise ConfigError(
                f"This worker's state was saved with [world_size, worker, workers, batch_size] {saved}, and they are "
                f"now {list(shard[1:])}. To change them, save `dataset.state_dict(consumed=...)` instead."
            )
        self._saved_shard = shard
        parent = self._rank_stream.parent
        self._rank_stream.tracker.worker_began(progress.start, parent.loader if parent else 0)
        return super()._start_reading(progress)

    def _shard(self) -> WorkerShard:
        worker = get_worker_info()
        assert worker is not None
        return super()._shard()._replace(worker=worker.id, workers=worker.num_workers)

    def _backend(self, stopwatch: Stopwatch) -> ImageBackend:
        backends = copy.copy(self._rank_stream.backends)
        backends.stream = self._stream()
        return backends.open_in_worker(stopwatch)

    def _new_wait_meter(self, stopwatch: Stopwatch) -> None:
        return None

    def _allocator(self) -> Allocator:
        return batch_allocator()

    def _end_pass(self, progress: Progress) -> None:
        parent = self._rank_stream.parent
        if parent is None:
            self._rank_stream.tracker.end_pass(progress)
        else:
            self._rank_stream.tracker.worker_ended(parent.loader)
            self._ended_for = compat.calling_fetcher()


def _as_rows(batches: Iterator[tuple[Tree, int]]) -> Iterator[tuple[BatchRow, int]]:
    for batch, count in batches:
        yield from itertools.repeat((BatchRow(batch), 1), count)


def _before_fork() -> None:
    for stream in list(_live_streams):
        stream.prepare_for_child()


os.register_at_fork(before=_before_fork)
